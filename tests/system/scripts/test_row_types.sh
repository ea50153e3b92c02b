#!/usr/bin/env bash
# test_row_types.sh BUILD [cuda]: with one more type in a copy of the list, every source that
# chooses by row type fails to compile. It uses the build's own compiler and its -Werror=switch.
set -euo pipefail
commands=$(realpath "$1/compile_commands.json")
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# The compiler of a source, which must be told to refuse a switch that lacks a case.
compiler_of() {
    local command
    command=$(grep -m 1 "\"command\": .*/$1" "$commands")
    [[ $command == *-Werror=switch* ]] || fail "$1 is compiled without -Werror=switch"
    command=${command#*\"command\": \"}
    echo "${command%% *}"
}

# The sources that compare a row type with a constant, or count the types.
dispatchers() {
    grep -rlE '(==|!=|case) ROW_(B?FLOAT|INT)[0-9]|ROW_TYPE_COUNT ==' "$@" | sort
}

# Each file has an error of its own that is about the new type.
expect_errors() {
    for file in "$@"; do
        grep -qE "${file}[:(].*error.*(ROW_NEW|row.type)" "$work/errors" ||
            fail "$file compiles with a row type that it does not know"
    done
    echo "$# files refuse the new type"
}

check_c() {
    local compiler files
    compiler=$(compiler_of kernels/rounding.c)
    # These have a short cut for some types, and leave the others to a dispatcher.
    local general='common/rows/row\.[ch]|common/formats/text/stream\.c|kernels/cpu/search/search_block\.c'
    [[ $(uname -m) == x86_64 ]] || general+='|_avx'
    mapfile -t files < <(dispatchers --include='*.[ch]' clients common daemon kernels protocol |
        grep -vE "$general")
    # A header is compiled alone, but for the body of the row kernels, which needs a vector width.
    for file in "${files[@]/%_body.h/_portable.c}"; do
        "$compiler" "${flags[@]}" -Iclients/c/include -std=gnu17 -Werror=switch -fsyntax-only -x c \
            "$file" 2>>"$work/errors" || true
    done
    expect_errors "${files[@]}"
}

check_cuda() {
    local compiler files
    if ! grep -q 'lookup/gather\.cu"' "$commands"; then
        echo "skipped: this build has no nvcc"
        exit 77
    fi
    compiler=$(compiler_of lookup/gather.cu)
    # One pass of the front end reports every static_assert. It ends before the host compiler, which
    # checks the switch in search_block.cuh. search_candidates.cu sees only the types that
    # score_is_product() lets through.
    mapfile -t files < <(dispatchers kernels/cuda | grep -vE 'search_(block|candidates)')
    printf '#include "%s"\n' "${files[@]}" >"$work/all.cu"
    "$compiler" "${flags[@]}" -std=c++17 -arch=sm_80 -ptx "$work/all.cu" -o "$work/all.ptx" \
        >"$work/errors" 2>&1 || true
    expect_errors "${files[@]}"
}

mkdir "$work/kernels"
sed 's/X(ROW_INT4,/X(ROW_NEW, "new", 8, false, __VA_ARGS__) &/' kernels/row_types.h \
    >"$work/kernels/row_types.h"
flags=(-I"$work" -I. -D_GNU_SOURCE -DHOTROW_CHECKED=0)
"check_${2:-c}"
