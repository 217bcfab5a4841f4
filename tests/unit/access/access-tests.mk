$(eval $(call test_program,access,unit/access,$(SUPPORT_OBJECTS),-lcriterion))
# On Soft-RoCE, and over cm://.
$(BUILD)/tests/cm: $(BUILD)/obj/tests/unit/access/access.o
