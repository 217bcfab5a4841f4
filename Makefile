# Builds peal into build/. `make help` lists the targets. Only `run`, `check` and `test` install packages.
BUILD ?= build
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CFLAGS ?= -O2 -g
OBJCOPY ?= objcopy

VERSION := $(shell sed -n 's/^.define PEAL_VERSION "\(.*\)"/\1/p' verbs/include/peal/base.h)
SONAME := libpeal.so.$(firstword $(subst ., ,$(VERSION)))
LAYERS := ring verbs pollers runtime
PUBLIC_INCLUDES := $(addprefix -I,$(wildcard $(LAYERS:%=%/include)))
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
PEAL_CFLAGS := -std=c11 -D_GNU_SOURCE -I. $(PUBLIC_INCLUDES) -pthread $(WARNINGS)
# A load that joins two fields which were just stored apart stalls, since the CPU cannot forward both stores.
# Aligned functions keep the hot path's speed from depending on the length of the code before it.
LIBRARY_CFLAGS := -fPIC -fvisibility=hidden -fno-semantic-interposition -fno-tree-slp-vectorize -falign-functions=64
PEAL_LIBS := -libverbs -lmlx5 -lefa -lrdmacm -lurcu-bp -lhwloc -linih -lsodium -pthread

LIBRARY_SOURCES := $(filter-out runtime/pmix/%,$(wildcard $(LAYERS:%=%/*.c) $(LAYERS:%=%/*/*.c) $(LAYERS:%=%/*/*/*.c)))
LIBRARY_OBJECTS := $(LIBRARY_SOURCES:%.c=$(BUILD)/obj/%.o)
EXAMPLE_SOURCES := $(wildcard docs/examples/*.c docs/examples/*/*.c)
include docs/examples/nvme/nvme.mk
example_of = $(addprefix $(BUILD)/examples/,$(notdir $(1:.c=)))
EXAMPLES := $(call example_of,$(EXAMPLE_SOURCES))
# How a program in a subfolder of $(BUILD) links with the shared library, there or once installed.
RUN_PATH := $(sort lib $(patsubst $(PREFIX)/%,%,$(filter $(PREFIX)/%,$(LIBDIR))))
LINK_PEAL := -L$(BUILD)/lib -lpeal $(RUN_PATH:%=-Wl,-rpath,'$$ORIGIN/../%') -pthread

.PHONY: all library clean help FORCE
.DELETE_ON_ERROR:
.SECONDARY:

all: library $(EXAMPLES) ## the libraries, the tools and the examples
library: $(BUILD)/lib/libpeal.so $(BUILD)/lib/libpeal.a

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PEAL_CFLAGS) $(OBJECT_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(LIBRARY_OBJECTS): OBJECT_CFLAGS := $(LIBRARY_CFLAGS)

# nodelete: liburcu leaves thread destructors behind, which dlclose must not unmap.
$(BUILD)/lib/libpeal.so: $(LIBRARY_OBJECTS) runtime/libpeal.map
	@mkdir -p $(@D)
	$(CC) $(LIBRARY_CFLAGS) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) \
		-Wl,--version-script,runtime/libpeal.map -Wl,-z,nodelete,-z,now $(LIBRARY_OBJECTS) $(PEAL_LIBS) -o $@.$(VERSION)
	ln -sf libpeal.so.$(VERSION) $(@D)/$(SONAME)
	ln -sf $(SONAME) $@

# Under -flto only the compiler can join objects, and the result must be machine code: bytecode would tie the
# archive to one compiler, and hide its symbols from objcopy.
JOIN_OBJECTS = $(if $(filter -flto%,$(LIBRARY_CFLAGS) $(CFLAGS)),$(JOIN_BYTECODE),$(LD) -r)
JOIN_BYTECODE = $(CC) $(LIBRARY_CFLAGS) $(CFLAGS) -r -nostdlib \
	$(if $(findstring clang,$(shell $(CC) --version)),,-flinker-output=nolto-rel)

# One object with its hidden symbols made local, so that peal's inner names cannot clash with a host's.
$(BUILD)/lib/libpeal.a: $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(JOIN_OBJECTS) $^ -o $(BUILD)/obj/peal.o
	$(OBJCOPY) --localize-hidden $(BUILD)/obj/peal.o
	rm -f $@
	$(AR) rcs $@ $(BUILD)/obj/peal.o

$(foreach source,$(EXAMPLE_SOURCES),$(eval $(call example_of,$(source)): $(BUILD)/obj/$(source:.c=.o)))
$(EXAMPLES): $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(LINK_PEAL) $(EXAMPLE_LIBS) -o $@

# An optional part may add to these:
#   COMPANIONS         NAME, to install $(BUILD)/lib/libNAME.so* and libNAME.a
#   COMPANION_HEADERS  its public headers, installed in include/peal/
#   LINT_CFLAGS        where the linters find its dependencies' headers
#   LINT_LEFT_OUT      patterns of C files that cannot be compiled here
-include runtime/pmix/pmix.mk perf/perf.mk perf/bench/bench.mk
PUBLIC_HEADERS := $(sort $(wildcard $(LAYERS:%=%/include/peal/*.h))) $(COMPANION_HEADERS)
include docs/man/man.mk runtime/package/package.mk
-include tests/lab/nic/nic.mk tests/tests.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

clean: ## remove the build folder
	rm -rf $(BUILD)

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1:\t\2/p' $(filter-out %.d,$(MAKEFILE_LIST)) | expand -t 18
