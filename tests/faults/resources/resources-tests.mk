# The library's calls that take a resource go through the wrappers of system.c and rdma.c.
failing_names := $(shell sed -n 's/^\(WRAP\|MAKES\|FAILS\|RELEASES\).[^,]*, \([a-z_0-9]*\).*/\2/p' \
	tests/faults/resources/system.c tests/faults/resources/rdma.c)

$(eval $(call test_program,resources,faults/resources,$(PLAIN_SUPPORT_OBJECTS)))
$(BUILD)/tests/resources: $(BUILD)/lib/libpeal.a
$(BUILD)/tests/resources: TEST_LDFLAGS := $(failing_names:%=-Wl,--wrap=%)
