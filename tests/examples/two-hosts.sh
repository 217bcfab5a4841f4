#!/usr/bin/env bash
# A part of tests/interop/two-hosts.sh: the three examples. The main guest runs their tests, and its peer does
# what they ask of it with `there`.
source tests/examples/common.sh

if [[ $LAB_GUEST == main ]]; then
	tests/examples/hello.sh
	tests/examples/orders.sh
	tests/examples/log.sh
	there declare finished=yes
else
	until [[ ${finished-} ]]; do
		lab-meet asked
		status=0
		eval "$(<"$shared/command")" || status=$?
		echo "$status" >"$shared/status"
		lab-meet answered
	done
fi
