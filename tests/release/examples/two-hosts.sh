#!/usr/bin/env bash
# A part of tests/interop/two-hosts.sh: the three examples. The main guest runs their tests, and its peer does
# what they ask of it with `there`.
source tests/release/examples/common.sh

if [[ $LAB_GUEST == main ]]; then
	tests/release/examples/hello.sh && tests/release/examples/orders.sh && tests/release/examples/log.sh || status=$?
	there declare finished=yes
	exit "${status-0}"
else
	patience=600
	until [[ ${finished-} ]]; do
		eventually take_line "$shared/command"
		status=0
		eval "$REPLY" || status=$?
		echo "$status" >"$shared/status"
	done
fi
