# shellcheck shell=bash disable=SC2016,SC2154,SC2317 # cli.sh sources this, and calls the cases by name.
# The cases of cli.sh about formats, and about what is made of saved runs.

case_a_breakdown_is_in_every_format() {
	expect 0 "$perf" latency --provider shm --op read --served --breakdown --count 200 --save run.json
	grep --quiet --extended-regexp '^  ring wait +[0-9]' out || die "no row for the ring"
	cp run.json out
	# The stages lie within the round trip, so their least values add up to less; 5% allows for the two clocks.
	holds '.traced_ops == 200 and ([.breakdown_ns[].min] | add | . > 0) and .breakdown_ns.device.max > 0'
	holds '([.breakdown_ns[].min] | add) <= 1.05 * .round_trip_ns.p50'
	expect 0 "$perf" report run.json
	has out '<h2>Breakdown'
	has out "<td colspan='3'>delivery<td class='n'>"
	expect 0 "$perf" latency --provider shm --breakdown --count 200 --csv
	has out 'breakdown_ns_delivery_p99.9'
	jq '.breakdown_curves.post.ns = []' run.json >damaged.json
	expect 2 "$perf" report damaged.json
	has err 'breakdown_curves/post/ns'
}

case_labels_stay_text_in_every_format() {
	local label=$'=1+1,"<script>alert(\'\xc3\xa9\')</script>\n&'

	expect 0 "$perf" latency --provider shm --count 200 --label "$label" --json --hgrm run.hgrm
	[[ $(jq --raw-output .label out) == "$label" ]] || die "JSON changed the label"
	has run.hgrm 'Total count    =          200]'
	[[ $(tail -n 1 run.hgrm | cut -c 2- | jq --raw-output .label) == "$label" ]] || die ".hgrm changed the label"
	mv out run.json
	expect 0 "$perf" report run.json
	has out '&#60;script&#62;'
	! grep --quiet '<script' out || die "the label became markup"
	expect 0 "$perf" plot --title "$label" run.json
	[[ $(grep --count '&#60;script&#62;' out) == 3 ]] || die "the plot lacks its title, tooltip or legend"
	! grep --quiet '<script' out || die "the label became markup in the plot"
	expect 0 "$perf" rate --provider shm --count 200 --label "$label" --csv
	has out "\"'=1+1,\"\"<script>"
}

case_saved_runs_are_not_lost_by_mistake() {
	expect 0 "$perf" latency --provider shm --count 100 --save run.json --hgrm run.hgrm
	cat run.json run.hgrm >before
	expect 1 "$perf" latency "$address" --save run.json --hgrm run.hgrm
	expect 2 "$perf" latency --provider shm --save run.json --hgrm ./run.json
	has err 'the same file'
	expect 2 "$perf" report -o run.json run.json
	has err 'holds saved runs'
	cat run.json run.hgrm | cmp - before
	expect 0 "$perf" latency --provider shm --count 7 --save run.json --hgrm run.hgrm
	[[ $(jq .ops run.json) == 7 && $(grep --count 'Total count' run.hgrm) == 1 ]] || die "the files were not replaced"
}

case_a_plot_keeps_its_caveats_in_view() {
	expect 0 "$perf" latency --provider shm --count 100 --label real --save real.json
	jq '.label = "lab" | .provider = "verbs" | .device = "rxe0" | .layout.fits = false' real.json >lab.json
	expect 0 "$perf" plot --title "$(printf '\xc3\xa9%.0s' {1..150})" real.json lab.json
	iconv --from-code UTF-8 --to-code UTF-8 out >/dev/null || die "a row ends inside a character"
	sed -n 's/.*<text x=[^>]*style[^>]*>\(.*\)<.text>$/\1/p' out >rows
	(($(LC_ALL=C.UTF-8 wc --max-line-length <rows) <= 80)) || die "a row runs off the edge"
	[[ $(xargs <rows) == *'lab: '*'too few cores; verbs on rxe0, emulated'* ]] || die "the caveats are missing"
}

