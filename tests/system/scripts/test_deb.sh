#!/usr/bin/env bash
# test_deb.sh BUILD: dpkg installs the package under a temporary root, where it does the main job,
# and an upgrade keeps the operator's configuration.
set -euo pipefail
# shellcheck source=tests/system/scripts/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/installed.sh"

need_library libsystemd
need cpack dpkg dpkg-shlibdeps file lowdown groff systemd-sysusers
cpack --config "$build/CPackConfig.cmake" -B packed
package=$(echo packed/hotrow_*.deb)
for library in libuv libhiredis libmicrohttpd libsystemd; do
    [[ $(readelf -d "$build/bin/hotrowd") != *"$library"* ]] ||
        expect "$library" dpkg-deb --field "$package" Depends
done
expect 'libhotrow 0 hotrow (>= ' dpkg-deb --info "$package" shlibs

mkdir -p root/var/lib/dpkg root/etc
run_dpkg() {
    PATH=$PATH:/usr/sbin:/sbin dpkg --root="$work/root" --log="$work/dpkg.log" \
        --force-script-chrootless,depends,not-root "$@" >log 2>&1 || fail "dpkg $*"
}

run_dpkg --install "$package"
expect hotrow:x: cat root/etc/passwd
ls root/usr/{lib/systemd/system/hotrow{.socket,{,-devices,-mps}.service},include/hotrow{,/calls}.h}
echo 'threads = 1' >>root/etc/hotrow/hotrow.conf
run_dpkg --install "$package"
expect 'threads = 1' cat root/etc/hotrow/hotrow.conf

PATH=$work/root/usr/bin:$PATH
# The example configuration keeps the writes, in the first of the unit's directories.
mkdir -p root/var/lib/hotrow/data
export STATE_DIRECTORY=$work/root/var/lib/hotrow:$work/root/var/lib/hotrow/data
start hotrowd --backend cpu --config root/etc/hotrow/hotrow.conf
run_main_job
stop
start hotrowd --backend cpu --config root/etc/hotrow/hotrow.conf
expect '[[30.0,40.0]]' hotrow lookup items 4 --json
stop

read_page() {
    groff -k -man -Tutf8 -P-cbu -rHY=0 -rLL=500n "root/usr/share/man/man${1##*.}/$1"
}

for page in hotrow.1 hotrow.conf.5 hotrow-{limits,remote,service}.7 hotrowd.8; do
    expect "${page%.*} - " read_page "$page"
    read_page "$page" >>pages
done
for flag in $(hotrowd --help | grep -oE '^  --[a-z-]+'); do
    grep -qF -- "$flag" pages || fail "no man page has $flag"
done
grep -qF '2^24' pages || fail "the man pages have lost the signs of their powers"

run_dpkg --purge hotrow
[[ ! -e root/etc/hotrow && ! -e root/usr/bin/hotrowd ]] || fail "a purge leaves files"
[[ -f root/var/lib/hotrow/state/format ]] || fail "the state is gone after a purge"
