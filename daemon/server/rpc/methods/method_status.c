/* hello, tables and stats, which the server answers by itself. */
#include <stdio.h>

#include "common/base/memory/host_memory.h"
#include "daemon/server/rpc/attributes.h"
#include "daemon/server/rpc/call.h"

enum {
    SURVEY_TABLE_BYTES = 960, /* the longest name, and each counter with its key */
};

struct entry {
    const char *key;
    uint64_t value;
};

static void pack_limits(const struct server *server, struct pack *pack)
{
    const struct limits *limits = &server->config.limits;
    const struct entry entries[] = {
        {"message_bytes", limits->message_bytes},
        {"message_values", server_message_values(server)},
        {"nesting", limits->nesting},
        {"reply_bytes", limits->reply_bytes},
        {"ids", limits->ids},
        {"lookup_values", limits->lookup_values},
        {"features", LIMIT_FEATURES},
        {"dim", limits->dim},
        {"k", limits->k},
        {"tables", limits->tables},
        {"sources", LIMIT_SOURCES},
        {"connections", limits->connections},
        {"tickets", limits->tickets},
        {"ticket_timeout_ms", limits->ticket_timeout_ms},
        {"buffers", limits->buffers},
        {"buffer_bytes", limits->buffer_bytes},
        {"host_buffer_bytes", server->config.host_buffer_memory},
        {"connection_bytes", server->pool.limit},
        {"message_timeout_ms", limits->message_timeout_ms},
        {"stall_timeout_ms", limits->stall_timeout_ms},
    };
    const size_t count = sizeof entries / sizeof *entries;
    pack_map(pack, count);
    for (size_t i = 0; i < count; i++)
        pack_unsigned_entry(pack, entries[i].key, entries[i].value);
}

/* As nvidia-smi writes it. */
static void pack_uuid(const struct backend *backend, struct pack *pack)
{
    char text[48] = "GPU";
    for (size_t i = 0, used = 3; i < sizeof backend->uuid; i++)
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%02x",
                                 i <= 10 && i != 2 && i % 2 == 0 ? "-" : "", backend->uuid[i]);
    pack_text(pack, "uuid");
    if (backend->is_gpu)
        pack_text(pack, text);
    else
        pack_nil(pack);
}

static void pack_devices(const struct backend *first, struct pack *pack)
{
    size_t count = 0;
    for (const struct backend *backend = first; backend; backend = backend->next)
        count++;
    pack_text(pack, "devices");
    pack_array(pack, count);
    for (const struct backend *backend = first; backend; backend = backend->next) {
        pack_map(pack, 2);
        pack_text_entry(pack, "name", backend->device);
        pack_uuid(backend, pack);
    }
}

void pack_hello(const struct call *call, struct pack *pack)
{
    const struct backend *backend = call->server->config.backend;
    const char *sharing = backend->under_mps ? "mps" : "time_slicing";
    pack_map(pack, 10);
    pack_unsigned_entry(pack, "protocol", PROTOCOL_VERSION);
    pack_text_entry(pack, "version", HOTROW_VERSION);
    pack_text_entry(pack, "backend", backend->name);
    pack_text_entry(pack, "device", backend->device);
    pack_text_entry(pack, "gpu_sharing", backend->is_gpu ? sharing : "none");
    pack_devices(backend, pack);
    pack_text_entry(pack, "route", route_names[call->server->config.route]);
    pack_text_entry(pack, "role", access_names[call->caller->peer.access]);
    pack_text(pack, "durable");
    pack_bool(pack, call->server->config.durable);
    pack_text(pack, "limits");
    pack_limits(call->server, pack);
}

void start_survey(struct call *call)
{
    struct request *request = &call->request;
    engine_stats(call->server->config.engine, call->caller->session, &request->arena, &call->survey,
                 &request->status);
    request->done(request);
}

double bound_survey(struct call *call)
{
    return (double)engine_table_count(call->server->config.engine) * SURVEY_TABLE_BYTES;
}

double bound_tables(struct call *call)
{
    return bound_survey(call) + (double)engine_position_bytes(call->server->config.engine);
}

static void pack_positions(const struct positions *positions, struct pack *pack)
{
    pack_text(pack, "positions");
    pack_map(pack, positions->count);
    for (uint32_t i = 0; i < positions->count; i++)
        pack_unsigned_entry(pack, positions->items[i].source, positions->items[i].position);
}

/* Left out for a local table. */
static void pack_remote(const struct table_info *table, struct pack *pack)
{
    if (!table->is_remote)
        return;
    pack_text(pack, "remote");
    pack_bool(pack, true);
}

static unsigned count_options(const struct table_options *options)
{
    return options->placement.given + options->policy.given + options->cache_rows.given +
           options->fallback_id.given + options->search_copy.given;
}

