#!/usr/bin/env bash
# A part of tests/interop/two-hosts.sh: a feed on mcast:// from the main guest to its peer, on a bad network.
set -euo pipefail

: "${LAB_GUEST:?run it through tests/interop/two-hosts.sh}"
tc qdisc add dev lab0 root netem limit 100000
PEAL_TEST_PROVIDER=verbs "${PEAL_BUILD:-build}/tests/faults-mcast" "$LAB_GUEST"
tc qdisc delete dev lab0 root
[[ $LAB_GUEST != main ]] || PEAL_TEST_PROVIDER=verbs "${PEAL_BUILD:-build}/tests/resources" 'open a multicast feed'
