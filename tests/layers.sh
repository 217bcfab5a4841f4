#!/usr/bin/env bash
# Checks that includes point one way, and that peal-perf and the examples use only the public API.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

layers=(ring verbs pollers runtime perf tests)
status=0

# The benchmark sets the ring alone against other rings.
exempt='^perf/bench/shm/ring\.c:[0-9]+:#include "ring/ring\.h"$'
# The tools link their own copies of the files that read numbers, lists of CPUs and UTF-8.
exempt+='|^perf/common/[a-z]+\.c:[0-9]+:#include "runtime/config/(cpu_list|quantity|text)\.h"$'

# forbid FOLDER PATTERN REASON
forbid() {
	if grep -rnE --include='*.[ch]' "^\s*#\s*include\s*[\"<]($2)" "$1" | grep -vE "$exempt"; then
		echo "$1/ $3" >&2
		status=1
	fi
}

for ((lower = 0; lower < ${#layers[@]}; lower++)); do
	forbid "${layers[lower]}" '[^">]*\.\./' "must write its includes from the repository's root"
	for upper in "${layers[@]:lower+1}"; do
		pattern=$upper/
		[[ ! -d $upper/include ]] || pattern+=$(find "$upper/include" -name '*.h' -printf '|%P')
		forbid "${layers[lower]}" "$pattern" "must not include from $upper/"
	done
done
forbid ring 'infiniband/' "must know nothing of RDMA"
for user in perf docs; do
	forbid "$user" '(ring|verbs|pollers|runtime)/' "must use the library as any application would"
done
exit "$status"
