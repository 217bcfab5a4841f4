# Builds and runs the tests, the linters and the sanitizers. docs/testing.md describes them.
JOBS := $(shell nproc)
# A make that is already parallel shares its job slots.
SUBMAKE_FLAGS = --no-print-directory $(if $(findstring jobserver,$(MAKEFLAGS)),,-j$(JOBS))

# What pollers run of the shm provider, for the programs that drive its every step.
SHM_DATA_PATH := $(filter-out %/link_table.c %/listener.c,$(wildcard verbs/shm/*.c)) verbs/soft/responder.c

objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
SUPPORT_OBJECTS := $(call objects_of,tests/support/*.c tests/support/process/*.c)
# For programs with a main of their own.
PLAIN_SUPPORT_OBJECTS := $(filter-out %/suite.o,$(SUPPORT_OBJECTS))

# Where the library's objects hold machine code too, it need not be optimized again for each test program.
REUSE_CODE := $(if $(filter -ffat-lto-objects,$(LIBRARY_CFLAGS) $(CFLAGS)),-fno-lto)
# A test wraps a function in here, which the linker cannot do within bytecode.
$(BUILD)/obj/verbs/device/host/sysfs.o: override CFLAGS += -fno-lto
# liburcu allocates its readers with less alignment than their type declares, and its inline code reads them.
$(BUILD)/obj/pollers/poller/queue_table.o: override CFLAGS += -fno-sanitize=alignment

# $(call test_program,NAME,FOLDERS,SUPPORT,LIBRARIES) links the C files of those folders of tests/ as $(BUILD)/tests/NAME.
# With a folder of unit/ it takes the library's objects, and so reaches what the library hides. Any other program
# links as an application does: with libpeal.so, or with libpeal.a if that is among its prerequisites.
# A folder's own FOLDER-tests.mk may add prerequisites, TEST_LDFLAGS and TEST_LIBS.
define test_program
TEST_PROGRAMS += $(BUILD)/tests/$(1)
$(BUILD)/tests/$(1): $(call objects_of,$(2:%=tests/%/*.c)) $(3) \
		$(if $(filter unit/%,$(2)),$(LIBRARY_OBJECTS),$(BUILD)/lib/libpeal.so)
	@mkdir -p $$(@D)
	$$(CC) $$(CFLAGS) $$(LDFLAGS) $(REUSE_CODE) $$(TEST_LDFLAGS) $$(filter %.o,$$^) $(4) $$(TEST_LIBS) \
		$(if $(filter unit/%,$(2)),,$$(or $$(filter %.a,$$^),$$(LINK_PEAL))) $$(PEAL_LIBS) -o $$@
endef
$(foreach suite,ring pollers config,$(eval $(call test_program,$(suite),unit/$(suite),$(SUPPORT_OBJECTS),-lcriterion)))
$(eval $(call test_program,verbs,unit/verbs unit/verbs/* unit/support,$(SUPPORT_OBJECTS),-lcriterion))
$(eval $(call test_program,runtime,unit/runtime unit/runtime/*,$(SUPPORT_OBJECTS),-lcriterion))
CONFORMANCE_FOLDERS := conformance $(addprefix conformance/,connections memory messages queues)
$(eval $(call test_program,conformance,$(CONFORMANCE_FOLDERS),$(SUPPORT_OBJECTS),-lcriterion))
$(eval $(call test_program,race,stress/race,$(PLAIN_SUPPORT_OBJECTS)))
$(eval $(call test_program,pingpong,interop,$(PLAIN_SUPPORT_OBJECTS)))
$(eval $(call test_program,usable,support/usable,$(PLAIN_SUPPORT_OBJECTS)))

include $(filter-out tests/tools/perf/%,$(wildcard tests/*/*-tests.mk tests/*/*/*-tests.mk))

.PHONY: check test test-programs sanitize sanitize-address sanitize-thread
.PHONY: address-programs thread-programs sanitized-programs
.PHONY: lint lint-format lint-shell lint-layers lint-types

test-programs: all $(TEST_PROGRAMS) nic-lab perf-tests

STEP_PATTERNS = $(patsubst %,'%',$(STEPS))

check: ## the quick part of make test, on every provider: about a minute once built
	@.ci/packages test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent test-programs
	@PEAL_BUILD=$(BUILD) tests/run --set quick $(STEP_PATTERNS)

test: ## every suite on every provider; STEPS='conformance-*' picks some, DEVICE=mlx5_0 reports on a real NIC
	@.ci/packages test
	@$(MAKE) $(SUBMAKE_FLAGS) --silent test-programs
	@PEAL_BUILD=$(BUILD) $(if $(DEVICE),tests/device/run '$(DEVICE)',tests/run) $(STEP_PATTERNS)

# $(call sanitized,SET,SANITIZERS,TARGETS). A report's stack trace needs no more than -g1, and forced inlining
# would have the data path instrumented many times over.
define sanitized
+@$(MAKE) $(SUBMAKE_FLAGS) --silent BUILD=$(BUILD)/$(1) $(3) \
	CFLAGS='-O1 -g1 -Dalways_inline= -fno-omit-frame-pointer -fsanitize=$(2) -fno-sanitize-recover=all'
endef

comma := ,
address-programs:
	$(call sanitized,address,address$(comma)undefined,test-programs)
thread-programs:
	$(call sanitized,thread,thread,$(BUILD)/thread/tests/race $(BUILD)/thread/lab/libpeal-nic.so)
sanitized-programs: address-programs thread-programs

sanitize: ## the suites under the address, undefined and thread sanitizers
	@$(MAKE) --no-print-directory sanitize-address
	@$(MAKE) --no-print-directory sanitize-thread
sanitize-address sanitize-thread: sanitize-%: %-programs
	@PEAL_BUILD=$(BUILD)/$* tests/run --set $* $(STEP_PATTERNS)

CODE_FOLDERS := $(LAYERS) perf docs tests
C_FILES = $(sort $(shell find $(CODE_FOLDERS) -name '*.[ch]'))
CPP_FILES = $(sort $(shell find $(CODE_FOLDERS) -name '*.[ch]pp'))
SHELL_FILES = $(shell grep -rlE '^#(!.*sh$$| shellcheck shell=)' $(CODE_FOLDERS) .ci)
LINTED_SOURCES = $(filter-out $(LINT_LEFT_OUT),$(filter %.c,$(C_FILES)))
TYPED_SOURCES = $(filter-out tests/%,$(LINTED_SOURCES))

lint: ## formatting, clang-tidy, shellcheck, the type check, and the rules for includes and folders
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going lint-format lint-shell lint-layers lint-types \
		$(addprefix tidy/,$(LINTED_SOURCES) $(filter %.cpp,$(CPP_FILES)))
	@echo "lint passed"

lint-format:
	@clang-format --dry-run --Werror $(C_FILES) $(CPP_FILES)
lint-shell:
	@shellcheck --external-sources $(SHELL_FILES)
lint-layers:
	@tests/tools/checks/layers.sh >/dev/null
	@tests/layers.sh
lint-types:
	@for compiler in gcc clang; do \
		$$compiler $(PEAL_CFLAGS) $(LINT_CFLAGS) -Wconversion -Werror -fsyntax-only $(TYPED_SOURCES) || exit; \
	done
# Without carets, clang does not count the warnings that it hid in system headers.
tidy/%.c:
	@clang-tidy --quiet $*.c -- $(PEAL_CFLAGS) $(LINT_CFLAGS) -fno-caret-diagnostics
tidy/%.cpp:
	@clang-tidy --quiet $*.cpp -- -std=c++17 $(PUBLIC_INCLUDES) -fno-caret-diagnostics
