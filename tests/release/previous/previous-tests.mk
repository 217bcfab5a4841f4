# The previous release, from the repository's history, and programs that are built against it.
.PHONY: previous-release

previous-release:
	@PEAL_BUILD=$(BUILD) tests/release/previous/build.sh

# Its programs cannot load a library that has a sanitizer.
test-programs: $(if $(findstring -fsanitize,$(CFLAGS)),,previous-release)
