#!/usr/bin/env bash
# test_units.sh BUILD: systemd's own tools accept the installed units, and start the daemon.
# No manager is involved.
set -euo pipefail
# shellcheck source=tests/system/scripts/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/installed.sh"

need_library libsystemd
need systemd-analyze systemd-socket-activate
install_build
units=$prefix/lib/systemd/system
# systemd looks for programs only under /usr and /usr/local.
sed -i "s|=hotrowd --|=$prefix/bin/hotrowd --|" "$units/hotrow.service"

verify() {
    systemd-analyze verify --recursive-errors=no --man=no "$units"/*
}

verify || fail "systemd-analyze verify"
systemd-analyze security --offline=true --threshold=25 "$units/hotrow.service" | tail -n 1 ||
    fail "the exposure is above 2.5"

# Runs the commands of hotrow-devices.service on a stand-in for a driver with GPUs 0 and 3. As with
# the real nvidia-modprobe, -u makes only the nodes of unified memory.
make_device_nodes() {
    mkdir driver dev
    cat >driver/nvidia-modprobe <<'END'
#!/bin/sh
case $* in
'-u -c 0') exec touch dev/nvidia-uvm ;;
'-c 255') touch dev/nvidiactl ;;
'-c '[0-9]) touch "dev/nvidia$2" ;;
*) exit 1 ;;
esac
for minor in 0 3; do
    gpu=driver/gpus/0000:0$minor:00.0
    mkdir -p $gpu
    printf 'Model: \t\t A GPU\nDevice Minor: \t %s\n' $minor >$gpu/information
done
END
    chmod +x driver/nvidia-modprobe
    sed -n 's|/proc/driver/nvidia|driver|; s/^ExecStart=//p' "$units/hotrow-devices.service" |
        PATH=$work/driver:$PATH sh -e
}

make_device_nodes || fail "hotrow-devices.service"
ls dev/nvidia{0,3,ctl,-uvm} || fail "a device node is not made"
! grep -E '^(Device|PrivateDevices|Protect|User|NoNew|Capab)' "$units/hotrow-devices.service" ||
    fail "a sandbox keeps hotrow-devices.service from making nodes"
for unit in hotrow hotrow-mps; do
    for key in Wants After; do
        expect hotrow-devices.service grep "^$key=" "$units/$unit.service"
    done
done

touch h.conf
start systemd-socket-activate --listen "$HOTROW_SOCKET" --setenv XDG_STATE_HOME \
    "$prefix/bin/hotrowd" --backend cpu --config h.conf
run_main_job
await_log "hotrowd: info: listening on $HOTROW_SOCKET"
await_log "writes are kept in $XDG_STATE_HOME/"
run_reload() {
    sed -n 's/^ExecReload=//p' "$units/hotrow.service" | MAINPID=$daemon sh -e
}
run_reload || fail "ExecReload"
printf '[table words]\npath = absent\n' >h.conf
! run_reload || fail "ExecReload passes a reload that fails"
await_log 'cannot reload: .*absent'
stop
[[ -S $HOTROW_SOCKET ]] || fail "the daemon removed the manager's socket"

sed -i 's/^ProtectHome/ProtectHouse/' "$units/hotrow.service"
! verify 2>/dev/null || fail "systemd-analyze verify passes a misspelt key"
