#!/bin/bash
# Checks what the launcher promises: settings, exit statuses, and a failure for a violation left behind.
set -euo pipefail

here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
self_test=${PEAL_BUILD:-$here/../../../../build}/tests/lab-nic

# expect STATUS PATTERN ARGUMENT...
expect() {
    local wanted=$1 pattern=$2 output status=0
    shift 2
    output=$("$here/../run" "$@" 2>&1) || status=$?
    if ((status != wanted)) || [[ ! $output =~ $pattern ]]; then
        echo "run $*: wanted status $wanted and '$pattern', got $status and: $output" >&2
        exit 1
    fi
}

"$here/../run" true
expect 3 '' sh -c 'exit 3'
expect 0 piped cat <<<piped
expect 2 'no setting' --no-such-thing true
expect 2 'out of range' --mtu-bytes=1500 true
expect 2 'out of range' --gids=40/v2/::1 true
expect 2 'out of range' --speed-gbps=100,33 true
expect 2 'out of range' --pci-addresses=17:00 true
# shellcheck disable=SC2016 # the inner shell expands it
expect 0 '/0000:b1:00.0.1$' --devices=2 --pci-addresses=0000:17:00.0,0000:b1:00.0 --numa-nodes=0,1 \
    sh -c 'cd "$SYSFS_PATH/class/infiniband/mlx5_1/device" && pwd -P && cat numa_node'
expect 2 'out of range' --gids=1/v2/::1%eth0 true
expect 2 'out of range' --port-traffic-classes=256 true
expect 2 'out of range' --profile=unheard-of true
# shellcheck disable=SC2016
expect 0 '^Global tclass=106.96$' --devices=2 --port-traffic-classes=106 --cm-traffic-classes=,96 \
    sh -c 'cd "$SYSFS_PATH" && cat class/infiniband/*/tc/1/traffic_class kernel/config/rdma_cm/*/ports/1/default_roce_tos'
expect 0 'Passing: 1' --pkeys=0x7fff,0xffff "$self_test" --color=never --filter 'fabric/two_limited_*'
TMPDIR=/nonexistent expect 77 'temporary directory' true
LEAVE_VIOLATION=1 expect 1 'Failing: 0.*overrun' \
    "$self_test" --color=never --filter 'errors/a_full_cq_overruns'
# A program with other offsets in its settings would set the wrong ones.
stale=$(mktemp)
trap 'rm -f "$stale"' EXIT
sed 's/^struct nic_settings {/& char added[16];/; $a int main(void) { return !nic_control(); }' "$here/../nic.h" |
    cc -D_GNU_SOURCE -x c - -o "$stale"
expect 2 'different versions of nic.h' "$stale"
if command -v ibv_devinfo >/dev/null; then
    ASAN_OPTIONS=detect_leaks=0 expect 0 'active_mtu:.*1024.*GID\[ 11\]:.*2001:db8::1, RoCE v2' \
        --mtu-bytes=1024 --gids=3/v1/fe80::1,11/v2/2001:db8::1 ibv_devinfo -v
    ASAN_OPTIONS=detect_leaks=0 expect 0 'mlx5_0.*22\.1\.0005.*4123.*4X.*mlx5_1.*1X.*127\.0\.0\.2' \
        --devices=2 --speed-gbps=100,25 --firmware=22,1,5 --vendor-part-id=4123 ibv_devinfo -v
    export ASAN_OPTIONS=detect_leaks=0
    expect 0 '0x8086.*max_sge:.{1,4}13.*ATOMIC_NONE.*max_srq:.{1,4}0.*0x7fffffff' --profile=irdma ibv_devinfo -v
    expect 0 '0x14e4.*max_sge:.{1,4}6.*ATOMIC_GLOB.*0x40000000' --profile=bnxt_re ibv_devinfo -v
    expect 0 '0x1414.*ATOMIC_NONE.*max_msg_sz:.{1,4}0x0' --profile=mana ibv_devinfo -v
    expect 0 'max_mw:.{1,4}0' --profile=mana ibv_devinfo -v
    expect 0 '0x1ded.*max_sge:.{1,4}2.*0xffffffff' --max-sge=2 --profile=erdma ibv_devinfo -v
fi
echo "ok: the launcher"
