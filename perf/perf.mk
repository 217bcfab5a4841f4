# Builds peal-perf and the benchmark, which link the shared library as any application would.
PERF_MAINS := perf/main.c perf/bench/main.c
PERF_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out perf/bench/% perf/info/%,$(wildcard perf/*/*.c)))
BENCH_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out $(PERF_MAINS),$(wildcard perf/bench/*.c)))
PERF_LIBS := $(LINK_PEAL) -ljson-c -lm
PEAL_PERF := $(BUILD)/bin/peal-perf
# Outside bin/, because it is not installed.
PEAL_BENCH := $(BUILD)/bench/peal-bench

.PHONY: run bench

all: $(PEAL_PERF) $(PEAL_BENCH)

# A call into the library then takes one jump and not two, and no symbol is looked up while timing.
$(PERF_OBJECTS): OBJECT_CFLAGS := -fno-plt

$(PEAL_PERF): $(BUILD)/obj/perf/main.o
$(PEAL_BENCH): $(BUILD)/obj/perf/bench/main.o $(BENCH_OBJECTS)
$(PEAL_PERF) $(PEAL_BENCH): $(PERF_OBJECTS) $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(PERF_LIBS) -o $@

run: ## latency, message rate and requests per doorbell, in both modes
	@.ci/packages build
	@$(MAKE) $(SUBMAKE_FLAGS) --silent all
	@perf/tour.sh $(PEAL_PERF)

bench: $(PEAL_BENCH) ## peal against the machine's floor; ROWS='direct-*' and ROUNDS=200 narrow or lengthen it
	@$(PEAL_BENCH) $(if $(ROUNDS),--rounds $(ROUNDS)) $(patsubst %,'%',$(ROWS))

include tests/perf/perf-tests.mk
