# shellcheck shell=bash
# What the tests against the previous release share. They skip where build.sh has not found its sources.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../package/common.sh"

previous=$build/previous
declare -A libraries=([previous]=$previous/build/lib [present]=$build/lib)

[[ -e $previous/peer ]] ||
	skip "$previous is not built: make previous-release needs the git history, which a shallow clone or a tarball lacks"

# on previous|present COMMAND...: with that release's library.
on() {
	LD_LIBRARY_PATH=${libraries[$1]} "${@:2}"
}
