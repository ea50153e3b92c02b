#!/usr/bin/env bash
# test_layers.sh BUILD: the check on includes passes what goes down and fails what goes up, and the
# command holds nothing of the daemon.
set -euo pipefail

# shellcheck source=.scripts/layers.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../.scripts/layers.sh"

symbols=$(nm --defined-only "$1/bin/hotrow")
grep -q ' publish_table$' <<<"$symbols"
if grep -E ' (engine_open|backend_open|cudaMalloc)$' <<<"$symbols"; then
    echo "FAILED: the command links these"
    exit 1
fi

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# expect STATUS FILE HEADER
expect() {
    local status=0
    mkdir -p "$(dirname "$2")"
    echo "#include $3" >"$2"
    layers_check "$2" || status=$?
    ((status == $1)) || { echo "FAILED: $2 with $3 gives $status" && exit 1; }
}

expect 0 daemon/server/rpc/a.c '"daemon/engine/engine.h"'
expect 0 daemon/server/a.c '"common/base/log.h"'
expect 0 daemon/store/a.c '<stdio.h>'
expect 0 daemon/engine/a.c '"kernels/cpu/interface.h"'
expect 0 tests/unit/a.c '"kernels/cpu/cpu.h"'
expect 1 daemon/store/a.c '"daemon/remote/remote.h"'
expect 1 daemon/durable/a.h '"daemon/remote/remote.h"'
expect 1 clients/cli/a.c '"daemon/store/table.h"'
expect 1 clients/cli/a.c '<daemon/engine/engine.h>'
expect 1 common/redis/client/a.c '"common/redis/layout.h"'
expect 1 common/base/a.c '"../../daemon/store/table.h"'
expect 1 daemon/engine/a.c '"kernels/cpu/cpu.h"'
expect 1 daemon/new/a.c '<stdio.h>'
