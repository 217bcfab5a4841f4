# Builds peal-info, which links the shared library as any application would.
INFO_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard perf/info/*.c))
INFO_BASE_OBJECTS := $(patsubst %,$(BUILD)/obj/perf/common/%.o,cores files json status units) $(PERF_TEXT_OBJECTS)
PEAL_INFO := $(BUILD)/bin/peal-info

all: $(PEAL_INFO)

$(PEAL_INFO): $(INFO_OBJECTS) $(INFO_BASE_OBJECTS) $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(PERF_LIBS) -o $@
