/* The command that shows the daemon's statistics. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "clients/cli/output/grid.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"

#define COUNTER(member)                                                                            \
    {                                                                                              \
#member, offsetof(struct hotrow_table_stats, member)                                       \
    }

struct counter_field {
    const char *name;
    size_t offset;
};

static const struct counter_field counters[] = {
    COUNTER(ids),     COUNTER(unique),    COUNTER(hits),      COUNTER(misses), COUNTER(cpu_routed),
    COUNTER(fetched), COUNTER(evictions), COUNTER(conflicts), COUNTER(locked), COUNTER(invalid),
    COUNTER(missing), COUNTER(expired),   COUNTER(displaced),
};

static const struct counter_field remote_counters[] = {
    COUNTER(remote_held),    COUNTER(remote_lag),      COUNTER(remote_lag_ms),
    COUNTER(remote_pending), COUNTER(remote_fetched),  COUNTER(remote_evictions),
    COUNTER(remote_applied), COUNTER(remote_skipped),  COUNTER(remote_claimed),
    COUNTER(remote_retries), COUNTER(remote_restarts), COUNTER(remote_failures),
};

static const struct counter_field disk_counters[] = {
    COUNTER(disk_bytes),     COUNTER(disk_held),     COUNTER(disk_fetched),
    COUNTER(disk_evictions), COUNTER(disk_failures),
};

#define COUNTERS (sizeof counters / sizeof *counters)
#define REMOTE_COUNTERS (sizeof remote_counters / sizeof *remote_counters)
#define DISK_COUNTERS (sizeof disk_counters / sizeof *disk_counters)

static uint64_t counter_value(const struct hotrow_table_stats *table, struct counter_field counter)
{
    uint64_t value;
    memcpy(&value, (const char *)table + counter.offset, sizeof value);
    return value;
}

static json_t *method_json(const struct hotrow_method_stats *method)
{
    return json_pack("{sosososo}", "count", output_unsigned(method->count), "errors",
                     output_unsigned(method->errors), "p50_us", output_real(method->p50_us),
                     "p99_us", output_real(method->p99_us));
}

static json_t *counters_json(const struct hotrow_table_stats *table)
{
    json_t *object = json_object();
    for (size_t i = 0; i < COUNTERS; i++)
        object = output_set(object, counters[i].name,
                            output_unsigned(counter_value(table, counters[i])));
    if (table->remote)
        object = output_set(object, "remote", json_true());
    for (size_t i = 0; table->remote && i < REMOTE_COUNTERS; i++)
        object = output_set(object, remote_counters[i].name,
                            output_unsigned(counter_value(table, remote_counters[i])));
    if (table->on_disk)
        object = output_set(object, "on_disk", json_true());
    for (size_t i = 0; table->on_disk && i < DISK_COUNTERS; i++)
        object = output_set(object, disk_counters[i].name,
                            output_unsigned(counter_value(table, disk_counters[i])));
    object = output_set(object, "requests", output_unsigned(table->requests));
    object = output_set(object, "p50_us", output_real(table->p50_us));
    object = output_set(object, "p99_us", output_real(table->p99_us));
    object = output_set(object, "host_bytes", output_unsigned(table->host_bytes));
    return output_set(object, "gpu_bytes", output_unsigned(table->gpu_bytes));
}

static json_t *load_json(const struct hotrow_load_stats *load)
{
    return json_pack("{soso}", "rows_done", output_unsigned(load->rows_done), "rows",
                     output_unsigned(load->rows));
}

static json_t *stats_json(const struct hotrow_stats_result *stats)
{
    json_t *methods = json_object();
    json_t *tables = json_object();
    json_t *loads = json_object();
    for (size_t i = 0; i < stats->method_count; i++)
        methods = output_set(methods, stats->methods[i]->name, method_json(stats->methods[i]));
    for (size_t i = 0; i < stats->table_count; i++)
        tables = output_set(tables, stats->tables[i]->name, counters_json(stats->tables[i]));
    for (size_t i = 0; i < stats->load_count; i++)
        loads = output_set(loads, stats->loads[i]->name, load_json(stats->loads[i]));
    return output_set(output_stats(stats, methods, tables), "loads", loads);
}

static void fill_memory(struct grid *grid, const struct hotrow_stats_result *stats)
{
    const struct hotrow_memory_stats *memory = stats->memory;
    grid_titles(grid, "host memory|GPU memory|GPU budget|scratch|bookkeeping");
    grid_right(grid, "%s", text_bytes(memory->host_bytes).text);
    grid_right(grid, "%s", text_bytes(memory->gpu_bytes).text);
    grid_right(grid, "%s",
               memory->gpu_budget_bytes ? text_bytes(memory->gpu_budget_bytes).text : "-");
    grid_right(grid, "%s", text_bytes(memory->gpu_scratch_bytes).text);
    grid_right(grid, "%s", text_bytes(memory->gpu_bookkeeping_bytes).text);
}

/* With one, the memory above is that device's. */
static void fill_devices(struct grid *grid, const struct hotrow_stats_result *stats)
{
    if (stats->device_count < 2)
        return;
    grid_titles(grid, "device|<name|GPU memory|GPU budget|requests|searching");
    for (size_t i = 0; i < stats->device_count; i++) {
        const struct hotrow_device_stats *device = stats->devices[i];
        grid_unsigned(grid, i);
        grid_left(grid, device->name);
        grid_right(grid, "%s", text_bytes(device->gpu_bytes).text);
        grid_right(grid, "%s",
                   device->gpu_budget_bytes ? text_bytes(device->gpu_budget_bytes).text : "-");
        grid_unsigned(grid, device->requests);
        grid_unsigned(grid, device->searches);
        grid_end_row(grid);
    }
}

