# Builds the benchmark, which links the shared library as any application would, and the peers that are here.
BENCH := $(BUILD)/bench
# Outside bin/, because it is not installed.
PEAL_BENCH := $(BENCH)/peal-bench
BENCH_OBJECTS := $(call perf_objects,bench/*.c bench/trial/*.c bench/peal/*.c bench/bare/*.c bench/nic/*.c)

.PHONY: bench bench-programs bench-times bench-costs bench-billion bench-peers

bench-programs: $(PEAL_BENCH) $(BENCH)/peal-cost $(BENCH)/peal-footprint
$(BUILD)/tests/perf: $(BUILD)/obj/perf/bench/score.o

$(BENCH_OBJECTS): OBJECT_CFLAGS := -fno-plt

$(PEAL_BENCH): $(BENCH_OBJECTS) $(call perf_objects,report/plot.c)
# For the peers' modules to call.
$(PEAL_BENCH): BENCH_LIBS := -rdynamic -libverbs
$(BENCH)/peal-cost: $(call perf_objects,bench/cost/main.c bench/nic/loopback.c)
$(BENCH)/peal-footprint: $(call perf_objects,bench/cost/footprint.c bench/cost/census.c)
$(PEAL_BENCH) $(BENCH)/peal-cost $(BENCH)/peal-footprint: $(PERF_COMMON_OBJECTS) $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(PERF_LIBS) $(BENCH_LIBS) -ldl -o $@

# UCX is in UCX_PREFIX, or where `make bench-peers` put it, or known to pkg-config.
UCX_PREFIX ?= $(abspath $(if $(wildcard $(BUILD)/ucx/include/ucp),$(BUILD)/ucx))
ifneq ($(UCX_PREFIX),)
ucx_FOUND := $(wildcard $(UCX_PREFIX)/include/ucp)
# After the system's, since a prefix may have verbs headers of its own.
ucx_CFLAGS := -idirafter $(UCX_PREFIX)/include
ucx_LIBS := -L$(UCX_PREFIX)/lib -Wl,-rpath,$(UCX_PREFIX)/lib
else
ucx_FOUND := $(shell pkg-config --modversion ucx 2>/dev/null)
endif
ck_FOUND := $(shell pkg-config --modversion ck 2>/dev/null)
iceoryx_FOUND := $(lastword $(wildcard /usr/include/iceoryx/v2*/iceoryx_binding_c))
iceoryx_CFLAGS := -isystem $(dir $(iceoryx_FOUND)) \
	-DICEORYX_VERSION='"$(patsubst /usr/include/iceoryx/v%/iceoryx_binding_c,%,$(iceoryx_FOUND))"'
dpdk_FOUND := $(shell pkg-config --modversion libdpdk 2>/dev/null)
dpdk_CFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I libdpdk 2>/dev/null))

# $(call bench_peer,NAME,LIBRARIES) builds perf/bench/peers/NAME*.c as a module, or keeps the linters off them.
# The file of flags changes when another version is chosen, and so has the module rebuilt.
define bench_peer
ifneq ($$($(1)_FOUND),)
bench-programs: $(BENCH)/peers/$(1).so
LINT_CFLAGS += $$($(1)_CFLAGS)
else
LINT_LEFT_OUT += perf/bench/peers/$(1)%
endif
$(1)_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard perf/bench/peers/$(1)*.c))
$$($(1)_OBJECTS): OBJECT_CFLAGS := -fPIC -fno-plt $$($(1)_CFLAGS)
$$($(1)_OBJECTS): $(BENCH)/peers/$(1).found
$(BENCH)/peers/$(1).found: FORCE
	@mkdir -p $$(@D)
	@echo '$$($(1)_FOUND)' | cmp -s - $$@ || echo '$$($(1)_FOUND)' >$$@
$(BENCH)/peers/$(1).so: $$($(1)_OBJECTS)
	$$(CC) $$(CFLAGS) $$(LDFLAGS) -shared $$^ $$($(1)_LIBS) $(2) -o $$@
endef
$(eval $(call bench_peer,ucx,-lucp -luct -lucs))
$(eval $(call bench_peer,ck,))
$(eval $(call bench_peer,dpdk,-lrte_ring))
$(eval $(call bench_peer,iceoryx,-liceoryx_binding_c))

BENCH_ROWS = $(patsubst %,'%',$(ROWS))
BENCH_OPTIONS = $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(QUICK),--seconds 2) $(if $(DEVICE),--device $(DEVICE))

# One after another, whatever -j says: each needs the cores to itself.
bench: bench-programs bench-count-programs ## peal against its peers; ROWS='direct-*' picks timed rows; QUICK=1, ROUNDS=200
	@for part in times $(if $(ROWS),,counts bus costs); do $(MAKE) --no-print-directory bench-$$part && echo || exit; done

bench-times: bench-programs
	@$(if $(iceoryx_FOUND),perf/bench/peers/with-roudi.sh) $(PEAL_BENCH) $(BENCH_OPTIONS) $(BENCH_ROWS)

bench-costs: bench-programs $(BUILD)/lab/libpeal-nic.so ## only memory for each channel, idling, and the sweep over pollers
	@echo "On $(or $(DEVICE),the software NIC):"
	@$(if $(DEVICE),,PEAL_BUILD=$(BUILD) tests/lab/nic/run) $(BENCH)/peal-footprint 1000 $(DEVICE)
	@echo && $(BENCH)/peal-cost idle && echo && $(BENCH)/peal-cost pollers

bench-billion: bench-programs ## whether memory stays flat over a billion operations
	@$(BENCH)/peal-cost flat

bench-peers: ## install UCX (from conda-forge if there is micromamba), Concurrency Kit, DPDK, iceoryx, sockperf and valgrind
	@.ci/packages bench
	@if command -v micromamba >/dev/null; then \
		test -d $(BUILD)/ucx/include/ucp || \
			micromamba create --yes --quiet --prefix $(abspath $(BUILD)/ucx) --override-channels -c conda-forge ucx; \
	else \
		echo "There is no micromamba, so UCX is Debian's, which is older."; .ci/packages bench-ucx; \
	fi
