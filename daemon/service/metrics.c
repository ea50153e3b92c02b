/* No label needs escaping: the names of tables and sources hold no quote, backslash or newline. */
#include "daemon/service/metrics.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/server/rpc/method.h"
#include "daemon/server/shared.h"
#include "protocol/marks.h"

struct series {
    const char *name;
    const char *type;
    const char *help;
    /* UINT64_MAX if there is none, and milliseconds where the name says seconds. For a table's or a
     * device's metric, the offset of that in its struct. */
    uint64_t value;
};

#define FIELD(field) offsetof(struct table_info, field)
#define COUNTER(name) FIELD(counters[COUNTER_##name])

static const struct series table_metrics[] = {
    {"table_rows", "gauge", "Rows of the table.", FIELD(rows)},
    {"table_version", "gauge", "Rises with every write.", FIELD(version)},
    {"table_generation", "gauge", "Changes with every create or load.", FIELD(generation)},
    {"table_write_age_seconds", "gauge", "Since its last write of ids, or else its making.",
     FIELD(write_age_ms)},
    {"table_log_bytes", "gauge", "Writes that a restart would replay.", FIELD(log_bytes)},
    {"table_checkpoint_age_seconds", "gauge", "Since its checkpoint.", FIELD(checkpoint_age_ms)},
    {"table_written_rows_total", "counter", "Ids updated or deleted.", FIELD(written_rows)},
    {"table_expired_rows_total", "counter", "Rows that went for their age.", COUNTER(EXPIRED)},
    {"table_displaced_rows_total", "counter", "Rows that went for max_rows.", COUNTER(DISPLACED)},
    {"table_host_bytes", "gauge", "Host memory of the table.", FIELD(host_bytes)},
    {"table_gpu_bytes", "gauge", "GPU memory, apart from a shared cache.", FIELD(gpu_bytes)},
    {"table_cache_rows", "gauge", "Cache lines that the table can use.", FIELD(cache_rows)},
    {"table_locked_rows", "gauge", "Cache lines that tickets lock.", COUNTER(LOCKED)},
    {"table_ids_total", "counter", "Ids asked for.", COUNTER(IDS)},
    {"table_unique_total", "counter", "Distinct ids in prefetches.", COUNTER(UNIQUE)},
    {"table_hits_total", "counter", "Ids found on the GPU.", COUNTER(HITS)},
    {"table_misses_total", "counter", "Ids that missed the cache.", COUNTER(MISSES)},
    {"table_cpu_routed_total", "counter", "Ids that the CPU answered.", COUNTER(CPU_ROUTED)},
    {"table_fetched_total", "counter", "Rows read from the host tier.", COUNTER(FETCHED)},
    {"table_evictions_total", "counter", "Cache lines evicted.", COUNTER(EVICTIONS)},
    {"table_conflicts_total", "counter", "Misses that found no free line.", COUNTER(CONFLICTS)},
    {"table_invalid_total", "counter", "Ids outside a dense table.", COUNTER(INVALID)},
    {"table_missing_total", "counter", "Ids without a row.", COUNTER(MISSING)},
};

#define REMOTE(name) FIELD(remote[REMOTE_##name])

static const struct series remote_metrics[] = {
    {"remote_held_rows", "gauge", "Rows in host memory.", REMOTE(HELD)},
    {"remote_lag_entries", "gauge", "Entries of the stream not yet applied.", REMOTE(LAG)},
    {"remote_lag_seconds", "gauge", "Time spent behind, or out of touch.", REMOTE(LAG_MS)},
    {"remote_pending_entries", "gauge", "Writes of the fleet not yet stored.", REMOTE(PENDING)},
    {"remote_fetched_total", "counter", "Ids read from the store for misses.", REMOTE(FETCHED)},
    {"remote_evictions_total", "counter", "Rows evicted from host memory.", REMOTE(EVICTIONS)},
    {"remote_applied_total", "counter", "Entries applied.", REMOTE(APPLIED)},
    {"remote_skipped_total", "counter", "Malformed entries skipped.", REMOTE(SKIPPED)},
    {"remote_claimed_total", "counter", "Entries stored for other writers.", REMOTE(CLAIMED)},
    {"remote_retries_total", "counter", "Adds computed again after a conflict.", REMOTE(RETRIES)},
    {"remote_restarts_total", "counter", "Times the table was read afresh.", REMOTE(RESTARTS)},
    {"remote_failures_total", "counter", "Fetches and writes that failed.", REMOTE(FAILURES)},
};

