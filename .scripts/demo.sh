# ./run demo

demo_stop() {
    if [[ -n ${demo_daemon:-} ]]; then
        kill "$demo_daemon" 2>/dev/null || true
        wait "$demo_daemon" || cat "$demo_folder/log" >&2
    fi
    rm -rf "$demo_folder"
}

# A float16 .npy file of 1,000,000 x 128 values between -1 and 1. Any random byte is mapped to one
# that, as the high half of a float16, has either sign and a size from 1/16 to 1.
demo_generate() {
    local rows=1000000 dim=128 bytes='\054-\073\254-\273'
    bytes=$bytes$bytes$bytes$bytes$bytes$bytes$bytes$bytes
    say "generating a table of $rows x $dim float16 values"
    {
        printf '\223NUMPY\1\0\166\0%-117s\n' \
            "{'descr': '<f2', 'fortran_order': False, 'shape': ($rows, $dim), }"
        head -c $((rows * dim * 2)) /dev/urandom | LC_ALL=C tr '\000-\377' "$bytes"
    } >"$1"
}

demo_start() {
    local tries
    export HOTROW_SOCKET=$demo_folder/socket
    hotrowd --socket "$HOTROW_SOCKET" --data-root "$1" --state-dir none >"$demo_folder/log" 2>&1 &
    demo_daemon=$!
    for ((tries = 0; tries < 1200; tries++)); do
        if hotrow --timeout 5 tables >/dev/null 2>&1; then
            cat "$demo_folder/log"
            return
        fi
        kill -0 "$demo_daemon" 2>/dev/null || break
        sleep 0.1
    done
    die "hotrowd did not start"
}

demo_title() {
    printf '\n== %s\n' "$*"
}

demo_show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

# The number that `hotrow tables --json` gives for a key.
demo_figure() {
    hotrow tables --json | sed -E "s/.*\"$1\": ?([0-9]+).*/\1/"
}

demo_cache() {
    demo_title "Load the table behind a cache that holds only its hot rows"
    demo_show hotrow load demo "$@" --cache-rows 65536
    demo_show hotrow tables
    local rows
    rows=$(demo_figure rows)
    local ids=($((3 % rows)) $((14 % rows)) $((15 % rows)))

    demo_title "Look up three rows, and then their mean"
    demo_show hotrow lookup demo "${ids[@]}"
    demo_show hotrow lookup demo "${ids[@]}" --pool mean

    demo_title "Prefetch a batch of ids. The second time, its rows are already in the cache"
    seq 0 $((rows / 10000 + 1)) $((rows - 1)) >batch.txt
    demo_show hotrow prefetch demo @batch.txt
    demo_show hotrow prefetch demo @batch.txt
    demo_show hotrow drop demo
}

demo_search() {
    demo_title "Load it again, whole on the GPU if there is one with room"
    demo_show hotrow load demo "$@"
    local rows
    rows=$(demo_figure rows)
    local query=$((7 % rows)) last=$((rows - 1))

    demo_title "Search all $rows rows for those most like row $query"
    demo_show hotrow topk demo --like "$query" --metric cosine -k 5

    demo_title "Update row $last to the values of row $query. The next search finds it"
    hotrow lookup demo "$query" --json | sed -E 's/.*"rows": ?(\[\[[^]]*\]\]).*/\1/' >row.txt
    demo_show hotrow update demo "$last" --values @row.txt
    demo_show hotrow topk demo --like "$query" --metric cosine -k 5

    demo_title "What the daemon counted"
    demo_show hotrow stats
}

command_demo() {
    local file=
    if (($# > 0)); then
        [[ -f $1 ]] || die "\"$1\" is not a file"
        file=$(realpath -- "$1")
        shift
    fi
    build_programs
    PATH=$root/build/bin:$PATH

    demo_folder=$(mktemp -d -t hotrow-demo-XXXXXX)
    trap demo_stop EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM
    cd "$demo_folder" || exit
    if [[ -z $file ]]; then
        file=$PWD/table.npy
        demo_generate "$file"
    fi

    demo_title "Start hotrowd"
    demo_start "$(dirname "$file")"
    demo_cache "$file" "$@"
    demo_search "$file" "$@"
    demo_title "Stop hotrowd"
}
