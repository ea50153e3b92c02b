# ./run package, ./run wheel and ./run image: what is installed on other hosts.

command_package() {
    (($# == 0)) || die "package takes no arguments; give CMake's in HOTROW_CMAKE_ARGS"
    local tree=$root/build/trees/package
    need_programs file dpkg-shlibdeps:dpkg-dev
    prepare_tree "$tree" -DHOTROW_TESTS=OFF -DHOTROW_CUDA_ARCHITECTURES=release
    build_tree "$tree"
    cpack --config "$tree/CPackConfig.cmake" -B "$root/build"
}

wheel_tools=$cache/wheel

wheel_install_tools() {
    need_build_packages
    find_nvcc
    [[ -x $wheel_tools/bin/pip ]] || make_venv python3 "$wheel_tools"
    "$wheel_tools/bin/pip" install --quiet --disable-pip-version-check \
        'scikit-build-core>=0.11,<2' 'flit_core<4' 'auditwheel>=6' patchelf
}

# make_wheel FOLDER INTO [PIP OPTIONS]
make_wheel() {
    "$wheel_tools/bin/pip" wheel --quiet --disable-pip-version-check --no-deps \
        --no-build-isolation --wheel-dir "$2" "${@:3}" "$1"
}

# The C++ operator is compiled against the headers of the tests' PyTorch, and runs with any later one.
operator_option() {
    local folder
    find_test_python >&2
    folder=$(torch_folder "${HOTROW_TEST_PYTHON:-}")
    [[ -n $folder ]] || say "there is no PyTorch 2.10, so the wheel goes without the C++ operator"
    echo "-DHOTROW_TORCH=$folder"
}

make_wheels() {
    local wheels=$root/build/wheels tree=$root/build/trees/wheel limit=100000000 bytes
    wheel_install_tools
    rm -rf "$wheels" "$tree"/*.whl
    make_wheel "$root/clients/python" "$wheels"
    say "building hotrow-server"
    CMAKE_ARGS="$(operator_option) ${HOTROW_CMAKE_ARGS:-}" make_wheel "$root/packaging/wheel" "$tree" \
        --config-settings "build-dir=$tree"
    # The operator's libraries are PyTorch's own, which the process has loaded by then.
    PATH=$wheel_tools/bin:$PATH auditwheel repair --wheel-dir "$wheels" \
        --exclude 'libtorch*.so' --exclude libc10.so --exclude libhotrow.so.0 "$tree"/*.whl
    chmod a+r "$wheels"/*.whl
    bytes=$(stat -c %s "$wheels"/hotrow_server-*.whl)
    ((bytes < limit)) || die "hotrow-server has $bytes bytes, and must stay under $limit"
    say "made the wheels ($((bytes / 1000000)) MB): pip install $wheels/*.whl"
}

command_wheel() {
    (($# == 0)) || die "wheel takes no arguments; give CMake's in HOTROW_CMAKE_ARGS"
    make_wheels
}

command_image() {
    local context=$root/build/image version
    need_programs buildah unzip
    make_wheels
    rm -rf "$context"
    unzip -q "$root"/build/wheels/hotrow_server-*.whl 'hotrow_server/*' 'hotrow_server.libs/*' \
        -d "$context"
    version=$("$context/hotrow_server/bin/hotrowd" --version)
    buildah build --file "$root/packaging/container/Containerfile" --tag "hotrow:${version#* }" \
        "$@" "$context"
}
