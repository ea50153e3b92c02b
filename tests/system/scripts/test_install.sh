#!/usr/bin/env bash
# test_install.sh BUILD: an installed tree, once moved, does the main job and builds the manual's C
# example through pkg-config and through CMake.
set -euo pipefail
# shellcheck source=tests/system/scripts/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/installed.sh"

install_build
mv "$prefix" moved
prefix=$work/moved
PATH=$prefix/bin:$PATH
[[ $(readelf -d "$prefix"/bin/*) != *"$build"* ]] || fail "a program refers to the build folder"

mkdir example
cp "$build/clients/example.c" example
PKG_CONFIG_PATH=$(find "$prefix" -name pkgconfig)
export PKG_CONFIG_PATH
read -ra flags < <(pkg-config --cflags --libs hotrow)
cc example/example.c "${flags[@]}" -o by-pkg-config

cat >example/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.22)
project(example C)
find_package(hotrow 0.1 REQUIRED)
add_executable(by-cmake example.c)
target_link_libraries(by-cmake hotrow::hotrow)
END
cmake -S example -B example/build -DCMAKE_PREFIX_PATH="$prefix"
cmake --build example/build

start hotrowd --backend cpu --config "$prefix/share/hotrow/hotrow.conf"
run_main_job
LD_LIBRARY_PATH=$(pkg-config --variable libdir hotrow) expect $'sum 4 6\nbest 8' ./by-pkg-config
expect $'sum 4 6\nbest 8' example/build/by-cmake
stop

# Every example of a key holds, once it is uncommented.
sed -E 's/^#([a-z[])/\1/; s|/srv/models|models|; s|/etc/hotrow/||' \
    "$prefix/share/hotrow/hotrow.conf" >all.conf
mkdir models
echo secret >remote-password
header='{"rows":{"dtype":"F32","shape":[1,1],"data_offsets":[0,4]}}'
printf '\x40\0\0\0\0\0\0\0%-64s\0\0\0\0' "$header" >models/items.safetensors
cp models/items.safetensors models/archive.safetensors
[[ $(ldd "$prefix/bin/hotrowd") == *libmicrohttpd* ]] || sed -i '/^metrics/d' all.conf
tables='3 tables'
if [[ $(ldd "$prefix/bin/hotrowd") != *libhiredis* ]]; then
    sed -i '/^\[table ads/,$d; /^remote/d' all.conf
    tables='2 tables'
fi
expect "valid, with $tables" hotrowd --config all.conf --check
