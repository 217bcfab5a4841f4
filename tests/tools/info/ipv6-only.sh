#!/usr/bin/env bash
# usage: tests/tools/info/ipv6-only.sh
# On Soft-RoCE, shifts the kernel's own GID table until its one routable entry is IPv6 at index 11, behind
# holes. That spoils the guest for other tests, so it boots its own.
set -euo pipefail

build=${PEAL_BUILD:-build}
[[ ${LAB_GUEST-} ]] || exec tests/lab/softroce/run --env "PEAL_BUILD=$build" "$0"

# The kernel updates the table in the background.
await() {
	local deadline=$((SECONDS + 60))

	until "$build/bin/peal-info" --json | jq --exit-status "$1" >/dev/null; do
		((SECONDS < deadline)) || { echo "never came true: $1" >&2 && exit 1; }
	done
}

for index in {2..11}; do
	ip address add "2001:db8::$index/64" dev lab0 nodad
done
await '.devices[0].ports[0].gids | length == 12'
ip address delete 192.0.2.1/24 dev lab0
for index in {2..10}; do
	ip address delete "2001:db8::$index/64" dev lab0
done
await '[.devices[0].ports[0].gids[].index] == [0, 11]'
await '.choice.domains[0] | .gid_index == 11 and (.gid_reason | contains("2001:db8::11) is the first routable"))'
echo "ok: the routable entry is chosen, with the reason"

"$build/examples/hello" 'rdma://[2001:db8::11]:18515'
echo "ok: messages flow over it"
