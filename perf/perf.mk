# Builds peal-perf, which links the shared library as any application would.
PERF_SOURCES := $(wildcard $(addprefix perf/,common/*.c common/*/*.c report/*.c tool/*.c tool/*/*.c))
PERF_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out perf/tool/main.c,$(PERF_SOURCES)))
# The tools read text as the library does, with their own copies of these, which the library does not export.
PERF_TEXT_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard runtime/text/*.c))
PERF_LIBS := $(LINK_PEAL) -lhwloc -ljson-c -lm
PEAL_PERF := $(BUILD)/bin/peal-perf

.PHONY: run

all: $(PEAL_PERF)

# A call into the library then takes one jump and not two, and no symbol is looked up while timing.
$(PERF_OBJECTS): OBJECT_CFLAGS := -fno-plt
PERF_OBJECTS += $(PERF_TEXT_OBJECTS)

$(PEAL_PERF): $(BUILD)/obj/perf/tool/main.o $(PERF_OBJECTS) $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(PERF_LIBS) -o $@

run: ## latency, message rate and requests per doorbell, in both modes
	@.ci/packages build
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	@perf/tool/tour.sh $(PEAL_PERF)

include tests/tools/perf/perf-tests.mk
