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

# fuzz_one TARGET [LIBFUZZER OPTIONS]. The corpus stays for the next run.
fuzz_one() {
    local folder=$fuzz_tree/runs/$1 fixed=() most_mb=64
    [[ $1 != archive ]] || most_mb=192 # A header of zstd may ask for a window of 128 MiB.
    mkdir -p "$folder/corpus"
    # The sanitizers of older compilers cannot start among the wider random addresses of newer kernels.
    ! setarch -R true 2>/dev/null || fixed=(setarch -R)
    if UBSAN_OPTIONS=print_stacktrace=1 "${fixed[@]}" "$fuzz_tree/bin/hotrow-fuzz-$1" \
        "$folder/corpus" --seeds="$folder/corpus" -artifact_prefix="$folder/" -max_len=4096 \
        -timeout=60 -malloc_limit_mb="$most_mb" "${@:2}" >"$folder/log" 2>&1; then
        say "fuzz $1: $(grep -a '^Done ' "$folder/log"), no finding"
    else
        tail -n 80 "$folder/log" >&2
        say "fuzz $1 FAILED; to see it again, give the input named above to $fuzz_tree/bin/hotrow-fuzz-$1"
        return 1
    fi
}

command_fuzz() {
    local seconds=60 targets target compiler running=0 failed=0
    if [[ ${1:-} =~ ^[1-9][0-9]*$ ]]; then
        seconds=$1
        shift
    fi
    mapfile -t targets < <(basename -s .c "$root"/tests/fuzz/fuzz_*.c | cut -d _ -f 2-)
    (($# > 0)) || set -- "${targets[@]}"
    for target; do
        [[ " ${targets[*]} " == *" $target "* ]] ||
            die "fuzz takes a number of seconds and the targets ${targets[*]}, not \"$target\""
    done
    compiler=$(fuzz_compiler)
    prepare_tree "$fuzz_tree" -DCMAKE_C_COMPILER="$compiler" -DCMAKE_CXX_COMPILER="$compiler" \
        -DHOTROW_CUDA=OFF -DHOTROW_FUZZ=ON
    build_tree "$fuzz_tree" fuzzers
    for target; do
        ((running++ < $(nproc))) || wait -n || failed=1
        fuzz_one "$target" -max_total_time="$seconds" -seed="${HOTROW_FUZZ_SEED:-0}" &
    done
    for ((running = running < $(nproc) ? running : $(nproc); running > 0; running--)); do
        wait -n || failed=1
    done
    return "$failed"
}
