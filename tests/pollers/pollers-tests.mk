# The poller tests step the software NIC, and look inside the library, as the provider tests do.
$(BUILD)/tests/pollers: $(BUILD)/obj/tests/verbs/lab.o $(BUILD)/obj/tests/verbs/inside.o $(BUILD)/obj/tests/faults/rig/census.o
