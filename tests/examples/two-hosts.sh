#!/usr/bin/env bash
# The three examples across two Soft-RoCE hosts. The script boots the guests and runs itself in each: the main
# one runs the tests, and its peer does what they ask of it with `there`.
set -euo pipefail
[[ ${LAB_GUEST-} ]] || exec tests/lab/softroce/run --env "PEAL_BUILD=${PEAL_BUILD:-build}" --peer "$0" "$0"
source tests/examples/common.sh

if [[ $LAB_GUEST == main ]]; then
	tests/examples/hello.sh
	tests/examples/orders.sh
	tests/examples/log.sh
else
	while lab-meet asked 2>/dev/null; do
		status=0
		eval "$(<"$shared/command")" || status=$?
		echo "$status" >"$shared/status"
		lab-meet answered
	done
fi
