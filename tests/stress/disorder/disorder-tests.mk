# The conformance tests of order, against a library that has lost its fences.
$(eval $(call test_program,fenceless,stress/disorder,$(SUPPORT_OBJECTS) $(BUILD)/obj/tests/conformance/messages/order.o,-lcriterion))
$(BUILD)/tests/fenceless: TEST_LDFLAGS := -Wl,--wrap=peal_send,--wrap=peal_write_copy
