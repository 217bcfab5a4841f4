#!/usr/bin/env bash
# The installed man pages cover every exported function and every option, and format without a warning.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

make_here install PREFIX="$scratch" >/dev/null
pages=$scratch/share/man

functions_have_pages() {
	local name count=0

	for name in $(exported --dynamic "$scratch"/lib/libpeal*.so); do
		grep -qF "$name(" "$pages/man3/$name.3" || { echo "$name has no page" && return 1; }
		grep -qF "$name(3)" "$pages/man7/peal.7" || { echo "$name is not in peal(7)" && return 1; }
		count=$((count + 1))
	done
	((count > 0))
}

# has_words PATTERN PAGE...: prints the words on its input that the pages lack, and fails if there are any.
has_words() {
	! grep -vxFf <(sed 's/\\f[BIP]//g; s/\\-/-/g' "${@:2}" | grep -oE -- "$1") | grep .
}

options_are_described() {
	"$scratch/bin/$1" --help | grep -oE -- '--[a-z-]+' | has_words '--[a-z-]+' "$pages/man1/$1.1"
}

constants_are_described() {
	grep -ohE '\bPEAL_[A-Z0-9_]+' "$scratch"/include/peal/* | grep -vE '_H$|^PEAL_API$' |
		has_words 'PEAL_[A-Z0-9_]+' "$pages"/man[37]/*
}

formats_silently() {
	local warnings

	warnings=$("$@" "$pages"/man?/* 2>&1) || true
	[[ -z $warnings ]] || { echo "$warnings" && return 1; }
}

references_resolve() {
	local name section

	sed -n 's/\\-/-/g; s/^\.BR \([a-z0-9_-]*\) (\([137]\)).*/\1 \2/p' "$pages"/man?/* | sort -u |
		while read -r name section; do
			[[ -e $pages/man$section/$name.$section ]] || { echo "no page $name($section)" && return 1; }
		done
}

# is_refused COMMENT COMPLAINT
is_refused() {
	printf '/* A header. */\n\n%s\nPEAL_API int peal_bare(void);\n' "$1" >"$scratch/bare.h"
	fails_with "peal_bare.*$2" \
		make --silent man BUILD="$scratch/build" TOOL_PAGES= PUBLIC_HEADERS="$scratch/bare.h"
}

follows_the_list_of_headers() {
	local make_pages=(make --silent man BUILD="$scratch/growing" TOOL_PAGES=)

	"${make_pages[@]}" PUBLIC_HEADERS=verbs/include/peal/base.h && [[ ! -e $scratch/growing/man/man3/peal_open.3 ]] &&
		"${make_pages[@]}" && [[ -e $scratch/growing/man/man3/peal_open.3 ]]
}

check "every exported function has a page" functions_have_pages
check "every constant is on a page" constants_are_described
check "peal-perf(1) has every option" options_are_described peal-perf
check "peal-info(1) has every option" options_are_described peal-info
check "every page that is referred to exists" references_resolve
check "mandoc has no warning" formats_silently mandoc -Tlint -Wwarning
check "groff has no warning" formats_silently groff -man -ww -z -Tutf8
check "a header that joins the list later gets its pages" follows_the_list_of_headers
check "a function without a comment fails the build" is_refused '' 'no comment'
check "so does one that names no thread" is_refused '/** Does it. */' Threads
