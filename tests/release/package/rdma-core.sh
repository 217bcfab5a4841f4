#!/usr/bin/env bash
# Builds against conda-forge's newest rdma-core, and runs on its libmlx5 and libefa over the software NIC.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

command -v micromamba >/dev/null || skip "micromamba, which fetches the newest rdma-core, is not installed"
newest=$scratch/rdma-core

micromamba create --quiet --yes --prefix "$newest" --override-channels --channel conda-forge rdma-core \
	>"$scratch/log" 2>&1 || skip "micromamba cannot fetch rdma-core: $(tail -n 1 "$scratch/log")"
release=$(sed -n 's/^Version: //p' "$newest/lib/pkgconfig/libibverbs.pc")

loads_it() {
	[[ $(ldd "$scratch/build/bin/peal-perf") == *"$newest/lib/libmlx5.so"* ]]
}

carries_traffic() {
	local op

	for op in send write read fadd; do
		LD_PRELOAD=$scratch/xstat.so tests/lab/nic/run "${@:2}" "$scratch/build/bin/peal-perf" rate --provider "$1" --mode direct --op "$op" \
			--count 200 --batch 8 --warmup 4 --verify --json |
			jq --exit-status --arg provider "$1" '.provider == $provider and .ops == 200 and .errors == 0' >/dev/null
	done
}

# passes_on_efa DISORDER PROGRAM ARGUMENT...
# The programs of the ordinary build, whose headers may know nothing of EFA's writes, take the newer libraries.
passes_on_efa() {
	PEAL_TEST_PROVIDER=efa PEAL_TEST_VARIANTS=direct PEAL_TEST_EFA_WRITES=1 LD_LIBRARY_PATH=$scratch/libraries \
		LD_PRELOAD=$scratch/xstat.so tests/lab/nic/run --profile=efa --efa-timeout-ms=3000 --disorder="$1" \
		"${PEAL_BUILD:-build}/tests/$2" "${@:3}"
}

check "it builds against libibverbs $release" make --silent BUILD="$scratch/build" "$scratch/build/bin/peal-perf" \
	CPPFLAGS="-isystem $newest/include" CFLAGS='-O0 -Werror' LDFLAGS="-L$newest/lib -Wl,-rpath,$newest/lib"
check "it loads that libmlx5" loads_it
"${CC:-cc}" -shared -fPIC tests/release/package/shim/xstat.c -o "$scratch/xstat.so"
check "verbs carries verified traffic" carries_traffic verbs
check "mlx5 carries verified traffic" carries_traffic mlx5
check "efa carries verified traffic" carries_traffic efa --profile=efa
mkdir "$scratch/libraries"
ln -s "$newest"/lib/lib{efa,ibverbs,mlx5,rdmacm,nl-3,nl-route-3}.so.* "$scratch/libraries"
check "the software EFA serves its libefa, with writes" passes_on_efa 0 lab-efa
for program in efa conformance; do
	check "$program passes on its libefa, with writes" passes_on_efa 8 "$program"
done
check "so does the simulation" passes_on_efa 8 simulation efa --count 30 --seed 10001
