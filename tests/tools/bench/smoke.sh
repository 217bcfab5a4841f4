#!/usr/bin/env bash
# Runs every row of the benchmark for a moment, on the software NIC, and checks the form of its reports.
# No figure is judged: any round may be dropped, and any goal missed.
set -euo pipefail

build=$(realpath "${PEAL_BUILD:-build}")
bench=$build/bench/peal-bench
number='[0-9.]+'
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
out=$scratch/out

die() {
	echo "[FAIL] $*"
	tail -n 40 "$out"
	exit 1
}

# expect STATUS COMMAND...
expect() {
	local status=0

	"${@:2}" >"$out" 2>&1 || status=$?
	((status == $1)) || die "status $status, not $1, from: ${*:2}"
	! grep --quiet --ignore-case --extended-regexp '\<(nan|inf)x?\>' "$out" || die "a figure is not a number"
}

has() {
	local line

	for line; do
		grep --quiet --extended-regexp -- "$line" "$out" || die "no line matches $line"
	done
}

bad_usage_is_refused() {
	expect 2 "$bench" no-such-row
	has "no row is named 'no-such-row'"
	expect 2 "$bench" --rounds 0
	has '--rounds takes a number from 1'
	expect 2 "$build/bench/peal-cost" idle never
	expect 2 "$build/bench/peal-footprint" 1
}

every_row_is_measured_and_every_round_accounted_for() {
	local rows row module

	mapfile -t rows < <("$bench" --help | awk '/^  [a-z]/ && $1 !~ /^check-[su]/ { print $1 }')
	((${#rows[@]} > 10)) || die "--help lists too few rows"
	expect 0 "$bench" --rounds 1 --turn 1ms --verbose "${rows[@]}"
	for row in "${rows[@]}"; do
		has "^$row: " "^$row +probes( +[0-9]+){2,} ns( +$number ?(.?s|.?/s))+(  dropped)?$"
	done
	[[ $(awk '/^  [a-z]+ cores: / { sub(/[^:]*: /, ""); n += $1 } END { print n }' "$out") == "${#rows[@]}" ]] ||
		die "rounds were lost"
	has '^peal [0-9.]+: cores ' '^The clock is ' '^host jitter: ' '^  with mlx5_0, EMULATED' \
		"^ring-send +(near|closer|farther|moving), [0-9]+ ns +1  p50 .* <= ${number}x (met|MISSED) +<= ${number}x "
	for module in ucx:UCX ck:'Concurrency Kit' dpdk:DPDK; do
		[[ ! -e $build/bench/peers/${module%:*}.so ]] || has "^  with ${module#*:} [0-9]"
	done
}

a_missing_peer_is_named_with_the_way_to_get_it() {
	cp "$bench" "$scratch"
	LD_LIBRARY_PATH=$build/lib expect 0 "$scratch/peal-bench" --rounds 2 --turn 1ms ring-alone
	has '^  ck_ring is missing: run make bench-peers' '^  rte_ring is missing: ' '^ring-alone .* no peer '
}

a_trial_that_fails_ends_the_run_with_its_cause() {
	expect 1 "$bench" --rounds 1 --turn 1ms --device no_such_nic verbs-write
	has '^peal-bench: verbs-write: peal: .*no_such_nic'
}

a_plot_has_a_point_for_each_size_and_side() {
	expect 2 "$bench" --plot "$scratch/sizes.svg" direct-send-bare direct-send-ucp
	has 'round trips of growing sizes'
	expect 2 "$bench" --plot "$scratch/sizes.svg" direct-rate
	has 'and not direct-rate'
	expect 0 "$bench" --rounds 1 --turn 1ms --plot "$scratch/sizes.svg" direct-send-bare-1k
	[[ $(grep --only-matching '<circle' "$scratch/sizes.svg" | wc --lines) == 2 ]] || die "the plot lacks its two points"
}

costs_are_reported() {
	local provider some="[1-9]$number KiB"

	expect 0 "$build/bench/peal-footprint" 20
	has "^shm +its own +$some +0.0 KiB" "^shm +shared pool +$some"
	for provider in verbs mlx5; do
		has "^$provider +its own +$some +$some" "^$provider +shared pool +$some .* (met|MISSED)$"
	done
	expect 0 "$build/bench/peal-cost" idle 10ms
	has "$number% of a core  < 1% (met|MISSED)$"
	expect 0 "$build/bench/peal-cost" flat 2k
	has "^resident memory over .* (met|MISSED)$"
	expect 0 taskset --cpu-list "$("$bench" --rounds 1 --turn 1ms direct-send | awk 'NR == 1 { print $4 }')" \
		"$build/bench/peal-cost" pollers 1ms
	has "^direct +1 .* 1.00x$" "^direct +2 .* ${number}x$" "^ring +1 .* 1.00x$"
}

if (($(nproc) < 2)); then
	echo "the benchmark needs two cores"
	exit 77
fi
for case in bad_usage_is_refused every_row_is_measured_and_every_round_accounted_for \
	a_missing_peer_is_named_with_the_way_to_get_it a_trial_that_fails_ends_the_run_with_its_cause \
	a_plot_has_a_point_for_each_size_and_side costs_are_reported; do
	$case
	echo "ok: $case"
done
