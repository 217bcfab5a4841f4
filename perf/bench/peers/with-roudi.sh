#!/usr/bin/env bash
# usage: with-roudi.sh COMMAND...
# Runs the command beside iceoryx's daemon. A host has only one, and somebody else's is never used.
set -euo pipefail

log=$(mktemp)
iox-roudi --log-level error &>"$log" &
daemon=$!
# The daemon aborts, and leaves its memory behind, unless it has first noticed that its clients are gone.
trap 'sleep 2; kill "$daemon" 2>/dev/null && wait "$daemon" || true; rm "$log"' EXIT

while kill -0 "$daemon" 2>/dev/null && ((SECONDS < 30)); do
	if grep -q 'ready for clients' "$log"; then
		export BENCH_HAS_ROUDI=1
		break
	fi
	sleep 0.1
done
"$@"
