#!/usr/bin/env bash
# The order gateway: what the trader concludes after the gateway's death agrees with the gateway's journal.
source tests/release/examples/common.sh
orders=$(address there 18536)
feed=$(address there 18537)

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
there start journal od -An -w64 -tu8 -v -N $((2000 * 64)) PRIVATE/journal
there ends journal 0
expect "each order has one fate, which agrees with the journal" "" \
	"$(awk -f tests/release/examples/fates.awk "$shared/trader.out" "$shared/journal.out")"

expect "one subscriber was dropped" 1 "$(grep -c 'dropped a stalled subscriber' "$shared/gateway.out")"
says stalled '^16 ticks without a gap, then: .* closed it with work unfinished'
ticks=$(sed -n 's/ ticks without a gap, then: .*//p' "$shared/live.out")
((ticks >= 1500 - 512)) || fail "the stalled subscriber held the other up"
echo "ok: it was the stalled one, and the other got $ticks ticks without a gap"

# The rest depends on no provider.
[[ -z ${LAB_GUEST-} ]] || exit 0

there start gateway gateway "$orders" "$feed" PRIVATE/second-journal
says gateway listening
expect "a gateway that lives answers every order" "orders    1 to 2000: answered" "$(trader "$orders")"
there ends gateway 143 TERM
