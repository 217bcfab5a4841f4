#!/usr/bin/env bash
# usage: tests/faults/roce.sh stock|VERSION [FAULT]
# Boots two Soft-RoCE guests on one of Debian's kernels, such as 6.12, and runs tests/faults/roce in them.
# In a guest it plays that guest's side, so that it can be a part of tests/interop/two-hosts.sh.
set -euo pipefail

build=${PEAL_BUILD:-build}
[[ ! ${LAB_GUEST-} ]] || PEAL_TEST_PROVIDER=verbs exec "$build/tests/faults-roce" "$@"

kernel=()
[[ ${1:?name a kernel} == stock ]] || kernel=(--kernel "linux-image-$1-$(dpkg --print-architecture)")
# tests/faults/rails.sh follows, or runs alone if FAULT is "rails".
side="$(printf '%q ' "$0" "${@:2}") && lab-meet faults-over"
[[ ${2-} != rails ]] || side=true
[[ ${2:-rails} != rails ]] || side+=' && tests/faults/rails.sh'
exec tests/lab/softroce/run "${kernel[@]}" --timeout 850 --env "PEAL_BUILD=$build" --peer "$side" bash -c "$side"
