# The tests of each setting's effect ask the software NIC, as the provider tests do.
CONFIG_NIC_SUPPORT := $(SUPPORT_OBJECTS) $(call objects_of,tests/unit/config/common.c tests/unit/support/lab.c tests/unit/support/inside.c)
$(eval $(call test_program,config-nic,unit/config/nic,$(CONFIG_NIC_SUPPORT),-lcriterion))
