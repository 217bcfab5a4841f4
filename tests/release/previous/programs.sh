#!/usr/bin/env bash
# The previous release's programs run on this library with no rebuild, and its files open.
# shellcheck source=tests/release/previous/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

changed=$(grep '^[a-z]' tests/release/previous/changed | paste -sd '|')
export PEAL_BUILD=$previous/build
cd "$previous"

loads_this_library() {
	local program

	for program in conformance build/bin/peal-perf build/examples/*; do
		[[ $(on present ldd "$program") == *" => $build/lib/libpeal.so"* ]]
	done
}

# No release promises the text of a status, so the example's test loses the lines that wait for one.
example_passes() {
	grep -v "refused'$\|closed the channel'$" "tests/examples/$1.sh" >"$scratch/example.sh"
	on present bash "$scratch/example.sh" >/dev/null
}

# reads_alike FILE: each key that the previous release knows has the same value.
reads_alike() {
	on previous ./peer previous config "$1" | grep '^[a-z]' >"$scratch/before"
	on present ./peer present config "$1" >"$scratch/after"
	[[ -s $scratch/before ]]
	diff /dev/null <(grep -vxFf "$scratch/after" "$scratch/before")
}

# opens_result ARGUMENT...: of the previous peal-perf.
opens_result() {
	local arguments=("$@" --provider shm --mode direct --count 200 --label 'an old run' --json)

	on previous build/bin/peal-perf "${arguments[@]}" >"$scratch/before.json"
	"$build/bin/peal-perf" "${arguments[@]}" >"$scratch/after.json"
	[[ $("$build/bin/peal-perf" diff "$scratch/before.json" "$scratch/after.json") == *%* ]]
	"$build/bin/peal-perf" report -o "$scratch/page.html" "$scratch/before.json"
	grep -q 'an old run' "$scratch/page.html"
}

check "its programs load this library" loads_this_library
PEAL_TEST_VARIANTS=direct on present ./conformance --filter "!($changed)"
for example in hello orders log; do
	check "its example $example passes its test" example_passes "$example"
done
check "its peal-perf verifies each operation" on present tests/perf/matrix.sh shm

on previous ./peer previous config tests/package/samples/peal.conf >"$scratch/printed.conf"
check "its sample configuration is read alike" reads_alike tests/package/samples/peal.conf
check "a configuration that it has printed is read alike" reads_alike "$scratch/printed.conf"
check "its saved latency run opens" opens_result latency --breakdown
check "its saved sweep of rates opens" opens_result rate --op write --size 8,4K
