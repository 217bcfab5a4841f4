#!/usr/bin/env bash
# Builds the previous release in BUILD/previous: its library, peal-perf, examples and conformance suite, and peer.c
# against its headers. Without the repository's history it builds nothing, and the steps that need it skip.
set -euo pipefail

readonly RELEASE=6639aca67004bf70a6282790f4d39c17f475a3a5 # 0.1.0

cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
here=$PWD/tests/release/previous
previous=$(realpath -m "${PEAL_BUILD:-build}")/previous
# The make that runs this must not pass its settings on.
unset MAKEFLAGS MAKELEVEL BUILD

[[ ! $previous/peer -nt $here/peer.c || ! $previous/peer -nt $here/build.sh ]] || exit 0
git cat-file -e "$RELEASE" 2>/dev/null || exit 0
rm -rf "$previous"
mkdir -p "$previous"
git archive "$RELEASE" | tar --extract --directory "$previous"
cd "$previous"

examples=(docs/examples/*.c docs/examples/*/*.c)
examples=("${examples[@]/#*\//build/examples/}")
objects=(tests/{conformance,support}/*.c)
objects=("${objects[@]/#/build/obj/}")
objects=("${objects[@]/%.c/.o}")
make --silent --jobs "$(nproc)" CFLAGS='-O0 -w' build/bin/peal-perf "${examples[@]%.c}" "${objects[@]}"
"${CC:-cc}" "${objects[@]}" -Lbuild/lib -lpeal -lcriterion -libverbs -pthread -o conformance
"${CC:-cc}" -std=c11 -D_GNU_SOURCE -Wall -Wextra -I{verbs,pollers,runtime}/include "$here/peer.c" -Lbuild/lib -lpeal -o peer
