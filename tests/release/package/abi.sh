#!/usr/bin/env bash
# usage: tests/release/package/abi.sh [--record]
# Compares the ABI with the recorded one, and shows that the comparison tells breaks from growth.
# shellcheck source=tests/release/package/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

recorded=tests/release/package/libpeal.abi
library=$build/lib/libpeal.so
soname=$(readelf --dynamic "$library" | sed -n 's/.*SONAME.*\[\(.*\)\]/\1/p')

# A library with the API's functions and empty bodies. Unlike the real one, it has debug information whatever
# the CFLAGS, none of it on private types, and it uses the flags and limits that programs compile in.
write_stand_in() {
	echo '#include <peal.h>'
	gcc -E -P -I"$1" "$1/peal.h" | tr '\n;' ' \n' >"$scratch/declarations"
	sed -n 's/.*\(__attribute__((visibility("default")))[^{]*\)$/\1 {}/p' "$scratch/declarations"
	grep -oE '(enum|struct) peal_[a-z0-9_]+ \{' "$scratch/declarations" |
		sed -E 's/(.*) peal_(.*) \{/void peal_type_\2(\1 peal_\2 *value) {}/'
	gcc -E -dM -I"$1" "$1/peal.h" | sort | sed -nE \
		's/^#define PEAL_([A-Z0-9_]+) ([0-9(]|U?INT).*/void peal_macro_\1(enum \1 {VALUE_\1 = PEAL_\1} value) {}/p'
}

# describe INCLUDE_FOLDER: prints the ABI.
describe() {
	write_stand_in "$1" >"$scratch/abi.c"
	gcc -std=gnu11 -g -w -fPIC -shared -I"$1" -x c - -o "$scratch/libpeal.so" \
		-Wl,-soname,"$soname",--version-script,runtime/libpeal.map <"$scratch/abi.c"
	abidw --no-corpus-path --no-comp-dir-path --no-show-locs --no-architecture --no-elf-needed \
		--no-parameter-names --type-id-style hash "$scratch/libpeal.so" |
		sed -E "s/^ +//; s/ (visibility|access|binding|mangled-name)='(default|public|global|peal_[^']*)'//g"
}

# compare BEFORE AFTER
compare() {
	awk -f tests/release/package/abi.awk "$1" "$1" >"$scratch/before.abi"
	awk -f tests/release/package/abi.awk "$1" "$2" >"$scratch/after.abi"
	abidiff --no-default-suppression --no-added-syms "$scratch/before.abi" "$scratch/after.abi"
}

symbols_of() {
	nm --dynamic --defined-only "$1" | awk '$3 ~ /^peal_/ && $3 !~ /^peal_(type|macro)_/ { print $3 }' | sort
}

keeps_the_recorded_abi() {
	compare "$recorded" "$scratch/present.abi" ||
		{ echo "Programs built for the recorded ABI would break. If that is meant: make record-abi" && false; }
}

# after_editing SED_SCRIPT: compares the present headers with an edited copy.
after_editing() {
	rm -rf "$scratch/edited"
	cp -R "$scratch/include" "$scratch/edited"
	sed -i "$1" "$scratch"/edited/peal/*.h
	! diff -r "$scratch/include" "$scratch/edited" >/dev/null || { echo "the edit changed nothing" && return 1; }
	describe "$scratch/edited" >"$scratch/edited.abi"
	compare "$scratch/present.abi" "$scratch/edited.abi"
}

mkdir "$scratch/include"
cp -R {verbs,pollers,runtime}/include/* "$scratch/include"
describe "$scratch/include" >"$scratch/present.abi"
check "the stand-in has the library's symbols and their versions" \
	diff <(symbols_of "$library") <(symbols_of "$scratch/libpeal.so")
if [[ ${1-} == --record ]]; then
	cp "$scratch/present.abi" "$recorded"
	echo "recorded $recorded"
	exit
fi
check "the ABI is compatible with the recorded one" keeps_the_recorded_abi

in_config='/^struct peal_config {/,/^}/'
grow_config="$in_config s/^}/uint64_t added; }/"
check "a new function passes" after_editing 's/^PEAL_API void peal_flush(/PEAL_API int peal_added(void); &/'
check "a new flag passes" after_editing '/^enum peal_op_flags {/,/^}/ s/^}/PEAL_ADDED = 1 << 30 }/'
check "a sized struct may grow at its end" after_editing "$grow_config"
check "a reserved field may be put to use" \
	after_editing '/^struct peal_op {/,/^}/ s/uint64_t reserved\[\([0-9]*\)\]/uint64_t added, reserved[\1 - 1]/'
check "a removed function fails" fails_with '1 Removed function' after_editing '/^PEAL_API void peal_flush(/d'
check "a changed parameter fails" \
	fails_with 'peal_status_text' after_editing 's/peal_status_text(int /peal_status_text(int64_t /'
check "a changed flag fails" fails_with 'PEAL_FENCE. from value' after_editing 's/PEAL_FENCE = 1 << 1/PEAL_FENCE = 1 << 29/'
check "a changed limit fails" fails_with 'COPY_MAX. from value' after_editing 's/define PEAL_COPY_MAX .*/define PEAL_COPY_MAX 1/'
check "a field inserted into a sized struct fails" \
	fails_with 'offset changed' after_editing "$in_config s/uint32_t size;/& uint64_t added;/"
check "growth hides no other change" \
	fails_with 'max_channels' after_editing "$grow_config; $in_config s/uint32_t max_channels/float max_channels/"
check "a struct of fixed size may not grow" \
	fails_with 'size changed' after_editing '/^struct peal_completion {/,/^}/ s/^}/uint64_t added; }/'
