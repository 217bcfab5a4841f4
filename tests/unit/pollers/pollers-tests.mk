# The poller tests step the software NIC, and look inside the library, as the provider tests do.
$(BUILD)/tests/pollers: $(BUILD)/obj/tests/unit/support/lab.o $(BUILD)/obj/tests/unit/support/inside.o
$(BUILD)/tests/pollers: $(BUILD)/obj/tests/support/calls/watch.o
