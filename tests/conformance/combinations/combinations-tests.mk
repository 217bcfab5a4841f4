$(eval $(call test_program,combinations,conformance/combinations,$(SUPPORT_OBJECTS),-lcriterion))
