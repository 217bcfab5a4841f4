#!/usr/bin/env bash
# A part of tests/interop/two-hosts.sh: a group with two ranks on each host, and what carries each channel.
set -euo pipefail
source tests/conformance/groups/common.sh

# two_ranks SCHEME FIRST_RANK
two_ranks() {
	local hosts="$1://192.0.2.1:18525 $1://192.0.2.1:18526 $1://192.0.2.2:18525 $1://192.0.2.2:18526"

	"$rank" "$2" "$hosts" &
	PEAL_DIRECT_POLLERS=1 "$rank" $(($2 + 1)) "$hosts" || return
	wait $!
}

if [[ ${LAB_GUEST:?run it through tests/interop/two-hosts.sh} == main ]]; then
	first=0 table=$'rank 0: - shm verbs verbs\nrank 1: shm - verbs verbs'
else
	first=2 table=$'rank 2: verbs verbs - shm\nrank 3: verbs verbs shm -'
fi
for scheme in rdma cm; do
	output=$(two_ranks "$scheme" "$first")
	expect "shm within a host and verbs between, over $scheme://" "$table" "$output"
done
