# Installs and packages what the build made. docs/installing.md describes the targets.
MANDIR ?= $(PREFIX)/share/man
TOOLS := $(PEAL_PERF) $(PEAL_INFO)
PACKAGE_SETTINGS = BUILD='$(BUILD)' VERSION='$(VERSION)' COMPANIONS='$(COMPANIONS)' PEAL_LIBS='$(PEAL_LIBS)' \
	HEADERS='$(PUBLIC_HEADERS)' TOOLS='$(TOOLS)'
PLACES = DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' LIBDIR='$(LIBDIR)' MANDIR='$(MANDIR)'

.PHONY: install uninstall dist deb

install deb: library $(COMPANIONS:%=$(BUILD)/lib/lib%.so) $(TOOLS) man

install: ## into PREFIX, under DESTDIR
	@$(PACKAGE_SETTINGS) $(PLACES) runtime/package/install.sh install

uninstall: ## remove what install put there
	@$(PACKAGE_SETTINGS) $(PLACES) runtime/package/install.sh uninstall

dist: ## a source tarball, in the build folder
	@$(PACKAGE_SETTINGS) runtime/package/dist.sh

deb: ## Debian packages, in the build folder
	@$(PACKAGE_SETTINGS) runtime/package/deb.sh
