#!/usr/bin/env bash
# usage: tests/conformance/groups/mpirun.sh PROVIDER
# Launches four ranks on this host through PMIx, and checks what carries each of their channels.
set -euo pipefail
source tests/conformance/groups/common.sh

p=${1:?name a provider}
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
