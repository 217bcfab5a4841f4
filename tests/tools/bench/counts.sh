#!/usr/bin/env bash
# Counts instructions with callgrind on the software NIC, for the rows of counts.table.
set -euo pipefail

usage() {
	cat <<'END'
usage: tests/tools/bench/counts.sh [--guard | --profile] [NAME]...

Prints the counts whose names match the patterns (all), and the goals that they decide.
  --guard    fail if a count is over its ceiling
  --profile  print each function's share too
callgrind's own files are kept in build/bench/counts/, for callgrind_annotate or KCachegrind.
END
}

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
PEAL_BUILD=$(realpath -m "${PEAL_BUILD:-$here/../../../build}")
export PEAL_BUILD
program=$PEAL_BUILD/bench/peal-count
results=$PEAL_BUILD/bench/counts
table=$here/counts.table

# measure NAME ARGUMENT...: leaves callgrind's file, and the number of operations.
measure() {
	[[ $2 != mcast* ]] || program=$PEAL_BUILD/tests/mcast-storm
	"$here/../../lab/nic/run" valgrind --quiet --tool=callgrind --instr-atstart=no --collect-atstart=no \
		--toggle-collect='counted_*' --callgrind-out-file="$results/$1.out" "$program" "${@:2}" >"$results/$1.ops"
}

chosen_rows() {
	local kind name rest pattern

	while read -r kind name rest; do
		for pattern in "${patterns[@]}"; do
			# shellcheck disable=SC2053 # It is a pattern.
			[[ $kind != count || $name != $pattern ]] || { echo "$name $rest" && break; }
		done
	done <"$table"
}

# Beside each function are the files that its code, inlined or its own, came from.
print_profile() {
	printf '\n%s, by function:\n' "$1"
	callgrind_annotate --auto=no --threshold=100 --show-percs=no "$results/$1.out" |
		awk -v ops="$(<"$results/$1.ops")" '
			/file:function/ { listing = 1 }
			listing && $1 ~ /^[0-9]/ && split($2, place, ":") == 2 {
				gsub(",", "", $1)
				sub(/.*\//, "", place[1])
				totals[place[2]] += $1 / ops
				if ($1 / ops >= 0.5) files[place[2]] = files[place[2]] sprintf("  %s %.0f", place[1], $1 / ops)
			}
			END { for (name in totals) printf "%9.1f  %-26s%s\n", totals[name], name, files[name] }' |
		sort --numeric-sort --reverse
}

# Ceilings mean nothing for another compiler's code.
ceilings_apply() {
	[[ $(uname -m) == x86_64 ]] &&
		readelf --debug-dump=info --dwarf-depth=1 "$PEAL_BUILD/lib/libpeal.so" 2>/dev/null |
		grep -E 'DW_AT_producer.*GNU [A-Z0-9]+ 12\..* -O2' | grep -v fsanitize >/dev/null
}

# Reads lines of NAME CEILING INSTRUCTIONS OPERATIONS, and then the table. Fails if a ceiling is passed.
print_counts() {
	awk '
		function verdict(value, limit, unit) {
			return limit == "-" ? "-" : "<= " limit unit (value <= limit + 0 ? " met" : " MISSED")
		}
		BEGIN { printf "%-38s %8s  %s\n", "instructions per operation", "count", "ceiling" }
		NR == FNR {
			counts[$1] = $3 / $4
			is_over = $2 != "-" && counts[$1] > $2 + 0
			over += is_over
			printf "%-38s %8.1f  %s%s\n", $1, counts[$1], $2, is_over ? " OVER" : ""
			next
		}
		$1 == "goal" && $2 in counts && $4 in counts {
			if (!goals++) printf "\n%-38s %8s  %-18s %s\n", "in instructions", "", "must reach", "aim"
			unit = $3 == "/" ? "x" : ""
			value = unit ? counts[$2] / counts[$4] : counts[$2] - counts[$4]
			printf "%-38s %8s  %-18s %s\n", $2 " " $3 " " $4, sprintf(unit ? "%.2fx" : "%.1f", value),
				verdict(value, $5, unit), verdict(value, $6, unit)
		}
		END { exit over > 0 }' - "$table"
}

mode=
case ${1-} in
--measure) measure "$2" "${@:4}" && exit 0 || exit 255 ;;
--guard | --profile) mode=$1 && shift ;;
--help) usage && exit 0 ;;
-*) usage >&2 && exit 2 ;;
esac
patterns=("${@:-*}")

if ! command -v valgrind >/dev/null || [[ ! -x $program ]]; then
	echo "instruction counts are missing: they need valgrind; run make bench-peers" >&2
	exit 77
fi
"$here/../../lab/nic/run" true
rows=$(chosen_rows)
if [[ ! $rows ]]; then
	echo "counts.sh: no count is named '$*'; see $table" >&2
	exit 2
fi
mkdir -p "$results"
xargs --max-lines=1 --max-procs="$(nproc)" "${BASH_SOURCE[0]}" --measure <<<"$rows" || exit 1

counts=
while read -r name ceiling _; do
	instructions=$(awk '$1 == "totals:" { print $2 }' "$results/$name.out")
	if ((${instructions:-0} == 0)); then
		echo "counts.sh: callgrind collected nothing for $name" >&2
		exit 1
	fi
	counts+="$name $ceiling $instructions $(<"$results/$name.ops")"$'\n'
done <<<"$rows"

status=0
printf %s "$counts" | print_counts || status=1
if [[ $mode == --profile ]]; then
	while read -r name _; do
		print_profile "$name"
	done <<<"$rows"
fi
[[ $mode == --guard ]] || exit 0
echo "ok: callgrind counts the instructions of each row"
if ! ceilings_apply; then
	echo "[SKIP] the ceilings are for gcc 12 at -O2 -g on x86-64"
elif ((status)); then
	echo "[FAIL] a count is over its ceiling: see where with make bench-profile ROWS=NAME"
	exit 1
else
	echo "ok: no count is over its ceiling"
fi
