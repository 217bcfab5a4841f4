#!/usr/bin/env bash
# A part of tests/interop/two-hosts.sh: peal-perf against its server, over rdma:// and cm://.
set -euo pipefail

build=${PEAL_BUILD:-build}
perf=$build/bin/peal-perf
peer=192.0.2.2
# The control link has a runtime of its own, and a runtime keeps one TCP connection to each rdma:// peer.
declare -A expected=([rdma]="0 by rdma_cm, 2 by TCP" [cm]="3 by rdma_cm, 0 by TCP")

die() {
	echo "$*" >&2
	exit 1
}

eventually() {
	local deadline=$((SECONDS + 120))

	until "$@"; do
		((SECONDS < deadline)) || die "never came true: $*"
		sleep 0.5
	done
}

in_peer() {
	"$perf" server "$1://0.0.0.0:18517" >"/tmp/$1.out" &
	eventually grep --quiet --no-messages listening "/tmp/$1.out"
	lab-meet perf-listens
	lab-meet perf-measures
	kill -KILL $!
	wait $! 2>/dev/null || true
	lab-meet perf-is-done
}

is_measuring() {
	grep --quiet --no-messages '^peal-perf-run' "/proc/$1"/task/*/comm
}

# usage: run COMMAND OPERATION MODE [OPTION]...
# Two guests that spun would take each other's processors.
run() {
	"$perf" "$1" "$address" --op "$2" --mode "$3" --idle adaptive --count 100 --warmup 4 --verify --json "${@:4}"
}

in_main() {
	local address=$1://$peer:18517 status=0 connections

	lab-meet perf-listens
	# Each run is slow to start in a guest, so the two schemes share the operations and modes between them.
	if [[ $1 == cm ]]; then
		run rate write ring --threads 2
		run latency read direct --size 5000
		run rate publish direct --subscribers 2
	else
		run latency send ring --breakdown
		run rate fadd direct --channels 3
		run latency publish ring
	fi >/tmp/runs.json
	jq --exit-status --slurp 'length == 3 and all(.provider == "verbs" and .ops == 100 and .errors == 0)' \
		/tmp/runs.json >/dev/null || die "a run over $address is wrong"
	echo "ok: peal-perf runs and verifies over $1://"

	"$perf" latency "$address" --idle adaptive --channels 2 --duration 1000 --warmup 4 --json >/tmp/cut.json 2>/tmp/cut.err &
	eventually is_measuring $!
	# The control link and the two measured channels were all set up in the way that the address names.
	connections=$(rdma resource show cm_id | grep --count 'state CONNECT ' || true)
	connections+=" by rdma_cm, $(ss --no-header --tcp --numeric state established dst $peer | wc -l) by TCP"
	lab-meet perf-measures
	wait $! || status=$?
	[[ $connections == "${expected[$1]}" ]] || die "connections over $1://: $connections; not ${expected[$1]}"
	((status == 1)) || die "status $status after the server died"
	echo "ok: its channels connect by $1://, and it notices a dead server: $(</tmp/cut.err)"
	lab-meet perf-is-done
}

for scheme in rdma cm; do
	"in_${LAB_GUEST:?run it through tests/interop/two-hosts.sh}" "$scheme"
done
