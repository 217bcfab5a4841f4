#!/usr/bin/env bash
# usage: tests/tools/info/policies.sh, in the lab of tests/unit/policies/policies.steps
# Checks that peal-info names each domain's traffic class, and who set it.
set -euo pipefail

info=${PEAL_BUILD:-build}/bin/peal-info

# expect DEVICE CLASS WORDS
expect() {
	PEAL_DEVICE=$1 "$info" --json | jq --exit-status --argjson class "$2" --arg words "$3" \
		'.choice.domains[0] | .traffic_class == $class and (.traffic_class_reason | contains($words))' >/dev/null
	grep -q "class .*$3" <<<"$(PEAL_DEVICE=$1 "$info")"
	echo "ok: $1 has class $2: $3"
}

expect mlx5_0 0 'none is set'
expect mlx5_1 106 'set on the port'
expect mlx5_2 96 default_roce_tos
PEAL_TRAFFIC_CLASS=0 expect mlx5_1 0 'traffic_class asks'
