#!/usr/bin/env bash
# test_units.sh BUILD: systemd's own tools accept the installed units, and start the daemon.
# No manager is involved.
set -euo pipefail
# shellcheck source=tests/scripts/installed.sh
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

start systemd-socket-activate --listen "$HOTROW_SOCKET" "$prefix/bin/hotrowd" --backend cpu
run_main_job
await_log "hotrowd: info: listening on $HOTROW_SOCKET"
stop
[[ -S $HOTROW_SOCKET ]] || fail "the daemon removed the manager's socket"

sed -i 's/^ProtectHome/ProtectHouse/' "$units/hotrow.service"
! verify 2>/dev/null || fail "systemd-analyze verify passes a misspelt key"
