#!/usr/bin/env bash
# The first program, as a server and a client.
source tests/release/examples/common.sh
server=$(address there 18535)

there start server hello "$server" server
says server listening
expect "a client gets its echo" "hello, peal" "$(hello "$server" client)"
there ends server 143 TERM

# The rest depends on no provider.
[[ -z ${LAB_GUEST-} ]] || exit 0

expect "a client without a server says so" 1 "$(hello "$server" client 2>&1 | grep -c "nobody is listening")"
