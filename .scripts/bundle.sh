# ./run bundle

# Every Linux host has its own C and C++ run-time libraries, and the driver brings libcuda.
bundle_libraries() {
    ldd "$@" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cuda)\.so/ { print $3 }' |
        sort -u
}

# The server's libraries lie apart, so that only it uses them.
bundle_redis() {
    local folder=$1/lib/redis server library
    server=$(command -v redis-server)
    mkdir -p "$folder"
    install "$server" "$folder/redis-server"
    bundle_libraries "$server" | while read -r library; do
        install "$library" "$folder"
    done
    cat >"$1/bin/redis-server" <<'END'
#!/bin/sh
folder=$(dirname "$0")/../lib/redis
LD_LIBRARY_PATH=$folder exec "$folder/redis-server" "$@"
END
    chmod +x "$1/bin/redis-server"
}

# The Python package attaches through these, which it finds beside the daemon.
bundle_client_libraries() {
    install --strip "$1/lib/libhotrow.so.0" "$2/lib"
    [[ ! -f $1/lib/libhotrow_torch.so ]] || install --strip "$1/lib/libhotrow_torch.so" "$2/lib"
}

bundle_fill() {
    local tree=$1 bundle=$2 library
    local programs=("$tree"/bin/{hotrowd,hotrowd-faulty,hotrow,hotrow-tests,hotrow-perf})
    rm -rf "$bundle"
    mkdir -p "$bundle"/{bin,lib}
    install --strip "${programs[@]}" "$bundle/bin"
    cp -r "$tree"/bin/{peers,samples} "$bundle/bin"
    install "$(command -v xz)" "$bundle/bin" # The cache traces are xz files.
    bundle_redis "$bundle"
    bundle_client_libraries "$tree" "$bundle"
    bundle_libraries "${programs[@]}" | while read -r library; do
        install --strip "$library" "$bundle/lib"
    done
    install "$root/tests/system/scripts/soak.sh" "$bundle/bin"
    install "$root/.scripts/bundle-run" "$bundle/run"
}

command_bundle() {
    local name=bundle checked=OFF architecture=90a limit=100000000 bytes
    while (($# > 0)); do
        case $1 in
        --checked) name=bundle-checked checked=ON ;;
        --architecture)
            [[ ${2:-} =~ ^[0-9]+[a-z]?$ ]] || die "--architecture takes one, such as 80 or 90a"
            architecture=$2
            shift
            ;;
        *) die "bundle takes --checked and --architecture, not \"$1\"" ;;
        esac
        shift
    done
    local tree=$root/build/trees/$name bundle=$root/build/$name
    # The old kind of search path also holds for the libraries that the libraries need.
    prepare_tree "$tree" -DHOTROW_CHECKED="$checked" -DHOTROW_CUDA_ARCHITECTURES="$architecture" \
        -DHOTROW_SYSTEMD=OFF -DHOTROW_METRICS=OFF "$(operator_option)" \
        -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH="\$ORIGIN/../lib" \
        -DCMAKE_EXE_LINKER_FLAGS="${LDFLAGS:-} -Wl,--disable-new-dtags"
    build_tree "$tree"
    need_redis_server
    bundle_fill "$tree" "$bundle"
    bytes=$(du -sb "$bundle" | cut -f 1)
    ((bytes < limit)) || die "$bundle has $bytes bytes, and must stay under $limit"
    say "made $bundle ($((bytes / 1000000)) MB); copy it anywhere, and use its own ./run"
}