static const struct series disk_metrics[] = {
    {"disk_bytes", "gauge", "Size of the file of rows.", FIELD(disk_bytes)},
    {"disk_held_rows", "gauge", "Rows in host memory.", REMOTE(HELD)},
    {"disk_fetched_total", "counter", "Rows read for misses and warming.", REMOTE(FETCHED)},
    {"disk_evictions_total", "counter", "Rows evicted from host memory.", REMOTE(EVICTIONS)},
    {"disk_failures_total", "counter", "Reads and writes that failed.", REMOTE(FAILURES)},
};

#define DEVICE(field) offsetof(struct device_stats, field)

static const struct series device_metrics[] = {
    {"device_requests_total", "counter", "Requests that ran on the device.", DEVICE(requests)},
    {"device_searches", "gauge", "Searches that it has not finished.", DEVICE(searches)},
    {"device_gpu_bytes", "gauge", "Its memory in use.", DEVICE(gpu_bytes)},
    {"device_gpu_budget_bytes", "gauge", "The most of its memory to use.", DEVICE(gpu_budget)},
};

static void describe(FILE *stream, const char *name, const char *type, const char *help)
{
    fprintf(stream, "# HELP hotrow_%s %s\n# TYPE hotrow_%s %s\n", name, help, name, type);
}

static void print_value(const struct series *metric, uint64_t value, FILE *stream)
{
    if (strstr(metric->name, "_seconds"))
        fprintf(stream, "%.15g\n", (double)value / 1000);
    else
        fprintf(stream, "%" PRIu64 "\n", value);
}

static void print_daemon(struct server *server, const struct engine_stats *survey, FILE *stream)
{
    pthread_mutex_lock(&server->statistics.mutex);
    const struct buffer_totals buffers = server->statistics.buffers;
    const uint64_t host_buffer_bytes = statistics_host_buffer_bytes(&server->statistics);
    pthread_mutex_unlock(&server->statistics.mutex);
    const struct memory_figures host = host_memory_figures();
    const struct series metrics[] = {
        {"connections", "gauge", "Open connections.", server_connection_count(server)},
        {"tickets", "gauge", "Prefetches that hold their lines.", survey->tickets},
        {"buffers", "gauge", "Shared buffers.", buffers.count},
        {"loads", "gauge", "Loads under way.", survey->load_count},
        {"reload_failures_total", "counter", "Reloads that failed.", server->failed_reloads},
        {"last_reload_failed", "gauge", "1 if the latest reload failed.",
         server->last_reload_failed},
        {"log_wait_seconds_total", "counter", "Time in which writes waited at the log's bound.",
         survey->log_wait_ms},
        {"host_bytes", "gauge", "Host memory of all tables.", survey->host_bytes},
        {"host_buffer_bytes", "gauge", "Memory of host buffers.", host_buffer_bytes},
        {"connection_bytes", "gauge", "Memory lent for large requests and replies.",
         server->pool.lent},
        {"host_limit_bytes", "gauge", "Memory of the machine, or the cgroup's limit.", host.total},
        {"host_available_bytes", "gauge", "Host memory that requests can still have.",
         host.available},
        {"host_refusals_total", "counter", "Allocations of host memory that were refused.",
         host.refusals},
        {"gpu_bytes", "gauge", "GPU memory in use.", survey->gpu_bytes},
        {"gpu_buffer_bytes", "gauge", "Memory of GPU buffers.", buffers.gpu_bytes},
        {"gpu_budget_bytes", "gauge", "The most GPU memory to use.", survey->gpu_budget},
    };
    describe(stream, "info", "gauge", "The version and the backend.");
    fprintf(stream, "hotrow_info{version=\"" HOTROW_VERSION "\",backend=\"%s\"} 1\n",
            server->config.backend->name);
    for (size_t i = 0; i < sizeof metrics / sizeof *metrics; i++) {
        if (metrics[i].value == UINT64_MAX)
            continue;
        describe(stream, metrics[i].name, metrics[i].type, metrics[i].help);
        fprintf(stream, "hotrow_%s ", metrics[i].name);
        print_value(&metrics[i], metrics[i].value, stream);
    }
}

