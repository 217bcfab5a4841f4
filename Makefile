# Builds peal into build/. `make help` lists the targets. Only `run` and `test` install packages.
BUILD ?= build
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
CFLAGS ?= -O2 -g

VERSION := $(shell sed -n 's/^.define PEAL_VERSION "\(.*\)"/\1/p' verbs/include/peal/base.h)
SONAME := libpeal.so.$(firstword $(subst ., ,$(VERSION)))
LAYERS := ring verbs pollers runtime
PUBLIC_INCLUDES := $(addprefix -I,$(wildcard $(LAYERS:%=%/include)))
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
PEAL_CFLAGS := -std=c11 -D_GNU_SOURCE -I. $(PUBLIC_INCLUDES) -pthread $(WARNINGS)
PEAL_LIBS := -libverbs -lmlx5 -lrdmacm -lurcu-bp -lhwloc -linih -pthread

LIBRARY_SOURCES := $(filter-out runtime/pmix/%,$(wildcard $(LAYERS:%=%/*.c) verbs/*/*.c runtime/*/*.c))
LIBRARY_OBJECTS := $(LIBRARY_SOURCES:%.c=$(BUILD)/obj/%.o)
EXAMPLES := $(patsubst docs/examples/%.c,$(BUILD)/examples/%,$(wildcard docs/examples/*.c))
# How a program in a subfolder of $(BUILD) links with the shared library, there or once installed.
LINK_PEAL := -L$(BUILD)/lib -lpeal -Wl,-rpath,'$$ORIGIN/../lib' -pthread

.PHONY: all library install clean help
.DELETE_ON_ERROR:
.SECONDARY:

all: library $(EXAMPLES) ## the libraries, the tools and the examples
library: $(BUILD)/lib/libpeal.so $(BUILD)/lib/libpeal.a

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(PEAL_CFLAGS) $(OBJECT_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(LIBRARY_OBJECTS): OBJECT_CFLAGS := -fPIC -fvisibility=hidden -fno-semantic-interposition

# nodelete: liburcu leaves thread destructors behind, which dlclose must not unmap.
$(BUILD)/lib/libpeal.so: $(LIBRARY_OBJECTS) runtime/libpeal.map
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME),--version-script,runtime/libpeal.map \
		-Wl,-z,nodelete,-z,now $(LIBRARY_OBJECTS) $(PEAL_LIBS) -o $@.$(VERSION)
	ln -sf libpeal.so.$(VERSION) $(@D)/$(SONAME)
	ln -sf $(SONAME) $@

# One object with its hidden symbols made local, so that peal's inner names cannot clash with a host's.
$(BUILD)/lib/libpeal.a: $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(LD) -r $^ -o $(BUILD)/obj/peal.o
	objcopy --localize-hidden $(BUILD)/obj/peal.o
	rm -f $@
	$(AR) rcs $@ $(BUILD)/obj/peal.o

$(BUILD)/examples/%: $(BUILD)/obj/docs/examples/%.o $(BUILD)/lib/libpeal.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $< $(LINK_PEAL) -o $@

# An optional part may add to these:
#   COMPANIONS         NAME, to install $(BUILD)/lib/libNAME.so* and libNAME.a
#   COMPANION_HEADERS  its public headers, installed in include/peal/
#   LINT_CFLAGS        where the linters find its dependencies' headers
#   LINT_LEFT_OUT      patterns of C files that cannot be compiled here
-include runtime/pmix/pmix.mk perf/perf.mk perf/info/info.mk perf/bench/bench.mk
-include tests/lab/nic/nic.mk tests/tests.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

install: all ## into PREFIX, under DESTDIR
	install -d $(DESTDIR)$(PREFIX)/bin $(DESTDIR)$(PREFIX)/include/peal $(DESTDIR)$(LIBDIR)/pkgconfig
	install -m 644 runtime/include/peal.h $(DESTDIR)$(PREFIX)/include
	install -m 644 $(wildcard $(LAYERS:%=%/include/peal/*.h)) $(DESTDIR)$(PREFIX)/include/peal
	install -m 644 $(BUILD)/lib/libpeal.a $(BUILD)/lib/libpeal.so.$(VERSION) $(DESTDIR)$(LIBDIR)
	cp -P $(BUILD)/lib/libpeal.so $(BUILD)/lib/$(SONAME) $(DESTDIR)$(LIBDIR)
	install $(BUILD)/bin/peal-* $(DESTDIR)$(PREFIX)/bin
	sed 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|; s|@LIBS@|$(PEAL_LIBS)|' \
		runtime/peal.pc.in >$(DESTDIR)$(LIBDIR)/pkgconfig/peal.pc

clean: ## remove the build folder
	rm -rf $(BUILD)

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1:\t\2/p' $(filter-out %.d,$(MAKEFILE_LIST)) | expand -t 18
