#!/usr/bin/env bash
# A part of nvme.sh: serves a disk in memory with the kernel's target, and runs peal's initiator against it.
set -euo pipefail

: "${LAB_GUEST:?run it through tests/interop/nvme.sh}"
name=nqn.2026-12.org.peal:kernel
address=192.0.2.1
service=4421
disk=/dev/ram1
subsystem=/sys/kernel/config/nvmet/subsystems/$name
port=/sys/kernel/config/nvmet/ports/1

start_target() {
	mkdir "$subsystem" "$subsystem/namespaces/1" "$port"
	echo 1 >"$subsystem/attr_allow_any_host"
	echo "$disk" >"$subsystem/namespaces/1/device_path"
	echo 1 >"$subsystem/namespaces/1/enable"
	echo rdma >"$port/addr_trtype"
	echo ipv4 >"$port/addr_adrfam"
	echo "$address" >"$port/addr_traddr"
	echo "$service" >"$port/addr_trsvcid"
	ln -s "$subsystem" "$port/subsystems/"
}

stop_target() {
	rm "$port/subsystems/$name"
	rmdir "$port" "$subsystem/namespaces/1" "$subsystem"
}

if [[ ${1-} == restart ]]; then
	stop_target
	start_target
	exit
fi

image=$(mktemp)
dd if=/dev/zero of="$disk" bs=1M count=4 oflag=direct status=none
mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
start_target
timeout 300 "${PEAL_BUILD:-build}/tests/nvme-initiator" "cm://$address:$service" "$name" \
	"$(printf '%q' "$0") restart" "$image"
stop_target
cmp -n "$(stat -c %s "$image")" "$image" "$disk"
echo "ok: the kernel's disk holds what peal's initiator wrote"
