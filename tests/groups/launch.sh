#!/usr/bin/env bash
# Launches four ranks, and checks what carries each of their channels.
#   launch.sh mpirun PROVIDER   on this host, through PMIx
#   launch.sh two-hosts         two on each of two Soft-RoCE hosts; the script runs itself in each
set -euo pipefail

build=${PEAL_BUILD:-build}
rank=$build/tests/group-rank

cannot_run() {
	echo "$1" >&2
	exit 77
}

# expect WHAT EXPECTED ACTUAL
expect() {
	diff <(sort <<<"$2") <(sort <<<"$3")
	echo "ok: $1"
}

under_mpirun() {
	local p=$1 table output

	command -v mpirun >/dev/null || cannot_run "mpirun is not installed (openmpi-bin)"
	# mpirun's own folder is shared by a user's jobs, and made and removed without a lock.
	TMPDIR=$(mktemp -d)
	export TMPDIR
	trap 'rm -rf "$TMPDIR"' EXIT

	table=$(printf 'rank %s\n' "0: - $p $p $p" "1: $p - $p $p" "2: $p $p - $p" "3: $p $p $p -")
	output=$(PEAL_PROVIDER=$p timeout 120 mpirun --allow-run-as-root --oversubscribe --bind-to none \
		--host localhost --mca oob_tcp_if_include lo -n 4 "$rank" 127.0.0.1:0)
	expect "four ranks form two groups under mpirun, on $p" "$table"$'\n'"$table" "$output"

	output=$("$rank" 2>&1) && exit 1
	grep -q 'ENOTCONN: no PMIx launcher' <<<"$output"
	echo "ok: a process without a launcher is told so"
}

# two_ranks SCHEME FIRST_RANK
two_ranks() {
	local hosts="$1://192.0.2.1:18515 $1://192.0.2.1:18516 $1://192.0.2.2:18515 $1://192.0.2.2:18516"

	"$rank" "$2" "$hosts" &
	PEAL_DIRECT_POLLERS=1 "$rank" $(($2 + 1)) "$hosts" || return
	wait $!
}

in_guest() {
	local scheme output first=0 table=$'rank 0: - shm verbs verbs\nrank 1: shm - verbs verbs'

	[[ $LAB_GUEST == main ]] || first=2 table=$'rank 2: verbs verbs - shm\nrank 3: verbs verbs shm -'
	for scheme in rdma cm; do
		output=$(two_ranks "$scheme" "$first")
		expect "shm within a host and verbs between, over $scheme://" "$table" "$output"
	done
}

[[ -x $rank ]] || cannot_run "$rank was not built: PMIx is not installed (libpmix-dev)"
if [[ ${LAB_GUEST-} ]]; then
	in_guest
elif [[ $1 == mpirun ]]; then
	under_mpirun "$2"
else
	exec tests/lab/softroce/run --env "PEAL_BUILD=$build" --peer "$0" "$0"
fi
