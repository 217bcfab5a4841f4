#!/usr/bin/env bash
# usage: tests/interop/two-hosts.sh [PART]...
# Boots two Soft-RoCE hosts once, and runs each part in both. A part is a script that plays its guest's side.
set -euo pipefail

parts=("$@")
((${#parts[@]})) ||
	parts=(tests/interop/pingpong.sh tests/interop/rping.sh tests/tools/perf/two-hosts.sh tests/conformance/groups/two-hosts.sh
		tests/release/examples/two-hosts.sh tests/faults/mcast.sh tests/faults/roce.sh tests/faults/rails.sh)

if [[ ! ${LAB_GUEST-} ]]; then
	exec tests/lab/softroce/run --timeout 800 --env "PEAL_BUILD=${PEAL_BUILD:-build}" \
		--peer "$(printf '%q ' "$0" "${parts[@]}")" "$0" "${parts[@]}"
fi
# On a busy host a guest stands still for seconds, which the defaults would take for a dead peer.
export PEAL_ACK_TIMEOUT=4s PEAL_PEER_TIMEOUT=60s PEAL_CONNECT_TIMEOUT=60s
for part in "${parts[@]}"; do
	lab-meet part-starts
	started=$SECONDS
	"$part"
	echo "$part took $((SECONDS - started)) s"
done
