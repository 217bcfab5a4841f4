#!/usr/bin/env bash
# Under tests/lab/nic/run: each NIC provider serves a stock ibv_rc_pingpong client.
set -euo pipefail
source tests/interop/common.sh

for provider in verbs mlx5; do
	exec {server_output}< <(PEAL_TEST_PROVIDER=$provider peal_pingpong server 127.0.0.1 0)
	server=$!
	read -ru "$server_output" port
	stock_pingpong -g 1 -p "$port" 127.0.0.1
	wait "$server"
	echo "ok: $provider serves ibv_rc_pingpong"
done
