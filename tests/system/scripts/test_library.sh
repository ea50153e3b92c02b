#!/usr/bin/env bash
# test_library.sh LIBHOTROW: the library exports just what its header declares, that keeps all
# that was released, and each header stands alone in strict C and C++.
set -euo pipefail

scripts=$(dirname "${BASH_SOURCE[0]}")
header=$scripts/../../../clients/c/include/hotrow.h

declared=$(cc -E -P -x c "$header" | grep -oE 'hotrow_[a-z_]+\(' | tr -d '(' | sort)
exported=$(nm -D --defined-only "$1" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
diff <(echo "$declared") <(echo "$exported")

abi=$("$scripts/list_abi.sh" "$header")
if grep -vxF "$abi" "$scripts/../../samples/libhotrow-0.abi"; then
    echo "FAILED: compiled programs rely on these, and the header has lost them"
    exit 1
fi

strict=(-fsyntax-only -Wall -Wextra -Wpedantic -Wshadow -Werror)
for file in "$header" "${header%.h}"/*.h; do
    cc -std=c99 "${strict[@]}" -x c "$file"
    c++ -std=c++11 "${strict[@]}" -x c++ "$file"
done

# C++ finds every function under its C name.
{
    echo 'int main() {'
    awk '{ print "auto *volatile use_" $1 " = &" $1 ";" }' <<<"$declared"
    echo '}'
} | c++ -include "$header" -x c++ - -x none "$1" -o /dev/null
