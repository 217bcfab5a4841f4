$(eval $(call test_program,efa,unit/efa,$(SUPPORT_OBJECTS),-lcriterion))
