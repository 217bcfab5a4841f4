# Builds the tests. The C files of each suite's folder become one Criterion program, $(BUILD)/tests/SUITE.
SUITES := ring verbs pollers runtime conformance

objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
SUPPORT_OBJECTS := $(call objects_of,tests/support/*.c)
# For programs with a main of their own.
PLAIN_SUPPORT_OBJECTS := $(filter-out %/suite.o,$(SUPPORT_OBJECTS))

# Linked with the library's objects, so that a test can reach what the library hides. A suite's own
# tests/SUITE/SUITE-tests.mk may add prerequisites, TEST_LDFLAGS and TEST_LIBS.
define suite_rule
$(BUILD)/tests/$(1): $(call objects_of,tests/$(1)/*.c) $(SUPPORT_OBJECTS) $(LIBRARY_OBJECTS)
	@mkdir -p $$(@D)
	$$(CC) $$(CFLAGS) $$(LDFLAGS) $$(TEST_LDFLAGS) $$(filter %.o,$$^) -lcriterion $$(TEST_LIBS) $$(PEAL_LIBS) -o $$@
endef
$(foreach suite,$(SUITES),$(eval $(call suite_rule,$(suite))))

include $(filter-out tests/perf/%,$(wildcard tests/*/*-tests.mk))
