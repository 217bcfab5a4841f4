#!/usr/bin/env bash
# Builds each example as a user would, outside the tree against an installed peal, and runs the demos with them.
source tests/release/examples/common.sh
unset MAKEFLAGS MAKELEVEL

make --silent install BUILD="${PEAL_BUILD:-build}" PREFIX="$private" >/dev/null
cp -r docs/examples "$private"
cd "$private/examples"
read -ra flags < <(PKG_CONFIG_LIBDIR=$private/lib/pkgconfig pkg-config --cflags --libs peal)
for source in *.c */*.c; do
	libraries=()
	[[ $source != nvme/* ]] || libraries=(-luring)
	"${CC:-cc}" -Wall -Wextra -Werror "$source" "${flags[@]}" "${libraries[@]}" -o "$private/bin/$(basename "$source" .c)"
done
export EXAMPLES=$private/bin LD_LIBRARY_PATH=$private/lib

expect "hello greets itself" "hello, peal" "$("$EXAMPLES/hello" "$(address here 1)")"

orders/demo >"$shared/orders.out" 2>&1 || fail "orders/demo"
for line in ': answered$' ': never sent$' ': unknown$' '^subscriber 2: got 1499 of' '^stalled subscriber: missed ticks 1 to 1498'; do
	has_said orders "$line" || fail "orders/demo never said: $line"
done
echo "ok: orders/demo shows all three fates, and the stalled subscriber"

log/demo >"$shared/log.out" 2>&1 || fail "log/demo"
log=$(printf '%s\n' '1 (term 1) one' '2 (term 1) two' '3 (term 1) three' '4 (term 2) four')
expect "log/demo ends with three equal logs" "$log"$'\n'"$log"$'\n'"$log" "$(grep '^[0-9]' "$shared/log.out")"
