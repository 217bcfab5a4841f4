# Bad input: the limits suite, and the fuzz targets, which tests/unit/fuzz/run builds and runs.
.PHONY: fuzz

$(eval $(call test_program,limits,unit/limits,$(SUPPORT_OBJECTS),-lcriterion))

FUZZ_CC ?= clang
FUZZ_FLAGS := -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_TARGETS := $(patsubst tests/unit/fuzz/%.c,%,$(wildcard tests/unit/fuzz/*.c))
fuzzed = $(patsubst %.c,$(BUILD)/fuzz/obj/%.o,$(wildcard $(1)))

# The data path reads no input of a target's, and is linked as it is. The rest of the library is built again.
FUZZED_LIBRARY := $(filter-out ring/% pollers/%,$(LIBRARY_SOURCES))
FUZZ_LIBRARY_OBJECTS := $(call fuzzed,$(FUZZED_LIBRARY) tests/unit/fuzz/common/frames.c) \
	$(filter-out $(call objects_of,$(FUZZED_LIBRARY)),$(LIBRARY_OBJECTS))
FUZZED_PERF := $(addprefix perf/common/,host.c json.c text.c) perf/report/*.c

fuzz: ## each parser under libFuzzer; FUZZ_SECONDS=60 for each, TARGETS='config results' picks some
	@.ci/packages build fuzz
	@PEAL_BUILD=$(BUILD) tests/unit/fuzz/run --seconds $(or $(FUZZ_SECONDS),60) $(TARGETS)

$(BUILD)/fuzz/obj/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(PEAL_CFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

$(patsubst %,$(BUILD)/fuzz/%,$(filter-out results,$(FUZZ_TARGETS))): $(FUZZ_LIBRARY_OBJECTS)
$(BUILD)/fuzz/address: FUZZ_LIBS := -Wl,--wrap=getaddrinfo
$(BUILD)/fuzz/config: FUZZ_LIBS := -Wl,--wrap=intern
$(BUILD)/fuzz/efa: FUZZ_LIBS := -Wl,--wrap=ibv_reg_mr_iova2,--wrap=ibv_dereg_mr
$(BUILD)/fuzz/peer: FUZZ_LIBS := -Wl,--wrap=shm_listener_dial
$(BUILD)/fuzz/results: FUZZ_LIBS := $(PERF_LIBS)
$(BUILD)/fuzz/results: $(call fuzzed,$(FUZZED_PERF)) $(BUILD)/lib/libpeal.so \
	$(filter-out $(call objects_of,$(FUZZED_PERF)),$(PERF_OBJECTS))

$(FUZZ_TARGETS:%=$(BUILD)/fuzz/%): $(BUILD)/fuzz/%: $(BUILD)/fuzz/obj/tests/unit/fuzz/%.o $(call fuzzed,tests/unit/fuzz/common/fuzz.c)
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer $(filter %.o,$^) $(FUZZ_LIBS) $(PEAL_LIBS) -o $@

# They are built while other steps run make, which must not read a file that is half written.
ifneq ($(filter $(BUILD)/fuzz/%,$(MAKECMDGOALS)),)
-include $(shell find $(BUILD)/fuzz/obj -name '*.d' 2>/dev/null)
endif
