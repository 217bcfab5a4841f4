# The tests of each setting's effect ask the software NIC, as the provider tests do.
CONFIG_NIC_SUPPORT := $(SUPPORT_OBJECTS) $(call objects_of,tests/config/common.c tests/verbs/lab.c tests/verbs/inside.c)
$(eval $(call test_program,config-nic,config/nic,$(CONFIG_NIC_SUPPORT),-lcriterion))
