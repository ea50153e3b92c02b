/* The daemon's tables: made and filled for the load, or a user's, which is only described here. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "clients/cli/loadtest/generator/cleaner.h"
#include "clients/cli/loadtest/generator/target.h"
#include "common/base/half.h"

#define FILL_VALUES (UINT64_C(1) << 18) /* in one update */

#define call(load, code) load_call(load, (load)->client, code, status)

static enum status_code check_trace(const struct load_plan *plan, struct status *status)
{
    for (size_t i = 0; i < plan->trace_count; i++)
        if (plan->trace[i] != -1 && (uint64_t)plan->trace[i] >= plan->rows)
            return status_fail(status, STATUS_BAD_REQUEST,
                               "trace[%zu] is %" PRId64 ", but table \"%s\" has ids 0 to %" PRIu64,
                               i, plan->trace[i], plan->table, plan->rows - 1);
    return STATUS_OK;
}

static enum status_code take_description(struct load_plan *plan, const struct hotrow_table *table,
                                         struct status *status)
{
    const bool takes_ids =
        plan->mix[LOAD_LOOKUP] || plan->mix[LOAD_PREFETCH] || plan->mix[LOAD_UPDATE];
    plan->rows = table->rows;
    plan->dim = table->dim;
    plan->options = (struct hotrow_table_options){.row_type = table->row_type};
    if (table->rows == 0)
        return status_fail(status, STATUS_BAD_REQUEST, "table \"%s\" is empty", plan->table);
    if (strcmp(table->keys, "dense") == 0)
        return check_trace(plan, status);
    if (takes_ids && plan->draw != LOAD_TRACE)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "table \"%s\" is sparse, so its ids must come from a trace",
                           plan->table);
    return STATUS_OK;
}

static enum status_code describe(struct load *load, struct status *status)
{
    TRY(call(load, hotrow_tables(load->client, &load->listing)));
    const struct hotrow_tables_result *listing = load->listing->tables;
    for (size_t i = 0; i < listing->table_count; i++)
        if (strcmp(listing->tables[i]->name, load->plan.table) == 0)
            return take_description(&load->plan, listing->tables[i], status);
    return load_fail(load, HOTROW_NOT_FOUND, status, "there is no table \"%s\"", load->plan.table);
}

static enum status_code create(struct load *load, struct load_table *table, struct status *status)
{
    const struct hotrow_create_args args = {.table = table->name,
                                            .dim = load->plan.dim,
                                            .rows = table->rows,
                                            .options = load->plan.options};
    struct hotrow_reply *reply;
    const enum hotrow_code code = hotrow_create(load->client, &args, &reply);
    /* The daemon may yet make a table that was not answered for. */
    table->made = code == HOTROW_OK || code == HOTROW_TIMED_OUT ? table->rows : 0;
    TRY(call(load, code));
    table->generation = reply->write->generation;
    hotrow_reply_free(reply);
    return STATUS_OK;
}

struct filler {
    uint64_t rows; /* in one update */
    int64_t *ids;
    uint16_t *values; /* bfloat16 */
    float *row;
    uint64_t call; /* open while the next update is generated */
    uint64_t done;
    uint64_t total;
};

static enum status_code await_update(struct load *load, struct filler *filler,
                                     struct status *status)
{
    const uint64_t open = filler->call;
    filler->call = 0;
    return open ? call(load, hotrow_wait(load->client, open, (int)load->plan.timeout_ms, NULL))
                : STATUS_OK;
}

static enum status_code fill_rows(struct load *load, const struct load_table *table, uint64_t first,
                                  struct filler *filler, struct status *status)
{
    const uint64_t dim = load->plan.dim;
    const uint64_t count = MIN(filler->rows, table->rows - first);
    for (uint64_t i = 0; i < count; i++) {
        filler->ids[i] = (int64_t)(first + i);
        truth_read(&table->truth, filler->ids[i], 0, filler->row);
        for (uint64_t column = 0; column < dim; column++)
            filler->values[i * dim + column] = (uint16_t)(float_bits(filler->row[column]) >> 16);
    }
    const struct hotrow_update_args args = {
        .table = table->name,
        .if_generation = table->generation,
        .ids = hotrow_vector(HOTROW_INT64, filler->ids, count),
        .values = hotrow_matrix(HOTROW_BFLOAT16, filler->values, count, dim)};
    TRY(await_update(load, filler, status));
    TRY(call(load, hotrow_send_update(load->client, &args, &filler->call)));
    filler->done += count;
    return load_report(load, "filling", (double)filler->done / (double)filler->total, status);
}

