# Builds the tests for aarch64, in a build folder of their own. tests/release/cross/run runs them.
.PHONY: test-aarch64 aarch64-programs

CROSS := $(BUILD)/aarch64
SYSROOT := $(abspath $(CROSS)/sysroot)
CROSS_CC := aarch64-linux-gnu-gcc --sysroot=$(SYSROOT)
CROSS_LDFLAGS := $(CROSS)/shim.o -L$(SYSROOT)/usr/lib/aarch64-linux-gnu \
	-Wl,-rpath-link,$(SYSROOT)/usr/lib/aarch64-linux-gnu:$(SYSROOT)/lib/aarch64-linux-gnu

test-aarch64: ## the host suites, cross-compiled and under qemu-user
	@.ci/packages build cross
	@PEAL_BUILD=$(BUILD) tests/release/cross/run all

$(CROSS)/sysroot.done: tests/release/cross/sysroot
	tests/release/cross/sysroot $(SYSROOT)
	touch $@

$(CROSS)/shim.o: tests/release/cross/shim.c $(CROSS)/sysroot.done
	$(CROSS_CC) $(PEAL_CFLAGS) -O2 -fPIC -c $< -o $@

# PROGRAMS are names in $(BUILD)/tests.
aarch64-programs: $(CROSS)/shim.o
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(CROSS) CC='$(CROSS_CC)' CFLAGS=-O2 LDFLAGS='$(CROSS_LDFLAGS)' \
		$(PROGRAMS:%=$(CROSS)/tests/%)
