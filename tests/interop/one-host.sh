#!/usr/bin/env bash
# Under tests/lab/nic/run: each NIC provider serves the stock pingpong client of each type of queue pair.
set -euo pipefail
source tests/interop/common.sh

for run in {verbs,mlx5}:{rc,uc,ud}; do
	provider=${run%:*} type=${run#*:}
	exec {server_output}< <(PEAL_TEST_PROVIDER=$provider peal_pingpong server 127.0.0.1 0)
	server=$!
	read -ru "$server_output" port
	stock_pingpong -g 1 -p "$port" 127.0.0.1
	wait "$server"
	echo "ok: $provider serves ibv_${type}_pingpong"
done
