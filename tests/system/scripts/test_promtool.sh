#!/usr/bin/env bash
# test_promtool.sh BUILD: Prometheus's own checker accepts /metrics, the alerts and the dashboard's
# queries, and those ask only for metrics that there are.
set -euo pipefail
scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
dashboards=$scripts/../../../packaging/dashboards
# shellcheck source=tests/system/scripts/installed.sh
source "$(dirname "${BASH_SOURCE[0]}")/installed.sh"

need_library libmicrohttpd
need promtool curl python3
PATH=$build/bin:$PATH
start hotrowd --backend cpu --state-dir state --checkpoint-after 1 --gpu-memory 1G --metrics 127.0.0.1:0
run_main_job
hotrow create a/b.c-d --dim 1 --sparse
hotrow delete a/b.c-d 1 --source rows/0 --position 1
for _ in {1..600}; do
    curl --fail --silent --show-error --noproxy '*' --output page "$(grep -o 'http://127.0.0.1:.*' log)"
    ! grep -q checkpoint_age page || break
    sleep 0.05
done
expect 'hotrow_table_ids_total{table="items"} 2' cat page
promtool check metrics <page
stop

promtool test rules "$scripts/alerts_test.yaml"
for alert in $(awk '$2 == "alert:" { print $3 }' "$dashboards/alerts.yaml" | xargs); do
    grep -q "alertname: $alert$" "$scripts/alerts_test.yaml" || fail "$alert has no test"
done

python3 - "$dashboards/grafana.json" >queries.yaml <<'END'
import json, sys
panels = json.load(open(sys.argv[1]))["panels"]
queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
json.dump({"groups": [{"name": "all", "rules": [{"record": f"q{i}", "expr": query} for i, query in enumerate(queries)]}]}, sys.stdout)
END
promtool check rules queries.yaml

# Those of remote tables need a store; the suite `metrics` holds their names.
for name in $(grep -oh 'hotrow_[a-z_]*' "$dashboards"/* | grep -v hotrow_remote_ | sort -u | xargs); do
    grep -q "^${name}[ {]" page || fail "the daemon has no metric $name"
done
