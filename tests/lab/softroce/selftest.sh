#!/usr/bin/env bash
# Proves the lab with stock tools alone, so that a broken lab is not mistaken for a broken library.
# Arguments go to `run` (--kernel, say). Booting is the cost, so each run checks several things.
# shellcheck disable=SC2016 # The quoted commands are for the guests to expand.
set -euo pipefail

lab=("$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/run" --timeout 180 "$@")
if ! command -v ibv_rc_pingpong >/dev/null; then
	echo "softroce: cannot run here: ibv_rc_pingpong is missing (.ci/packages test installs it)" >&2
	exit 77
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# check DESCRIPTION COMMAND...
check() {
	if "${@:2}"; then
		echo "ok: $1"
		return
	fi
	echo "FAILED: $1 (the lab's status was $status)" >&2
	tail -n 60 stdout stderr >&2
	exit 1
}

lacks() {
	! grep -q "$@"
}

run_lab() {
	status=0
	"${lab[@]}" "$@" >stdout 2>stderr || status=$?
}

pingpong='ibv_rc_pingpong -d rxe0 -g 1 -m 4096 -s 16384 -n 100 -c'
echo original >note
run_lab --env "PINGPONG=$pingpong" --peer '
	set -e
	$PINGPONG &
	lab-wait-port 18515
	lab-meet listening
	wait $!
	lab-meet finished
	exit 43' bash -ec '
	lab-meet listening
	$PINGPONG 192.0.2.2
	tc qdisc add dev lab0 root netem delay 1ms
	echo "note: $(cat note)"
	echo "processors: $(nproc)"
	echo changed >note
	lab-meet finished
	lab-meet never || echo alone'
if ((status == 77)); then
	cat stderr >&2
	exit 77
fi
check "a failing peer fails the run" test "$status" = 43
check "nobody waits for a guest that has ended" grep -qx alone stdout
check "the client talks to the peer" grep -q '^ *remote address.*:192\.0\.2\.2$' stdout
check "the client completes" grep -q '^100 iters' stdout
check "the server completes" grep -q '^peer: 100 iters' stdout
# With -c, ibv_rc_pingpong reports bad data and still exits 0.
check "the data arrives intact" lacks 'invalid data' stdout
check "a guest has two processors" grep -qx 'processors: 2' stdout
check "a guest reads the current folder" grep -qx 'note: original' stdout
check "a guest's writes are thrown away" grep -qx original note

run_lab bash -c 'ibv_devices >&2; sleep 600 & seq 50000; exit 42'
check "a failing command fails the run" test "$status" = 42
check "a single host has the device" grep -qw rxe0 stderr
check "output is complete and unaltered" cmp -s stdout <(seq 50000)
