#!/usr/bin/env bash
# usage: tests/tools/perf/resuming.sh SCHEME
# With a resume_timeout in --config, a run and its control link outlive a server that stands still.
source tests/release/examples/common.sh
perf=${PEAL_BUILD:-build}/bin/peal-perf
printf '%s\n' 'resume_timeout = 120s' 'peer_timeout = 300ms' >"$private/peal.ini"

is_measuring() {
	grep --quiet --no-messages '^peal-perf-run' "/proc/${pids[client]}"/task/*/comm
}

start server "$perf" server "$1://127.0.0.1:0" --config PRIVATE/peal.ini
says server "$1://"
address=$(grep -om1 "$1://[0-9.:]*[0-9]" "$shared/server.out")
start client "$perf" latency "$address" --config PRIVATE/peal.ini --idle adaptive --verify --rate 200 --duration 1000 --timeout 100
eventually is_measuring
kill -STOP "${pids[server]}"
says client 'the control link was interrupted'
says client 'a measured channel was interrupted'
kill -CONT "${pids[server]}"
says client 'the control link has resumed'
says client 'a measured channel has resumed'
kill -INT "${pids[client]}"
says client 'p50'
echo "ok: peal-perf and its control link resume over $1://"
