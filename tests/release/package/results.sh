#!/usr/bin/env bash
# usage: tests/release/package/results.sh [--record]
# peal-perf reads the sample of a saved result, and still writes each of its keys with the same type.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

sample=tests/release/package/samples/result.json
perf=$build/bin/peal-perf

# What may be null depends on the host.
keys_of() {
	jq --raw-output 'paths(. != null) as $path | select($path | all(type == "string"))
		| "\($path | join(".")) \(getpath($path) | type)"' "$1" | sort
}

writes_every_key() {
	comm -23 <(keys_of "$sample") <(keys_of "$scratch/new.json") | diff /dev/null -
	[[ $(jq .version "$sample") == "$(jq .version "$scratch/new.json")" ]]
}

compares_it() {
	"$perf" diff "$sample" "$scratch/new.json" >"$scratch/diff"
	grep -q p50 "$scratch/diff"
}

plots_it() {
	"$perf" report -o "$scratch/page.html" "$sample"
	grep -q 'the sample' "$scratch/page.html"
}

"$perf" latency --provider shm --mode direct --count 50 --label 'the sample' --json >"$scratch/new.json"
if [[ ${1-} == --record ]]; then
	jq --compact-output '(.host, .server.host) |= (.name = "host" | .kernel = "6.1.0" | .processor = "any")' \
		"$scratch/new.json" >"$sample"
fi
check "a new result has the sample's keys and version" writes_every_key
check "diff compares a new result with the sample" compares_it
check "report plots the sample" plots_it
