# shellcheck shell=bash
# What the packages need to know of the source tree, which is a git checkout or an unpacked tarball.

in_git() {
	[[ -e .git ]] && command -v git >/dev/null
}

# The time of the last commit, which every file of a tarball then carries.
source_epoch() {
	if [[ ${SOURCE_DATE_EPOCH-} ]]; then
		echo "$SOURCE_DATE_EPOCH"
	elif in_git; then
		git log -1 --format=%ct
	else
		stat --format=%Y Makefile
	fi
}

# Each name ends with a zero byte.
source_files() {
	if in_git; then
		git ls-files -z
	else
		find . \( -path ./build -o -path ./.git -o -samefile "$BUILD" \) -prune -o ! -type d -printf '%P\0'
	fi | LC_ALL=C sort --zero-terminated
}
