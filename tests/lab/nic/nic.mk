# The software NIC and its own tests. Included from the repository's root.

BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS ?= -Wall -Wextra

NIC_LIBRARY := $(BUILD)/lab/libpeal-nic.so
NIC_LOOPBACK := $(BUILD)/lab/libpeal-loopback.so
NIC_SELF_TEST := $(BUILD)/tests/lab-nic

nic_model := tests/lab/nic/model
nic_model_objects := $(patsubst tests/lab/nic/%.c,$(BUILD)/lab/%.o,$(wildcard $(nic_model)/*.c $(nic_model)/*/*.c))
nic_test_objects := $(patsubst tests/lab/nic/%.c,$(BUILD)/lab/%.o,$(wildcard tests/lab/nic/test/*.c tests/lab/nic/test/*/*.c))
nic_flags := -std=c11 -D_GNU_SOURCE -I. -pthread $(WARNINGS)

# A device is invisible to ThreadSanitizer. clang keeps every sanitizer's runtime in the executable, where a
# library that is also preloaded into shells cannot count on it.
nic_unwanted := -fsanitize=thread% $(if $(findstring clang,$(shell $(CC) --version 2>/dev/null)),-fsanitize=%)

.PHONY: nic-lab nic-test
nic-lab: $(NIC_LIBRARY) $(NIC_LOOPBACK) $(NIC_SELF_TEST)

nic-test: nic-lab
	PEAL_BUILD=$(BUILD) tests/lab/nic/run --devices=2 --ports=2 $(NIC_SELF_TEST)
	PEAL_BUILD=$(BUILD) tests/lab/nic/test/launcher.sh
	PEAL_BUILD=$(BUILD) tests/lab/nic/pingpong.sh

# Other libraries' constructors reach the hooks before any sanitizer has started.
$(BUILD)/lab/model/driver/interpose.o: nic_unwanted := -fsanitize=%

$(nic_model_objects): $(BUILD)/lab/%.o: tests/lab/nic/%.c
	@mkdir -p $(@D)
	$(CC) $(nic_flags) $(filter-out $(nic_unwanted),$(CFLAGS)) -fPIC -fvisibility=hidden -MMD -MP -c $< -o $@

$(nic_test_objects): $(BUILD)/lab/%.o: tests/lab/nic/%.c
	@mkdir -p $(@D)
	$(CC) $(nic_flags) $(CFLAGS) -MMD -MP -c $< -o $@

$(NIC_LIBRARY): $(nic_model_objects)
	$(CC) $(filter-out $(nic_unwanted),$(CFLAGS) $(LDFLAGS)) -shared -pthread -Wl,-z,now $^ -o $@

$(NIC_LOOPBACK): tests/lab/nic/loopback.c
	@mkdir -p $(@D)
	$(CC) $(nic_flags) $(filter-out -fsanitize=%,$(CFLAGS) $(LDFLAGS)) -fPIC -fvisibility=default -shared $< -o $@

$(NIC_SELF_TEST): $(nic_test_objects)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread $^ -lcriterion -libverbs -lmlx5 -o $@

-include $(nic_model_objects:.o=.d) $(nic_test_objects:.o=.d)
