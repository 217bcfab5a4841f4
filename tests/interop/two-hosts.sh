#!/usr/bin/env bash
# Across two Soft-RoCE hosts: peal against the stock ibv_rc_pingpong in both roles, then peal-perf against
# its server. The script boots the guests and runs itself in each.
set -euo pipefail
source tests/interop/common.sh
export PEAL_TEST_PROVIDER=verbs

main=192.0.2.1
peer=192.0.2.2

in_peer() {
	stock_pingpong -g 1 -p 18515 &
	lab-wait-port 18515
	lab-meet stock-listens
	wait $!

	lab-meet peal-listens
	stock_pingpong -g 1 -p 18516 "$main"

	"$build/bin/peal-perf" server "rdma://$peer:18517" &
	lab-wait-port 18517
	lab-meet perf-listens
	lab-meet perf-is-done
	kill -TERM $!
	wait $!
}

# perf COMMAND OPERATION MODE
perf() {
	"$build/bin/peal-perf" "$1" "rdma://$peer:18517" --op "$2" --mode "$3" --count 200 --verify --json |
		jq --exit-status '.provider == "verbs" and .ops == 200 and .errors == 0' >/dev/null
	echo "ok: peal-perf $1 --op $2 --mode $3"
}

in_main() {
	lab-meet stock-listens
	peal_pingpong client "$peer" 18515
	echo "ok: peal is a client of ibv_rc_pingpong"

	peal_pingpong server "$main" 18516 &
	lab-wait-port 18516
	lab-meet peal-listens
	wait $!
	echo "ok: peal serves ibv_rc_pingpong"

	lab-meet perf-listens
	perf latency send ring
	perf latency read direct
	perf latency cas ring
	perf rate send direct
	perf rate write ring
	perf rate fadd direct
	lab-meet perf-is-done
}

if [[ ${LAB_GUEST-} ]]; then
	"in_$LAB_GUEST"
else
	exec tests/lab/softroce/run --env "PEAL_BUILD=$build" --peer tests/interop/two-hosts.sh tests/interop/two-hosts.sh
fi
