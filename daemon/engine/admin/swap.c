#include "daemon/engine/admin/swap.h"

#include <stdlib.h>

#include "daemon/engine/cache/warm.h"
#include "daemon/engine/cache/warm_held.h"
#include "daemon/engine/write/carry.h"
#include "daemon/engine/write/sweep.h"
#include "daemon/store/inherit.h"
#include "daemon/store/write/expiry.h"

/* So little is caught up with while writes are paused. */
#define SHORT_BACKLOG_BYTES (UINT64_C(256) << 10)

/* A temporary table is not stored. */
static struct state *state_for(const struct lane *lane, const struct table *table)
{
    return table_is_temporary(table) ? NULL : lane->context->state;
}

/* In a shared cache the old table still needs its lines, or at least the hotter half of them. */
static uint64_t room_beside_old(const struct building *building, uint32_t device, uint64_t hot)
{
    const uint64_t lines = table_for_lookups(building->table)->residencies[device].cache_rows;
    if (building->table->options.cache_rows.given || building->old->options.cache_rows.given)
        return hot;
    return min_u64(hot, max_u64(lines - min_u64(hot, lines), hot / 2));
}

enum status_code swap_commit(struct lane *lane, struct building *building, struct table_info *info,
                             struct status *status)
{
    struct table *table = table_for_lookups(building->table);
    struct hot_ids hot[DEVICE_LIMIT] = {0};
    const bool warms = building->old && table->cached;
    for (uint32_t i = 0; warms && i < table->residency_count; i++) {
        hot[i] = warm_list(lane, building->old, &table->residencies[i]);
        warm_cache(lane, &table->residencies[i],
                   (struct hot_ids){hot[i].ids, room_beside_old(building, i, hot[i].count)});
    }
    const enum status_code code = build_commit(lane->store, building, info, status);
    for (uint32_t i = 0; i < table->residency_count; i++) {
        /* A shared cache has now got the old table's lines, or has shrunk by as many. */
        if (code == STATUS_OK && !table->options.cache_rows.given)
            warm_cache(lane, &table->residencies[i], hot[i]);
        free(hot[i].ids);
    }
    return code;
}

static void finish(struct lane *lane, struct building *building, struct new_table *made)
{
    state_end_draft(lane->context->state, &made->draft);
    build_end(building);
}

static void take_limits(struct table *table, const struct table_options *options)
{
    table->options.ttl_s = options->ttl_s;
    table->options.max_rows = options->max_rows;
}

/* A row that was there for a carried write must be there when that is applied. In a copy, one that
 * was not must not. */
static enum status_code prepare(struct lane *lane, const struct build *build, bool copies,
                                const struct carry *carry, struct building *building,
                                struct new_table *made, struct status *status)
{
    TRY(build_begin(lane->store, &lane->streams, build, building, status));
    made->table = building->table;
    if (copies)
        take_limits(made->table, &building->old->options);
    if (copies && building->old->host.order.kept)
        made->table->expiry.clock = building->old->expiry.clock;
    enum status_code code =
        expiry_enforce(lane->store, &lane->streams, made->table,
                       carry ? carry_begun_ns(carry) : table_clock_uptime(), status);
    if (code == STATUS_OK && build->file)
        code = state_write_draft(state_for(lane, made->table), made->table, &made->draft, status);
    if (code != STATUS_OK) {
        build_abandon(lane->store, building);
        finish(lane, building, made);
    }
    return code;
}

struct swap {
    struct lane *lane;
    const struct swap_steps *steps;
    struct carry *carry;
    struct building building;
    struct new_table made;
};

static bool is_copy(const struct swap *swap)
{
    return swap->steps && swap->steps->is_copy;
}

static void begin_log(struct swap *swap)
{
    struct table *table = swap->made.table;
    if (table->generation != 0)
        return;
    store_give_generation(swap->lane->store, table);
    state_log_onto_draft(swap->lane->context->state, table, &swap->made.draft);
}

static enum status_code catch_up(struct swap *swap, struct status *status)
{
    if (carry_backlog(swap->carry) > 0)
        begin_log(swap);
    return carry_apply(swap->lane, swap->carry, swap->made.table, status);
}

/* The rows that have gone under the old limits are logged, so that no start brings them back. */
static enum status_code change_limits(struct swap *swap, struct status *status)
{
    struct lane *lane = swap->lane;
    struct table *table = swap->made.table;
    TRY(expiry_enforce(lane->store, &lane->streams, table, table_clock_uptime(), status));
    const struct table_options wanted =
        inherit_options(swap->building.old, swap->building.build->options);
    take_limits(table, &wanted);
    begin_log(swap);
    return sweep_new_table(lane, table, status);
}

