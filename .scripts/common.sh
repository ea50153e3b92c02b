# Packages and build trees, for ./run and .ci/run. Both set $root to the checkout.

cache=${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/hotrow

say() {
    printf 'run: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

list_states() {
    local base
    for base; do
        [[ ! -d $base/hotrow ]] || find "$base/hotrow" -mindepth 1 -maxdepth 1
    done | sort
}

# Runs a command, and fails if a daemon that it started kept its state in the default place. The
# real home is watched too, since a daemon may be given another environment.
without_default_state() {
    local folder before left status=0 real=~/.local/state
    folder=$(mktemp -d -t hotrow-state-home-XXXXXX)
    before=$(list_states "$real")
    env -u STATE_DIRECTORY XDG_STATE_HOME="$folder" "$@" || status=$?
    left=$(list_states "$real" "$folder" | comm -13 <(echo "$before") -)
    rm -rf "$folder"
    [[ -z $left ]] || die "$1 started a daemon without --state-dir, which made $left"
    return "$status"
}

has_library() {
    has pkg-config && pkg-config --exists "$1"
}

has_header() {
    has c++ && c++ -E -x c++ -include "$1" /dev/null &>/dev/null
}

install_packages() {
    (($# > 0)) || return 0
    has apt-get || die "there is no apt-get here; install what Debian calls: $*"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    if ((EUID != 0)); then
        has sudo || die "there is no sudo here; as root, run: apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    say "installing missing packages: $*"
    # One broken package source fails the update, though the others may serve.
    "${apt[@]}" update >&2 || say "apt-get update failed; trying the lists that are here"
    "${apt[@]}" install -y --no-install-recommends "$@" >&2 || die "could not install: $*"
}

# Each argument is PROGRAM, or PROGRAM:PACKAGE where their names differ.
need_programs() {
    local missing=() item
    for item; do
        has "${item%:*}" || missing+=("${item#*:}")
    done
    install_packages "${missing[@]}"
}

need_build_packages() {
    local missing=()
    has cc && has c++ || missing+=(build-essential)
    has cmake || missing+=(cmake)
    has ninja || missing+=(ninja-build)
    has pkg-config || missing+=(pkg-config)
    has lowdown || missing+=(lowdown)
    has xz || missing+=(xz-utils)
    has_library libuv || missing+=(libuv1-dev)
    has_library jansson || missing+=(libjansson-dev)
    has_library inih || missing+=(libinih-dev)
    has_library openssl || missing+=(libssl-dev)
    has_library lmdb || missing+=(liblmdb-dev)
    has_header libaio.h || missing+=(libaio-dev)
    has_library libxxhash || missing+=(libxxhash-dev)
    has_library msgpack-c || has_library msgpack || missing+=(libmsgpack-dev)
    has_header fast_float/fast_float.h || missing+=(libfast-float-dev)
    has_library icu-uc || missing+=(libicu-dev)
    has_library libarchive || missing+=(libarchive-dev)
    has_library zlib || missing+=(zlib1g-dev)
    has_library check || missing+=(check)
    has_library libsystemd || missing+=(libsystemd-dev)
    has_library libmicrohttpd || missing+=(libmicrohttpd-dev)
    has_library hiredis || missing+=(libhiredis-dev)
    install_packages "${missing[@]}"
}

# The package redis-server would start a service. redis-tools holds the same program under another
# name, and the name decides what it does.
need_redis_server() {
    has redis-server && return
    need_programs redis-check-rdb:redis-tools
    mkdir -p "$cache/bin"
    ln -sf "$(command -v redis-check-rdb)" "$cache/bin/redis-server"
    PATH+=:$cache/bin
}

# The package prometheus would start a service, so promtool alone is taken out of it.
need_promtool() {
    PATH+=:$cache/bin
    has promtool && return
    local folder
    folder=$(mktemp -d)
    mkdir -p "$cache/bin"
    say "taking promtool from the package prometheus, which is not installed"
    if (cd "$folder" && apt-get -qq download prometheus && dpkg-deb -x prometheus_*.deb .); then
        mv "$folder/usr/bin/promtool" "$cache/bin"
    else
        say "promtool could not be downloaded; its test is skipped"
    fi
    rm -rf "$folder"
}

# make_venv INTERPRETER FOLDER [OPTIONS]
make_venv() {
    need_programs python3
    "$1" -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    say "making a Python environment in $2"
    "$1" -m venv --clear "${@:3}" "$2"
}

find_nvcc() {
    if ! has nvcc && [[ -x /usr/local/cuda/bin/nvcc ]]; then
        PATH+=:/usr/local/cuda/bin
    fi
}

# prepare_tree FOLDER [CMAKE ARGUMENTS]. CMake says so when it leaves the CUDA backend out.
prepare_tree() {
    local tree=$1 extra
    shift
    need_build_packages
    find_nvcc
    # CMake would remember for good that there was no nvcc.
    if has nvcc && grep -qs '^CMAKE_CUDA_COMPILER:.*NOTFOUND' "$tree/CMakeCache.txt"; then
        set -- -UCMAKE_CUDA_COMPILER "$@"
    fi
    read -ra extra <<<"${HOTROW_CMAKE_ARGS:-}"
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S "$root" -B "$tree" "${extra[@]}" "$@"
}

# build_tree FOLDER [TARGETS]
build_tree() {
    cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" ${2:+--target} "${@:2}"
}

build_programs() {
    prepare_tree "$root/build"
    build_tree "$root/build" daemon/all clients/all packaging/all
}

# Tests run in other folders, so the path is made absolute.
find_test_data() {
    HOTROW_TEST_DATA=$(realpath -m "${HOTROW_TEST_DATA:-$root/../shared/data}")
    export HOTROW_TEST_DATA
    [[ -d $HOTROW_TEST_DATA ]] ||
        say "there is no public data in $HOTROW_TEST_DATA; what needs it is skipped"
}
