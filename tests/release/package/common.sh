# shellcheck shell=bash
# What the package tests share: a scratch folder, checks, and a user's program built outside the tree.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
root=$PWD
build=$(realpath -m "${PEAL_BUILD:-build}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The make that started the tests must not pass its settings on.
unset MAKEFLAGS MAKELEVEL
version=$(sed -n 's/^#define PEAL_VERSION "\(.*\)"/\1/p' verbs/include/peal/base.h)

# check DESCRIPTION COMMAND...: in a subshell outside any condition, where the first failure ends it.
check() {
	set +e
	(
		set -e
		"${@:2}"
	)
	local status=$?
	set -e
	((status == 0)) || { echo "[FAIL] $1" && exit 1; }
	echo "ok: $1"
}

# skip REASON
skip() {
	echo "$1"
	exit 77
}

# fails_with PATTERN COMMAND...
fails_with() {
	local output

	if output=$("${@:2}" 2>&1); then
		echo "succeeded: ${*:2}"
		return 1
	fi
	grep -qE -- "$1" <<<"$output" || { echo "$output" && return 1; }
}

# A dependency file names its object as BUILD was spelled, so under another spelling make would miss changed headers.
make_here() {
	make --silent BUILD="$(realpath -m --relative-base="$root" "$build")" "$@"
}

# exported NM_ARGUMENT...
exported() {
	nm --defined-only --extern-only "$@" | awk 'NF == 3 && $2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort
}

# exports_the_api PREFIX LIBDIR
exports_the_api() {
	local declared

	declared=$("${CC:-cc}" -E -P -I"$1/include" "$1/include/peal.h" | tr '\n;' ' \n' |
		sed -n 's/.*visibility("default")))[^(]*\b\(peal_[a-z0-9_]*\)(.*/\1/p' | sort)
	diff - <(exported --dynamic "$2/libpeal.so") <<<"$declared"
	diff - <(exported "$2/libpeal.a") <<<"$declared"
}

# greets shared|static PROGRAM
greets() {
	local linked=static

	[[ $(readelf --dynamic "$2") != *"[libpeal.so.${version%%.*}]"* ]] || linked=shared
	[[ $linked == "$1" ]] || { echo "$2 is $linked" && return 1; }
	[[ $("$2" "shm://peal-test-$$") == "hello, peal" ]]
}

# by_pkg_config LIBDIR [SYSROOT]
by_pkg_config() {
	local flags

	export PKG_CONFIG_LIBDIR=$1/pkgconfig PKG_CONFIG_SYSROOT_DIR=${2-}
	cd "$(mktemp -d -p "$scratch")"
	cp "$root/docs/examples/hello.c" .
	pkg-config --exact-version="$version" peal
	read -ra flags < <(pkg-config --cflags --libs peal)
	"${CC:-cc}" hello.c "${flags[@]}" -o shared
	LD_LIBRARY_PATH=$1 greets shared ./shared
	read -ra flags < <(pkg-config --cflags --static --libs peal)
	"${CC:-cc}" hello.c "${flags[@]/%-lpeal/-l:libpeal.a}" -o static
	greets static ./static
}

# by_cmake PREFIX [CMAKE_ARGUMENT]...
by_cmake() {
	cd "$(mktemp -d -p "$scratch")"
	cp "$root/docs/examples/hello.c" "$root/tests/release/package/consumer/CMakeLists.txt" .
	cmake -B build -DCMAKE_PREFIX_PATH="$1" -DWANTED="${version%.*}" "${@:2}" >/dev/null
	grep -q "^peal_DIR:PATH=$1/" build/CMakeCache.txt
	cmake --build build >/dev/null
	greets shared build/shared
	greets static build/static
}

tools_run() {
	"$1/bin/peal-perf" latency --provider shm --count 10 >/dev/null
	"$1/bin/peal-info" --version | grep -qF "$version"
}

# check_installation PREFIX LIBDIR [SYSROOT]
check_installation() {
	check "both libraries export the API and nothing else" exports_the_api "$1" "$2"
	check "a program builds by pkg-config and runs, shared and static" by_pkg_config "$2" "${3-}"
	check "a program builds by CMake and runs, shared and static" by_cmake "$1"
}
