#!/usr/bin/env bash
# usage: tests/device/test.sh nic|softroce
# Tests the report on a NIC in one lab: that it is whole and anonymous, and that each experiment can give either
# answer. No timing is judged.
set -euo pipefail

build=$(realpath "${PEAL_BUILD:-build}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
out=$scratch/out
# A build folder with logs of its own, since this runs as a step itself.
ln -s "$build"/{bench,lab,tests} "$scratch"
export PEAL_BUILD=$scratch PEAL_REPORT_SECONDS=0.01 PEAL_TEST_VARIANTS=direct
export CRITERION_TEST_PATTERN='@(masked/they_reach*|lacks/atomics*)'
unset CI
nic=tests/lab/nic/run
experiments=$build/tests/experiments
mock=LD_LIBRARY_PATH=$build/tests/cuda
never='never seen in 256'
seen='SEEN [0-9]+ times in 256'

die() {
	echo "[FAIL] $*"
	sed 's/^/    /' "$out"
	exit 1
}

# expect STATUS COMMAND...
expect() {
	local status=0

	"${@:2}" >"$out" 2>&1 || status=$?
	((status == $1)) || die "status $status, not $1, from: ${*:2}"
}

# expect_report STATUS COMMAND...: the saved report must be the one printed, and is what `has` then reads.
expect_report() {
	expect "$@"
	[[ $(<"$out") == *"$(<"$scratch/logs/device-report.txt")"* ]] || die "another report was saved"
	cp "$scratch/logs/device-report.txt" "$out"
	lacks '192\.0\.2\.|127\.0\.0\.1|::|([0-9a-f]{4}:){3}' "$PWD|$scratch"
}

has() {
	local line

	for line; do
		grep -qE -- "$line" "$out" || die "no line matches $line"
	done
}

lacks() {
	local line

	for line; do
		! grep -qE -- "$line" "$out" || die "a line matches $line"
	done
}

# has_timings PROVIDER DEVICE
has_timings() {
	if (($(nproc) < 2)); then
		has 'not tested: the benchmark needs two cores'
		return
	fi
	has "write on $1, .* on $2, EMULATED" "writes per second on $1, .* on $2, EMULATED" \
		'^    peal +p50 [0-9]' '^    ibv_post_send +p50 [0-9]' '^    peal +[0-9.]+ ?.?/s' '^    ibv_post_send +[0-9.]+ ?.?/s'
}

the_software_nic_gets_a_whole_report() {
	expect_report 0 $nic env "$mock" tests/device/run mlx5_0
	has '^  device +mlx5_0: vendor 0x02c9' '^  firmware +[0-9]' '^  driver .* provider lib' '^  kernel +Linux [0-9]' \
		'^  rdma-core +[0-9]+\.[0-9]+$' '^  EMULATED ' '^  conformance-verbs: ok; [1-9].* 0 failed, [1-9]' \
		'^  conformance-mlx5: ok; [1-9]' '^    [0-9]+ skipped: [a-z]' \
		"add's operand lands as host-order words in array order, as peal" \
		"swap's result comes as byte-swapped words in array order, as peal" \
		'word 0 to 1, 1 to none$' 'word 0 to 1, 1 to 2, 2 to 3, 3 to none$' "a write overtakes it: $never;" \
		'a mock GPU, through a dmabuf' 'says that no flush' "not the write: $never"
	lacks 'NOT AS' SEEN
	has_timings verbs mlx5_0
	has_timings mlx5 mlx5_0
}

a_carry_can_go_the_other_way() {
	expect 0 $nic --carry-to-previous-word "$experiments" masked-32 mlx5_0
	has 'word 0 to none, 1 to 0, 2 to 1, 3 to 2$'
}

only_late_atomics_need_a_fence() {
	expect 0 $nic --disorder=1 "$experiments" fence mlx5_0
	has "a write overtakes it: $seen; with a fence, $never" "an atomic overtakes it: $seen; with a fence, $never"
	expect 0 $nic --disorder=1 --prompt-atomics "$experiments" fence mlx5_0
	has "a write overtakes it: $never;" "an atomic overtakes it: $never;"
}

a_gpu_can_need_a_flush() {
	# shellcheck disable=SC2016 # The launcher sets it.
	expect 0 $nic --dmabuf=0 env "$mock" MOCK_CUDA_NEEDS_FLUSH=1 \
		bash -c 'mkdir -p "$SYSFS_PATH/module/nvidia_peermem" && "$@"' - "$experiments" gpu mlx5_0
	has 'through peer memory' 'says that a flush' "not the write: $seen"
}

what_a_device_lacks_is_not_tested() {
	expect 1 $nic --dmabuf=0 env "$mock" "$experiments" gpu mlx5_0
	has 'no peer-memory module'
	expect 1 $nic --atomic-sizes=24 "$experiments" masked-32 mlx5_0
	has 'no masked atomics of this size'
	expect 1 $nic --atomics=0 "$experiments" fence mlx5_0
	has 'has no atomics'
}

raw_verbs_connect_on_unkind_devices() {
	expect 0 $nic --infiniband --grh-required --pkeys=0x7fff,0xffff "$experiments" fence mlx5_0
	has "a read overtakes it: $never;"
	(($(nproc) < 2)) || expect 0 $nic --profile=mana "$build/bench/peal-bench" --rounds 1 --turn 1ms verbs-write
}

failures_are_reported_anonymously_and_fail_the_run() {
	expect_report 1 $nic env "$mock" tests/device/run rocex0200c0fffe00ab12 conformance-verbs
	has '^  conformance-verbs: FAILED' 'rocexGUID' '^  not tested: '
	lacks 0200c0fffe00ab12 'seen in'

	rm "$scratch/tests"
	mkdir "$scratch/tests"
	cat >"$scratch/tests/usable" <<-'END'
		#!/bin/sh
		[ "$PEAL_TEST_PROVIDER" = mlx5 ] || printf '[PASS] a::b: (0.00s)\n[FAIL] order::c: (0.01s)\n'
		echo "alice on node7 cannot reach 192.0.2.9, fe80::1 or 0200:00ff:fe00:0001: see /home/alice/x"
		exit 1
	END
	chmod +x "$scratch/tests/usable"
	expect_report 1 env USER=alice HOSTNAME=node7 tests/device/run no_such_nic
	has '^  conformance-verbs: FAILED; 1 passed, 1 failed' '^    failed: order/c$' 'NAME on NAME cannot reach'
	lacks 'alice|node7'

	expect 2 tests/device/run mlx5_0 no-such-step
	lacks 'Report on a NIC'
}

soft_roce_gets_a_whole_report() {
	expect_report 0 env "$mock" tests/device/run rxe0
	has '^  device +rxe0: ' 'provider librxe' '^  EMULATED ' '^  conformance-verbs: ok; [1-9]' \
		'^  conformance-mlx5: skipped' '^  not tested: .*mlx5' "an atomic overtakes it: ($never|$seen);" \
		'not tested: GPU memory cannot be registered' 'write on mlx5, .*: not tested: '
	has_timings verbs rxe0
}

case ${1-} in
nic)
	$nic true
	cases=(the_software_nic_gets_a_whole_report a_carry_can_go_the_other_way only_late_atomics_need_a_fence
		a_gpu_can_need_a_flush what_a_device_lacks_is_not_tested raw_verbs_connect_on_unkind_devices
		failures_are_reported_anonymously_and_fail_the_run)
	;;
softroce) cases=(soft_roce_gets_a_whole_report) ;;
*) echo "usage: tests/device/test.sh nic|softroce" >&2 && exit 2 ;;
esac
for case in "${cases[@]}"; do
	$case
	echo "ok: $case"
done
