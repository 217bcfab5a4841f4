#!/usr/bin/env bash
# Starts groups under a launcher that stops answering.
set -euo pipefail
source tests/conformance/groups/common.sh

exec "$PEAL_BUILD/tests/host-pmix"
