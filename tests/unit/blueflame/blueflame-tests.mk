$(eval $(call test_program,blueflame,unit/blueflame,$(BUILD)/obj/tests/support/check.o))
