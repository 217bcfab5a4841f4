# The weak-memory checker, and the soak of the smallest rings.
$(eval $(call test_program,ring-soak,unit/ring/soak,$(BUILD)/obj/tests/support/check.o $(BUILD)/obj/tests/support/pattern.o))

# The checker drives these files, and the scenarios, compiled so that it sees each of their memory accesses.
ORDERING_DRIVEN := $(wildcard ring/*.c ring/*/*.c pollers/*.c pollers/*/*.c) $(SHM_DATA_PATH) verbs/mlx5/poll.c verbs/mlx5/post.c
ORDERING_OBJECTS := $(patsubst %.c,$(BUILD)/obj/driven/%.o,$(ORDERING_DRIVEN) $(wildcard tests/stress/ordering/*.c)) \
	$(filter-out $(ORDERING_DRIVEN:%.c=$(BUILD)/obj/%.o),$(LIBRARY_OBJECTS))
ORDERING_RENAMES := $(foreach name,memcpy memmove memset clock_gettime,--redefine-sym $(name)=model_$(name))

$(BUILD)/obj/driven/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PEAL_CFLAGS) -O1 -g -fsanitize=thread -fno-builtin -U_FORTIFY_SOURCE \
		-include tests/stress/ordering/model/instrument.h -MMD -MP -c $< -o $@
	objcopy $(ORDERING_RENAMES) $@

$(BUILD)/tests/ordering: $(ORDERING_OBJECTS) $(call objects_of,tests/stress/ordering/model/*.c) $(PLAIN_SUPPORT_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(PEAL_LIBS) -o $@

# It takes a sanitizer's place.
TEST_PROGRAMS += $(if $(findstring -fsanitize,$(CFLAGS)),,$(BUILD)/tests/ordering)
