#!/usr/bin/env bash
# test_promtool.sh BUILD: Prometheus's own checker accepts /metrics.
set -euo pipefail
# shellcheck source=tests/system/scripts/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/installed.sh"

need_library libmicrohttpd
need promtool curl
PATH=$build/bin:$PATH
start hotrowd --backend cpu --state-dir none --gpu-memory 1G --metrics 127.0.0.1:0
run_main_job
hotrow create a/b.c-d --dim 1 --sparse
curl --fail --silent --show-error --noproxy '*' --output page "$(grep -o 'http://127.0.0.1:.*' log)"
expect 'hotrow_table_ids_total{table="items"} 2' cat page
promtool check metrics <page
stop
