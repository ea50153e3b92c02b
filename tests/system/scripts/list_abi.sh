#!/usr/bin/env bash
# list_abi.sh HEADER: prints, one to a line, all that a program compiled with hotrow.h relies on.
# That is each prototype, constant and field, and the size of each struct that callers lay out.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Without comments or the system's headers, and with one declaration, field or constant a line.
declarations() {
    touch "$work"/std{bool,def,int}.h
    cc -E -P -nostdinc -I "$work" -x c "$1" | tr -s ' \n' ' ' |
        sed -E 's/([{;]|= [0-9]+,) /\1\n/g'
}

print_program() {
    echo '#include <stdio.h>'
    echo 'int main(void) {'
    awk '
        function show(text, value) { printf "printf(\"%s %%ld\\n\", (long)%s);\n", text, value }
        function show_size() { show(type ": size", "sizeof(struct " type ")") }
        /^struct .*\{$/ { type = $2; if (type ~ /_(out|filter|id_lists)$/) show_size(); next }
        /^}/ { type = ""; next }
        /^HOTROW_/ { show($1 " =", $1); next }
        /\(/ { print "puts(\"" $0 "\");"; next }
        / reserved\[/ { show_size(); next }
        type {
            sub(/;/, "")
            field = $NF
            gsub(/\*|\[.*/, "", field)
            show(type ": " $0 " at", "offsetof(struct " type ", " field ")")
        }
        END { show("HOTROW_FOREVER =", "HOTROW_FOREVER") }'
    echo '}'
}

declarations "$1" | print_program | cc -include "$1" -x c - -o "$work/list"
"$work/list"
