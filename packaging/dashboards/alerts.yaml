# Prometheus alert rules for hotrowd. They take the scrape job to be named hotrow.
groups:
  - name: hotrow
    rules:
      - alert: HotrowDown
        expr: up{job="hotrow"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "hotrowd on {{ $labels.instance }} is down, or still loading its tables"

      # Codes that a client's own mistake gives, such as not_found, are left out.
      - alert: HotrowRefusesRequests
        expr: |
          sum by (instance) (rate(hotrow_errors_total{code=~"unavailable|out_of_memory|busy|internal"}[5m]))
            > 0.01 * sum by (instance) (rate(hotrow_request_duration_seconds_count[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "hotrowd on {{ $labels.instance }} fails more than 1% of its requests"

      - alert: HotrowLookupsSlow
        expr: |
          histogram_quantile(0.99, rate(hotrow_table_request_duration_seconds_bucket{kind="lookup"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Lookups of {{ $labels.table }} on {{ $labels.instance }} have a p99 above 10 ms"

      # Only for a table that was written every few minutes, for most of the last day.
      - alert: HotrowWritesStopped
        expr: |
          hotrow_table_write_age_seconds > 3600
            and quantile_over_time(0.5, hotrow_table_write_age_seconds[1d]) < 600
            and hotrow_table_written_rows_total > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} on {{ $labels.instance }} has had no write for an hour"

      # A checkpoint is due at the table's size, or for small tables at some tens of megabytes.
      # Writes stop at twice that.
      - alert: HotrowCheckpointOverdue
        expr: hotrow_table_log_bytes > 1.25 * hotrow_table_host_bytes + 2^25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The log of {{ $labels.table }} on {{ $labels.instance }} outgrows it; look at the disk"

      - alert: HotrowWritesWait
        expr: rate(hotrow_log_wait_seconds_total[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Writes on {{ $labels.instance }} wait for checkpoints; the disk is too slow for them"

      - alert: HotrowReloadFailed
        expr: hotrow_last_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "hotrowd on {{ $labels.instance }} could not reload, and serves its earlier tables"

      - alert: HotrowMemoryLow
        expr: hotrow_host_available_bytes < 0.05 * hotrow_host_limit_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "hotrowd on {{ $labels.instance }} has less than 5% of its memory left"

      - alert: HotrowRemoteTableBehind
        expr: hotrow_remote_lag_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} on {{ $labels.instance }} is behind the store, or cut off from it"
