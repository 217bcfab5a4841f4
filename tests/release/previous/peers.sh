#!/usr/bin/env bash
# usage: tests/release/previous/peers.sh WAY...
# A process of the previous release and one of this talk on a NIC, with each as the first end. A WAY is an address
# to listen on, `prepared` or `group`; or 'ADDRESS KEY VALUE', for a setting of this release's that must be refused.
# shellcheck source=tests/release/previous/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# meet WAY FIRST SECOND: each reads what the other writes.
meet() {
	local fifo=$scratch/$BASHPID way

	read -ra way <<<"$1"
	mkfifo "$fifo"
	# shellcheck disable=SC2094 # It is a pipe.
	on "$2" "$previous/peer" "$2" first "${way[@]}" <"$fifo" | on "$3" "$previous/peer" "$3" second "${way[@]}" >"$fifo"
}

# Each waits out a timeout, so they run side by side.
pids=()
for way; do
	check "$way: the previous release first, and this one second" meet "$way" previous present &
	pids+=($!)
	check "$way: this release first, and the previous one second" meet "$way" present previous &
	pids+=($!)
done
failures=0
for pid in "${pids[@]}"; do
	wait "$pid" || ((++failures))
done
((failures == 0))
