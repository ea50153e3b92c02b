# For `promtool test rules`. Each alert must fire for the instance "bad", and not for "good".
rule_files: [../../../packaging/dashboards/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad",job="hotrow"}', values: 0x10}
      - {series: 'up{instance="good",job="hotrow"}', values: 1x7 0x2}
    alert_rule_test:
      - alertname: HotrowDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, job: hotrow, severity: critical}
            exp_annotations: {summary: "hotrowd on bad is down, or still loading its tables"}
  - interval: 1m
    input_series:
      - {series: 'hotrow_errors_total{instance="bad",code="unavailable"}', values: 0+2x15}
      - {series: 'hotrow_request_duration_seconds_count{instance="bad"}', values: 0+100x15}
      - {series: 'hotrow_errors_total{instance="good",code="not_found"}', values: 0+50x15}
      - {series: 'hotrow_errors_total{instance="good",code="busy"}', values: 0+1x15}
      - {series: 'hotrow_request_duration_seconds_count{instance="good"}', values: 0+200x15}
    alert_rule_test:
      - alertname: HotrowRefusesRequests
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "hotrowd on bad fails more than 1% of its requests"}
  - interval: 1m
    input_series:
      - {series: 'hotrow_table_request_duration_seconds_bucket{instance="bad",table="t",kind="lookup",le="0.01"}', values: 0+900x20}
      - {series: 'hotrow_table_request_duration_seconds_bucket{instance="bad",table="t",kind="lookup",le="0.1"}', values: 0+1000x20}
      - {series: 'hotrow_table_request_duration_seconds_bucket{instance="bad",table="t",kind="lookup",le="+Inf"}', values: 0+1000x20}
      - {series: 'hotrow_table_request_duration_seconds_bucket{instance="good",table="t",kind="lookup",le="0.01"}', values: 0+999x20}
      - {series: 'hotrow_table_request_duration_seconds_bucket{instance="good",table="t",kind="lookup",le="0.1"}', values: 0+1000x20}
      - {series: 'hotrow_table_request_duration_seconds_bucket{instance="good",table="t",kind="lookup",le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: HotrowLookupsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, table: t, kind: lookup, severity: warning}
            exp_annotations: {summary: "Lookups of t on bad have a p99 above 10 ms"}
  - interval: 1m
    input_series:
      - {series: 'hotrow_table_write_age_seconds{instance="bad",table="t"}', values: 1x230 60+60x70}
      - {series: 'hotrow_table_written_rows_total{instance="bad",table="t"}', values: 9x300}
      - {series: 'hotrow_table_write_age_seconds{instance="good",table="t"}', values: 0+60x300}
      - {series: 'hotrow_table_written_rows_total{instance="good",table="t"}', values: 9x300}
    alert_rule_test:
      - alertname: HotrowWritesStopped
        eval_time: 300m
        exp_alerts:
          - exp_labels: {instance: bad, table: t, severity: warning}
            exp_annotations: {summary: "t on bad has had no write for an hour"}
  - interval: 1m
    input_series:
      - {series: 'hotrow_table_log_bytes{instance="bad",table="t"}', values: 2e9x40}
      - {series: 'hotrow_table_host_bytes{instance="bad",table="t"}', values: 1e9x40}
      - {series: 'hotrow_table_log_bytes{instance="good",table="t"}', values: 1e9x40}
      - {series: 'hotrow_table_host_bytes{instance="good",table="t"}', values: 1e9x40}
    alert_rule_test:
      - alertname: HotrowCheckpointOverdue
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: bad, table: t, severity: warning}
            exp_annotations: {summary: "The log of t on bad outgrows it; look at the disk"}
  - interval: 1m
    input_series:
      - {series: 'hotrow_log_wait_seconds_total{instance="bad"}', values: 0+10x15}
      - {series: 'hotrow_log_wait_seconds_total{instance="good"}', values: 0+1x15}
    alert_rule_test:
      - alertname: HotrowWritesWait
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Writes on bad wait for checkpoints; the disk is too slow for them"}
  - interval: 1m
    input_series:
      - {series: 'hotrow_last_reload_failed{instance="bad"}', values: 0 1 1}
      - {series: 'hotrow_last_reload_failed{instance="good"}', values: 1 1 0}
    alert_rule_test:
      - alertname: HotrowReloadFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "hotrowd on bad could not reload, and serves its earlier tables"}
  - interval: 1m
    input_series:
      - {series: 'hotrow_host_available_bytes{instance="bad"}', values: 4x15}
      - {series: 'hotrow_host_limit_bytes{instance="bad"}', values: 100x15}
      - {series: 'hotrow_host_available_bytes{instance="good"}', values: 6x15}
      - {series: 'hotrow_host_limit_bytes{instance="good"}', values: 100x15}
    alert_rule_test:
      - alertname: HotrowMemoryLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "hotrowd on bad has less than 5% of its memory left"}
  - interval: 1m
    input_series:
      - {series: 'hotrow_remote_lag_seconds{instance="bad",table="t"}', values: 0+60x3}
      - {series: 'hotrow_remote_lag_seconds{instance="good",table="t"}', values: 0 0 0 40}
    alert_rule_test:
      - alertname: HotrowRemoteTableBehind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: bad, table: t, severity: critical}
            exp_annotations: {summary: "t on bad is behind the store, or cut off from it"}