case_a_load_curve_becomes_a_report() {
	expect 0 "$perf" latency --provider shm --load-curve --count 200 --json
	holds '.runs | length == 12 and (map(.offered_per_s) | . == sort) and all(.ops == 200)'
	mv out load.json
	jq '.runs[].offered_per_s += 1' load.json >later.json
	expect 0 "$perf" diff load.json later.json
	has out 'at 95% load'
	expect 0 "$perf" report --output page.html load.json
	has page.html 'Latency against load'
	has page.html '>99%<'
	! grep --quiet --ignore-case --extended-regexp '\<(nan|inf)\>|https?:|src=' page.html || die "a bad page"
	jq '.runs[] |= (.sparse_percentiles = [] | .rate_held = true) | .runs[3].rate_held = false' load.json >gap.json
	expect 0 "$perf" report gap.json
	(($(grep --only-matching "class='hollow'" out | wc -l) == 4)) || die "a missed rate between held ones is not marked"
	expect 2 "$perf" plot load.json
	has err 'one plot holds 8 runs'
}

case_a_sweep_is_printed_saved_and_plotted() {
	expect 0 "$perf" rate --provider shm --size 0,8,1K --batch 1,4 --count 100 --csv --save sweep.json
	[[ $(cut -d, -f9,10 out | xargs) == 'size,batch 0,1 0,4 8,1 8,4 1024,1 1024,4' ]] || die "wrong rows"
	expect 0 "$perf" report sweep.json
	has out '<figcaption>rate: send, ring mode, batch 4, shm<'
	[[ $(grep --count "operations per second against size'" out) == 2 ]] || die "not one plot for each batch"
	has out "bytes per second against size'"
	! grep --quiet --extended-regexp '\<(nan|inf)\>|<h2>(Percentiles|Breakdown)' out || die "a bad page"
	expect 2 "$perf" plot sweep.json
	has err 'no percentiles'
	expect 0 "$perf" rate --provider shm --threads 1..4 --channels 1 --idle adaptive --count 100 --save sweep.json
	expect 0 "$perf" report sweep.json
	has out "against threads'"
}

case_diff_tells_a_change_from_the_spread() {
	expect 0 "$perf" latency --provider shm --count 2000 --repeat 2 --json
	mv out before.json
	jq '.runs[] |= ((.round_trip_ns[], .round_trip_interval_ns[][]) += 1e12)' before.json >slower.json
	expect 0 "$perf" diff before.json before.json
	has out 'runs: 2 before, 2 after'
	grep --quiet 'p50 .*+0.0%  within the spread' out || die "a run differs from itself"
	grep --quiet 'p99.99 .*too few samples' out || die "judged a sparse percentile"
	expect 0 "$perf" diff before.json slower.json
	grep --quiet 'p99 .*WORSE' out || die "missed a loss"
	expect 1 "$perf" diff --fail-on-regression before.json slower.json
	has err 'p50 is worse'
	expect 0 "$perf" diff --fail-on-regression before.json before.json
	jq '.runs[1].failure = "lost"' before.json >failed.json
	expect 1 "$perf" diff before.json failed.json --fail-on-regression
	has err 'did not finish'
	jq '.runs[1].size = 16' before.json >two.json
	expect 1 "$perf" diff --fail-on-regression two.json before.json
	has err 'a test is missing'
	expect 0 "$perf" diff --fail-on-regression slower.json before.json
	grep --quiet 'p99 .*better' out || die "missed a gain"
	"$perf" rate --provider shm --count 100 --json >rate.json
	expect 2 "$perf" diff before.json rate.json
	has err 'no test in common'
	# A rate that stalls in every other interval has still halved.
	jq '.ops_per_s = 1000 | .series = {interval_ns: 1e6, ops: [range(129) | . % 2 * 2]}' rate.json >fast.json
	jq '.ops_per_s /= 2 | .series.ops[] /= 2' fast.json >slow.json
	expect 0 "$perf" diff fast.json slow.json
	grep --quiet 'ops/s .*WORSE' out || die "short stalls hid a loss"
}

