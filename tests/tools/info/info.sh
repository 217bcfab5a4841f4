#!/usr/bin/env bash
# usage: tests/tools/info/info.sh
# Tests peal-info from the outside, over software NICs of its own making.
set -euo pipefail

info=$(realpath "${PEAL_BUILD:-build}")/bin/peal-info
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
out=$scratch/out err=$scratch/err config=$scratch/peal.ini
nics=(tests/lab/nic/run --devices=2 '--pci-addresses=0000:13:00.0,0000:81:00.0' '--numa-nodes=0,0'
	'--gids=2/v1/fe80::1,3/v2/fe80::1,11/v2/2001:db8::1')

die() {
	echo "$*" >&2
	tail -c 3000 "$out" "$err" >&2
	exit 1
}

# usage: expect STATUS COMMAND...
expect() {
	local wanted=$1 status=0
	shift
	"$@" >"$out" 2>"$err" || status=$?
	((status != 77)) || { cat "$err" >&2 && exit 77; }
	((status == wanted)) || die "status $status, not $wanted: $*"
}

has() {
	grep --quiet --extended-regexp -- "$2" "$1" || die "${1##*/} lacks '$2'"
}

holds() {
	jq --exit-status "$1" "$out" >/dev/null || die "does not hold: $1"
}

expect 0 "$info" --help
has "$out" '^usage: peal-info'
for usage in --jsno -x --config extra '--config a --config b'; do
	# shellcheck disable=SC2086 # It is several words.
	expect 2 "$info" $usage
	has "$err" "${usage%% *}"
done
expect 2 "$info" --config "$scratch/missing.ini"
has "$err" missing.ini
echo 'path_mut = 1024' >"$config"
expect 2 "$info" --json --config "$config"
has "$err" path_mtu
[[ ! -s $out ]] || die "a malformed configuration gave a report"
# shellcheck disable=SC2016 # The inner shell expands it.
expect 1 bash -c '"$0" >/dev/full' "$info"
echo "ok: bad usage, bad files and lost output are told apart"

expect 0 "${nics[@]}" --port-down "$info" --json
holds '.choice | .provider == "shm" and .domains == [] and (.reason | contains("mlx5_1 port 1 is down"))'
holds '.shm.masked_atomic_sizes == [8, 16, 32] and (.checks | length) == 7'
holds '[.checks[] | (.status == "warning") == (.remedy != null)] | all'
holds '.tcp.atomics and (.tcp.use | contains("never a fallback"))'
echo "ok: without an active port it says why shm is chosen, and not tcp"

expect 0 "${nics[@]}" env PEAL_PROVIDER=tcp "$info"
has "$out" '^  provider +tcp$'
has "$out" '^    because +the configuration asks for it$'
has "$out" '^    used +for tcp:// addresses; and for prepared channels'
expect 2 env PEAL_PROVIDER=tcp PEAL_DEVICE=nowhere0 "$info" --json
holds '.choice.error | contains("no interface \"nowhere0\"")'
echo "ok: tcp is chosen by name, beside an active NIC"

expect 0 "${nics[@]}" --speed-gbps=25,100 "$info"
has "$out" '^Device mlx5_1$'
has "$out" 'PCI 0000:81:00.0'
has "$out" 'emulated in software'
has "$out" 'GID 11 +RoCE v2  2001:db8::1 on lo$'
has "$out" 'domain 1 +mlx5_1 port 1, provider mlx5'
has "$out" 'address +GID 11 \(RoCE v2, 2001:db8::2\) is the first routable'
! grep -E '^.{101}' "$out" || die "a line is too long"
echo "ok: the text shows the devices, the choice and the reasons"

expect 0 "${nics[@]}" "$info" --json
holds '.devices[0].providers | .mlx5.dc and (.verbs.dc | not)'
holds '.choice.domains[0] | .qp_type == "rc" and .qp_type_reason == "no DC, unless qp_type asks for it"'
expect 0 "${nics[@]}" env PEAL_QP_TYPE=dc "$info"
has "$out" 'QPs +DC: qp_type asks for it'
expect 0 "${nics[@]}" --dc=0 "$info"
has "$out" 'QPs +no DC: the device lacks it'
expect 2 "${nics[@]}" env PEAL_QP_TYPE=dc PEAL_PROVIDER=verbs "$info" --json
holds '.choice.error | contains("qp_type dc needs the mlx5 provider")'
echo "ok: it shows DC, and why it would or would not be used"

printf 'device = mlx5_1,mlx5_0\nprovider = mlx5\ngid_index = 3\n' >"$config"
expect 0 "${nics[@]}" env PEAL_PROVIDER=verbs "$info" --json --config "$config"
holds '[.choice.domains[] | [.device, .provider, .gid_index]] == [["mlx5_1", "verbs", 3], ["mlx5_0", "verbs", 3]]'
holds '.configuration | .provider == {value: "verbs", default: false} and .path_mtu.default'
echo "ok: the file and then the environment decide the choice"

for misfit in 'device = mlx5_7/mlx5_0 mlx5_1' 'device = gpu:999/no GPU 999' 'gid_index = 4/2, 3, 11' 'port = 2/port 2'; do
	echo "${misfit%/*}" >"$config"
	expect 2 "${nics[@]}" "$info" --json --config "$config"
	has "$err" "${misfit#*/}"
	holds '(.devices | length) == 2 and .choice.error != null'
done
echo "ok: a configuration that does not fit the host still gets its report"

# shellcheck disable=SC2016 # The inner shell expands these.
expect 0 "${nics[@]}" bash -c 'mkdir -p "$SYSFS_PATH/module/nvidia_peermem" && "$0" --json' "$info"
holds '.devices[0].providers.verbs.peer_memory'
echo "ok: a peer-memory module is noticed"
