#!/usr/bin/env bash
# Each conformance test of a fence must fail on a disorderly NIC once the library drops that fence.
set -euo pipefail

for PEAL_TEST_PROVIDER in verbs mlx5; do
	export PEAL_TEST_PROVIDER
	for test in a_fenced_send_carries_what_an_earlier_read_fetched a_fenced_write_does_not_overtake_a_read; do
		# The NIC takes each liberty only by chance.
		for seed in {1..8}; do
			output=$(tests/lab/nic/run --disorder="$seed" "$PEAL_BUILD/tests/fenceless" --filter "order/$test" 2>&1) || break
		done
		if [[ $output != *"[FAIL] order::$test"* || $output != *pattern* ]]; then
			echo "[FAIL] on $PEAL_TEST_PROVIDER, $test does not find the wrong bytes: $output"
			exit 1
		fi
		echo "ok: on $PEAL_TEST_PROVIDER, $test fails without the fence"
	done
done
