#!/usr/bin/env bash
# usage: tests/interop/nvme.sh stock|VERSION [PART]...
# Boots a Soft-RoCE guest on one of Debian's kernels, such as 6.12, and runs each part against its NVMe over Fabrics.
set -euo pipefail

build=${PEAL_BUILD:-build}
parts=("${@:2}")
((${#parts[@]})) || parts=("$build/tests/nvme-target" tests/interop/nvme-initiator/kernel-target.sh)

if [[ ! ${LAB_GUEST-} ]]; then
	kernel=()
	[[ ${1:?name a kernel} == stock ]] || kernel=(--kernel "linux-image-$1-$(dpkg --print-architecture)")
	exec tests/lab/softroce/run "${kernel[@]}" --timeout 600 --env "PEAL_BUILD=$build" "$0" "$@"
fi
lab-modprobe nvme-rdma nvmet-rdma brd
# On a busy host a guest stands still for seconds, which the defaults would take for a dead peer.
export PEAL_TEST_PROVIDER=verbs PEAL_ACK_TIMEOUT=4s PEAL_CONNECT_TIMEOUT=60s
for part in "${parts[@]}"; do
	started=$SECONDS
	"$part" || { dmesg | tail -n 40 && exit 1; }
	echo "$part took $((SECONDS - started)) s"
done
