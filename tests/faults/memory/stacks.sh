#!/bin/bash
# Fails if the library has a public call that stacks.c does not make.
set -euo pipefail

calls() {
	nm "$@" | sed -n 's/.* [TU] \(peal_[a-z_0-9]*\).*/\1/p' | sort -u
}

public=$(calls --dynamic --defined-only "$PEAL_BUILD/lib/libpeal.so")
missing=$(comm -23 <(echo "$public") <(calls --undefined-only "$PEAL_BUILD/obj/tests/faults/memory/stacks.o"))
if [[ -z $public || -n $missing ]]; then
	echo "tests/faults/memory/stacks.c must also call: $missing"
	exit 1
fi
echo "ok: stacks.c makes each of the $(wc -l <<<"$public") public calls"
