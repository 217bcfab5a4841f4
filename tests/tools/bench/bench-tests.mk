# Builds the programs that count instructions and bus traffic. They are not in perf/ because they step the lab's NIC.
.PHONY: bench-bus bench-counts bench-cuts bench-profile bench-count-programs

# A sanitizer's build has no use for them.
perf-tests: $(if $(findstring -fsanitize,$(CFLAGS)),,bench-programs bench-count-programs $(BENCH)/peal-bus)

ifneq ($(shell pkg-config --modversion valgrind 2>/dev/null),)
bench-count-programs: $(BENCH)/peal-count $(NIC_LIBRARY)
else
LINT_LEFT_OUT += tests/tools/bench/count.c
endif

$(BUILD)/obj/tests/tools/bench/count.o: OBJECT_CFLAGS := -fno-plt
$(BENCH)/peal-count: $(BUILD)/obj/perf/bench/nic/loopback.o
$(BENCH)/peal-count $(BENCH)/peal-bus: $(BENCH)/peal-%: $(BUILD)/obj/tests/tools/bench/%.o \
		$(BUILD)/obj/perf/bench/nic/raw.o $(BUILD)/obj/perf/common/status.o $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(LINK_PEAL) -libverbs -ldl -o $@

bench-counts: bench-count-programs ## only the instruction counts; ROWS='mlx5-1 ibv_wr-1' picks some
	@PEAL_BUILD=$(BUILD) tests/tools/bench/counts.sh $(BENCH_ROWS) || test $$? = 77

bench-bus: $(BENCH)/peal-bus $(NIC_LIBRARY) ## only what crosses the bus for each operation
	@PEAL_BUILD=$(BUILD) tests/lab/nic/run $< || test $$? = 77

bench-profile: bench-count-programs ## instructions by function, for ROWS=mlx5-1 or any other count
	@PEAL_BUILD=$(BUILD) tests/tools/bench/counts.sh --profile $(or $(BENCH_ROWS),mlx5-1)

bench-cuts: $(BUILD)/tests/faults-cuts ## the pause of a tcp channel that resumes, over a thousand cuts
	@PEAL_TEST_PROVIDER=tcp $< 1000
