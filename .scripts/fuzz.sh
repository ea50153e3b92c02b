# ./run fuzz

fuzz_tree=$root/build/trees/fuzz

# Clang's name, with version 14 taken where it is there.
fuzz_compiler() {
    has clang-14 || need_programs clang
    local compiler
    compiler=$(command -v clang-14 || command -v clang)
    compgen -G "$("$compiler" -print-runtime-dir)/libclang_rt.fuzzer*" >/dev/null ||
        install_packages "libclang-rt-$("$compiler" -dumpversion | cut -d . -f 1)-dev"
    echo "$compiler"
}

fuzz_build() {
    local compiler
    compiler=$(fuzz_compiler)
    prepare_tree "$fuzz_tree" -DCMAKE_C_COMPILER="$compiler" -DCMAKE_CXX_COMPILER="$compiler" \
        -DHOTROW_CUDA=OFF -DHOTROW_FUZZ=ON
    build_tree "$fuzz_tree" fuzzers
}

# fuzz_run TARGET FOLDER [LIBFUZZER ARGUMENTS]
fuzz_run() {
    local fixed=() most_mb=64
    [[ $1 != archive ]] || most_mb=192 # A header of zstd may ask for a window of 128 MiB.
    # The sanitizers of older compilers cannot start among the wider random addresses of newer kernels.
    ! setarch -R true 2>/dev/null || fixed=(setarch -R)
    UBSAN_OPTIONS=print_stacktrace=1 "${fixed[@]}" "$fuzz_tree/bin/hotrow-fuzz-$1" \
        -artifact_prefix="$2/" -max_len=4096 -timeout=60 -malloc_limit_mb="$most_mb" "${@:3}" \
        >"$2/log" 2>&1
}

# fuzz_timed TARGET FOLDER SECONDS. The corpus stays for the next run.
fuzz_timed() {
    mkdir -p "$2/corpus"
    fuzz_run "$1" "$2" "$2/corpus" --seeds="$2/corpus" -max_total_time="$3" -seed="${HOTROW_FUZZ_SEED:-0}"
}

# So many inputs take about 8 seconds.
declare -A fuzz_inputs=(
    [archive]=10000 [binary]=12000 [config]=300000 [hugectr]=130000 [message]=160000 [npy]=100000
    [numbers]=20000 [password]=400000 [records]=500000 [requests]=2000 [safetensors]=20000
    [state]=600 [text]=30000 [where]=150000)
# In these, coverage follows from the input alone. In the others it also depends on threads or on the
# seed of a hash, and so may not steer a run that must repeat.
fuzz_steady=(binary config hugectr npy numbers password records safetensors)

# fuzz_repeatably TARGET FOLDER. Nothing that varies may choose an input: not the time, an earlier
# corpus, the order of a folder, or the addresses and temporary names that the target compares.
fuzz_repeatably() {
    local seeds options=(-seed=1 -runs="${fuzz_inputs[$1]:-10000}" -use_cmp=0 -use_memmem=0)
    options+=(-detect_leaks=0) # They are still looked for at the end.
    if [[ " ${fuzz_steady[*]} " != *" $1 "* ]]; then
        local -x HOTROW_FUZZ_BLIND=1
        options+=(-mutate_depth=10 -len_control=0 -entropic=0)
    fi
    rm -rf "$2/seeds"
    mkdir -p "$2/seeds"
    fuzz_run "$1" "$2" --seeds="$2/seeds" -runs=0 || return
    seeds=$(printf '%s,' "$2"/seeds/*)
    fuzz_run "$1" "$2" -seed_inputs="${seeds%,}" "${options[@]}"
}

# fuzz_one TARGET FUNCTION [ARGUMENTS]
fuzz_one() {
    local folder=$fuzz_tree/runs/$1
    if "$2" "$1" "$folder" "${@:3}"; then
        say "fuzz $1: $(grep -a '^Done ' "$folder/log"), no finding"
    else
        tail -n 80 "$folder/log" >&2
        say "fuzz $1 FAILED; to see it again, give the input named above to $fuzz_tree/bin/hotrow-fuzz-$1"
        return 1
    fi
}

command_fuzz() {
    local way=(fuzz_timed 60) targets target running=0 failed=0
    if [[ ${1:-} == --repeatable ]]; then
        way=(fuzz_repeatably)
        shift
    elif [[ ${1:-} =~ ^[1-9][0-9]*$ ]]; then
        way=(fuzz_timed "$1")
        shift
    fi
    mapfile -t targets < <(basename -s .c "$root"/tests/fuzz/fuzz_*.c | cut -d _ -f 2-)
    (($# > 0)) || set -- "${targets[@]}"
    for target; do
        [[ " ${targets[*]} " == *" $target "* ]] ||
            die "fuzz takes seconds or --repeatable, and the targets ${targets[*]}, not \"$target\""
    done
    fuzz_build
    for target; do
        ((running++ < $(nproc))) || wait -n || failed=1
        fuzz_one "$target" "${way[@]}" &
    done
    for ((running = running < $(nproc) ? running : $(nproc); running > 0; running--)); do
        wait -n || failed=1
    done
    return "$failed"
}
