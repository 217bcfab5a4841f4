# Builds peal-perf and peal-info, which link the shared library as any application would.
perf_objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(addprefix perf/,$(1))))
# The tools read text as the library does, with their own copies of these, which the library does not export.
PERF_TEXT_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard runtime/text/*.c))
PERF_COMMON_OBJECTS := $(call perf_objects,common/*.c common/harness/*.c) $(PERF_TEXT_OBJECTS)
PERF_OBJECTS := $(PERF_COMMON_OBJECTS) $(filter-out %/main.o,$(call perf_objects,report/*.c tool/*.c tool/*/*.c))
PERF_LIBS := $(LINK_PEAL) -lhwloc -ljson-c -lsodium -lm
PEAL_PERF := $(BUILD)/bin/peal-perf
PEAL_INFO := $(BUILD)/bin/peal-info

.PHONY: run

all: $(PEAL_PERF) $(PEAL_INFO)

# A call into the library then takes one jump and not two, and no symbol is looked up while timing.
$(filter-out $(PERF_TEXT_OBJECTS),$(PERF_OBJECTS)): OBJECT_CFLAGS := -fno-plt

$(PEAL_PERF): $(call perf_objects,tool/main.c) $(PERF_OBJECTS)
$(PEAL_INFO): $(call perf_objects,info/*.c) $(PERF_COMMON_OBJECTS)
$(PEAL_PERF) $(PEAL_INFO): $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(PERF_LIBS) -o $@

run: ## latency, message rate and requests per doorbell, in both modes
	@.ci/packages build
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	@perf/tool/tour.sh $(PEAL_PERF)

include tests/tools/perf/perf-tests.mk
