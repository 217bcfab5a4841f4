#!/usr/bin/env bash
# Unpacks the Debian packages into a scratch root, and uses them from there. The host gets none of them.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

command -v dpkg-deb >/dev/null || skip "this host has no dpkg"
stage=$scratch/root
libdir=$stage/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
library=libpeal${version%%.*}

# depends PACKAGE DEPENDENCY
depends() {
	dpkg-deb --field "$build/$1_${version}_$(dpkg --print-architecture).deb" Depends | tr ',' '\n' |
		grep -E "^ ?$2(:[a-z0-9]+)?( |\$)" >/dev/null || { echo "$1 does not depend on $2" && return 1; }
}

# owner_of FILE: dpkg knows a library by one of its two paths.
owner_of() {
	local path

	path=$(realpath "$1")
	{ dpkg-query --search "$path" || dpkg-query --search "${path#/usr}"; } 2>/dev/null | cut -d: -f1
}

# depends_on_its_libraries PACKAGE FILE...
depends_on_its_libraries() {
	local name

	for name in $(readelf --dynamic "${@:2}" | sed -n 's/.*NEEDED.*\[\(.*\)\]/\1/p' | sort -u); do
		if [[ $name == libpeal.* ]]; then
			depends "$1" "$library"
		else
			depends "$1" "$(owner_of "$("${CC:-cc}" -print-file-name="$name")")"
		fi
	done
}

depends_on_what_static_linking_needs() {
	local flag owner

	depends libpeal-dev "$library"
	for flag in $(PKG_CONFIG_LIBDIR=$libdir/pkgconfig pkg-config --static --libs-only-l peal); do
		[[ $flag != -lpeal ]] || continue
		owner=$(dpkg-query --search "${libdir#"$stage"}/lib${flag#-l}.so")
		depends libpeal-dev "${owner%%:*}"
	done
}

make_here deb >"$scratch/packages"
while read -r package; do
	dpkg-deb --extract "$package" "$stage"
done <"$scratch/packages"

check "$library depends on what it links with" depends_on_its_libraries "$library" "$libdir/libpeal.so"
check "peal-tools depends on what it links with" depends_on_its_libraries peal-tools "$stage"/usr/bin/*
check "libpeal-dev depends on what its users link with" depends_on_what_static_linking_needs
check_installation "$stage/usr" "$libdir" "$stage"
LD_LIBRARY_PATH=$libdir check "the tools run" tools_run "$stage/usr"
