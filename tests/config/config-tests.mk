# The tests of each setting's effect ask the software NIC, as the provider tests do.
$(BUILD)/tests/config: $(BUILD)/obj/tests/verbs/lab.o $(BUILD)/obj/tests/verbs/inside.o