static void print_devices(const struct series *metric, const struct engine_stats *survey,
                          FILE *stream)
{
    for (uint32_t i = 0; i < survey->device_count; i++) {
        const uint64_t value =
            *(const uint64_t *)((const char *)&survey->devices[i] + metric->value);
        if (value == UINT64_MAX)
            return;
        if (i == 0)
            describe(stream, metric->name, metric->type, metric->help);
        fprintf(stream, "hotrow_%s{device=\"%u\"} %" PRIu64 "\n", metric->name, i, value);
    }
}

static void print_durations(const char *name, const char *labels, const struct durations *durations,
                            FILE *stream)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < TRAFFIC_BOUNDS; i++)
        fprintf(stream, "hotrow_%s_bucket{%s,le=\"%g\"} %" PRIu64 "\n", name, labels,
                (double)traffic_bounds_ns[i] / 1e9, count += durations->counts[i]);
    count += durations->counts[TRAFFIC_BOUNDS];
    fprintf(stream, "hotrow_%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, labels, count);
    fprintf(stream, "hotrow_%s_sum{%s} %.9f\n", name, labels, (double)durations->total_ns / 1e9);
    fprintf(stream, "hotrow_%s_count{%s} %" PRIu64 "\n", name, labels, count);
}

static void print_latency(const char *method, const struct histogram *latency, FILE *stream)
{
    struct durations durations = {.total_ns = latency->total_ns};
    char labels[64];
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        if (latency->buckets[i] > 0)
            durations.counts[traffic_bucket((uint64_t)histogram_bucket_middle(i))] +=
                latency->buckets[i];
    snprintf(labels, sizeof labels, "method=\"%s\"", method);
    print_durations("request_duration_seconds", labels, &durations, stream);
}

/* Every reply waits for the mutex, so it is held only to copy. */
static struct method_stats copy_stats(struct statistics *statistics, size_t method)
{
    pthread_mutex_lock(&statistics->mutex);
    const struct method_stats stats = statistics->methods[method];
    pthread_mutex_unlock(&statistics->mutex);
    return stats;
}

static void print_methods(struct statistics *statistics, FILE *stream)
{
    describe(stream, "request_errors_total", "counter", "Requests that failed.");
    for (size_t i = 0; i < method_count; i++)
        fprintf(stream, "hotrow_request_errors_total{method=\"%s\"} %" PRIu64 "\n", methods[i].name,
                copy_stats(statistics, i).errors);
    describe(stream, "request_duration_seconds", "histogram", "From a request to its reply.");
    for (size_t i = 0; i < method_count; i++) {
        const struct method_stats stats = copy_stats(statistics, i);
        print_latency(methods[i].name, &stats.latency, stream);
    }
}

static void print_errors(struct statistics *statistics, FILE *stream)
{
    uint64_t errors[STATUS_CODE_COUNT];
    pthread_mutex_lock(&statistics->mutex);
    memcpy(errors, statistics->errors, sizeof errors);
    pthread_mutex_unlock(&statistics->mutex);
    describe(stream, "errors_total", "counter", "Requests that failed, by their code.");
    for (enum status_code code = STATUS_OK + 1; code < STATUS_CODE_COUNT; code++)
        fprintf(stream, "hotrow_errors_total{code=\"%s\"} %" PRIu64 "\n", status_name(code),
                errors[code]);
}

