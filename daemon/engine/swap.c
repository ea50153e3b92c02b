#include "daemon/engine/swap.h"

#include <stdlib.h>

#include "daemon/engine/warm.h"

/* In a shared cache the old table still needs its lines, or at least the hotter half of them. */
static uint64_t room_beside_old(const struct building *building, uint64_t hot)
{
    const uint64_t lines = building->table->shown_cache_rows;
    if (building->table->options.cache_rows.given || building->old->options.cache_rows.given)
        return hot;
    return min_u64(hot, max_u64(lines - min_u64(hot, lines), hot / 2));
}

/* A cold cache is only slower, so the swap goes on. */
static void tolerate(const struct table *table, enum status_code code, const struct status *status)
{
    if (code != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot warm its cache: %s", table->name,
                  status->message);
}

static enum status_code warm_and_commit(struct lane *lane, struct building *building,
                                        struct table_info *info, struct status *status)
{
    struct table *table = building->table;
    struct status warming;
    struct hot_ids hot = {0};
    uint64_t early = 0;
    if (building->old && table->cached) {
        const uint64_t lines = table->shown_cache_rows;
        tolerate(table, hot_list(lane->store, lane->stream, building->old, lines, &hot, &warming),
                 &warming);
        early = room_beside_old(building, hot.count);
        tolerate(table, warm_cache(lane, table, (struct hot_ids){hot.ids, early}, &warming),
                 &warming);
    }
    const enum status_code code = build_commit(lane->store, building, info, status);
    /* A shared cache has now got the old table's lines, or has shrunk by as many. */
    if (code == STATUS_OK && !table->options.cache_rows.given)
        tolerate(table, warm_cache(lane, table, hot, &warming), &warming);
    free(hot.ids);
    return code;
}

/* What the state directory is to keep of a new table. */
struct keeping {
    struct state *state;
    const struct source_record *source;
    struct draft draft;
};

static enum status_code record(void *context, struct table *table, struct status *status)
{
    const struct keeping *keeping = context;
    return state_commit_table(keeping->state, table, &keeping->draft, keeping->source, status);
}

enum status_code swap_in(struct lane *lane, const struct build *build,
                         const struct source_record *source, struct table_info *info,
                         struct status *status)
{
    struct building building;
    struct keeping keeping = {.state = lane->context->state, .source = source};
    TRY(build_begin(lane->store, lane->stream, build, &building, status));
    building.record = record;
    building.context = &keeping;
    enum status_code code =
        build->file ? state_write_draft(keeping.state, building.table, &keeping.draft, status)
                    : STATUS_OK;
    if (code == STATUS_OK)
        code = warm_and_commit(lane, &building, info, status);
    else
        build_abandon(lane->store, &building);
    state_end_draft(keeping.state, &keeping.draft);
    build_end(&building);
    return code;
}
