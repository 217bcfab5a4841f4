#!/usr/bin/env bash
# Tests the verdicts of tests/run, on a copy that has a table of one step.
set -euo pipefail

real_ring=$(realpath "${PEAL_BUILD:-build}")/tests/ring
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/tests"
cp "$(dirname "${BASH_SOURCE[0]}")/../../run" "$scratch/tests"
unset CI PEAL_BUILD

# expect DESCRIPTION 'VERDICT PASSED FAILED SKIPPED' COMMAND...: the step's row, and a run's status to match.
expect() {
	local status=0 row

	printf 'step one test host %s\n%s\n' "$(printf '%q ' "${@:3}")" "${directive-}" >"$scratch/tests/run.steps"
	"$scratch/tests/run" >"$scratch/output" || status=$?
	row=$(awk '/^[^ ]/ && $2 == "one" { print $1, $3, $4, $5 }' "$scratch/output")
	if [[ $row != "$2" ]] || [[ $2 == FAILED* && $status == 0 ]] || [[ $2 != FAILED* && $status != 0 ]]; then
		echo "[FAIL] $1: wanted '$2', and got '$row' with status $status"
		exit 1
	fi
	echo "ok: $1"
}

expect "tests are counted" 'ok 2 0 1' printf 'ok: a\n[PASS] b\n[SKIP] c\n'
expect "a step that prints nothing fails" 'FAILED 0 1 0' true
grep -q 'no test ran' "$scratch/output"
expect "a step that reports no test fails" 'FAILED 0 1 0' echo all is well
expect "a step that skips every test fails" 'FAILED 0 1 1' echo '[SKIP] a'
expect "a filter that matches no test fails" 'FAILED 0 1 0' "$real_ring" --filter 'no/such'
expect "a failed test fails a step that exits with 0" 'FAILED 1 1 0' printf 'ok: a\n[FAIL] b\n'
expect "a bad status fails a step whose tests passed" 'FAILED 1 1 0' sh -c 'echo "ok: a"; exit 3'
expect "a leak at exit fails a step whose tests passed" 'FAILED 1 1 0' printf 'ok: a\nERROR: LeakSanitizer\n'
expect "a step that cannot run is skipped" 'skipped 0 0 1' sh -c 'exit 77'
expect "status 77 hides no failed test" 'FAILED 0 1 0' sh -c 'echo "[FAIL] a"; exit 77'
CI=true expect "in CI a step that cannot run fails" 'FAILED 0 1 0' sh -c 'exit 77'
CI=true directive='optional one' expect "in CI an optional step is skipped" 'skipped 0 0 1' sh -c 'exit 77'
directive='optional one' expect "an optional step that runs no test fails" 'FAILED 0 1 0' true