static void fill_methods(struct grid *grid, const struct hotrow_stats_result *stats)
{
    for (size_t i = 0; i < stats->method_count; i++) {
        const struct hotrow_method_stats *method = stats->methods[i];
        if (method->count == 0)
            continue;
        if (!grid->first)
            grid_titles(grid, "<method|count|errors|p50|p99");
        grid_left(grid, method->name);
        grid_unsigned(grid, method->count);
        grid_unsigned(grid, method->errors);
        grid_right(grid, "%s", text_duration(method->p50_us * 1000).text);
        grid_right(grid, "%s", text_duration(method->p99_us * 1000).text);
        grid_end_row(grid);
    }
}

static void fill_tables(struct grid *grid, const struct hotrow_stats_result *stats)
{
    if (stats->table_count == 0)
        return;
    grid_left(grid, "table");
    for (size_t counter = 0; counter < COUNTERS; counter++)
        grid_right(grid, "%s", counters[counter].name);
    grid_titles(grid, "hit rate");
    for (size_t i = 0; i < stats->table_count; i++) {
        const struct hotrow_table_stats *table = stats->tables[i];
        const double probes = (double)table->hits + (double)table->misses;
        grid_left(grid, table->name);
        for (size_t counter = 0; counter < COUNTERS; counter++)
            grid_unsigned(grid, counter_value(table, counters[counter]));
        grid_right(grid, "%s", text_share(probes > 0 ? (double)table->hits / probes : NAN).text);
        grid_end_row(grid);
    }
}

static void fill_remote_tables(struct grid *grid, const struct hotrow_stats_result *stats)
{
    for (size_t i = 0; i < stats->table_count; i++) {
        if (!stats->tables[i]->remote)
            continue;
        if (!grid->first) {
            grid_left(grid, "remote table");
            for (size_t counter = 0; counter < REMOTE_COUNTERS; counter++)
                grid_right(grid, "%s", remote_counters[counter].name + strlen("remote_"));
            grid_end_row(grid);
        }
        grid_left(grid, stats->tables[i]->name);
        for (size_t counter = 0; counter < REMOTE_COUNTERS; counter++)
            grid_unsigned(grid, counter_value(stats->tables[i], remote_counters[counter]));
        grid_end_row(grid);
    }
}

static void fill_disk_tables(struct grid *grid, const struct hotrow_stats_result *stats)
{
    for (size_t i = 0; i < stats->table_count; i++) {
        const struct hotrow_table_stats *table = stats->tables[i];
        if (!table->on_disk)
            continue;
        if (!grid->first)
            grid_titles(grid, "<table on disk|file|held|fetched|evictions|failures");
        grid_left(grid, table->name);
        grid_right(grid, "%s", text_bytes(table->disk_bytes).text);
        grid_unsigned(grid, table->disk_held);
        grid_unsigned(grid, table->disk_fetched);
        grid_unsigned(grid, table->disk_evictions);
        grid_unsigned(grid, table->disk_failures);
        grid_end_row(grid);
    }
}

static void fill_loads(struct grid *grid, const struct hotrow_stats_result *stats)
{
    if (stats->load_count > 0)
        grid_titles(grid, "<loading|rows done|rows");
    for (size_t i = 0; i < stats->load_count; i++) {
        grid_left(grid, stats->loads[i]->name);
        grid_unsigned(grid, stats->loads[i]->rows_done);
        grid_unsigned(grid, stats->loads[i]->rows);
        grid_end_row(grid);
    }
}

static enum status_code run_stats(struct cli *cli)
{
    static void (*const sections[])(struct grid *, const struct hotrow_stats_result *) = {
        fill_memory,        fill_devices,     fill_methods, fill_tables,
        fill_remote_tables, fill_disk_tables, fill_loads};
    TRY_CALL(cli, hotrow_stats(cli->client, &cli->reply));
    const struct hotrow_stats_result *stats = cli->reply->stats;
    if (cli->json)
        return output_json(cli, stats_json(stats));
    for (size_t i = 0; i < sizeof sections / sizeof *sections; i++) {
        struct grid grid = {0};
        sections[i](&grid, stats);
        const bool filled = grid.first != NULL;
        TRY(grid_print(cli, &grid));
        if (filled)
            putchar('\n');
    }
    return output_summary(cli, "%" PRIu64 " connection%s and %" PRIu64 " ticket%s; answered",
                          stats->connections, text_plural(stats->connections), stats->tickets,
                          text_plural(stats->tickets));
}

const struct cli_command command_stats = {
    .name = "stats",
    .usage = "",
    .summary = "Show memory, latency by method, and each table's counters",
    .examples = "  hotrow stats\n"
                "  hotrow stats --json\n",
    .run = run_stats,
};