/* Those that the rest of a description does not tell. Left out if none was given. */
static void pack_options(const struct table_options *options, struct pack *pack)
{
    if (count_options(options) == 0)
        return;
    pack_text(pack, "options");
    pack_map(pack, count_options(options));
    if (options->placement.given)
        pack_text_entry(pack, "placement", placement_names[options->placement.value]);
    if (options->policy.given)
        pack_text_entry(pack, "policy", policy_names[options->policy.value]);
    if (options->cache_rows.given)
        pack_unsigned_entry(pack, "cache_rows", options->cache_rows.value);
    if (options->fallback_id.given) {
        pack_text(pack, "fallback_id");
        pack_signed(pack, (int64_t)options->fallback_id.value);
    }
    if (options->search_copy.given)
        pack_text_entry(pack, "search_copy", search_copy_names[options->search_copy.value]);
}

static void pack_description(struct server *server, const struct table_info *table,
                             struct pack *pack)
{
    (void)server;
    const bool cached = table->placement == PLACEMENT_CACHED;
    pack_map(pack, 12 + (cached ? 2 : 0) + table->is_remote + table->temporary +
                       (table->host_rows > 0) + table->options.ttl_s.given +
                       table->options.max_rows.given + (table->schema->count > 0) +
                       (count_options(&table->options) > 0));
    pack_unsigned_entry(pack, "rows", table->rows);
    pack_unsigned_entry(pack, "dim", table->dim);
    pack_text_entry(pack, "keys", keys_names[table->sparse + table->keyed]);
    pack_text_entry(pack, "row_type", row_type_names[table->row_type]);
    pack_text_entry(pack, "placement", placement_names[table->placement]);
    pack_text(pack, "labels");
    pack_bool(pack, table->has_labels);
    if (cached) {
        pack_text_entry(pack, "policy", policy_names[table->policy]);
        pack_unsigned_entry(pack, "cache_rows", table->cache_rows);
    }
    pack_text_entry(pack, "search_copy", search_copy_names[table->search_copy]);
    pack_unsigned_entry(pack, "search_copy_rows", table->search_copy_rows);
    pack_unsigned_entry(pack, "search_copy_bytes", table->search_copy_bytes);
    pack_remote(table, pack);
    if (table->temporary) {
        pack_text(pack, "temporary");
        pack_bool(pack, true);
    }
    pack_options(&table->options, pack);
    if (table->schema->count > 0) {
        pack_text(pack, "attributes");
        pack_schema(pack, table->schema);
    }
    if (table->host_rows > 0)
        pack_unsigned_entry(pack, "host_rows", table->host_rows);
    pack_positions(&table->positions, pack);
    if (table->options.ttl_s.given)
        pack_unsigned_entry(pack, "ttl_s", table->options.ttl_s.value);
    if (table->options.max_rows.given)
        pack_unsigned_entry(pack, "max_rows", table->options.max_rows.value);
    pack_unsigned_entry(pack, "version", table->version);
    pack_unsigned_entry(pack, "generation", table->generation);
}

enum {
    DISK_FIGURE_COUNT = 6
};

static void pack_disk_figures(const struct table_info *table, struct pack *pack)
{
    pack_text(pack, "on_disk");
    pack_bool(pack, true);
    pack_unsigned_entry(pack, "disk_bytes", table->disk_bytes);
    pack_unsigned_entry(pack, "disk_held", table->remote[REMOTE_HELD]);
    pack_unsigned_entry(pack, "disk_fetched", table->remote[REMOTE_FETCHED]);
    pack_unsigned_entry(pack, "disk_evictions", table->remote[REMOTE_EVICTIONS]);
    pack_unsigned_entry(pack, "disk_failures", table->remote[REMOTE_FAILURES]);
}

static void pack_counters(struct server *server, const struct table_info *table, struct pack *pack)
{
    const struct traffic_summary traffic =
        traffic_summarise(&server->statistics.traffic, table->name);
    const int figures = table->is_remote ? REMOTE_FIGURE_COUNT : 0;
    pack_map(pack, COUNTER_COUNT + 5 + table->is_remote + figures +
                       (table->on_disk ? DISK_FIGURE_COUNT : 0));
    pack_unsigned_entry(pack, "requests", traffic.requests);
    pack_text(pack, "p50_us");
    pack_real(pack, traffic.p50_us);
    pack_text(pack, "p99_us");
    pack_real(pack, traffic.p99_us);
    for (int counter = 0; counter < COUNTER_COUNT; counter++)
        pack_unsigned_entry(pack, counter_names[counter], table->counters[counter]);
    pack_remote(table, pack);
    for (int figure = 0; figure < figures; figure++)
        pack_unsigned_entry(pack, remote_figure_names[figure], table->remote[figure]);
    if (table->on_disk)
        pack_disk_figures(table, pack);
    pack_unsigned_entry(pack, "host_bytes", table->host_bytes);
    pack_unsigned_entry(pack, "gpu_bytes", table->gpu_bytes);
}

