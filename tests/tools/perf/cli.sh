#!/usr/bin/env bash
# usage: tests/tools/perf/cli.sh [CASE]...
# Tests peal-perf from the outside, on shm and the software NIC.
# Each function named case_* is a test, which exits with 77 if it cannot run here.
# shellcheck disable=SC2016,SC2317 # jq's variables look like the shell's, and the cases are called by name.
set -euo pipefail

root=$(realpath "$(dirname "$0")/../../..")
build=$(realpath "${PEAL_BUILD:-build}")
perf=$build/bin/peal-perf
address=shm://peal-perf-test-$$

die() {
	echo "$*" >&2
	tail -c 1500 out err >&2
	exit 1
}

# usage: expect STATUS COMMAND...; leaves the output in `out` and `err`.
expect() {
	local wanted=$1 status=0
	shift
	"$@" >out 2>err || status=$?
	((status == wanted)) || die "status $status, not $wanted: $*"
}

# usage: expect_exit STATUS PROCESS
expect_exit() {
	local status=0

	wait "$2" 2>/dev/null || status=$?
	((status == $1)) || die "process $2 ended with status $status, not $1"
}

has() {
	grep --quiet --fixed-strings -- "$2" "$1" || die "$1 lacks '$2'"
}

holds() {
	jq --exit-status "$1" out >/dev/null || die "does not hold: $1"
}

eventually() {
	local deadline=$((SECONDS + 60))

	until "$@"; do
		((SECONDS < deadline)) || die "never came true: $*"
		sleep 0.02
	done
}

start_server() {
	rm -f server.out
	"$perf" server "$address" "$@" >server.out 2>server.err &
	server=$!
	eventually grep --quiet --no-messages "listening on ${address%:0}" server.out
}

# usage: on_nic [SETTING]...; runs the calling case anew on the software NIC, unless it is there already.
on_nic() {
	[[ ! ${on_nic:-} ]] || return 0
	on_nic=1 PEAL_BUILD=$build "$root/tests/lab/nic/run" "$@" "$root/tests/tools/perf/cli.sh" "$name" >/dev/null
	exit
}

is_measuring() {
	grep --quiet --no-messages '^peal-perf-run' "/proc/$1"/task/*/comm
}

is_stopped() {
	! grep --quiet --no-messages '^State:.[^T]' "/proc/$1"/task/*/status
}

child_is_measuring() {
	local status

	status=$(grep --files-with-matches --no-messages "^PPid:.$1\$" /proc/[0-9]*/status || true)
	is_measuring "${status//[^0-9]/}"
}

# Starts a test in the background, and returns once it is past its warm-up.
start_client() {
	"$perf" "$@" >out 2>err &
	client=$!
	eventually is_measuring $client
}

