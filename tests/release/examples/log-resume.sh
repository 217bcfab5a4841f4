#!/usr/bin/env bash
# The replicated log with a resume_timeout, over TCP: a majority stands still for longer than peer_timeout.
source tests/release/examples/common.sh
export PEAL_RESUME_TIMEOUT=120s PEAL_PEER_TIMEOUT=300ms
# No other test has this address of the loopback interface.
host=127.$((1 + ($$ >> 16))).$(($$ >> 8 & 255)).$(($$ & 255))
nodes=("tcp://$host:"{18538,18539,18540})

for replica in 0 1 2; do
	start "replica$replica" replica "${nodes[replica]}" "PRIVATE/log$replica"
done
mkfifo "$private/input"
exec 3<>"$private/input"
start leader leader 1 "${nodes[@]}" <"$private/input"
says leader follows 3
seq -f 'entry %g' 20 >&3
says leader '^committed 20:'

kill -STOP "${pids[replica1]}" "${pids[replica2]}"
seq -f 'entry %g' 21 30 >&3
says leader "^waiting for ${nodes[1]}"
says leader "^waiting for ${nodes[2]}"
seq -f 'entry %g' 31 40 >&3
kill -CONT "${pids[replica1]}" "${pids[replica2]}"
says leader "^resumed ${nodes[1]}"
says leader "^resumed ${nodes[2]}"
says leader '^committed 40:'
expect "what is appended during an outage is committed, with no replica lost or read again" \
	"$(seq 40 | sed 's/.*/committed &: entry &/') 3" \
	"$(grep ^committed "$shared/leader.out") $(grep -c '^lost\|follows' "$shared/leader.out")"

ends replica2 137 KILL
start replica2 replica "${nodes[2]}" PRIVATE/log2
says leader "^lost ${nodes[2]}"
says leader follows 4
echo "ok: a replica that is restarted is a new peer"
