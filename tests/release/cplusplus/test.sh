#!/usr/bin/env bash
# The installed <peal.hpp> works, compiles without a warning, and adds no instruction to the hot path.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../package/common.sh"

here=tests/release/cplusplus
make_here install PREFIX="$scratch" >/dev/null
strict=(-std=c++17 -Wall -Wextra -Wpedantic -Wconversion -Wold-style-cast -Werror -I"$scratch/include")
export LD_LIBRARY_PATH=$scratch/lib

# instructions PATTERN: of the functions whose names match, without padding or what only an exception runs.
instructions() {
	objdump --disassemble --reloc --no-show-raw-insn "$scratch/hot_path.o" | awk -v name="$1" '
		/^[0-9a-f]+ <.*>:$/ { inside = $2 ~ name && $2 !~ /cold/ }
		inside && /^ +[0-9a-f]+:/ && !/nop|xchg +%ax,%ax/ { count++ }
		inside && /__clang_call_terminate/ { count -= 2 }
		END { print count + 0 }'
}

adds_no_instruction() {
	local pair in_c in_cplusplus

	"$1" "${strict[@]}" -O2 -c "$here/hot_path.cpp" -o "$scratch/hot_path.o"
	for pair in send:'<cpp_send>' claim:'<cpp_claim>' read:'<cpp_read>' reap:'<cpp_reap>' handle:'Handler.*4call'; do
		in_c=$(instructions "<c_${pair%%:*}>")
		in_cplusplus=$(instructions "${pair#*:}")
		echo "${pair%%:*}: $in_c instructions in C, $in_cplusplus in C++"
		((in_cplusplus > 0 && in_cplusplus <= in_c))
	done
}

example_runs() {
	clang++ "${strict[@]}" docs/examples/hello.cpp -L"$scratch/lib" -lpeal -o "$scratch/hello"
	greets shared "$scratch/hello"
}

g++ "${strict[@]}" -fsanitize=address,undefined "$here/behaviour.cpp" -L"$scratch/lib" -lpeal -o "$scratch/behaviour"
"$scratch/behaviour"
check "the example runs" example_runs
check "the header needs no exceptions" g++ "${strict[@]}" -fno-exceptions -fsyntax-only "$here/hot_path.cpp"
for compiler in g++ clang++; do
	check "the hot path is no longer than in C with $compiler" adds_no_instruction "$compiler"
done