/* Only the kinds of request that a table has had, since a host may have thousands. */
static void print_traffic(struct statistics *statistics, const struct engine_stats *survey,
                          FILE *stream)
{
    static const char name[] = "table_request_duration_seconds";
    static const char *const kinds[TRAFFIC_KINDS] = {"lookup", "write", "search"};
    describe(stream, name, "histogram", "From a good request that names the table to its reply.");
    for (size_t i = 0; i < survey->table_count; i++) {
        for (enum traffic_kind kind = 0; kind < TRAFFIC_KINDS; kind++) {
            const char *table = survey->tables[i].name;
            char labels[LIMIT_NAME_BYTES + 32];
            pthread_mutex_lock(&statistics->mutex);
            const struct durations durations = traffic_durations(&statistics->traffic, table, kind);
            pthread_mutex_unlock(&statistics->mutex);
            snprintf(labels, sizeof labels, "table=\"%s\",kind=\"%s\"", table, kinds[kind]);
            if (durations.total_ns > 0)
                print_durations(name, labels, &durations, stream);
        }
    }
}

enum table_choice {
    ALL_TABLES,
    REMOTE_TABLES,
    TABLES_ON_DISK
};

static void print_tables(const struct series *metric, enum table_choice choice,
                         const struct engine_stats *survey, FILE *stream)
{
    bool described = false;
    for (size_t i = 0; i < survey->table_count; i++) {
        const struct table_info *table = &survey->tables[i];
        const uint64_t value = *(const uint64_t *)((const char *)table + metric->value);
        if (value == UINT64_MAX || (choice == REMOTE_TABLES && !table->is_remote) ||
            (choice == TABLES_ON_DISK && !table->on_disk))
            continue;
        if (!described)
            describe(stream, metric->name, metric->type, metric->help);
        described = true;
        fprintf(stream, "hotrow_%s{table=\"%s\"} ", metric->name, table->name);
        print_value(metric, value, stream);
    }
}

static void print_positions(const struct engine_stats *survey, FILE *stream)
{
    describe(stream, "table_position", "gauge", "The last batch that it has had of a source.");
    for (size_t i = 0; i < survey->table_count; i++) {
        const struct positions *positions = &survey->tables[i].positions;
        for (uint32_t at = 0; at < positions->count; at++)
            if (!source_is_mark(positions->items[at].source))
                fprintf(stream, "hotrow_table_position{table=\"%s\",source=\"%s\"} %" PRIu64 "\n",
                        survey->tables[i].name, positions->items[at].source,
                        positions->items[at].position);
    }
}

enum status_code metrics_print(struct server *server, FILE *stream, struct status *status)
{
    struct arena arena = {0};
    struct engine_stats survey;
    const enum status_code code =
        engine_stats(server->config.engine, NULL, &arena, &survey, status);
    if (code == STATUS_OK) {
        print_daemon(server, &survey, stream);
        for (size_t i = 0; i < sizeof device_metrics / sizeof *device_metrics; i++)
            print_devices(&device_metrics[i], &survey, stream);
        print_methods(&server->statistics, stream);
        print_errors(&server->statistics, stream);
        print_traffic(&server->statistics, &survey, stream);
        print_positions(&survey, stream);
        for (size_t i = 0; i < sizeof table_metrics / sizeof *table_metrics; i++)
            print_tables(&table_metrics[i], ALL_TABLES, &survey, stream);
        for (size_t i = 0; i < sizeof remote_metrics / sizeof *remote_metrics; i++)
            print_tables(&remote_metrics[i], REMOTE_TABLES, &survey, stream);
        for (size_t i = 0; i < sizeof disk_metrics / sizeof *disk_metrics; i++)
            print_tables(&disk_metrics[i], TABLES_ON_DISK, &survey, stream);
    }
    arena_clear(&arena);
    return code;
}
