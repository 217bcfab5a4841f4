# shellcheck shell=bash
# What the tests of the examples share. Each has two sides, here and there: one host, or the lab's two guests.
set -euo pipefail

examples=${EXAMPLES:-${PEAL_BUILD:-build}/examples}
PATH=$(realpath "$examples"):$PATH
# Both sides see $shared. Each has its own $private, and its own processes.
private=$(mktemp -d)
shared=${LAB_SHARED:-$private}
# Starting a process is slow in a guest, so waiting starts none: it reads a pipe that nobody writes.
exec {silence}<> <(:)
patience=120
declare -A pids=()
trap '{ kill -KILL "${pids[@]}" || true; wait "${pids[@]}" || true; } 2>/dev/null; rm -r "$private"' EXIT

fail() {
	echo "[FAIL] $1"
	tail -n 20 "$shared"/*.out
	exit 1
}

# expect WHAT EXPECTED ACTUAL
expect() {
	[[ $2 == "$3" ]] || fail "$1"$'\n'"$(diff <(echo "$2") <(echo "$3") | head -n 20)"
	echo "ok: $1"
}

here() {
	"$@"
}

# take_line FILE: moves its line, if a whole one has come, to $REPLY.
take_line() {
	[[ -s $1 ]] && read -r <"$1" && : >"$1"
}

# there COMMAND...: runs it in the other guest, where two-hosts.sh waits for it.
there() {
	if [[ -z ${LAB_GUEST-} ]]; then
		"$@"
		return
	fi
	echo "${*@Q}" >"$shared/command"
	eventually take_line "$shared/status"
	return "$REPLY"
}

# address here|there PORT
address() {
	local -A hosts=([here]=192.0.2.1 [there]=192.0.2.2)

	if [[ ${LAB_GUEST-} ]]; then
		echo "rdma://${hosts[$1]}:$2"
	else
		echo "shm://peal-test-$$-$2"
	fi
}

# start NAME COMMAND...: in the background, with its output in NAME.out. PRIVATE/ stands for $private.
start() {
	local command=("${@:2}")

	: >"$shared/$1.out"
	"${command[@]/#PRIVATE/$private}" <&0 >>"$shared/$1.out" 2>&1 &
	pids[$1]=$!
}

is_gone() {
	! kill -0 "${pids[$1]}"
}

# ends NAME STATUS [SIGNAL]
ends() {
	local status=0

	[[ -z ${3-} ]] || kill "-$3" "${pids[$1]}"
	eventually is_gone "$1" 2>/dev/null
	wait "${pids[$1]}" 2>/dev/null || status=$?
	unset "pids[$1]"
	((status == $2)) || { echo "[FAIL] $1 ended with $status, not $2: $(<"$shared/$1.out")" && return 1; }
}

eventually() {
	local deadline=$((SECONDS + patience))

	until "$@"; do
		((SECONDS < deadline)) || fail "never true: $*"
		read -r -t 0.05 -u "$silence" || true
	done
}

has_said() {
	local line count=0

	while read -r line; do
		[[ ! $line =~ $2 ]] || ((++count))
	done <<<"$(<"$shared/$1.out")"
	((count >= ${3:-1}))
}

# says NAME PATTERN [COUNT]: waits for that many lines of its output to match.
says() {
	eventually has_said "$@"
}
