# shellcheck shell=bash disable=SC2034 # The variables set here are read by `run` and image.sh.
# What the lab needs to know about the host: its architecture, its tools and whether KVM works.

# Debian leaves depmod, modprobe and ip off an ordinary user's path.
PATH+=:/usr/sbin:/sbin

# A kernel under working KVM gets to its root mount in a second or two.
readonly KVM_TRIAL_SECONDS=5

# quit STATUS MESSAGE
quit() {
	echo "softroce: $2" >&2
	exit "$1"
}

skip() {
	quit 77 "cannot run here: $1"
}

# The guests run the host's own programs, so they have the host's architecture.
describe_host() {
	local architecture console

	architecture=$(uname -m)
	qemu=qemu-system-$architecture
	machine=(-nodefaults -no-user-config -display none -no-reboot)
	case $architecture in
	x86_64)
		stock_kernel=linux-image-amd64
		machine+=(-machine q35)
		emulated_cpu=max
		console=ttyS0
		;;
	aarch64)
		stock_kernel=linux-image-arm64
		machine+=(-machine "virt,gic-version=max")
		# The architected pointer authentication is very slow to emulate.
		emulated_cpu=max,pauth-impdef=on
		console=ttyAMA0
		;;
	*) skip "unsupported architecture $architecture" ;;
	esac
	# An oops or a panic must end QEMU at once, to be reported as a crash and not as a hang.
	# On a busy host the check of the timer fails, and the boot hangs.
	kernel_options="console=$console oops=panic panic=-1 no_timer_check"
	# These only save time. QEMU translates code again for each new address, any other clock is a slow
	# device, and clearing pages is dear.
	kernel_options+=" norandmaps tsc=reliable transparent_hugepage=madvise init_on_alloc=0"
	kernel_options+=" mitigations=off cryptomgr.notests cgroup_disable=memory apparmor=0 audit=0"
	# A kernel patches its own code as it starts. Under emulation, a second processor can miss the end
	# of a patch and crash on its breakpoint, so `supervise` starts that one afterwards.
	kernel_options+=" maxcpus=1 noreplace-smp"
}

check_host() {
	local tool

	for tool in "$qemu" apt-cache apt-get dpkg-deb busybox cpio depmod modprobe xz flock setpriv \
		unshare ip rdma ss; do
		command -v "$tool" >/dev/null || skip "$tool is missing (.ci/packages test installs it)"
	done
	if ldd "$(command -v busybox)" &>/dev/null; then
		skip "busybox is not the static build (.ci/packages test installs it)"
	fi
	[[ -e /etc/libibverbs.d/rxe.driver ]] ||
		skip "libibverbs has no rxe provider (.ci/packages test installs it)"
	[[ $("$qemu" "${machine[@]}" -netdev help) == *dgram* ]] ||
		skip "$qemu lacks the dgram network back end (QEMU 7.2 added it)"
}

# kvm_boots IMAGE: inside some virtual machines /dev/kvm opens and the guest then never advances,
# so the only proof is a boot. With no initrd, a kernel that gets all the way finds no root.
kvm_boots() {
	local console

	console=$(timeout --foreground -s KILL "$KVM_TRIAL_SECONDS" "$qemu" "${machine[@]}" \
		-accel kvm -cpu host -smp 2 -m 512M -serial stdio -kernel "$1/kernel" \
		-append "$kernel_options quiet" </dev/null 2>&1) || return 1
	[[ $console == *"Unable to mount root"* ]]
}

# choose_accelerator IMAGE: sets `accelerator`. A failed trial is slow, so the verdict is kept
# beside the image until the host reboots.
choose_accelerator() {
	local verdict

	accelerator=(-accel "tcg,thread=multi" -cpu "$emulated_cpu")
	[[ -r /dev/kvm && -w /dev/kvm ]] || return 0

	verdict=$1/kvm-$(</proc/sys/kernel/random/boot_id)
	if [[ ! -s $verdict ]]; then
		if kvm_boots "$1"; then echo works; else echo broken; fi >"$verdict.$$"
		mv "$verdict.$$" "$verdict"
	fi
	[[ $(<"$verdict") != works ]] || accelerator=(-accel kvm -cpu host)
}
