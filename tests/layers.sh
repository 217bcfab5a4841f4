#!/usr/bin/env bash
# usage: tests/layers.sh [ROOT]
# Checks which file may include which, that includes form no cycle, who may name a provider, and the size of each folder.
# docs/contributing.md gives the rules, and tests/tools/checks/layers.sh breaks each of them.
set -euo pipefail
cd "${1:-$(dirname "${BASH_SOURCE[0]}")/..}"

readonly FOLDER_LIMIT=20
layers=(ring verbs pollers runtime perf tests)
providers=(shm ibverbs mlx5 dc tcp efa)
library='(ring|verbs|pollers|runtime)'
public='[a-z/]+/include/'
inside_tests='tests/(unit|stress/simulation|stress/ordering)/'
status=0

files=$(find "${layers[@]}" docs -name '*.[ch]' | sort)
# A line "FILE HEADER" for each include. A header of this tree has its path from the root, and any other keeps its <>.
includes=$(awk '
	FILENAME == "-" {
		ARGV[ARGC++] = path[$0] = $0
		if (match($0, /\/include\//)) path[substr($0, RSTART + RLENGTH)] = $0
		next
	}
	/^[ \t]*#[ \t]*include[ \t]*["<]/ {
		split($0, words, /["<>]/)
		beside = FILENAME
		sub(/[^\/]*$/, "", beside)
		name = /include[ \t]*"/ && (beside words[2]) in path ? beside words[2] : words[2]
		print FILENAME, name in path ? path[name] : "<" name ">"
	}' - <<<"$files")

# complain RULE OFFENDERS
complain() {
	[[ $2 ]] || return 0
	printf '%s:\n    %s\n' "$1" "${2//$'\n'/$'\n'    }" >&2
	status=1
}

# forbid RULE FILES HEADERS [EXCEPTION]: the patterns match from the start of a path, and EXCEPTION "FILE HEADER".
forbid() {
	complain "$1" "$(grep -E "^($2)\S* ($3)" <<<"$includes" | grep -vE "^(${4:-$})" | sed 's/ / includes /')"
}

# forbid_cycles RULE SUFFIX: a node is a path without the SUFFIX.
forbid_cycles() {
	complain "$1" "$(grep -v ' <' <<<"$includes" | sed -E "s#$2( |$)#\1#g" | sort -u | LC_ALL=C tsort 2>&1 >/dev/null |
		sed 's/^tsort: //; s/.*input contains a loop:/a cycle:/')"
}

forbid "an include is written from the repository's root" '' '\S*\.\./' 'docs/examples/\S+ <\.\./common\.h>'
for ((lower = 0; lower < ${#layers[@]}; lower++)); do
	for upper in "${layers[@]:lower+1}"; do
		forbid "${layers[lower]}/ must not include from $upper/" "${layers[lower]}/" "$upper/"
	done
done
forbid "ring/ must know nothing of RDMA" ring/ '<infiniband/'

# The benchmark sets the ring alone against other rings.
exempt='perf/bench/peal/ring\.c ring/ring\.h'
# The tools link their own copies of the files that read numbers, lists of CPUs and UTF-8.
exempt+='|perf/common/[a-z]+\.c runtime/text/\S+'
forbid "the tools and examples use the library as any application would" 'perf/|docs/' "$library/" "\S+ $public|$exempt"
forbid "only unit tests, the simulator and the model checks see private headers" tests/ "$library/|$inside_tests" \
	"$inside_tests|\S+ $public"

for provider in "${providers[@]}"; do
	forbid "outside verbs/, only pollers/providers/$provider.c includes the headers of verbs/$provider/" \
		'pollers/|runtime/' "verbs/$provider/" "pollers/providers/$provider\.c "
done
forbid "outside verbs/, only runtime/connect/cm/ and pollers/providers/NAME.c include the headers of verbs/nic/" \
	'pollers/|runtime/' verbs/nic/ "runtime/connect/cm/|pollers/providers/($(IFS='|' && echo "${providers[*]}"))\.c "

# The settings table and the parser of addresses turn words into constants, and a row X(...) lists a compiled path.
names="(PEAL_)?PROVIDER_[A-Z0-9_]+|PEAL_QP_DC|SCHEME_TCP|FABRIC_(SHM|TCP|EFA)|($(IFS='|' && echo "${providers[*]}"))_provider"
complain "above verbs/, code asks for a provider's traits and never for its name" "$(
	grep -E '^(pollers|runtime)/' <<<"$files" | grep -vE "^($public|runtime/config/table\.c|runtime/connect/handshake/address\.)" |
		xargs grep -nHoE "(\bX\()?\b($names)\b|provider->(kind|variant) *[=!]=" | grep -vE ':(X\(.*|PEAL_PROVIDER_AUTO)$'
)"

forbid_cycles "includes must form no cycle between files" '\.[ch]'
forbid_cycles "includes must form no cycle between folders" '/[^/ ]+'
complain "a folder holds at most $FOLDER_LIMIT sources and headers" \
	"$(xargs dirname <<<"$files" | sort | uniq -c | awk -v limit="$FOLDER_LIMIT" '$1 > limit { print $2, "has", $1 }')"
exit "$status"
