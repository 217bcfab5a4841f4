# The simulator takes the library's own source, with its threads, time and randomness replaced at link time.
# The lock-free parts are compiled a second time, so that they can be preempted.
SIMULATION := $(BUILD)/tests/simulation
DURATION ?= 60

preempted_sources := $(filter ring/% pollers/% verbs/dc/% $(SHM_DATA_PATH) verbs/soft/stream% verbs/tcp/source.c \
	verbs/efa/receive.c verbs/efa/setup.c verbs/memory/region.c runtime/memory/deregister.c,$(LIBRARY_SOURCES))
preempted_objects := $(preempted_sources:%.c=$(BUILD)/obj/preempted/%.o)
wrapped_names := $(shell sed -n 's/^WRAP.[a-z_]*, \([a-z_0-9]*\),.*/\1/p' tests/stress/simulation/machine/system.c)

$(preempted_objects): $(BUILD)/obj/preempted/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PEAL_CFLAGS) $(CPPFLAGS) $(CFLAGS) -Og -g1 -DDC_INITIATORS=3 -include tests/stress/simulation/machine/preempt.h -MMD -MP -c $< -o $@

TEST_PROGRAMS += $(SIMULATION)
$(SIMULATION): $(call objects_of,tests/stress/simulation/*.c tests/stress/simulation/machine/*.c) $(preempted_objects) \
		$(filter-out $(preempted_sources:%.c=$(BUILD)/obj/%.o),$(LIBRARY_OBJECTS))
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(wrapped_names:%=-Wl,--wrap=%) $^ $(PEAL_LIBS) -o $@

.PHONY: simulate simulate-cuts simulate-dc simulate-shm simulate-tcp simulate-verbs simulate-mlx5 simulate-efa
simulate: simulate-shm simulate-tcp simulate-verbs simulate-mlx5 simulate-dc simulate-efa ## fresh seeds of the simulation, for DURATION seconds on each provider
simulate-shm simulate-tcp simulate-verbs simulate-mlx5 simulate-efa: simulate-%: $(SIMULATION) $(NIC_LIBRARY)
	PEAL_BUILD=$(BUILD) $(if $(filter shm tcp,$*),,tests/lab/nic/run) $(if $(filter efa,$*),--profile=efa) \
		$(SIMULATION) $* --thorough --seconds $(DURATION) --seed $$(date +%s)000000
simulate-dc: $(SIMULATION) $(NIC_LIBRARY)
	PEAL_BUILD=$(BUILD) tests/lab/nic/run $(SIMULATION) mlx5 --dc --thorough --seconds $(DURATION) --seed $$(date +%s)000000

OPERATIONS ?= 100000000
simulate-cuts: $(SIMULATION) $(NIC_LIBRARY) ## fresh seeds with cuts, until OPERATIONS have succeeded on PROVIDER (mlx5)
	PEAL_BUILD=$(BUILD) tests/lab/nic/run \
		$(SIMULATION) $(or $(PROVIDER),mlx5) --cuts --thorough --operations $(OPERATIONS) --seed $$(date +%s)000000
