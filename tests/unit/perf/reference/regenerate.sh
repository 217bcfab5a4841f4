#!/usr/bin/env bash
# Rewrites the .hgrm files here with the reference implementation. They are kept in the tree so that the
# tests need no Java. `.ci/packages hdrhistogram` installs what this does need.
set -euo pipefail
cd "$(dirname "$0")"
for count in 1 1000 300000; do
	java -Duser.language=en -cp /usr/share/java/hdrhistogram.jar Reference.java "$count" >"$count.hgrm"
done
