#!/usr/bin/env bash
# What is committed builds from a git URL, with the user's compiler and flags.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ -e .git ]] || skip "this is not a git checkout"
prefix=$scratch/prefix

# clang writes its command line into each object.
honours_the_settings() {
	local file

	for file in "$prefix"/lib/libpeal.so "$prefix"/bin/*; do
		[[ $(readelf --string-dump=.GCC.command.line "$file") == *clang*"-D PEAL_TEST_MARK"* ]]
		[[ $(readelf --notes "$file") == *"Build ID: 9ea19ea1"* ]]
	done
}

git -c advice.detachedHead=false clone --quiet --depth 1 "file://$root" "$scratch/clone"
check "it builds and installs" make --silent -C "$scratch/clone" install PREFIX="$prefix" CC=clang \
	CFLAGS='-O0 -frecord-command-line -DPEAL_TEST_MARK' LDFLAGS=-Wl,--build-id=0x9ea19ea1
rm -rf "$scratch/clone"
check "CC, CFLAGS and LDFLAGS reach the library and the tools" honours_the_settings
check_installation "$prefix" "$prefix/lib"
