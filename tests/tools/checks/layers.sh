#!/usr/bin/env bash
# Tests tests/layers.sh: a small tree that keeps every rule passes, and breaking one rule gives that rule's complaint.
set -euo pipefail

checker=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../layers.sh")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# add FILE [HEADER]...: FILE includes the headers. One without <> is made if it is not there.
add() {
	local header

	mkdir -p "${1%/*}"
	: >>"$1"
	for header in "${@:2}"; do
		[[ $header == '<'* ]] || { add "$header" && header=\"$header\"; }
		echo "#include $header" >>"$1"
	done
}

# write FILE LINE
write() {
	add "$1"
	echo "$2" >>"$1"
}

# fill FOLDER COUNT
fill() {
	local number

	mkdir -p "$1"
	for ((number = 0; number < $2; number++)); do
		: >"$1/$number.h"
	done
}

make_good_tree() {
	rm -rf ring verbs pollers runtime perf tests docs
	add ring/ring.c ring/ring.h '<stdint.h>'
	add verbs/shm/shm.h verbs/provider.h ring/ring.h
	add verbs/mlx5/mlx5.h verbs/nic/nic.h '<infiniband/verbs.h>'
	add pollers/providers/shm.c verbs/shm/shm.h
	add pollers/providers/mlx5.c verbs/mlx5/mlx5.h verbs/nic/nic.h
	add runtime/connect/cm/cm.c verbs/nic/nic.h
	add runtime/include/peal.h
	add perf/main.c '<peal.h>'
	add docs/hello.c '<peal.h>'
	add tests/support/pair.h '<peal.h>'
	add tests/conformance/send.c tests/support/pair.h
	add tests/unit/inside.h verbs/shm/shm.h
	add tests/stress/simulation/main.c ring/ring.h
	add tests/stress/ordering/ring.c ring/ring.h
	fill tests/full 20
	write runtime/config/table.c '{"tcp", PEAL_PROVIDER_TCP},'
	write runtime/include/peal.h 'enum peal_provider provider = PEAL_PROVIDER_SHM;'
	write runtime/open.c 'if (provider == PEAL_PROVIDER_AUTO)'
	write pollers/paths.h 'X(PEAL_PROVIDER_TCP, tcp_resumable)'
}

# breaks COMPLAINT COMMAND...
breaks() {
	make_good_tree
	"${@:2}"
	if "$checker" . 2>output || ! grep -qF "$1" output; then
		echo "[FAIL] no complaint '$1' after: ${*:2}" | cat - output >&2
		exit 1
	fi
	echo "ok: $1: ${*:2}"
}

cycle_through_sources() {
	add pollers/a.c pollers/b.h
	add pollers/b.c pollers/c.h
	add pollers/c.c pollers/a.h
}

cycle_by_a_short_name() {
	add perf/a.h perf/b.h
	echo '#include "a.h"' >>perf/b.h
}

make_good_tree
"$checker" .
echo "ok: a tree that keeps the rules passes"

breaks "from the repository's root" add verbs/a.c '<../ring/ring.h>'
breaks "ring/ must not include from verbs/" add ring/a.c verbs/provider.h
breaks "pollers/ must not include from runtime/" add pollers/a.c '<peal.h>'
breaks "perf/ must not include from tests/" add perf/a.c tests/support/pair.h
breaks "nothing of RDMA" add ring/a.c '<infiniband/verbs.h>'
breaks "as any application would" add perf/a.c verbs/provider.h
breaks "as any application would" add docs/a.c '<ring/ring.h>'
breaks "see private headers" add tests/conformance/a.c verbs/provider.h
breaks "see private headers" add tests/stress/race/a.c ring/ring.h
breaks "see private headers" add tests/support/pair.h ring/ring.h
breaks "see private headers" add tests/faults/a.c tests/unit/inside.h
breaks "the headers of verbs/shm/" add runtime/a.c verbs/shm/shm.h
breaks "the headers of verbs/mlx5/" add pollers/providers/shm.c verbs/mlx5/mlx5.h
breaks "the headers of verbs/ibverbs/" add pollers/a.c verbs/ibverbs/ibverbs.h
breaks "the headers of verbs/tcp/" add runtime/a.c verbs/tcp/tcp.h
breaks "the headers of verbs/tcp/" add pollers/providers/tcp_resumable.c verbs/tcp/tcp.h
breaks "the headers of verbs/nic/" add runtime/connect/a.c verbs/nic/nic.h
breaks "the headers of verbs/nic/" add pollers/providers/path.h verbs/nic/nic.h
breaks "never for its name" write runtime/a.c 'if (asked == PEAL_PROVIDER_AUTO || asked == PEAL_PROVIDER_TCP)'
breaks "never for its name" write runtime/a.h 'return provider != &shm_provider;'
breaks "never for its name" write runtime/a.c 'if (qp_type == PEAL_QP_DC)'
breaks "never for its name" write pollers/a.c 'if (provider->kind == 1)'
breaks "no cycle between files" cycle_through_sources
breaks "no cycle between files" cycle_by_a_short_name
breaks "no cycle between folders" add verbs/a.c verbs/shm/shm.h
breaks "tests/full has 21" add tests/full/a.c
