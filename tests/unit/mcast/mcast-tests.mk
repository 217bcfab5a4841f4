# fabric.c and subnet.c take the place of the library's UD QPs and of rdma_cm.
fabric_names := $(shell sed -n 's/^STANDS_IN.\([a-z_]*\).;/\1/p' tests/unit/mcast/fabric.c tests/unit/mcast/subnet.c)

$(eval $(call test_program,mcast,unit/mcast,$(SUPPORT_OBJECTS),-lcriterion))
$(BUILD)/tests/mcast: TEST_LDFLAGS := $(fabric_names:%=-Wl,--wrap=%)
