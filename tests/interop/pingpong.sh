#!/usr/bin/env bash
# A part of two-hosts.sh: peal against the stock pingpong of each type of queue pair, in both roles.
set -euo pipefail
source tests/interop/common.sh
export PEAL_TEST_PROVIDER=verbs

# More than a channel has receives, and no more: each round waits for the host to run both guests.
rounds=80
main=192.0.2.1
peer=192.0.2.2

in_peer() {
	stock_pingpong -g 1 -p "$port" &
	lab-wait-port "$port"
	lab-meet "stock-listens-$type"
	wait $!

	lab-meet "peal-listens-$type"
	stock_pingpong -g 1 -p $((port + 1)) "$main"
}

in_main() {
	lab-meet "stock-listens-$type"
	peal_pingpong client "$peer" "$port"
	echo "ok: peal is a client of ibv_${type}_pingpong"

	peal_pingpong server "$main" $((port + 1)) &
	lab-wait-port $((port + 1))
	lab-meet "peal-listens-$type"
	wait $!
	echo "ok: peal serves ibv_${type}_pingpong"
}

port=18515
for type in rc uc ud; do
	"in_${LAB_GUEST:?run it through tests/interop/two-hosts.sh}"
	port=$((port + 2))
	rounds=16 # the software NIC runs the other types for longer
done
