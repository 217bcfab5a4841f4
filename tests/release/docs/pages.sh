#!/usr/bin/env bash
# What the pages link to, name and quote is there.
# shellcheck disable=SC2016 # The backquotes are Markdown's.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../package/common.sh"

manual=(README.md docs/*.md docs/*/*.md)
mapfile -t pages < <(find README.md docs tests -name '*.md')
headers=({verbs,pollers,runtime,runtime/pmix}/include)

# each_holds TEST: calls it with each line of the input, of which there must be some.
each_holds() {
	local line count=0 status=0

	while IFS= read -r line; do
		((++count))
		"$1" "$line" || { echo "not found: $line" && status=1; }
	done
	((count > 0)) || { echo "nothing to check" && return 1; }
	return "$status"
}

# The anchors that a Markdown viewer makes of a page's headings.
anchors_of() {
	sed -nE '/^```/,/^```/d; /^#+ /{ s/^#+ //; s/[^[:alnum:]_ -]//g; s/ /-/g; s/.*/\L&/p }' "$1"
}

# link_leads_somewhere 'PAGE:](PATH#ANCHOR'
link_leads_somewhere() {
	local page=${1%%:*} link=${1#*(}
	local path=${link%%#*}
	local target=${path:+$(dirname "$page")/$path}

	[[ $link != *://* ]] || return 0
	[[ -e ${target:=$page} ]] && { [[ $link != *'#'* ]] || grep -qxF -- "${link#*#}" <(anchors_of "$target"); }
}

is_in_the_readme() {
	grep -qF "]($1)" README.md
}

# A name is of the API, or a key's variable, or one of the tests' own.
is_a_name() {
	local name=${1%(} key=${1#PEAL_}

	grep -rqw -- "$name" "${headers[@]}" || grep -qF "| \`${key,,}\` |" docs/configuration.md ||
		{ [[ $name =~ ^PEAL_(TEST|NIC)_ ]] && grep -rqF --exclude='*.md' -- "$name" tests; }
}

is_a_path() {
	[[ -e ${1//\`/} ]]
}

# An ellipsis stands for a conversion of printf's, or for anything else within the one string.
is_a_message() {
	grep -qP -- "\\Q${1//…/\\E.+\\Q}\\E" "$scratch/strings"
}

is_included_by_a_test() {
	grep -qF "#include \"${1##*/}\"" tests/release/docs/*.c
}

strings --all "$build/lib/libpeal.so" >"$scratch/strings"

check "every link leads to a file and a heading" each_holds link_leads_somewhere < <(grep -HoE '\]\([^) ]+' "${pages[@]}")
check "the README lists every page" each_holds is_in_the_readme < <(printf '%s\n' "${manual[@]:1}")
check "every function, struct and macro that is named exists" each_holds is_a_name \
	< <(grep -hoE '\bpeal_[a-z_]+\(|struct peal_[a-z_]+|\bPEAL_[A-Z_]+' "${manual[@]}" | grep -vx PEAL_ | sort -u)
check "every source path that is named exists" each_holds is_a_path \
	< <(grep -hoE '`(ring|verbs|pollers|runtime|perf|tests|docs)/[[:alnum:]_./-]+`' "${manual[@]}" | sort -u)
check "the library has every message that is quoted for troubleshooting" each_holds is_a_message \
	< <(sed -nE '/^\| Message \|/,/^$/ s/^\| `([^`]+)`.*/\1/p' docs/troubleshooting.md)
check "a test includes every C block" each_holds is_included_by_a_test < <(printf '%s\n' "$build"/manual/*.h)
