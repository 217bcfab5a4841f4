#!/usr/bin/env bash
# Installs the build into a scratch folder, uses it from there, and uninstalls it.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

stage="$scratch/stage"
prefix=$stage/opt/peal

everyone_may_read() {
	[[ -z $(find "$stage" ! -type l ! -perm -444) ]]
}

# By name, so that this holds for paths that no test takes.
calls_nothing_that_takes_over() {
	local ending='abort|_?exit|_Exit|quick_exit|__assert_fail|raise|v?errx?'
	local signals='sigaction|.*signal|sigaltstack|sigprocmask'
	local settings='(set|put|unset|clear)env|setrlimit(64)?|setlocale|mallopt|__.*_hook|ibv_fork_init'
	local output='stdout|stderr|(__)?v?printf(_chk)?|puts|putchar|perror|v?warnx?|(__)?v?syslog(_chk)?'

	nm --dynamic --undefined-only "$prefix/lib/libpeal.so" | sed 's/.* //; s/@.*//' >"$scratch/imports"
	grep -qx malloc "$scratch/imports"
	! grep -xE "$ending|$signals|$settings|$output" "$scratch/imports"
}

uninstalls() {
	touch "$prefix/lib/libother.so" "$prefix/share/man/man3/other.3"
	make --silent uninstall BUILD="$scratch/unbuilt" PREFIX=/opt/peal DESTDIR="$stage"
	diff <(cd "$prefix" && find . ! -type d -o -name '*peal*' | sort) - <<<$'./lib/libother.so\n./share/man/man3/other.3'
}

(umask 077 && make_here install PREFIX=/opt/peal DESTDIR="$stage")
check "everyone may read what was installed, whatever the umask" everyone_may_read
check "the library is never unloaded" grep -q NODELETE <(readelf --dynamic "$prefix/lib/libpeal.so")
check "it has no call that ends the process, takes a signal, hooks the allocator or prints" calls_nothing_that_takes_over
check_installation "$prefix" "$prefix/lib" "$stage"
check "the tools find their library" tools_run "$prefix"
check "CMake refuses a release that is too old" \
	fails_with 'requested version' cmake -S tests/release/package/consumer -B "$scratch/cmake" \
	-DCMAKE_PREFIX_PATH="$prefix" -DWANTED="${version%%.*}.999"
check "a relative PREFIX is refused" fails_with 'absolute path' make_here install PREFIX=here DESTDIR="$stage/"
check "uninstall needs no build, and removes peal and nothing else" uninstalls
