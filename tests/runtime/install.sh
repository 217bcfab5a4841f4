#!/usr/bin/env bash
# Installs into a scratch folder, and builds and runs the example from there as a user would.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/../.."
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
prefix=$stage/opt/peal
cc=("${CC:-cc}" -std=c11 -Wall -Wextra -Wpedantic -Werror)

# check DESCRIPTION COMMAND...
check() {
	"${@:2}" || {
		echo "FAILED: $1" >&2
		exit 1
	}
	echo "ok: $1"
}

greets() {
	[[ $("$1" "shm://peal-test-$$") == "hello, peal" ]]
}

needs_libpeal() {
	[[ $(readelf --dynamic "$1") == *libpeal.so.* ]]
}

stands_alone() {
	! needs_libpeal "$1" && greets "$1"
}

# exports_the_api NM_ARGUMENT...
exports_the_api() {
	diff <(sed -n 's/^PEAL_API [^(]*\b\(peal_[a-z_]*\)(.*/\1/p' "$prefix"/include/peal/*.h | sort) \
		<(nm --defined-only --extern-only "$@" | awk 'NF == 3 && $2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
}

headers_stand_alone() {
	local header
	for header in "$prefix"/include/peal.h "$prefix"/include/peal/*.h; do
		"${cc[@]}" "${cflags[@]}" -fsyntax-only -include "$header" -x c /dev/null || return
	done
}

make --silent --no-print-directory install BUILD="${PEAL_BUILD:-build}" PREFIX=/opt/peal DESTDIR="$stage"
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig PKG_CONFIG_SYSROOT_DIR=$stage
read -ra cflags < <(pkg-config --cflags peal)
read -ra libs < <(pkg-config --libs peal)
read -ra static_libs < <(pkg-config --static --libs peal)

check "each header compiles alone" headers_stand_alone
check "the shared library exports the API and nothing else" exports_the_api --dynamic "$prefix/lib/libpeal.so"
check "the static library exports the API and nothing else" exports_the_api "$prefix/lib/libpeal.a"
check "the library is never unloaded" grep -q NODELETE <(readelf --dynamic "$prefix/lib/libpeal.so")

"${cc[@]}" "${cflags[@]}" docs/examples/hello.c "${libs[@]}" -Wl,-rpath,"$prefix/lib" -o "$stage/shared"
check "pkg-config links the shared library" needs_libpeal "$stage/shared"
check "the example runs on the shared library" greets "$stage/shared"

"${cc[@]}" "${cflags[@]}" docs/examples/hello.c "${static_libs[@]/#-lpeal/-l:libpeal.a}" -o "$stage/static"
check "the example runs on the static library" stands_alone "$stage/static"
check "the installed peal-perf finds its library" "$prefix/bin/peal-perf" latency --provider shm --count 10
