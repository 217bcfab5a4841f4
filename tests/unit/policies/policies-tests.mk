# The tests of what a fabric's administrator sets, which the software NIC takes only from its launcher.
$(eval $(call test_program,policies,unit/policies unit/support,$(SUPPORT_OBJECTS),-lcriterion))
