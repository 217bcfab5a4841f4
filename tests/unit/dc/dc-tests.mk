$(eval $(call test_program,dc,unit/dc unit/support,$(SUPPORT_OBJECTS),-lcriterion))
