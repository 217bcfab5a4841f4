# fabric.c and subnet.c take the place of the library's UD QPs and of rdma_cm.
wraps_in = $(shell sed -n 's/^STANDS_IN.\([a-z_]*\).;/-Wl,--wrap=\1/p' $(1:%=tests/unit/mcast/%.c))

$(eval $(call test_program,mcast,unit/mcast,$(SUPPORT_OBJECTS),-lcriterion))
$(BUILD)/tests/mcast: TEST_LDFLAGS := $(call wraps_in,fabric subnet)

ifneq ($(shell pkg-config --modversion valgrind 2>/dev/null),)
$(eval $(call test_program,mcast-storm,unit/mcast/storm,$(PLAIN_SUPPORT_OBJECTS) $(BUILD)/obj/tests/unit/mcast/fabric.o))
$(BUILD)/tests/mcast-storm: TEST_LDFLAGS := $(call wraps_in,fabric) -Wl,--wrap=membership_renew
bench-count-programs: $(BUILD)/tests/mcast-storm
else
LINT_LEFT_OUT += tests/unit/mcast/storm/main.c
endif
