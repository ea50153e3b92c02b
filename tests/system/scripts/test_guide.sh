#!/usr/bin/env bash
# test_guide.sh BUILD: the commands of the README and of the first guide work as they are pasted,
# and print what those pages show.
set -euo pipefail
root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../..
# shellcheck source=tests/system/scripts/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/installed.sh"

# blocks LANGUAGE PAGE: the lines of its fenced blocks.
blocks() {
    awk -v fence="\`\`\`$1" '/^```/ { inside = $0 == fence; next } inside' "$root/$2"
}

# The last digits of a score depend on the processor, and the columns' widths on those.
normalise() {
    sed -E 's/(\.[0-9]{4})[0-9]+/\1/g; s/ +/ /g'
}

# This folder stands for a checkout in which ./run has made the build.
ln -s "$build" build
export TMPDIR=$work
unset HOTROW_SOCKET

# paste_page PAGE [LINE...]: the output must have the page's text blocks and then the LINEs, in order.
paste_page() {
    {
        # shellcheck disable=SC2016 # It is for the shell that runs the page.
        echo 'trap '\''kill $(jobs -p) 2>/dev/null || true; wait'\'' EXIT'
        blocks sh "$1" | grep -v '^\./run '
    } >commands
    timeout 120 bash -e commands >log 2>&1 || fail "$1: a command ended with $?"

    local expected line found=0
    mapfile -t expected < <({
        blocks text "$1"
        printf '%s\n' "${@:2}"
    } | normalise | grep .)
    ((${#expected[@]} > 0)) || fail "$1 shows no output"
    while ((found < ${#expected[@]})) && IFS= read -r line; do
        [[ $line != "${expected[found]}" ]] || found=$((found + 1))
    done < <(normalise <log)
    ((found == ${#expected[@]})) || fail "$1: the output lacks: ${expected[found]}"
}

paste_page README.md 'bag 0:  2  2' '   2  14  0.970143'
paste_page docs/guides/getting-started.md
[[ ! -e $XDG_STATE_HOME ]] || fail "a daemon left its state in the user's home"
