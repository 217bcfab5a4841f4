# shellcheck shell=bash
# What the scripts that launch ranks share.

rank=${PEAL_BUILD:-build}/tests/group-rank

cannot_run() {
	echo "$1" >&2
	exit 77
}

# expect WHAT EXPECTED ACTUAL
expect() {
	diff <(sort <<<"$2") <(sort <<<"$3")
	echo "ok: $1"
}

[[ -x $rank ]] || cannot_run "$rank was not built: PMIx is not installed (libpmix-dev)"
