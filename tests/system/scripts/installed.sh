# shellcheck shell=bash
# For the tests of an installed hotrow, whose first argument is the build folder.

build=$(realpath "$1")
work=$(mktemp -d /tmp/hotrow-test-XXXXXX)
prefix=$work/prefix
daemon=
export HOTROW_SOCKET=$work/hotrow.sock XDG_STATE_HOME=$work/state-home
unset STATE_DIRECTORY
trap '[[ -z $daemon ]] || kill -KILL "$daemon"; rm -rf "$work"' EXIT
cd "$work" || exit

fail() {
    echo "FAILED: $*"
    [[ ! -f log ]] || cat log
    exit 1
}

skip() {
    echo "${0##*/}: skipped: $*"
    exit 77
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || skip "there is no $program"
    done
}

need_library() {
    [[ $(readelf -d "$build/bin/hotrowd") == *"$1"* ]] || skip "the build has no $1"
}

install_build() {
    cmake --install "$build" --prefix "$prefix" >/dev/null
    PATH=$prefix/bin:$PATH
}

# Runs a command in the background, and waits for its socket.
start() {
    : >log # An earlier daemon's words must be gone before the wait begins.
    "$@" >log 2>&1 &
    daemon=$!
    await_log 'istening on'
}

await_log() {
    local tries
    for ((tries = 0; tries < 600; tries++)); do
        grep -qs "$1" log && return
        sleep 0.05
    done
    fail "the log has no \"$1\""
}

stop() {
    kill "$daemon"
    wait "$daemon" || fail "hotrowd ended with $?"
    daemon=
}

# expect WORDS COMMAND...
expect() {
    local output
    output=$("${@:2}") || fail "${*:2}: exit status $?: $output"
    [[ $output == *"$1"* ]] || fail "${*:2}: no \"$1\" in: $output"
}

# Updates, looks up and searches a table.
run_main_job() {
    hotrow create items --dim 2 --rows 10 >/dev/null
    hotrow update items 3 4 --values '[[1, 2], [30, 40]]' >/dev/null
    expect '[[31.0,42.0]]' hotrow lookup items 3 4 --pool sum --json
    expect '"ids":[4,3]' hotrow topk items --query 1,1 -k 2 --json
}
