#!/usr/bin/env bash
# usage: tests/tools/perf/matrix.sh PROVIDER [OPTION]...
# Runs each operation in each mode through peal-perf with --verify, and checks the JSON. It is for
# shm, tcp and the labs, so it also checks that no result claims to come from hardware.
set -euo pipefail

provider=${1:?usage: $0 shm|tcp|verbs|mlx5|efa}
options=("${@:2}")
perf=${PEAL_BUILD:-build}/bin/peal-perf
results=$(mktemp)
trap 'rm -f "$results"' EXIT

# Collects each run with what it was asked for. jq runs once, at the end, because it starts slowly in a guest.
run() {
	local test=$1 mode=$2 op=$3 count=$4 output
	shift 4
	local arguments=("$test" --provider "$provider" --mode "$mode" --op "$op" --count "$count" "$@" "${options[@]}")

	if ! output=$("$perf" "${arguments[@]}" --warmup 4 --verify --json); then
		echo "failed: peal-perf ${arguments[*]}" >&2
		exit 1
	fi
	printf '{"command": "%s", "asked": ["%s", "%s", "%s", "%s", %s], "got": %s}\n' \
		"${arguments[*]}" "$test" "$provider" "$mode" "$op" "$count" "$output" >>"$results"
}

# On mlx5 it takes 64 quiet sends to bring a CQE.
for mode in ring direct; do
	for op in send write read fadd cas; do
		run latency $mode $op 70
		run rate $mode $op 400 --batch 16 --threads 3 --channels 2
	done
	run latency $mode send 30 --size 0,257 --threads 2 --channels 1 --breakdown
	run latency $mode send 8 --rate 200 --burst 4 --window 2 --breakdown --warm 1ms
	run latency $mode fadd 4 --rate 200 --breakdown --warm 1ms --evict 64K
	run rate $mode send 40 --size 5000 --channels 3
	run rate $mode write 6 --size 300K
	run latency $mode read 20 --size 4099 --rate 1000 --arrivals poisson
	[[ $provider != tcp ]] || for op in send write read; do run rate $mode $op 8 --size 0,3M; done
	[[ $provider == shm ]] || continue

	run latency $mode publish 50 --size 0,64,5000 --subscribers 1,3
	run latency $mode publish 20 --rate 2000 --burst 4 --mix 8:1,300:1
	run rate $mode publish 3000 --subscribers 4 --batch 7
	run rate $mode publish 100000 --size 64
	for op in write read fadd cas; do
		run rate $mode $op 20000 --served --threads 2 --channels 1
	done
	for op in send write read; do
		run rate $mode $op 3000 --size 0,1,256,257 --batch 5
		run latency $mode $op 5 --size 9M --served
	done
done

jq --exit-status --raw-output --slurp '
	def sound($asked):
		[.test, .provider, .mode, .op, .ops] == $asked and .errors == 0 and .ops_per_s > 0
		and (if .op == "publish"
			then .subscribers == (.settings.subscribers // 1) and .lost >= 0
				and .lost <= ([0, .ops - 4095] | max) * .subscribers
			else .work_requests >= .ops and .doorbells > 0 and .doorbells <= .work_requests and .cqes > 0 end)
		and (.device == null) == (.provider == "shm" or .provider == "tcp") and (.hardware | not)
		and .local_copy == (.provider == "shm" and .op != "send" and .op != "publish" and (.settings.served | not))
		and .traced_ops == (if .settings.breakdown then .ops else null end)
		and (.test == "rate" or (.round_trip_ns
			| [.min, .p50, .p90, .p99, .["p99.9"], .["p99.99"], .["p99.999"], .max] | .[0] > 0 and . == sort));
	[.[] | .asked as $asked | .command as $command | .got | (.runs // [.])[] | {$command, sound: sound($asked), run: .}]
	| map(select(.sound | not)) as $unsound
	| if length > 0 and $unsound == [] then "ok: \(length) verified runs"
	  else ($unsound[] | "wrong: \(.command): \(.run | del(.curve, .series))"), false end' "$results"
