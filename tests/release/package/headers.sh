#!/usr/bin/env bash
# Every installed header compiles alone and without a warning, as C11 and C++17, with gcc and clang.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

make_here install PREFIX="$scratch" >/dev/null
strict=(-Wall -Wextra -Wpedantic -Wconversion -Wcast-qual -Wundef -Werror -I"$scratch/include")

mkdir "$scratch/alone"
for header in "$scratch"/include/peal.h "$scratch"/include/peal/*.h; do
	printf '#include <%s>\n' "${header#"$scratch/include/"}"{,} >"$scratch/alone/${header##*/}.c"
done

cplusplus_runs() {
	"$1" -std=c++17 "${strict[@]}" tests/release/package/consumer/hello.cpp -L"$scratch/lib" -lpeal -o "$scratch/hello"
	LD_LIBRARY_PATH=$scratch/lib greets shared "$scratch/hello"
}

for compiler in gcc clang; do
	check "C11 with $compiler" "$compiler" -std=c11 -Wshadow "${strict[@]}" -fsyntax-only "$scratch"/alone/*
done
for compiler in g++ clang++; do
	check "C++17 with $compiler" \
		"$compiler" -std=c++17 -Wold-style-cast "${strict[@]}" -fsyntax-only -x c++ "$scratch"/alone/*
	check "a C++ program built by $compiler runs" cplusplus_runs "$compiler"
done
