# The NVMe-oF target needs liburing, and is left out without it.
ifeq ($(shell pkg-config --exists liburing 2>/dev/null && echo yes),yes)
$(BUILD)/examples/nvme-target: EXAMPLE_LIBS := $(shell pkg-config --libs liburing)
else
EXAMPLE_SOURCES := $(filter-out docs/examples/nvme/%,$(EXAMPLE_SOURCES))
LINT_LEFT_OUT += docs/examples/nvme/%
endif