static enum status_code fill(struct load *load, struct status *status)
{
    struct filler filler = {.rows = FILL_VALUES / MAX(load->plan.dim, 16)};
    filler.rows = MIN(filler.rows, MAX(load->hello->hello->limits->ids, 1));
    filler.ids = arena_alloc(&load->arena, filler.rows, sizeof *filler.ids);
    filler.values = arena_alloc(&load->arena, FILL_VALUES, sizeof *filler.values);
    filler.row = arena_alloc(&load->arena, load->plan.dim, sizeof *filler.row);
    if (!filler.ids || !filler.values || !filler.row)
        return load_no_memory(status, "rows");
    for (uint32_t i = 0; i < load->table_count; i++)
        filler.total += load->tables[i].rows;
    for (uint32_t i = 0; i < load->table_count; i++)
        for (uint64_t first = 0; first < load->tables[i].rows; first += filler.rows)
            TRY(fill_rows(load, &load->tables[i], first, &filler, status));
    return await_update(load, &filler, status);
}

static enum status_code make_all(struct load *load, struct status *status)
{
    for (uint32_t i = 0; i < load->table_count; i++)
        TRY(create(load, &load->tables[i], status));
    return fill(load, status);
}

/* Before a table is filled for nothing. A daemon that lists no devices has one. */
static enum status_code check_device(const struct load *load, struct status *status)
{
    const size_t count = MAX(load->hello->hello->device_count, 1);
    if (!load->plan.has_device || load->plan.device < count)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_REQUEST,
                       "--device is %" PRIu64 ", but the daemon has %zu device%s, numbered from 0",
                       load->plan.device, count, count == 1 ? "" : "s");
}

enum status_code tables_prepare(struct load *load, struct status *status)
{
    TRY(load_connect(load, &load->client, status));
    TRY(call(load, hotrow_hello(load->client, &load->hello)));
    TRY(check_device(load, status));
    if (load->plan.table)
        TRY(describe(load, status));
    TRY(plan_lay_out(load, status));
    if (load->plan.table)
        return load->plan.verify ? copy_rows_to_check(load, status) : STATUS_OK;
    if (load->plan.cleaner)
        TRY(cleaner_start(load, status));
    return make_all(load, status);
}

/* A time-out may have cost the first connection. One that works is kept, since the daemon may have
 * no room for another. */
static enum status_code drop_all(struct load *load, struct status *status)
{
    const enum hotrow_code answer = hotrow_hello(load->client, NULL);
    if (answer == HOTROW_DISCONNECTED) {
        hotrow_close(load->client);
        TRY(load_connect(load, &load->client, status));
    } else {
        TRY(call(load, answer));
    }
    for (uint32_t i = 0; i < load->table_count && load->tables[i].made; i++) {
        const struct hotrow_drop_args args = {.table = load->tables[i].name,
                                              .if_generation = load->tables[i].generation};
        const enum hotrow_code code = hotrow_drop(load->client, &args, NULL);
        if (code != HOTROW_NOT_FOUND)
            TRY(call(load, code));
    }
    return STATUS_OK;
}

enum status_code tables_clean(struct load *load, struct status *status)
{
    if (drop_all(load, status) == STATUS_OK)
        return STATUS_OK;
    return status_prefix(status, "tables named " LOAD_PREFIX "/%s/* may be left: ", load->tag);
}

enum status_code tables_renew(struct load *load, struct status *status)
{
    if (load->plan.table)
        return STATUS_OK;
    TRY(drop_all(load, status));
    struct load_table *first = &load->tables[0];
    first->truth.version = 0;
    for (uint64_t row = 0; first->truth.rows && row < first->rows; row++)
        first->truth.rows[row] = (struct truth_row){0};
    return make_all(load, status);
}

enum status_code tables_count(struct load *load, struct load_counters *counters,
                              struct status *status)
{
    struct hotrow_reply *reply;
    TRY(call(load, hotrow_stats(load->client, &reply)));
    *counters = (struct load_counters){0};
    for (size_t i = 0; i < reply->stats->table_count; i++) {
        const struct hotrow_table_stats *table = reply->stats->tables[i];
        for (uint32_t own = 0; own < load->table_count; own++) {
            if (strcmp(table->name, load->tables[own].name) != 0)
                continue;
            counters->hits += table->hits;
            counters->misses += table->misses;
            counters->cpu_routed += table->cpu_routed;
        }
    }
    hotrow_reply_free(reply);
    return STATUS_OK;
}
