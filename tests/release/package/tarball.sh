#!/usr/bin/env bash
# The source tarball is reproducible, and builds and installs without git; here with -flto and another LIBDIR.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

tarball=peal-$version.tar.gz
prefix=$scratch/prefix
libdir=$prefix/lib/$("${CC:-cc}" -print-multiarch)

make --silent dist BUILD="$scratch/first" >/dev/null
(cd "$scratch" && umask 077 && tar --extract --no-same-permissions --file "first/$tarball")
cd "$scratch/peal-$version"

mkdir "$scratch/bin"
printf '#!/bin/sh\ntouch "%s/git-was-run"\nexit 127\n' "$scratch" >"$scratch/bin/git"
chmod +x "$scratch/bin/git"
PATH=$scratch/bin:$PATH

check "it builds and installs" make --silent install CFLAGS='-O0 -flto' PREFIX="$prefix" LIBDIR="$libdir"
make --silent dist >/dev/null
check "unpacked and packed again, it has the same bytes" cmp "$scratch/first/$tarball" "build/$tarball"
check "none of that ran git" test ! -e "$scratch/git-was-run"
rm -r "$PWD"
cd "$root"
check_installation "$prefix" "$libdir"
check "the tools find their library" tools_run "$prefix"
