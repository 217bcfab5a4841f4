#!/usr/bin/env bash
# usage: tests/faults/roce.sh stock|VERSION [FAULT]
# Boots two Soft-RoCE guests on one of Debian's kernels, such as 6.12, and runs tests/faults/roce in them.
set -euo pipefail

program=${PEAL_BUILD:-build}/tests/faults-roce
kernel=()
[[ ${1:?name a kernel} == stock ]] || kernel=(--kernel "linux-image-$1-$(dpkg --print-architecture)")

exec tests/lab/softroce/run "${kernel[@]}" --timeout 850 --env PEAL_TEST_PROVIDER=verbs \
	--peer "$(printf %q "$program")" "$program" "${@:2}"
