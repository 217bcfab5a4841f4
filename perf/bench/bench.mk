# Builds the benchmark, which links the shared library as any application would.
BENCH_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard perf/bench/*.c))
# Outside bin/, because it is not installed.
PEAL_BENCH := $(BUILD)/bench/peal-bench

.PHONY: bench

all perf-tests: $(PEAL_BENCH)
$(BUILD)/tests/perf: $(BUILD)/obj/perf/bench/score.o

$(PEAL_BENCH): $(BENCH_OBJECTS) $(PERF_OBJECTS) $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(PERF_LIBS) -o $@

bench: $(PEAL_BENCH) ## peal against the machine's floor; ROWS='direct-*' and ROUNDS=200 narrow or lengthen it
	@$(PEAL_BENCH) $(if $(ROUNDS),--rounds $(ROUNDS)) $(patsubst %,'%',$(ROWS))
