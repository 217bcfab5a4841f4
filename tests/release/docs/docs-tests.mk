# Cuts the code blocks out of the manual, for the tests that include them.
MANUAL_BLOCKS := $(BUILD)/manual
MANUAL_CFLAGS := -I$(MANUAL_BLOCKS) -Iruntime/pmix/include -DMANUAL_BLOCKS='"$(MANUAL_BLOCKS)"'
MANUAL_OBJECTS := $(call objects_of,tests/release/docs/*.c)
LINT_CFLAGS += $(MANUAL_CFLAGS)

$(eval $(call test_program,docs,release/docs,$(SUPPORT_OBJECTS) $(call objects_of,tests/support/hosts/hosts.c),-lcriterion))

$(MANUAL_BLOCKS)/done: tests/release/docs/blocks.awk README.md $(wildcard docs/*.md)
	rm -rf $(@D)
	mkdir -p $(@D)
	$(AWK) -v folder=$(@D) -f $^
	touch $@

$(MANUAL_OBJECTS): OBJECT_CFLAGS := $(MANUAL_CFLAGS) -Wno-unused-parameter \
	-Werror=incompatible-pointer-types -Werror=int-conversion
$(MANUAL_OBJECTS) $(addprefix tidy/,$(wildcard tests/release/docs/*.c)): $(MANUAL_BLOCKS)/done
