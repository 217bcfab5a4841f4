HOST_RIG := $(call objects_of,tests/support/rig/*.c) $(SUPPORT_OBJECTS)
HOST_SUPPORT := $(HOST_RIG)
$(eval $(call test_program,host,faults/host,$(HOST_SUPPORT),-lcriterion -lurcu-memb))
HOST_SUPPORT += $(call objects_of,tests/faults/host/traffic.c)
$(eval $(call test_program,host-forking,faults/host/forking,$(HOST_SUPPORT),-lcriterion))
$(eval $(call test_program,host-units,unit/host,$(HOST_SUPPORT),-lcriterion))
HOST_SUPPORT += $(call objects_of,tests/faults/host/forking/forks.c tests/faults/host/forking/users.c)
$(eval $(call test_program,host-guest,faults/host/guest,$(HOST_SUPPORT),-lcriterion))

TEST_PROGRAMS += $(BUILD)/tests/host-loader
$(BUILD)/tests/host-loader: $(BUILD)/obj/tests/faults/host/loader/main.o $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $< -pthread -ldl -o $@

$(BUILD)/tests/host-forking: $(BUILD)/lib/libpeal.a
$(BUILD)/tests/host-forking: TEST_LDFLAGS := -Wl,--wrap=clock_gettime

ifdef HAVE_PMIX
$(eval $(call test_program,host-pmix,faults/host/pmix,$(HOST_RIG) $(BUILD)/lib/libpeal-pmix.so,-lcriterion -lpeal-pmix $(PMIX_LIBS)))
$(BUILD)/obj/tests/faults/host/pmix/launcher.o: OBJECT_CFLAGS := $(PMIX_CFLAGS)
endif

# Programs that ThreadSanitizer watches, on a library that it does not.
ifeq ($(findstring -fsanitize,$(CFLAGS)),)
watched_objects_of = $(patsubst $(BUILD)/obj/%,$(BUILD)/obj/watched/%,$(call objects_of,$(1)) $(PLAIN_SUPPORT_OBJECTS))
$(BUILD)/obj/watched/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PEAL_CFLAGS) $(CPPFLAGS) -O1 -g1 -fsanitize=thread -MMD -MP -c $< -o $@

TEST_PROGRAMS += $(BUILD)/tests/host-watched $(BUILD)/tests/host-watched-race
$(BUILD)/tests/host-watched: $(call watched_objects_of,tests/faults/host/watched/*.c)
$(BUILD)/tests/host-watched-race: $(call watched_objects_of,tests/stress/race/*.c)
$(BUILD)/tests/host-watched $(BUILD)/tests/host-watched-race: $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(LDFLAGS) -fsanitize=thread $(filter %.o,$^) $(LINK_PEAL) -o $@
endif