static void pack_each_table(const struct call *call, struct pack *pack,
                            void (*pack_table)(struct server *, const struct table_info *,
                                               struct pack *))
{
    const struct engine_stats *survey = &call->survey;
    pack_text(pack, "tables");
    pack_map(pack, survey->table_count);
    for (size_t i = 0; i < survey->table_count; i++) {
        pack_text(pack, survey->tables[i].name);
        pack_table(call->server, &survey->tables[i], pack);
    }
}

void pack_tables(const struct call *call, struct pack *pack)
{
    pack_map(pack, 1);
    pack_each_table(call, pack, pack_description);
}

static void pack_budget(uint64_t budget, struct pack *pack)
{
    pack_text(pack, "gpu_budget_bytes");
    if (budget == UINT64_MAX)
        pack_nil(pack);
    else
        pack_unsigned(pack, budget);
}

static void pack_each_device(const struct engine_stats *survey, const struct server *server,
                             struct pack *pack)
{
    pack_text(pack, "devices");
    pack_array(pack, survey->device_count);
    for (uint32_t i = 0; i < survey->device_count; i++) {
        const struct device_stats *device = &survey->devices[i];
        pack_map(pack, 6);
        pack_text_entry(pack, "name", device->backend->device);
        pack_unsigned_entry(pack, "requests", device->requests);
        pack_unsigned_entry(pack, "searches", device->searches);
        pack_unsigned_entry(pack, "gpu_bytes", device->gpu_bytes);
        pack_budget(device->gpu_budget, pack);
        pack_unsigned_entry(pack, "gpu_buffer_bytes", server->statistics.buffers.device_bytes[i]);
    }
}

static void pack_memory(const struct engine_stats *survey, struct server *server, struct pack *pack)
{
    pack_text(pack, "memory");
    const struct memory_figures host = host_memory_figures();
    pack_map(pack, 11);
    pack_unsigned_entry(pack, "host_limit_bytes", host.total);
    pack_unsigned_entry(pack, "host_available_bytes", host.available);
    pack_unsigned_entry(pack, "host_refusals", host.refusals);
    pack_unsigned_entry(pack, "host_bytes", survey->host_bytes);
    pack_unsigned_entry(pack, "gpu_bytes", survey->gpu_bytes);
    pack_budget(survey->gpu_budget, pack);
    pack_unsigned_entry(pack, "gpu_scratch_bytes", survey->gpu_scratch_bytes);
    pack_unsigned_entry(pack, "gpu_bookkeeping_bytes", survey->gpu_bookkeeping_bytes);
    pack_unsigned_entry(pack, "host_buffer_bytes",
                        statistics_host_buffer_bytes(&server->statistics));
    pack_unsigned_entry(pack, "gpu_buffer_bytes", server->statistics.buffers.gpu_bytes);
    pack_unsigned_entry(pack, "connection_bytes", server->pool.lent);
}

static void pack_methods(const struct server *server, struct pack *pack)
{
    pack_text(pack, "methods");
    pack_map(pack, method_count);
    for (size_t i = 0; i < method_count; i++) {
        const struct method_stats *stats = &server->statistics.methods[i];
        pack_text(pack, methods[i].name);
        pack_map(pack, 4);
        pack_unsigned_entry(pack, "count", stats->latency.count);
        pack_unsigned_entry(pack, "errors", stats->errors);
        pack_text(pack, "p50_us");
        pack_real(pack, histogram_quantile_us(&stats->latency, 0.5));
        pack_text(pack, "p99_us");
        pack_real(pack, histogram_quantile_us(&stats->latency, 0.99));
    }
}

static void pack_loads(const struct engine_stats *survey, struct pack *pack)
{
    pack_text(pack, "loads");
    pack_map(pack, survey->load_count);
    for (size_t i = 0; i < survey->load_count; i++) {
        pack_text(pack, survey->loads[i].table);
        pack_map(pack, 2);
        pack_unsigned_entry(pack, "rows_done", survey->loads[i].rows_done);
        pack_unsigned_entry(pack, "rows", survey->loads[i].rows);
    }
}

void pack_stats(const struct call *call, struct pack *pack)
{
    struct statistics *statistics = &call->server->statistics;
    pthread_mutex_lock(&statistics->mutex);
    pack_map(pack, 8);
    pack_unsigned_entry(pack, "connections", server_connection_count(call->server));
    pack_unsigned_entry(pack, "tickets", call->survey.tickets);
    pack_unsigned_entry(pack, "buffers", statistics->buffers.count);
    pack_memory(&call->survey, call->server, pack);
    pack_each_device(&call->survey, call->server, pack);
    pack_methods(call->server, pack);
    pack_each_table(call, pack, pack_counters);
    pthread_mutex_unlock(&statistics->mutex);
    pack_loads(&call->survey, pack);
}
