# The library's view of the host's memory comes from host.c, so no test has to exhaust the real one.
$(eval $(call test_program,memory,faults/memory,$(SUPPORT_OBJECTS),-lcriterion))
$(BUILD)/tests/memory: $(BUILD)/lib/libpeal.a
$(BUILD)/tests/memory: TEST_LDFLAGS := -Wl,--wrap=fopen
