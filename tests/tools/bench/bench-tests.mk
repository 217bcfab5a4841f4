# Builds the program whose instructions are counted. It is here, and not in perf/, because it steps the lab's NIC.
.PHONY: bench-counts bench-profile bench-count-programs

# A sanitizer's build has no use for them.
perf-tests: $(if $(findstring -fsanitize,$(CFLAGS)),,bench-programs bench-count-programs)

ifneq ($(shell pkg-config --modversion valgrind 2>/dev/null),)
bench-count-programs: $(BENCH)/peal-count $(NIC_LIBRARY)
else
LINT_LEFT_OUT += tests/tools/bench/count.c
endif

$(BUILD)/obj/tests/tools/bench/count.o: OBJECT_CFLAGS := -fno-plt
$(BENCH)/peal-count: $(addprefix $(BUILD)/obj/,tests/tools/bench/count.o perf/bench/nic/raw.o perf/bench/nic/loopback.o \
		perf/common/status.o) $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(LINK_PEAL) -libverbs -ldl -o $@

bench-counts: bench-count-programs ## only the instruction counts; ROWS='mlx5-1 ibv_wr-1' picks some
	@PEAL_BUILD=$(BUILD) tests/tools/bench/counts.sh $(BENCH_ROWS) || test $$? = 77

bench-profile: bench-count-programs ## instructions by function, for ROWS=mlx5-1 or any other count
	@PEAL_BUILD=$(BUILD) tests/tools/bench/counts.sh --profile $(or $(BENCH_ROWS),mlx5-1)