case_bad_usage_gets_status_2_and_its_cause() {
	local cause arguments

	while IFS='|' read -r cause arguments; do
		# shellcheck disable=SC2086 # The words are to be split.
		expect 2 "$perf" $arguments
		has err "$cause"
		[[ ! -s out ]] || die "printed a result: $arguments"
	done <<-'END'
		give a command|
		no command 'speed'|speed
		--nonsense|latency --nonsense
		no option -z|latency -z
		--size needs a value|latency --size
		send|latency --op erase
		--threads|rate --threads 0
		--count or --duration|rate --count 5 --duration 1
		8 bytes|rate --op fadd --size 16
		is for --op publish|rate --subscribers 2
		one publisher|rate --op publish --threads 2
		are for channels|latency --op publish --breakdown
		below 1M|rate --op publish --size 1M
		--rate is for|rate --rate 100
		give --rate too|latency --burst 4
		give --cold or --rate|latency --warm 1ms
		--breakdown is for|rate --breakdown
		is for the server|rate --data-port 2000
		not an address|latency localhost
		needs an address|server
		does not go through a NIC|latency shm://x --provider verbs
		cannot reach|latency rdma://127.0.0.1:1 --provider shm
		use tcp://HOST:PORT|latency rdma://127.0.0.1:1 --provider tcp
		use shm://NAME|latency tcp://127.0.0.1:1 --provider shm
		does not go through a NIC|latency tcp://127.0.0.1:1 --provider verbs
		uses no device|latency --provider tcp -d mlx5_0
		no-such-device|latency --device no-such-device
		--ib-port takes|latency -i 0
		--gid-index takes|latency -x 256
		path_mtu is 300|latency -m 300
		has no port|latency -i 1 --provider shm
		--cpus names 1023|latency --cpus 1023
		--cpus takes|latency --cpus one
		memory|rate --size 1G --channels 4096
		cannot write|latency --hgrm absent/file
		cannot write|rate --save absent/file
		plot needs|plot
		this is a sweep|latency --size 8,16 --hgrm file
		not a time|latency --budget p99=20
		p42|latency --budget p42=1us
		times nothing|rate --budget p99=1us
		needs --budget|check file
		only one of|rate --mix 8,64 --size 8
		works on 8 bytes|rate --mix 8 --op fadd
		sizes and weights|rate --mix 64,,256
		not a number above 0|rate --mix 64:0
		too small a share|rate --mix 64:1M,256
		at most 16|rate --mix 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17
		thousands|rate --mix 64,1,024
	END
	expect 2 "$perf" latency --label $'\xff'
	has err UTF-8
}

case_text_says_what_ran_and_where() {
	expect 0 "$perf" latency --provider shm --op write --count 500
	has out 'local copies'
	has out 'p99.999'
	has out 'fewer than 10 samples'
	has out 'requests per doorbell'
	grep -qE '[a-z]+ at [0-9].*Hz, resolution [0-9]' out || die "out lacks the clock's source or resolution"
	expect 0 "$perf" latency --provider shm --op write --count 500 --served --clock monotonic --json
	holds '.local_copy == false and .hardware == false and .clock.source == "monotonic" and .host.cores > 0'
	holds '.sparse_percentiles == ["p99", "p99.9", "p99.99", "p99.999"] and (.series.ops | add) == 500'
}

case_one_core_is_enough() {
	local core mode

	core=$(sed -n 's/^Cpus_allowed_list:\s*\([0-9]*\).*/\1/p' /proc/self/status)
	for mode in ring direct; do
		expect 0 "$perf" latency --provider shm --mode $mode --cpus "$core" --threads 2 --count 501 --json
		holds '.ops == 501 and .layout.spins == false'
	done
}

case_a_batch_shares_its_doorbell() {
	local op mode

	for op in send write; do
		for mode in ring direct; do
			expect 0 "$perf" rate --provider shm --op $op --mode $mode --batch 16 --count 64000 --json
			holds '.ops == 64000 and .work_requests >= .ops and .work_requests >= 8 * .doorbells'
		done
	done
}

case_verify_notices_one_spoiled_operation() {
	local op

	export ASAN_OPTIONS=verify_asan_link_order=0
	for op in send write read fadd cas publish; do
		LD_PRELOAD=$build/tests/libspoil.so expect 1 "$perf" rate --provider shm --op $op --count 300 --verify --json
		holds '.errors > 0'
		has err ' wrong: '
	done
}

case_a_server_outlives_its_clients() {
	expect 1 "$perf" latency "$address" --count 10
	start_server
	expect 1 "$perf" server "$address"
	expect 0 "$perf" latency "$address" --size 70000 --count 20 --verify --json
	holds '.ops == 20 and .layout.processes == 2 and .server.mode == "ring"'
	start_client rate "$address" --mode direct --duration 100
	expect 0 "$perf" rate "$address" --op cas --count 200 --verify
	kill -KILL $client
	expect_exit 137 $client
	eventually grep --quiet 'left in the middle' server.err
	expect 0 "$perf" rate "$address" --op fadd --mode direct --threads 2 --count 999 --verify --json
	holds '.ops == 999 and .server.mode == "direct"'
	kill -TERM $server
	expect_exit 0 $server
}

