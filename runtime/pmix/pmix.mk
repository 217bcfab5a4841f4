# Builds libpeal-pmix, if PMIx is installed. libpeal itself never links PMIx.
HAVE_PMIX := $(shell pkg-config --exists pmix 2>/dev/null && echo yes)

ifdef HAVE_PMIX
PMIX_CFLAGS := -Iruntime/pmix/include $(patsubst -I%,-isystem %,$(shell pkg-config --cflags pmix))
PMIX_LIBS := $(shell pkg-config --libs pmix)
PMIX_SONAME := $(SONAME:libpeal.%=libpeal-pmix.%)
COMPANIONS += peal-pmix
COMPANION_HEADERS += runtime/pmix/include/peal/pmix.h
LINT_CFLAGS += $(PMIX_CFLAGS)

all: $(BUILD)/lib/libpeal-pmix.so

$(BUILD)/obj/runtime/pmix/pmix.o: OBJECT_CFLAGS := -fPIC -fvisibility=hidden $(PMIX_CFLAGS)

# nodelete: a thread may be left waiting for the launcher.
$(BUILD)/lib/libpeal-pmix.so: $(BUILD)/obj/runtime/pmix/pmix.o $(BUILD)/lib/libpeal.so runtime/libpeal.map
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(PMIX_SONAME),--version-script,runtime/libpeal.map \
		-Wl,-z,nodelete,-z,now $< -L$(BUILD)/lib -lpeal -Wl,-rpath,'$$ORIGIN' $(PMIX_LIBS) -pthread -o $@.$(VERSION)
	ln -sf libpeal-pmix.so.$(VERSION) $(@D)/$(PMIX_SONAME)
	ln -sf $(PMIX_SONAME) $@
else
LINT_LEFT_OUT += runtime/pmix/% tests/conformance/groups/launched/% tests/faults/host/pmix/%
endif
