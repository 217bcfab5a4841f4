# shellcheck shell=bash
# What the tests of the examples share. Each has two sides, here and there: one host, or the lab's two guests.
set -euo pipefail

examples=${EXAMPLES:-${PEAL_BUILD:-build}/examples}
PATH=$(realpath "$examples"):$PATH
# Both sides see $shared. Each has its own $private, and its own processes.
private=$(mktemp -d)
shared=${LAB_SHARED:-$private}
# Starting a process is slow in a guest.
pause=0.05
[[ -z ${LAB_GUEST-} ]] || pause=0.5
declare -A pids=()
trap 'kill -KILL "${pids[@]}" 2>/dev/null || true; rm -r "$private"' EXIT

fail() {
	echo "[FAIL] $1"
	tail -n 20 "$shared"/*.out
	exit 1
}

# expect WHAT EXPECTED ACTUAL
expect() {
	diff <(echo "$2") <(echo "$3") | head -n 20 || fail "$1"
	echo "ok: $1"
}

here() {
	"$@"
}

# there COMMAND...: runs it in the other guest, where two-hosts.sh waits for it.
there() {
	if [[ -z ${LAB_GUEST-} ]]; then
		"$@"
		return
	fi
	printf '%q ' "$@" >"$shared/command"
	lab-meet asked
	lab-meet answered
	return "$(<"$shared/status")"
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

# ends NAME STATUS [SIGNAL]
ends() {
	local status=0

	[[ -z ${3-} ]] || kill "-$3" "${pids[$1]}"
	wait "${pids[$1]}" 2>/dev/null || status=$?
	unset "pids[$1]"
	((status == $2)) || { echo "[FAIL] $1 ended with $status, not $2: $(<"$shared/$1.out")" && return 1; }
}

eventually() {
	local deadline=$((SECONDS + 60))

	until "$@"; do
		((SECONDS < deadline)) || fail "never true: $*"
		sleep "$pause"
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