case_a_dead_server_fails_the_run() {
	start_server
	start_client latency "$address" --duration 100 --json
	kill -KILL $server
	expect_exit 137 $server
	expect_exit 1 $client
	holds '.errors > 0 and .failure != null'
}

case_a_stuck_server_fails_the_run() {
	start_server
	start_client latency "$address" --duration 100 --timeout 1 --rate 1k
	kill -STOP $server
	expect_exit 1 $client
	has err 'nothing has completed'
}

# At least a tenth of the operations fall due in the first 0.6 s of the pause, and so wait 0.4 s or more.
case_an_open_loop_shows_the_whole_of_a_pause() {
	start_server
	start_client latency "$address" --rate 2000 --duration 3 --window 16 --json
	kill -STOP $server
	sleep 1
	kill -CONT $server
	expect_exit 0 $client
	holds '.ops >= 5999 and .unsent_ops == 0 and .rate_held == false'
	holds '.round_trip_ns | .max >= 0.99e9 and .p99 >= 0.9e9 and .p90 >= 0.4e9'
	holds '.from_send_ns.p90 < .round_trip_ns.p90 and .from_send_ns.max >= 0.9e9'
}

case_a_rate_out_of_reach_is_reported() {
	expect 0 "$perf" latency --provider shm --rate 1G --duration 0.05
	has out 'The rate was not held'
	start_client latency --provider shm --rate 1G --duration 1000 --json
	sleep 0.2
	kill -INT $client
	expect_exit 0 $client
	holds '.interrupted and .unsent_ops > .ops'
}

# The server counts what it is given, and any more than the client's operations would be an error.
case_the_cold_case_runs_with_and_without_warming() {
	"$perf" latency --provider shm --cold --count 2 --idle adaptive --json >cold.json &
	expect 0 "$perf" latency --provider shm --cold --count 2 --idle adaptive --warm 1ms --verify --json
	holds '.ops == 2 and .errors == 0 and .rehearsals > 0 and .work_requests > .ops'
	expect_exit 0 $!
	mv out warm.json
	cp cold.json out
	holds '.offered_per_s == 2 and .ops == 2 and .elapsed_s >= 0.99 and .rehearsals == 0'
	expect 0 "$perf" diff cold.json warm.json
	has out 'warmed every 1 ms'
	expect 1 "$perf" latency --provider shm --cold --duration 10ms
	has err 'raise --duration'
}

case_a_test_connects_on_the_port_that_the_server_names() {
	local address=rdma://127.0.0.1:0 port

	on_nic
	start_server
	address=$(cut -d' ' -f3 server.out)
	start_client latency "$address" --rate 10 --channels 3 --duration 100 --json
	# The test's own link, and the one that the three channels share.
	(($(ss --no-header --tcp --numeric --processes state established | grep --count "pid=$client,") == 2)) ||
		die "the channels were not set up over TCP"
	kill -KILL $server
	expect_exit 137 $server
	expect_exit 1 $client
	holds '.failure != null'

	address=rdma://127.0.0.1:0 port=$((20000 + RANDOM % 10000))
	start_server --data-port $port
	start_client latency "$(cut -d' ' -f3 server.out)" --rate 10 --duration 100
	[[ $(ss --no-header --tcp --numeric --processes --listening "sport >= $port and sport < $((port + 32))") == \
		*"pid=$server,"* ]] || die "--data-port was not used"
}

case_an_interrupt_prints_what_was_measured() {
	start_client latency --provider shm --duration 1000 --json
	sleep 0.2
	kill -INT $client
	expect_exit 0 $client
	holds '.interrupted and .ops > 0 and .errors == 0'
	# This signals the process, and then its whole group, which has the server too.
	timeout --preserve-status 100 "$perf" rate --provider shm --mode direct --duration 1000 --json >out 2>err &
	eventually child_is_measuring $!
	sleep 0.2
	kill -TERM $!
	expect_exit 0 $!
	holds '.interrupted and .ops > 0 and .errors == 0'
}

