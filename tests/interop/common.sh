# shellcheck shell=bash
# What the interoperation scripts share.

build=${PEAL_BUILD:-build}
rounds=200

# Runs the stock program. It exits 0 after a failed check of the data, so its output decides.
stock_pingpong() {
	local output

	output=$(ASAN_OPTIONS=detect_leaks=0 timeout 120 ibv_rc_pingpong -c -n "$rounds" "$@")
	if [[ $output != *"$rounds iters"* || $output == *invalid* ]]; then
		echo "$output" >&2
		return 1
	fi
}

# peal_pingpong ROLE ADDRESS PORT
peal_pingpong() {
	timeout 120 "$build/tests/pingpong" "$@" "$rounds"
}

if ! command -v ibv_rc_pingpong >/dev/null; then
	echo "ibv_rc_pingpong is not installed (ibverbs-utils)" >&2
	exit 77
fi
