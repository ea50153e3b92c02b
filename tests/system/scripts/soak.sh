#!/usr/bin/env bash
# soak.sh [SECONDS] [RATE] [BACKEND], with hotrowd and hotrow on the PATH.
#
# `hotrow bench --verify` reads and updates a table at RATE requests a second. Meanwhile, round after
# round, a second table is swapped and checked, and clients that hold tickets and buffers on it are
# killed. It fails at a wrong value or an error, or if the daemon's host memory, GPU memory or
# descriptors are higher in the last quarter of the rounds than in the second.
set -euo pipefail

seconds=${1:-600} rate=${2:-200} backend=${3:-auto}
rows=50000
memory_slack_kib=16384
bench_connections=3 # two for the load, and one to set it up

die() {
    echo "soak: FAILED: $*" >&2
    [[ -z ${folder:-} ]] || tail -n 20 "$folder/daemon.log" >&2
    exit 1
}

clean_up() {
    local pid
    for pid in $(jobs -p); do
        kill -KILL "$pid" 2>/dev/null || true
    done
    wait 2>/dev/null
    rm -rf "$folder"
}

# The first value of a key in JSON.
field() {
    grep -o "\"$1\": *[^,}]*" | sed -n '1{s/^[^:]*: *//;s/"//g;p}'
}

# Digits, read as float32, are finite numbers.
write_table() {
    printf '\x93NUMPY\x01\x00\x76\x00%-117s\n' \
        "{'descr': '<f4', 'fortran_order': False, 'shape': ($rows, 64), }"
    seq "$1" $(($1 + rows * 32 - 1))
}

digest() {
    hotrow lookup "$1" $(seq 0 199 $((rows - 1))) --full | grep -E '[0-9]e-' | cksum
}

start_daemon() {
    hotrowd --backend "$backend" --gpu-memory 2G --data-root "$folder" --state-dir none \
        2>"$folder/daemon.log" &
    daemon=$!
    until hotrow tables &>/dev/null; do
        kill -0 "$daemon" 2>/dev/null || die "the daemon did not start"
        sleep 0.1
    done
    backend=cpu memories=(inline host)
    if grep -q 'backend cuda' "$folder/daemon.log"; then
        backend=cuda memories+=(gpu)
    fi
}

make_tables() {
    local i
    for i in 0 1; do
        write_table $((1000000 + i * 3000000)) >"$folder/$i.npy"
        hotrow load once "$folder/$i.npy" >/dev/null
        digests[i]=$(digest once)
        hotrow drop once >/dev/null
    done
    [[ ${digests[0]} != "${digests[1]}" ]] || die "the two files cannot be told apart"
    hotrow load swapped "$folder/1.npy" --cache-rows 4096 >/dev/null
}

# Until the daemon has let go of all but the verifier and the client that asks.
await_quiet() {
    local tries
    for ((tries = 0; tries < 300; tries++)); do
        stats=$(hotrow stats --json)
        (($(field connections <<<"$stats") > bench_connections + 1)) ||
            (($(field buffers <<<"$stats") > 0)) || return 0
        sleep 0.1
    done
    die "killed clients have left something behind: $stats"
}

# Host memory, the daemon's count of GPU memory, and the driver's, in KiB; and descriptors.
sample() {
    local descriptors=("/proc/$daemon/fd"/*) device_mib=0
    if [[ $backend == cuda ]] && command -v nvidia-smi >/dev/null; then
        device_mib=$(nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits |
            awk '{ sum += $1 } END { print sum }')
    fi
    echo "$(awk '/^VmRSS/ { print $2 }' "/proc/$daemon/status")" \
        $(($(field gpu_bytes <<<"$stats") / 1024)) $((device_mib * 1024)) "${#descriptors[@]}"
}

# await_benches COUNT NEWEST, or the verifier's end.
await_benches() {
    until (($(hotrow stats --json | field connections) > $1 * bench_connections)); do
        kill -0 "$verifier" 2>/dev/null || break
        kill -0 "$2" 2>/dev/null || die "a client failed before it was killed"
        sleep 0.05
    done
}

play_round() {
    local victim
    hotrow bench swapped --duration 60 --rate "$rate" --connections 2 \
        --mix lookup=4,prefetch=4,topk=1 --buffers "${memories[$1 % ${#memories[@]}]}" &>/dev/null &
    victim=$!
    await_benches 2 "$victim"
    sleep "0.$((RANDOM % 4 + 1))"
    hotrow load swapped "$folder/$(($1 % 2)).npy" --replace >/dev/null || die "a swap failed"
    [[ $(digest swapped) == "${digests[$1 % 2]}" ]] || die "wrong values after swap $1"
    sleep "0.$((RANDOM % 4 + 1))"
    kill -KILL "$victim" || die "a client failed before it was killed"
    wait "$victim" 2>/dev/null || true
    await_quiet
}

# The median of a column of the samples, over a quarter of them.
median() {
    sed -n "$(($2 * rounds / 4 + 1)),$((($2 + 1) * rounds / 4))p" "$folder/samples" |
        cut -d ' ' -f "$1" | sort -n | awk '{ all[NR] = $1 } END { print all[int(NR / 2) + 1] }'
}

# judge COLUMN NAME SLACK
judge() {
    local early late
    early=$(median "$1" 1) late=$(median "$1" 3)
    echo "soak: $2: $early, then $late"
    ((late <= early + $3)) || die "$2 grew"
}

[[ $seconds$rate =~ ^[0-9]+$ ]] || die "usage: soak.sh [SECONDS] [RATE] [auto|cuda|cpu]"
folder=$(mktemp -d /tmp/hotrow-soak-XXXXXX)
trap clean_up EXIT
export HOTROW_SOCKET=$folder/socket
start_daemon
make_tables
hotrow bench --verify --json --duration "$seconds" --warmup 0 --rate "$rate" --connections 2 \
    --rows 100000 --dim 64 --cache-rows 16384 --distribution zipf \
    --mix lookup=75,prefetch=10,update=14,topk=1 >"$folder/report" &
verifier=$!
await_benches 1 "$verifier"
for ((rounds = 0, end = SECONDS + seconds - 2; SECONDS < end; rounds++)); do
    kill -0 "$verifier" 2>/dev/null || break
    play_round "$rounds"
    sample >>"$folder/samples"
done
wait "$verifier" || die "the verifier found a wrong value or an error: $(cat "$folder/report")"
((rounds >= 8)) || die "$rounds rounds are too few to judge; give it more seconds"
(($(field checked <"$folder/report") > 0)) || die "nothing was checked"
await_quiet
(($(field tickets <<<"$stats") == 0)) || die "tickets are left: $stats"

echo "soak: $seconds s on $backend, $rounds swaps and killed clients;" \
    "$(field checked <"$folder/report") values checked, $(field wrong <"$folder/report") wrong"
judge 1 "host memory (KiB)" "$memory_slack_kib"
judge 2 "GPU memory by the daemon's count (KiB)" 0
[[ $backend != cuda ]] || judge 3 "GPU memory by the driver's count (KiB)" "$memory_slack_kib"
judge 4 descriptors 0
kill -TERM "$daemon"
wait "$daemon" || die "the daemon ended with $?"
echo "soak: passed"
