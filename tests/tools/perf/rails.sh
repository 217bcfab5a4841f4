#!/usr/bin/env bash
# usage: tests/lab/nic/run --devices=2 tests/tools/perf/rails.sh
# peal-perf takes `rails` from --config. A read then takes a work request on each rail.
set -euo pipefail

config=$(mktemp)
trap 'rm -f "$config"' EXIT
echo 'rails = 2' >"$config"

for op in write read; do
	"${PEAL_BUILD:-build}/bin/peal-perf" rate --provider mlx5 --config "$config" --op $op --size 1M --count 20 \
		--warmup 2 --verify --json |
		jq --exit-status --raw-output 'select(.errors == 0 and .ops == 20)
			| select(.op == "write" or (.work_requests / .ops | floor) == 2) | "ok: \(.op) over two rails"'
done
