#include "tests/support/engine/inspect.h"

#include "daemon/durable/catalogue.h"
#include "daemon/engine/lane.h"
#include "daemon/store/disk/disk_table.h"

uint64_t inspect_checkpoint_count(struct engine *engine)
{
    const struct state *state = engine_context(engine)->state;
    return state ? state->checkpoint_count : 0;
}

struct stream *inspect_lookup_stream(struct engine *engine)
{
    return engine_context(engine)->lanes[LANE_LOOKUP].stream;
}

struct stream *inspect_topk_stream(struct engine *engine)
{
    return engine_context(engine)->lanes[LANE_TOPK].stream;
}

const void *inspect_host_rows(struct engine *engine, const char *name)
{
    struct store *store = engine_context(engine)->store;
    struct table *table;
    struct status status;
    if (store_find(store, OWNER_PUBLIC, name, (struct optional){0}, &table, &status) != STATUS_OK)
        return NULL;
    struct pages *rows = &table->host.columns[COLUMN_ROWS];
    const bool pinned = pages_pin(rows, store->backend, NULL, &status) == STATUS_OK;
    const void *base = pinned ? rows->base : NULL;
    table_release(table);
    return base;
}

bool inspect_rows_in_pieces(struct engine *engine, const char *name)
{
    struct table *table;
    if (store_find(engine_context(engine)->store, OWNER_PUBLIC, name, (struct optional){0}, &table,
                   &(struct status){0}) != STATUS_OK)
        return false;
    const bool in_pieces = table->host.columns[COLUMN_ROWS].in_pieces;
    table_release(table);
    return in_pieces;
}

struct table *inspect_table(struct engine *engine, const char *name)
{
    struct table *table;
    if (store_find(engine_context(engine)->store, OWNER_PUBLIC, name, (struct optional){0}, &table,
                   &(struct status){0}) != STATUS_OK)
        return NULL;
    table_release(table);
    return table;
}

uint64_t inspect_disk_pins(struct engine *engine, const char *name)
{
    struct table *table;
    if (store_find(engine_context(engine)->store, OWNER_PUBLIC, name, (struct optional){0}, &table,
                   &(struct status){0}) != STATUS_OK)
        return 0;
    const uint64_t pins = table->disk->users - 1;
    table_release(table);
    return pins;
}

struct stage_times inspect_stage_times(struct engine *engine)
{
    const struct lane_context *context = engine_context(engine);
    return (struct stage_times){context->probe_ns, context->fetch_ns, context->finish_ns};
}

void inspect_set_bulk_bytes(struct engine *engine, uint64_t bytes)
{
    engine_context(engine)->bulk_bytes = bytes;
}
