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

/* A new table, and what the state directory is to keep of it. */
struct keeping {
    struct building building;
    struct state *state;
    const struct source_record *source;
    struct draft draft;
};

static enum status_code record(void *context, struct table *table, struct status *status)
{
    const struct keeping *keeping = context;
    return state_commit_table(keeping->state, table, &keeping->draft, keeping->source, status);
}

static void finish(struct keeping *keeping)
{
    state_end_draft(keeping->state, &keeping->draft);
    build_end(&keeping->building);
}

static enum status_code prepare(struct lane *lane, const struct build *build,
                                struct keeping *keeping, struct status *status)
{
    struct building *building = &keeping->building;
    keeping->state = lane->context->state;
    TRY(build_begin(lane->store, lane->stream, build, building, status));
    building->record = record;
    building->context = keeping;
    const enum status_code code =
        build->file ? state_write_draft(keeping->state, building->table, &keeping->draft, status)
                    : STATUS_OK;
    if (code != STATUS_OK) {
        build_abandon(lane->store, building);
        finish(keeping);
    }
    return code;
}

enum status_code swap_in(struct lane *lane, const struct build *build,
                         const struct source_record *source, struct table_info *info,
                         struct status *status)
{
    struct keeping keeping = {.source = source};
    TRY(prepare(lane, build, &keeping, status));
    const enum status_code code = warm_and_commit(lane, &keeping.building, info, status);
    finish(&keeping);
    return code;
}

enum status_code swap_in_all(struct lane *lane, const struct build *builds, size_t count,
                             struct table_info *infos, struct status *status)
{
    struct keeping *keepings = calloc(count, sizeof *keepings);
    if (!keepings)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate %zu tables", count);
    enum status_code code = STATUS_OK;
    size_t ready = 0;
    while (ready < count &&
           (code = prepare(lane, &builds[ready], &keepings[ready], status)) == STATUS_OK)
        ready++;
    for (size_t i = 0; i < ready; i++) {
        if (code != STATUS_OK)
            build_abandon(lane->store, &keepings[i].building);
        else if ((code = warm_and_commit(lane, &keepings[i].building, &infos[i], status)) !=
                     STATUS_OK &&
                 i > 0)
            status_prefix(status, "after %zu of its %zu tables were loaded: ", i, count);
        finish(&keepings[i]);
    }
    free(keepings);
    return code;
}
