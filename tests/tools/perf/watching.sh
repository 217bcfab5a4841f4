# shellcheck shell=bash disable=SC2016,SC2154,SC2317 # cli.sh sources this, and calls the cases by name.
# The cases of cli.sh in which peal-info watches peal-perf.

info=$build/bin/peal-info

case_watching_refuses_bad_usage() {
	local cause arguments

	while IFS='|' read -r cause arguments; do
		# shellcheck disable=SC2086 # The words are to be split.
		expect 2 "$info" $arguments
		has err "$cause"
	done <<-'END'
		go with --watch|--prometheus
		unexpected argument 'b'|--watch a b
		only one of|--watch --list
		not both|--watch --json --prometheus
		print once|--watch --json --count 2
		--interval takes|--watch --interval 0
		--count takes|--watch --count 1.5
	END
	expect 1 "$info" --watch "absent-$BASHPID" --json
	has err 'no runtime is exposed as absent-'
	expect 0 "$info" --watch "absent-$BASHPID" --count 1
	has out 'Waiting: '
	expect 2 "$perf" rate --provider shm --expose 'two words'
	has err 'without spaces'
}

has_rung() {
	"$info" --watch "$1" --json | jq --exit-status '.runtimes[0].pollers | all(.doorbells > 0)' >/dev/null
}

case_an_exposed_run_can_be_watched() {
	local exposed="a\"b\\c$BASHPID" labels="runtime=\"a\\\"b\\\\c$BASHPID\""

	start_client latency --provider shm --mode direct --threads 2 --idle adaptive --rate 1k --duration 100 \
		--expose "$exposed"
	eventually has_rung "$exposed"
	expect 0 "$info" --list
	has out "$exposed: peal-perf, process $client, shm"
	expect 0 "$info" --watch "$exposed" --json
	holds '.runtimes[0].pollers | map([.poller, .cpu, .channels]) == [[1, -1, 1], [2, -1, 1]]'
	holds '.runtimes[0].pollers | all(.doorbells == (.batches | add) and .operations > 0 and .errors == 0)'
	holds '.runtimes[0].channels | (map(.poller) | sort) == [1, 2] and all(.backlog == 0 and .lag + .credits > 0)'
	expect 0 "$info" --watch "$exposed" --count 2 --interval 50ms
	has out '; totals'
	has out 'slowest channels'
	grep --quiet --extended-regexp '^  doorbells/s +[0-9]' out || die "no rates"
	expect 0 "$info" --watch "$exposed" --prometheus
	has out "peal_up{$labels} 1"
	has out "peal_channel_lag{$labels,poller=\"2\",channel=\"0x"
	has out "peal_batch_requests_bucket{$labels,poller=\"2\",le=\"+Inf\"} "
	[[ $(grep --count '^# TYPE' out) == $(grep --only-matching '^peal_\w*' out | grep -Ev '_(sum|count)$' | uniq | wc -l) ]] ||
		die "a metric has no samples"
	! grep --invert-match --extended-regexp '^(# (HELP|TYPE) peal_\w+ .+|peal_\w+\{.*"\} [0-9.]+)$' out ||
		die "a line is not Prometheus's"

	kill -STOP "$client"
	eventually is_stopped "$client"
	expect 1 "$info" --watch "$exposed" --prometheus
	has out "peal_up{$labels} 0"
	has err 'did not answer'
	kill -KILL "$client"
	expect_exit 137 "$client"
	expect 1 "$info" --watch "$exposed" --once
	has err 'no runtime is exposed'
}

case_a_programs_name_is_shown_as_it_is_written() {
	local exposed=named-$BASHPID program shown

	while read -r program shown; do
		(exec -a "$(printf %b "$program")" "$perf" latency --provider shm --mode direct --idle adaptive --rate 1k \
			--duration 100 --expose "$exposed" >/dev/null) &
		client=$!
		eventually has_rung "$exposed"
		expect 0 "$info" --watch "$exposed" --once
		has out "$exposed: $(printf %b "$shown"), process $client"
		kill -INT "$client"
		wait "$client" || true
	done <<-'END'
		p\xc3\xa9rf p\xc3\xa9rf
		p\xe9rf p?rf
		a\x1bb\xc2\x9bc a?b?c
	END
}
