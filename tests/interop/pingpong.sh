#!/usr/bin/env bash
# A part of two-hosts.sh: peal against the stock ibv_rc_pingpong, in both roles.
set -euo pipefail
source tests/interop/common.sh
export PEAL_TEST_PROVIDER=verbs

# More than a channel has receives, and no more: each round waits for the host to run both guests.
rounds=80
main=192.0.2.1
peer=192.0.2.2

in_peer() {
	stock_pingpong -g 1 -p 18515 &
	lab-wait-port 18515
	lab-meet stock-listens
	wait $!

	lab-meet peal-listens
	stock_pingpong -g 1 -p 18516 "$main"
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
}

"in_${LAB_GUEST:?run it through tests/interop/two-hosts.sh}"
