#!/usr/bin/env bash
# The order gateway: what the trader concludes after the gateway's death agrees with the gateway's journal.
source tests/release/examples/common.sh
orders=$(address there 18536)
feed=shm://peal-test-$$-prices

there start gateway gateway "$orders" "$feed" PRIVATE/journal 1500
says gateway listening
there start live subscriber "$feed"
there start stalled subscriber "$feed" stall
says live subscribed
says stalled subscribed
start trader trader "$orders"
ends trader 0
there ends gateway 137
there ends live 0
there ends stalled 0 USR1
there start journal od -An -w64 -tu8 -v -N $((2000 * 64)) PRIVATE/journal
there ends journal 0
expect "each order has one fate, which agrees with the journal" "" \
	"$(awk -f tests/release/examples/fates.awk "$shared/trader.out" "$shared/journal.out")"

price=$(awk 'NR == 1499 { print $2 }' "$shared/journal.out")
expect "a subscriber got every tick, though another stalled" \
	$'subscribed\n'"got 1499 of 1499 ticks, the last at $price" "$(sed 's/, then: .* went away .*//' "$shared/live.out")"
expect "the stalled one skipped to the newest, and was told what it missed" \
	$'subscribed\nmissed ticks 1 to 1498\n'"got 1 of 1499 ticks, the last at $price" \
	"$(sed 's/, then: .* went away .*//' "$shared/stalled.out")"

# The rest depends on no provider.
[[ -z ${LAB_GUEST-} ]] || exit 0

there start gateway gateway "$orders" "$feed" PRIVATE/second-journal
says gateway listening
expect "a gateway that lives answers every order" "orders    1 to 2000: answered" "$(trader "$orders")"
there ends gateway 143 TERM
