#!/usr/bin/env bash
# A part of two-hosts.sh: peal against the stock rping in both roles, then against itself over IPv6.
set -euo pipefail

pings=20

# Runs the stock program. It can exit 0 after a failure, so its output decides: a line for each ping.
stock_rping() {
	local output

	output=$(timeout 120 rping -v -V -C "$pings" -S 10000 "$@" 2>&1 | cut -c1-60) || true
	if [[ $output != *"rdma-ping-$((pings - 1)): "* || $output == *mismatch* ]]; then
		echo "$output" >&2
		return 1
	fi
}

# peal_rping ROLE ADDRESS [--peal]
peal_rping() {
	PEAL_TEST_PROVIDER=verbs timeout 120 "${PEAL_BUILD:-build}/tests/rping" "$1" "$2" "$pings" "${@:3}"
}

# Serves one client, which waits at the barrier of the same name.
serve_rping() {
	local output

	exec {output}< <(peal_rping server "$@")
	read -ru "$output"
	lab-meet peal-serves-rping
	wait $!
}

in_peer() {
	ip address add 2001:db8::2/64 dev lab0 nodad
	echo "2001:db8::1 main.test" >>/etc/hosts

	lab-meet rping-starts
	stock_rping -s -a 192.0.2.2 -p 7174

	lab-meet peal-serves-rping
	stock_rping -c -a 192.0.2.1 -p 7175

	lab-meet peal-serves-rping
	peal_rping client cm://main.test:7176 --peal

	lab-meet peal-serves-rping
	peal_rping client rdma://main.test:7177 --peal
}

in_main() {
	ip address add 2001:db8::1/64 dev lab0 nodad

	lab-meet rping-starts
	peal_rping client cm://192.0.2.2:7174
	echo "ok: peal is a client of rping"

	serve_rping cm://0.0.0.0:7175
	echo "ok: peal serves rping"

	serve_rping 'cm://[2001:db8::1]:7176' --peal
	serve_rping 'rdma://[2001:db8::1]:7177' --peal
	echo "ok: peal meets peal by a host name, over IPv6, on cm:// and rdma://"
}

if ! command -v rping >/dev/null; then
	echo "rping is not installed (rdmacm-utils)" >&2
	exit 77
fi
"in_${LAB_GUEST:?run it through tests/interop/two-hosts.sh}"
