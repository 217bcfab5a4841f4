#!/usr/bin/env bash
# The replicated log, through deaths and changes of leader. Replica 0 is here, and 1 and 2 are there.
source tests/release/examples/common.sh
sides=(here there there)
nodes=("$(address here 18538)" "$(address there 18539)" "$(address there 18540)")

start_replica() {
	"${sides[$1]}" start "replica$1" replica "${nodes[$1]}" "PRIVATE/log$1"
}

# stop_replica NUMBER STATUS SIGNAL
stop_replica() {
	"${sides[$1]}" ends "replica$1" "$2" "$3"
}

# start_leader TERM: its input is then descriptor 3.
start_leader() {
	mkfifo "$private/input$1"
	exec 3<>"$private/input$1"
	start "leader$1" leader "$1" "${nodes[@]}" <"$private/input$1"
}

# entries TERM FIRST LAST: as the reader prints them.
entries() {
	seq "$2" "$3" | sed "s/.*/& (term $1) entry &/"
}

append() {
	seq -f 'entry %g' "$1" "$2" >&3
}

has_stored() {
	grep -qaF "$1" "$private/log0"
}

# all_hold WHAT ENTRIES
all_hold() {
	expect "$1" "$2"$'\n'"$2"$'\n'"$2" "$(for node in "${nodes[@]}"; do reader "$node"; done)"
}

start_replica 0
start_replica 1
start_replica 2
start_leader 1
says leader1 follows 3
append 1 50
says leader1 '^committed 50: entry 50'

stop_replica 0 137 KILL
says leader1 "^lost ${nodes[0]}"
append 51 100
says leader1 '^committed 100: entry 100'
expect "two replicas commit every entry, in order" "$(seq 100 | sed 's/.*/committed &: entry &/')" \
	"$(grep ^committed "$shared/leader1.out")"

start_replica 0
says leader1 follows 4
eventually has_stored 'entry 100'
echo "ok: a replica that comes back catches up"

# A leader ends only when every replica that is up has all of its log.
echo 'entry 101' >"$shared/input"
there start leader2 bash -c "exec leader 2 ${nodes[*]} <$shared/input"
there ends leader2 0
log=$(entries 1 1 100 && entries 2 101 101)
all_hold "a second leader goes on from what the first committed" "$log"

echo stale >&3
says leader1 'deposed: .* of term 2'
ends leader1 3
says leader1 '^lost .*: a key was refused'
expect "the deposed leader commits no more" 100 "$(grep -c ^committed "$shared/leader1.out")"
all_hold "its write, which would have replaced entry 101, changed nothing" "$log"

# The rest depends on no provider.
[[ -z ${LAB_GUEST-} ]] || exit 0

start_leader 3
says leader3 follows 3
stop_replica 1 137 KILL
stop_replica 2 137 KILL
says leader3 ^lost 2
printf 'orphan %s\n' 1 2 >&3
eventually has_stored 'orphan 2'
stop_replica 0 0 TERM
says leader3 ^lost 3
ends leader3 137 KILL
expect "one replica is no majority" 0 "$(grep -c ^committed "$shared/leader3.out")"

start_replica 1
start_replica 2
start_leader 4
append 102 102
says leader4 '^committed 102'
start_replica 0
says leader4 "^${nodes[0]} follows, with 101 of 102"
eventually has_stored 'entry 102'
all_hold "the logs outlive their replicas, and what was never committed is replaced" "$log"$'\n'"$(entries 4 102 102)"

start twin leader 4 "${nodes[@]}" </dev/null
ends twin 3
echo "ok: a second leader of one term is turned away"
stop_replica 1 0 TERM
stop_replica 2 0 TERM
