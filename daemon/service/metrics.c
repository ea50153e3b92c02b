/* No label needs escaping: a table's name holds only A-Z a-z 0-9 _ . / - */
#include "daemon/service/metrics.h"

#include <inttypes.h>

#include "common/base/memory/host_memory.h"
#include "daemon/server/rpc/method.h"
#include "daemon/server/shared.h"

struct series {
    const char *name;
    const char *type;
    const char *help;
    uint64_t value; /* for a table's metric, the offset of that in struct table_info */
};

#define FIELD(field) offsetof(struct table_info, field)
#define COUNTER(name) FIELD(counters[COUNTER_##name])

static const struct series table_metrics[] = {
    {"table_rows", "gauge", "Rows of the table.", FIELD(rows)},
    {"table_version", "gauge", "Rises with every write.", FIELD(version)},
    {"table_generation", "gauge", "Changes with every create or load.", FIELD(generation)},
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

static const double bucket_seconds[] = {1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3,
                                        0.01, 0.025,  0.05, 0.1,  0.25,   0.5,  1,    2.5,    10};

static void describe(FILE *stream, const char *name, const char *type, const char *help)
{
    fprintf(stream, "# HELP hotrow_%s %s\n# TYPE hotrow_%s %s\n", name, help, name, type);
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
        if (metrics[i].value == UINT64_MAX) /* no budget */
            continue;
        describe(stream, metrics[i].name, metrics[i].type, metrics[i].help);
        fprintf(stream, "hotrow_%s %" PRIu64 "\n", metrics[i].name, metrics[i].value);
    }
}

static void print_latency(const char *method, const struct histogram *latency, FILE *stream)
{
    static const char name[] = "hotrow_request_duration_seconds";
    uint64_t count = 0;
    unsigned bucket = 0;
    for (size_t i = 0; i < sizeof bucket_seconds / sizeof *bucket_seconds; i++) {
        while (histogram_bucket_middle(bucket) <= bucket_seconds[i] * 1e9)
            count += latency->buckets[bucket++];
        fprintf(stream, "%s_bucket{method=\"%s\",le=\"%g\"} %" PRIu64 "\n", name, method,
                bucket_seconds[i], count);
    }
    fprintf(stream, "%s_bucket{method=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, method,
            latency->count);
    fprintf(stream, "%s_sum{method=\"%s\"} %.9f\n", name, method, (double)latency->total_ns / 1e9);
    fprintf(stream, "%s_count{method=\"%s\"} %" PRIu64 "\n", name, method, latency->count);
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

static void print_tables(const struct engine_stats *survey, FILE *stream)
{
    for (size_t i = 0; i < sizeof table_metrics / sizeof *table_metrics; i++) {
        const struct series *metric = &table_metrics[i];
        describe(stream, metric->name, metric->type, metric->help);
        for (size_t j = 0; j < survey->table_count; j++) {
            const struct table_info *table = &survey->tables[j];
            fprintf(stream, "hotrow_%s{table=\"%s\"} %" PRIu64 "\n", metric->name, table->name,
                    *(const uint64_t *)((const char *)table + metric->value));
        }
    }
}

static void print_remote_tables(const struct engine_stats *survey, FILE *stream)
{
    for (size_t i = 0; i < sizeof remote_metrics / sizeof *remote_metrics; i++) {
        const struct series *metric = &remote_metrics[i];
        bool described = false;
        for (const struct table_info *table = survey->tables;
             table < survey->tables + survey->table_count; table++) {
            if (!table->is_remote)
                continue;
            if (!described)
                describe(stream, metric->name, metric->type, metric->help);
            described = true;
            const uint64_t value = *(const uint64_t *)((const char *)table + metric->value);
            fprintf(stream, "hotrow_%s{table=\"%s\"} %.15g\n", metric->name, table->name,
                    (double)value / (metric->value == REMOTE(LAG_MS) ? 1000 : 1));
        }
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
        print_methods(&server->statistics, stream);
        print_tables(&survey, stream);
        print_remote_tables(&survey, stream);
    }
    arena_clear(&arena);
    return code;
}
