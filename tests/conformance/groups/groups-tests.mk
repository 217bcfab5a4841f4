# The groups' suite, and the rank that launchers start, which uses the shared libraries.
$(eval $(call test_program,groups,conformance/groups,$(SUPPORT_OBJECTS),-lcriterion))

ifdef HAVE_PMIX
TEST_PROGRAMS += $(BUILD)/tests/group-rank
GROUP_RANK_OBJECTS := $(call objects_of,tests/conformance/groups/launched/*.c tests/conformance/groups/tour.c tests/support/check.c)

$(BUILD)/obj/tests/conformance/groups/launched/main.o: OBJECT_CFLAGS := $(PMIX_CFLAGS)
$(BUILD)/tests/group-rank: $(GROUP_RANK_OBJECTS) $(BUILD)/lib/libpeal-pmix.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(GROUP_RANK_OBJECTS) -lpeal-pmix $(LINK_PEAL) -o $@
endif
