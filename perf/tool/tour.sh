#!/usr/bin/env bash
# usage: perf/tool/tour.sh PEAL_PERF [OPTION]...
# What `make run` shows: a short latency and rate test at three sizes in each mode, on a NIC if there is one and else on shm.
set -euo pipefail

perf=${1:?usage: $0 PEAL_PERF [OPTION]...}
shift
for mode in ring direct; do
	"$perf" latency --mode $mode --size 8,64,256 --duration 0.6 "$@"
	echo
	"$perf" rate --mode $mode --size 8,64,256 --batch 16 --duration 0.4 "$@"
	echo
done