# The second run's first operation is due after 100 s.
case_an_interrupted_sweep_keeps_its_runs_and_misses_its_budget() {
	local budget status=0

	for budget in '' --budget=max=100s; do
		rm out
		"$perf" latency --provider shm --idle adaptive --rate 1k,0.01 --count 2 --save runs.json $budget >out 2>err &
		eventually grep --quiet --no-messages 'rate 1000 ' out
		eventually is_measuring $!
		kill -INT $!
		expect_exit $((status++)) $!
		[[ $(jq --compact-output '[.runs[].ops]' runs.json) == '[2]' ]] || die "not the first run alone"
	done
	has err 'has not met its budget'
}

case_a_terminal_gets_a_progress_line() {
	expect 0 script --quiet --return --command "${perf@Q} latency --provider shm --rate 1k --idle adaptive --duration 0.6" /dev/null </dev/null
	grep --quiet --extended-regexp '[0-9] s: .* operations' out || die "no progress line"
}

# With --verify, each end checks every operation's length against its own draw.
case_sizes_can_be_mixed() {
	local options

	for options in latency 'latency --threads 2 --channels 1' rate 'rate --op write' 'latency --op read'; do
		# shellcheck disable=SC2086 # A list of words.
		expect 0 "$perf" $options --provider shm --idle adaptive --mix 0,64:6,300:2,8K --count 300 --verify --json
		holds '.errors == 0 and .size == 8192 and (.bytes_per_s / .ops_per_s | . > 915 and . < 920)'
	done
	expect 0 "$perf" latency --provider shm --mix 64:3,4K --count 300
	has out 'sizes 64:3,4K'
}

case_a_missed_budget_fails_the_run() {
	expect 0 "$perf" latency --provider shm --count 100 --budget p50=100s,ops_per_s=0.01 --json
	holds '.budget_met'
	expect 1 "$perf" latency --provider shm --count 100 --budget p99.9=1ns --json
	holds '.budget_met == false and .errors == 0'
	has err 'over budget: p99.9'
	expect 1 "$perf" rate --provider shm --count 100 --budget ops_per_s=1000G
	expect 1 "$perf" latency --provider shm --count 999 --budget p50=100s,p99=100s --json
	has err 'too few samples'
	holds '[.budget[] | [.figure, .limit, .miss != null]] == [["p50", 1e11, false], ["p99", 1e11, true]]'
	expect 0 "$perf" latency --provider shm --count 1000 --budget p99=100s
	start_client latency --provider shm --duration 1000 --budget p50=100s
	kill -TERM $client
	expect_exit 1 $client
}

# shellcheck source=tests/tools/perf/configuration.sh
source "$root/tests/tools/perf/configuration.sh"
# shellcheck source=tests/tools/perf/reports.sh
source "$root/tests/tools/perf/reports.sh"
# shellcheck source=tests/tools/perf/watching.sh
source "$root/tests/tools/perf/watching.sh"

end_case() {
	local job

	for job in $(jobs -p); do
		kill -KILL "$job" 2>/dev/null || true
	done
	wait 2>/dev/null
	rm -rf "$folder"
}

(($#)) || mapfile -t cases < <(compgen -A function case_)
failures=0
for name in "$@" "${cases[@]}"; do
	name=${name#case_}
	# Not in a condition, where the shell would ignore errors inside the case.
	set +e
	(
		set -e
		folder=$(mktemp -d)
		trap end_case EXIT
		cd "$folder"
		touch out err
		"case_$name"
	)
	status=$?
	set -e
	if ((status == 0)); then
		echo "ok: $name"
	elif ((status == 77)); then
		echo "[SKIP] $name"
	else
		echo "[FAIL] $name"
		failures=$((failures + 1))
	fi
done
((failures == 0))
