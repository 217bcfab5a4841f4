#!/usr/bin/env bash
# Runs programs that ThreadSanitizer watches on the ordinary library: those without a race get no report.
set -euo pipefail

"$PEAL_BUILD/tests/host-watched"
"$PEAL_BUILD/tests/host-watched-race" 4000

output=$("$PEAL_BUILD/tests/host-watched" racing 2>&1) && exit 1
grep -q "global 'turn'" <<<"$output"
echo "ok: the program's own race is reported"
