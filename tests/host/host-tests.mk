HOST_SUPPORT := $(call objects_of,tests/faults/rig/*.c) $(SUPPORT_OBJECTS)
$(eval $(call test_program,host,host,$(HOST_SUPPORT),-lcriterion -lurcu-memb))
HOST_SUPPORT += $(call objects_of,tests/host/traffic.c)
$(eval $(call test_program,host-forking,host/forking,$(HOST_SUPPORT),-lcriterion))
HOST_SUPPORT += $(call objects_of,tests/host/forking/forks.c tests/host/forking/users.c)
$(eval $(call test_program,host-guest,host/guest,$(HOST_SUPPORT),-lcriterion))

TEST_PROGRAMS += $(BUILD)/tests/host-loader
$(BUILD)/tests/host-loader: $(BUILD)/obj/tests/host/loader/main.o $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $< -pthread -ldl -o $@