/* Stops once it gains no more on the writers, who then have to wait for the rest. */
static enum status_code catch_up_ahead(struct swap *swap, struct status *status)
{
    uint64_t backlog = carry_backlog(swap->carry);
    for (uint64_t before = UINT64_MAX; backlog > SHORT_BACKLOG_BYTES && backlog < before;) {
        TRY(catch_up(swap, status));
        before = backlog;
        backlog = carry_backlog(swap->carry);
    }
    return STATUS_OK;
}

/* This may take minutes, so the carried writes are not left to pile up. */
static enum status_code warm_held_table(struct swap *swap, struct status *status)
{
    if (!swap->building.old || !swap->made.table->held)
        return STATUS_OK;
    struct warming *warming = warm_held_begin(swap->lane, swap->made.table, swap->building.old);
    enum status_code code = STATUS_OK;
    while (code == STATUS_OK && warm_held_step(swap->lane, warming))
        if (swap->carry && carry_backlog(swap->carry) > SHORT_BACKLOG_BYTES)
            code = catch_up(swap, status);
    warm_held_end(warming);
    return code;
}

static enum status_code catch_up_wholly(void *context, struct status *status)
{
    struct swap *swap = context;
    struct table *table = swap->made.table;
    const struct row_storing_ops *storing = table->home->storing;
    if (storing)
        storing->defer(table, true);
    const enum status_code code = catch_up(swap, status);
    if (storing)
        storing->defer(table, false);
    TRY(code);
    if (is_copy(swap) && table->host.order.kept)
        TRY(change_limits(swap, status));
    swap->made.draft.last_version = table->version;
    store_stamp(swap->lane->store, table, swap->building.old);
    return STATUS_OK;
}

static enum status_code record(void *context, struct status *status)
{
    const struct swap *swap = context;
    const struct swap_steps *steps = swap->steps;
    TRY(expiry_enforce(swap->lane->store, &swap->lane->streams, swap->made.table,
                       table_clock_uptime(), status));
    if (steps)
        TRY(steps->switching(steps->context, swap->made.draft.last_version > 0, status));
    return state_commit_tables(state_for(swap->lane, swap->made.table), &swap->made, 1,
                               steps ? steps->source : NULL, status);
}

enum status_code swap_in(struct lane *lane, const struct build *build,
                         const struct swap_steps *steps, struct carry *carry,
                         struct table_info *info, struct status *status)
{
    struct swap swap = {
        .lane = lane, .steps = steps, .carry = build->owner == OWNER_PUBLIC ? carry : NULL};
    TRY(prepare(lane, build, is_copy(&swap), swap.carry, &swap.building, &swap.made, status));
    swap.building.catch_up = swap.carry ? catch_up_wholly : NULL;
    swap.building.record = record;
    swap.building.context = &swap;
    enum status_code code = steps ? steps->built(steps->context, status) : STATUS_OK;
    if (code == STATUS_OK)
        code = warm_held_table(&swap, status);
    if (code == STATUS_OK && swap.carry)
        code = catch_up_ahead(&swap, status);
    if (code == STATUS_OK)
        code = swap_commit(lane, &swap.building, info, status);
    else
        build_abandon(lane->store, &swap.building);
    finish(lane, &swap.building, &swap.made);
    return code;
}

/* They replace none, so nothing can fail once they are stored. */
static enum status_code commit_all(struct lane *lane, struct building *buildings,
                                   const struct new_table *made, size_t count,
                                   struct table_info *infos, struct status *status)
{
    struct store *store = lane->store;
    store_pause_writes(store);
    for (size_t i = 0; i < count; i++)
        store_stamp(store, made[i].table, NULL);
    const enum status_code code =
        state_commit_tables(state_for(lane, made->table), made, count, NULL, status);
    for (size_t i = 0; i < count && code == STATUS_OK; i++) {
        store_settle(store, &buildings[i].reservation, made[i].table, NULL);
        table_describe(made[i].table, &infos[i]);
    }
    store_resume_writes(store);
    return code;
}

enum status_code swap_in_all(struct lane *lane, const struct build *builds, size_t count,
                             struct table_info *infos, struct status *status)
{
    struct building *buildings = calloc(count, sizeof *buildings + sizeof(struct new_table));
    if (!buildings)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate %zu tables", count);
    struct new_table *made = (struct new_table *)(buildings + count);
    size_t ready = 0;
    while (ready < count && prepare(lane, &builds[ready], false, NULL, &buildings[ready],
                                    &made[ready], status) == STATUS_OK)
        ready++;
    const enum status_code code =
        ready < count ? status->code : commit_all(lane, buildings, made, count, infos, status);
    for (size_t i = 0; i < ready; i++) {
        if (code != STATUS_OK)
            build_abandon(lane->store, &buildings[i]);
        finish(lane, &buildings[i], &made[i]);
    }
    free(buildings);
    return code;
}
