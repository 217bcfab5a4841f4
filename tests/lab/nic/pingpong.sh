#!/bin/bash
# Runs the stock pingpong programs between two processes on the software NIC, checking the data that arrives.
set -euo pipefail

here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
build=$(realpath -m "${PEAL_BUILD:-$here/../../../build}")

export program=${program:-ibv_rc_pingpong}

# Prints the port on which a process listens, once it does.
listening_port() {
    local address state inode
    for _ in {1..400}; do
        while read -r _ address _ state _ _ _ _ _ inode _; do
            if [[ $state == 0A && -n $(find "/proc/$1/fd" -lname "socket:\[$inode\]" 2>/dev/null) ]]; then
                echo $((16#${address#*:}))
                return
            fi
        done </proc/net/tcp
        [[ -d /proc/$1 ]] || break
        sleep 0.025
    done
    echo "pingpong.sh: the server did not listen" >&2
    return 1
}

# Port 0 has the kernel choose a free one, so the client can reach no server but this one.
exchange() {
    local port
    LD_PRELOAD=$LD_PRELOAD:$build/lab/libpeal-loopback.so "$program" -c -n 200 -p 0 "$@" &
    server=$!
    trap 'kill "$server" 2>/dev/null || true' EXIT
    port=$(listening_port "$server")
    "$program" -c -n 200 -p "$port" "$@" 127.0.0.1
    wait "$server"
    trap - EXIT
}

if [[ ${1-} == exchange ]]; then
    "$@"
    exit
fi

if ! command -v ibv_rc_pingpong >/dev/null; then
    echo "pingpong.sh: ibv_rc_pingpong is not installed (ibverbs-utils)" >&2
    exit 77
fi

check() {
    local setting=$1 output status=0
    shift
    # The stock programs are not ours to check for leaks.
    output=$(ASAN_OPTIONS=detect_leaks=0 "$here/run" "$setting" timeout 60 "$0" exchange "$@") || status=$?
    ((status == 0)) || exit "$status"
    # A failed check of the data is printed, but leaves the status at 0.
    if grep invalid <<<"$output" >&2; then
        exit 1
    fi
    echo "ok: $program -c $* ($setting)"
}

check --trap=0 -g 1
check --trap=0 -g 1 -e
check --trap=0 -g 1 -N -s 65536
check --trap=1 -g 1 -s 16
check --trap=1 -g 1 -e
check --infiniband -e
for program in ibv_uc_pingpong ibv_ud_pingpong; do
    check --trap=0 -g 1
    check --infiniband -e
done
