# shellcheck shell=bash
# Turns a Debian kernel package into a cached kernel and initrd. Nothing is installed on the host.

# Loaded in every guest, with their dependencies. The host's /lib/modules belongs to another
# kernel, so a module that is in neither of these lists is not available.
readonly GUEST_MODULES=(
	virtio_pci 9pnet_virtio 9p overlay # the host's files
	virtio_net dummy veth macvlan      # links
	sch_netem                          # loss, delay and reordering
	crc32_generic                      # rxe's checksum; found by name, so not a listed dependency
	rdma_rxe rdma_ucm                  # verbs and rdma_cm
)
# Loaded by a command that needs them, with lab-modprobe.
readonly OPTIONAL_MODULES=(
	nvme-rdma nvmet-rdma # the initiator and the target of NVMe over Fabrics
	brd                  # disks in memory
)

# resolve_kernel METAPACKAGE: prints PACKAGE=VERSION of the kernel it stands for.
resolve_kernel() {
	local record pattern='Depends: (linux-image-[^ ,]+) \(= ([^)]+)\)'

	record=$(apt-cache show --no-all-versions "$1" 2>/dev/null) || return 1
	[[ $record =~ $pattern ]] || return 1
	echo "${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"
}

# unpack_kernel PACKAGE=VERSION FOLDER
unpack_kernel() {
	mkdir -p "$2"
	(cd "$2" && apt-get download "$1") &>/dev/null ||
		skip "cannot download $1 (no network, or apt-get update is due)"
	dpkg-deb --extract "$2"/*.deb "$2"
	# Newer packages keep their modules under /usr, where kmod does not look.
	[[ -d $2/lib/modules ]] || ln -s usr/lib "$2/lib"
}

# copy_modules UNPACKED RELEASE FOLDER: numbers the files so that a glob gives the load order.
copy_modules() {
	local plan action path name count=0
	local -A copied=()

	depmod --basedir "$1" "$2"
	plan=$(modprobe --config /dev/null --dirname "$1" --set-version "$2" --show-depends \
		--all "${GUEST_MODULES[@]}") || quit 125 "kernel $2 lacks a module that the lab needs"
	while read -r action path; do
		name=${path##*/}
		name=${name%%.ko*}
		[[ $action == insmod && -z ${copied[$name]:-} ]] || continue
		copied[$name]=yes
		count=$((count + 1))
		# With --force, xz passes an uncompressed module through.
		xz --decompress --stdout --force "$path" >"$3/$(printf %03d "$count")-$name.ko"
	done <<<"$plan"
}

# copy_optional_modules UNPACKED RELEASE FOLDER: makes FOLDER a root for modprobe, after copy_modules.
copy_optional_modules() {
	local plan action path

	plan=$(modprobe --config /dev/null --dirname "$1" --set-version "$2" --show-depends \
		--all "${OPTIONAL_MODULES[@]}") || quit 125 "kernel $2 lacks a module that the lab needs"
	mkdir -p "$3/lib/modules/$2"
	cp "$1/lib/modules/$2"/modules.{order,builtin*} "$3/lib/modules/$2"
	while read -r action path; do
		[[ $action != insmod ]] ||
			xz --decompress --stdout --force "$path" >"$3/lib/modules/$2/$(basename "$path" .xz)"
	done <<<"$plan"
	depmod --basedir "$3" "$2"
}

# copy_kernel VMLINUZ OUTPUT: an x86 kernel is unpacked here, once, since an emulated guest takes seconds
# to do it. QEMU enters the result by its PVH entry point.
copy_kernel() {
	local setup_sectors offset

	read -r setup_sectors < <(od --address-radix=n --format=u1 --skip-bytes=0x1f1 --read-bytes=1 "$1")
	read -r offset < <(od --address-radix=n --format=u4 --skip-bytes=0x248 --read-bytes=4 "$1")
	if ! grep -qx CONFIG_PVH=y "${1/vmlinuz-/config-}" ||
		! xz --decompress --single-stream < <(tail -c +$(((setup_sectors + 1) * 512 + offset + 1)) "$1") \
			>"$2" 2>/dev/null; then
		cp "$1" "$2"
	fi
}

# build_image PACKAGE=VERSION WORKSPACE OUTPUT
build_image() {
	local unpacked=$2/package root=$2/initrd kernels

	unpack_kernel "$1" "$unpacked"
	kernels=("$unpacked"/boot/vmlinuz-*)
	mkdir -p "$root"/{bin,modules} "$3"
	copy_modules "$unpacked" "${kernels[0]##*/vmlinuz-}" "$root/modules"
	copy_optional_modules "$unpacked" "${kernels[0]##*/vmlinuz-}" "$3"
	install -m 755 "$(command -v busybox)" "$root/bin/busybox"
	install -m 755 "${lab_dir:?}/guest/init" "$root/init"

	copy_kernel "${kernels[0]}" "$3/kernel"
	(cd "$root" && find . | cpio --create --format newc --owner 0:0 --quiet) >"$3/initrd"
	rm -rf "$2"
}

# prepare_image METAPACKAGE WORKSPACE: sets `image` to a folder that holds `kernel`, `initrd` and `lib`.
prepare_image() {
	local cache package recipe lock

	package=$(resolve_kernel "$1") ||
		skip "apt knows no kernel metapackage $1 (not Debian, or apt-get update is due)"
	recipe=$(cat "$lab_dir/image.sh" "$lab_dir/guest/init" "$(command -v busybox)" | sha256sum)
	cache=$(readlink -m "${XDG_CACHE_HOME:-$HOME/.cache}/peal/softroce")
	image=$cache/${package/=/_}_${recipe:0:16}
	[[ ! -d $image ]] || return 0

	# The lock makes concurrent first runs share one build. The rename keeps an interrupted
	# build from being taken for an image.
	mkdir -p "$cache" || quit 125 "cannot create the cache; set XDG_CACHE_HOME"
	exec {lock}>"$cache/lock"
	flock "$lock"
	if [[ ! -d $image ]]; then
		rm -rf "$cache/partial"
		build_image "$package" "$2" "$cache/partial"
		mv "$cache/partial" "$image"
	fi
	exec {lock}>&-
}
