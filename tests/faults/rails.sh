#!/usr/bin/env bash
# usage: tests/interop/two-hosts.sh tests/faults/rails.sh
# Plays one guest's side: makes two rails on the cable, each a subnet with a device of its own, and runs tests/faults/rails.
set -euo pipefail

[[ ${LAB_GUEST:?this runs only in the lab} == main ]] && host=1 || host=2
subnets=(none 198.51.100 203.0.113)

# Otherwise any interface answers for the address of a rail that is down.
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
for rail in 1 2; do
	ip link add "rail$rail" link lab0 type macvlan
	ip address add "${subnets[rail]}.$host/24" dev "rail$rail"
	ip link set "rail$rail" up
	rdma link add "rxe$rail" type rxe netdev "rail$rail"
done
lab-meet rails-made
"${PEAL_BUILD:-build}/tests/faults-rails"
