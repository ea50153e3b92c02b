#!/usr/bin/env bash
# ./run demo shows what it promises, and however it ends it leaves no daemon and no files.
set -euo pipefail

run=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../../run
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
output=$folder/output
export TMPDIR=$folder/tmp XDG_STATE_HOME=$folder/tmp/state-home
unset STATE_DIRECTORY
mkdir "$TMPDIR"

fail() {
    cat "$output"
    echo "FAILED: $*"
    exit 1
}

expect() {
    grep -qE -- "$1" "$output" || fail "the output lacks: $1"
}

expect_clean_end() {
    [[ -z $(ls -A "$TMPDIR") ]] || fail "files are left in $TMPDIR"
    # The brackets keep grep from finding itself.
    if grep -qsa "$TMPDIR/[h]otrow-demo" /proc/[0-9]*/cmdline; then
        fail "the daemon is still running"
    fi
    echo "passed: $1"
}

"$run" demo >"$output" 2>&1 || fail "the demo failed"
for request in lookup prefetch update topk; do
    expect "^\\$ hotrow $request "
done
expect '[0-9] (us|ms)\b'
sed -n '/^\$ hotrow update/,$p' "$output" | sed -n '/^\$ hotrow topk/,/^==/p' >"$folder/search"
grep -qw 999999 "$folder/search" || fail "the search did not find the updated row"
expect_clean_end "a generated table"

cd "$folder"
printf '\223NUMPY\1\0\100\0%-63s\n\1\2\3\4\5\6' \
    "{'descr': '|i1', 'fortran_order': False, 'shape': (2, 3)}" >"my table.npy"
"$run" demo "my table.npy" --row-type bfloat16 >"$output" 2>&1 || fail "the demo failed"
expect 'bfloat16 +cached'
expect '\b4\b.*\b5\b.*\b6\b'
expect_clean_end "the user's file"

truncate -s -1 "my table.npy"
if "$run" demo "my table.npy" >"$output" 2>&1; then
    fail "a damaged file went unnoticed"
fi
expect 'cut short'
expect_clean_end "a damaged file"

# With job control the demo gets a process group of its own, as it does on a terminal.
set -m
env --default-signal=INT "$run" demo >"$output" 2>&1 &
demo=$!
set +m
until grep -q '^\$ hotrow load' "$output" && compgen -G "$TMPDIR/*/socket" >/dev/null; do
    kill -0 "$demo" 2>/dev/null || fail "the demo ended before it could be interrupted"
    sleep 0.01
done
kill -INT -- "-$demo"
status=0
wait "$demo" || status=$?
((status == 130)) || fail "Ctrl-C gave status $status"
expect_clean_end "Ctrl-C"