case_a_saved_run_is_held_to_a_budget() {
	expect 1 "$perf" latency --provider shm --count 200 --budget p50=1ns,p90=100s --save run.json
	expect 0 "$perf" report run.json
	grep --quiet '<b>missed</b><td>p50 is .* at most 1 ns' out || die "the report hides a miss"
	grep --quiet '<td>met<td>p90 is' out || die "the report hides a limit that was met"
	expect 0 "$perf" report --budget p50=100s run.json
	! grep --quiet 'missed\|over budget' out || die "the saved budget was not replaced"

	expect 0 "$perf" check --budget p50=100s,ops_per_s=0.01 run.json
	[[ $(grep --count ': met$' out) == 2 ]] || die "not a line for each limit"
	expect 1 "$perf" check --budget p50=100s,ops_per_s=1000G run.json
	has err 'over budget: ops_per_s'
	expect 1 "$perf" check --budget p99=100s run.json
	has err 'too few samples'
	jq '.failure = "lost"' run.json >failed.json
	expect 1 "$perf" check --budget p50=100s run.json failed.json
	has err 'the run failed'
	jq '.budget[0].miss = "<script>"' run.json >odd.json
	expect 0 "$perf" report odd.json
	has out '&#60;script&#62;'
}

case_damaged_and_foreign_files_are_named() {
	local file cause

	"$perf" latency --provider shm --count 100 --json >good
	head -c 300 good >truncated
	cat good good >doubled
	: >empty
	echo '{"runs": [1]}' >foreign
	jq '.version = 9' good >newer
	jq '.version = "1"' good >quoted
	jq '.test = "Latency"' good >renamed
	jq 'del(.round_trip_ns.p99)' good >holed
	jq '.curve.ns[0] = "x"' good >mistyped
	jq '.series.max_ns = []' good >short
	while read -r file cause; do
		expect 2 "$perf" diff good "$file"
		has err "$file"
		has err "$cause"
		expect 2 "$perf" report "$file"
	done <<-'END'
		absent No such file
		truncated ends too soon
		doubled bad JSON
		empty it is empty
		foreign not saved by peal-perf
		newer version 9
		quoted not a whole number
		renamed must be latency or rate
		holed no p99
		mistyped curve/ns
		short series/max_ns
	END
}

case_saved_runs_read_the_same_after_other_tools_have_saved_them() {
	local file

	expect 0 "$perf" latency --provider shm --count 100 --batch 2 --label run --save clean
	sed -E 's/(":[0-9]+)([,}])/\1.0\2/g' clean >real
	has real '"size":8.0'
	sed 's/"size":8,/"size":0.8e1,/g' clean >exponent
	{ printf '\xef\xbb\xbf' && jq --sort-keys . clean | sed 's/$/\r/'; } >windows
	for file in clean real exponent windows; do
		cp "$file" run.json
		expect 0 "$perf" report run.json
		has out 'send, 8 B, ring mode, batch 2'
		mv out "$file.html"
		cmp clean.html "$file.html"
	done
	jq '.size = 8.5' clean >run.json
	expect 2 "$perf" report run.json
	has err 'size is missing, or is not a whole number'
}

case_text_in_latin_1_never_spoils_a_result() {
	local label

	for label in $'caf\xe9' $'\xc0\xa9' $'\xed\xa0\xb0'; do
		expect 2 "$perf" latency --provider shm --count 100 --label "$label"
		has err '--label is not UTF-8'
	done
	printf 'device_key = caf\xe9 cr\xc3\xa8me\n' >$'caf\xe9.ini'
	expect 0 "$perf" latency --provider shm --count 100 --config $'caf\xe9.ini' --json
	holds '.config.device_key == "caf? cr\u00e8me" and .settings.config == "caf?.ini"'
	mv out $'caf\xe9.json'
	expect 0 "$perf" report $'caf\xe9.json'
	iconv --from-code UTF-8 --to-code UTF-8 out >/dev/null || die "the page is not UTF-8"
}

case_runs_of_different_hosts_never_join_one_curve() {
	expect 0 "$perf" rate --provider shm --size 8,16,32 --count 100 --save here.json
	jq '.runs[].host.name = "elsewhere"' here.json >there.json
	expect 0 "$perf" report here.json there.json
	[[ $(grep --count "operations per second against size'" out) == 2 ]] || die "not one plot for each host"
	has out 'from elsewhere to'
	expect 0 "$perf" report here.json here.json
	[[ $(grep --count "operations per second against size'" out) == 1 ]] || die "one host's runs were parted"
}
