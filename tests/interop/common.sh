# shellcheck shell=bash
# What the interoperation scripts share.

build=${PEAL_BUILD:-build}
rounds=200
type=rc # of the queue pair: rc, uc or ud

# A datagram must fit the MTU of Soft-RoCE.
message_bytes() {
	if [[ $type == ud ]]; then echo 1024; else echo 4096; fi
}

# Runs the stock program. It exits 0 after a failed check of the data, so its output decides.
stock_pingpong() {
	local output

	output=$(ASAN_OPTIONS=detect_leaks=0 timeout 120 "ibv_${type}_pingpong" -c -n "$rounds" -s "$(message_bytes)" "$@")
	if [[ $output != *"$rounds iters"* || $output == *invalid* ]]; then
		echo "$output" >&2
		return 1
	fi
}

# peal_pingpong ROLE ADDRESS PORT
peal_pingpong() {
	timeout 120 "$build/tests/pingpong" "$@" "$rounds" "$type" "$(message_bytes)"
}

if ! command -v ibv_rc_pingpong >/dev/null; then
	echo "ibv_rc_pingpong is not installed (ibverbs-utils)" >&2
	exit 77
fi
