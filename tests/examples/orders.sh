#!/usr/bin/env bash
# The order gateway: what the trader concludes after the gateway's death agrees with the gateway's journal.
source tests/examples/common.sh
orders=$(address there 18536)
feed=$(address there 18537)

# The IDs of the orders with a fate, one on a line.
with_fate() {
	awk -v fate="$1" '$0 ~ ": " fate "$" { for (id = $2; id <= $4 + 0; id++) print id }' "$shared/trader.out" | sort
}

there start gateway gateway "$orders" "$feed" PRIVATE/journal 1500
says gateway listening
start live subscriber "$feed"
start stalled subscriber "$feed" stall
says live subscribed
says stalled subscribed
start trader trader "$orders"
ends trader 0
there ends gateway 137
ends live 0
ends stalled 0
there start journal od -An -v -w64 -tu8 PRIVATE/journal
there ends journal 0
journal=$(awk '$1 { print $1 }' "$shared/journal.out")
sorted=$(sort <<<"$journal")

expect "each order has exactly one fate" "$(seq 2000 | sort)" "$(with_fate '(answered|never sent|unknown)')"
expect "the gateway took 1,500 orders, each once" "1500 1500" "$(wc -l <<<"$sorted") $(uniq <<<"$sorted" | wc -l)"
expect "it took each strategy's in order" "" \
	"$(awk '{ s = int(($1 - 1) / 500); if (($1 - 1) % 500 != taken[s]++) print }' <<<"$journal")"
expect "every answered order is in its journal" "" "$(with_fate answered | comm -23 - <(echo "$sorted"))"
expect "no order that was never sent is" "" "$(with_fate 'never sent' | comm -12 - <(echo "$sorted"))"
expect "the order that it died on is unknown" 1 "$(with_fate unknown | grep -cx "${journal##*$'\n'}")"
# At most 512 answers wait in the gateway, and it has 64 buffers for orders that it has not read.
(($(with_fate answered | wc -l) >= 1499 - 512)) || fail "answers were lost"
(($(with_fate 'never sent' | wc -l) >= 500 - 64)) || fail "orders that had no credit are called unknown"

expect "one subscriber was dropped" 1 "$(grep -c 'dropped a stalled subscriber' "$shared/gateway.out")"
says stalled '^16 ticks without a gap, then: the peer closed the channel'
ticks=$(sed -n 's/ ticks without a gap, then: .*//p' "$shared/live.out")
((ticks >= 1500 - 512)) || fail "the stalled subscriber held the other up"
echo "ok: it was the stalled one, and the other got $ticks ticks without a gap"

# The rest depends on no provider.
[[ -z ${LAB_GUEST-} ]] || exit 0

there start gateway gateway "$orders" "$feed" PRIVATE/second-journal
says gateway listening
expect "a gateway that lives answers every order" "orders    1 to 2000: answered" "$(trader "$orders")"
there ends gateway 143 TERM
