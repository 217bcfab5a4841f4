# The rig is checked traffic, which the host and soak tests use too.
RIG_OBJECTS := $(call objects_of,tests/support/rig/*.c)
$(foreach place,shm roce mcast cuts tcp rails,\
	$(eval $(call test_program,faults-$(place),faults/$(place),$(RIG_OBJECTS) $(PLAIN_SUPPORT_OBJECTS))))
$(BUILD)/tests/faults-tcp: $(BUILD)/obj/tests/support/calls/watch.o
