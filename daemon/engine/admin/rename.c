/* rename: all the names move at once, or none.
 *
 * The new names are reserved, and each temporary table gets its checkpoint, while everything serves
 * on. Then writes are paused, the tables are found again, one commit goes to disk, and the names
 * change. Lookups and tickets follow the name; searches finish on the table that they have found.
 * A table that has been replaced is freed after them. */
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/admin/upload.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/write/carry.h"
#include "daemon/store/build.h"

/* The arrays have an entry for each renaming. A move holds references to its tables. */
struct rename {
    struct lane *lane;
    struct request *request;
    const struct renaming *renamings; /* sorted by `from` */
    size_t count;
    struct reservation *reservations;
    size_t reserved;
    struct move *moves;
    struct draft *drafts;
    struct table_info *infos;
};

static int compare_from(const void *left, const void *right)
{
    return strcmp(((const struct renaming *)left)->from, ((const struct renaming *)right)->from);
}

static int compare_to(const void *left, const void *right)
{
    return strcmp(((const struct renaming *)left)->to, ((const struct renaming *)right)->to);
}

static enum status_code check_names(struct renaming *renamings, size_t count, struct status *status)
{
    for (size_t i = 0; i < count; i++)
        if (store_check_name(renamings[i].from, status) != STATUS_OK ||
            store_check_name(renamings[i].to, status) != STATUS_OK)
            return status_prefix(status, "tables, entry %zu: ", i);
    qsort(renamings, count, sizeof *renamings, compare_to);
    for (size_t i = 1; i < count; i++)
        if (compare_to(&renamings[i - 1], &renamings[i]) == 0)
            return status_fail(status, STATUS_BAD_REQUEST,
                               "tables gives the name \"%s\" to two tables", renamings[i].to);
    qsort(renamings, count, sizeof *renamings, compare_from);
    for (size_t i = 1; i < count; i++)
        if (compare_from(&renamings[i - 1], &renamings[i]) == 0)
            return status_fail(status, STATUS_BAD_REQUEST, "tables has \"%s\" twice",
                               renamings[i].from);
    return STATUS_OK;
}

static enum status_code open_rename(struct rename *rename)
{
    const struct renaming_list list = rename->request->args.rename.tables;
    struct status *status = &rename->request->status;
    struct arena *arena = &rename->request->arena;
    if (list.count == 0)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "tables is required, with at least one entry");
    if (list.count > rename->lane->store->table_limit)
        return status_fail(status, STATUS_TOO_LARGE, "tables has %zu entries, but the limit is %zu",
                           list.count, rename->lane->store->table_limit);
    struct renaming *renamings = arena_alloc(arena, list.count, sizeof *renamings);
    rename->reservations = arena_zeroed(arena, list.count, sizeof *rename->reservations);
    rename->moves = arena_zeroed(arena, list.count, sizeof *rename->moves);
    rename->drafts = arena_zeroed(arena, list.count, sizeof *rename->drafts);
    rename->infos = arena_alloc(arena, list.count, sizeof *rename->infos);
    if (!renamings || !rename->reservations || !rename->moves || !rename->drafts || !rename->infos)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot list %zu tables", list.count);
    memcpy(renamings, list.items, list.count * sizeof *renamings);
    rename->renamings = renamings;
    rename->count = list.count;
    return check_names(renamings, list.count, status);
}

static void release_moves(struct rename *rename)
{
    for (struct move *move = rename->moves; move < rename->moves + rename->count; move++) {
        table_release(move->table);
        table_release(move->replaced);
        *move = (struct move){0};
    }
}

static enum status_code refuse_remote(const struct table *table, struct status *status)
{
    return status_fail(status, STATUS_BAD_REQUEST,
                       "table \"%s\" is remote, and its name is the one that it has in its store",
                       table->name);
}

static enum status_code find_source(struct rename *rename, size_t which)
{
    struct status *status = &rename->request->status;
    struct table **table = &rename->moves[which].table;
    TRY(store_find(rename->lane->store, request_owner(rename->request),
                   rename->renamings[which].from, (struct optional){0}, table, status));
    if ((*table)->options.once_renamed.remote)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "table \"%s\" is to be remote, and the store takes one table at a time: "
                           "rename it alone",
                           (*table)->name);
    return (*table)->options.remote ? refuse_remote(*table, status) : STATUS_OK;
}

static bool is_moving(const struct rename *rename, const struct table *table)
{
    const struct renaming *renaming =
        bsearch(&(struct renaming){.from = table->name}, rename->renamings, rename->count,
                sizeof *renaming, compare_from);
    return renaming && rename->moves[renaming - rename->renamings].table == table;
}

static enum status_code plan_move(struct rename *rename, size_t which)
{
    struct store *store = rename->lane->store;
    struct status *status = &rename->request->status;
    struct move *move = &rename->moves[which];
    const char *name = rename->renamings[which].to;
    struct table *old = NULL;
    store_find(store, OWNER_PUBLIC, name, (struct optional){0}, &old, &(struct status){0});
    move->version = store_next_version(store, move->table, old);
    if (old && !is_moving(rename, old))
        move->replaced = old;
    else
        table_release(old);
    if (move->replaced && !rename->request->args.rename.replace)
        return status_fail(status, STATUS_EXISTS, "table \"%s\" exists already", name);
    return move->replaced && move->replaced->options.remote ? refuse_remote(move->replaced, status)
                                                            : STATUS_OK;
}

/* The plan holds for as long as writes are paused. */
static enum status_code plan(struct rename *rename)
{
    release_moves(rename);
    for (size_t i = 0; i < rename->count; i++)
        TRY(find_source(rename, i));
    for (size_t i = 0; i < rename->count; i++)
        TRY(plan_move(rename, i));
    return STATUS_OK;
}

static enum status_code reserve_names(struct rename *rename)
{
    for (; rename->reserved < rename->count; rename->reserved++) {
        struct reservation *reservation = &rename->reservations[rename->reserved];
        *reservation = (struct reservation){.name = rename->renamings[rename->reserved].to,
                                            .kind = RESERVATION_RENAME,
                                            .replaces = true};
        TRY(store_reserve(rename->lane->store, reservation, &rename->request->status));
    }
    return STATUS_OK;
}

/* Only its own connection can write to a temporary table, and that waits for the rename. */
static enum status_code write_drafts(struct rename *rename)
{
    for (size_t i = 0; i < rename->count; i++)
        if (table_is_temporary(rename->moves[i].table))
            TRY(state_write_draft(rename->lane->context->state, rename->moves[i].table,
                                  &rename->drafts[i], &rename->request->status));
    return STATUS_OK;
}

static enum status_code keep_names(struct rename *rename)
{
    for (size_t i = 0; i < rename->count; i++) {
        struct move *move = &rename->moves[i];
        move->name = table_keep_name(move->table, rename->renamings[i].to);
        if (!move->name)
            return status_fail(&rename->request->status, STATUS_OUT_OF_MEMORY,
                               "cannot allocate the names");
    }
    return STATUS_OK;
}

/* Writes that wait for a swap stay only with a table that keeps its name. */
static void forget_carried(struct carries *carries, const struct move *move)
{
    const bool public = !table_is_temporary(move->table);
    if (public && move->name == move->table->name)
        return;
    if (public)
        carry_forget(carries, move->table->name);
    carry_forget(carries, move->name);
}

static enum status_code switch_names(struct rename *rename)
{
    struct lane_context *context = rename->lane->context;
    TRY(plan(rename));
    TRY(keep_names(rename));
    TRY(state_commit_rename(context->state, rename->moves, rename->drafts, rename->count,
                            &rename->request->status));
    for (size_t i = 0; i < rename->count; i++)
        forget_carried(context->carries, &rename->moves[i]);
    store_rename(context->store, rename->moves, rename->count);
    for (size_t i = 0; i < rename->count; i++)
        table_describe(rename->moves[i].table, &rename->infos[i]);
    return STATUS_OK;
}

static enum status_code move_tables(struct rename *rename)
{
    struct store *store = rename->lane->store;
    TRY(open_rename(rename));
    TRY(plan(rename));
    TRY(reserve_names(rename));
    for (size_t i = 0; i < rename->count; i++)
        attachments_prepare_early(store, rename->moves[i].table, rename->renamings[i].to);
    TRY(write_drafts(rename));
    store_pause_writes(store);
    const enum status_code code = switch_names(rename);
    store_resume_writes(store);
    return code;
}

static void conclude(struct rename *rename)
{
    struct store *store = rename->lane->store;
    struct write_result *result = &rename->request->result.write;
    *result = (struct write_result){.tables = rename->infos, .table_count = rename->count};
    for (size_t i = 0; i < rename->count; i++) {
        struct table *replaced = rename->moves[i].replaced;
        result->dim = max_u64(result->dim, rename->infos[i].dim);
        log_write(LOG_LEVEL_INFO, "table \"%s\" is now \"%s\"%s", rename->renamings[i].from,
                  rename->renamings[i].to, replaced ? ", in the place of another" : "");
        if (replaced) {
            store_retire(replaced);
            store_free_host(store, replaced);
        }
    }
}

static enum status_code run_rename(struct lane *lane, struct request *request)
{
    struct rename rename = {.lane = lane, .request = request};
    const enum status_code code = move_tables(&rename);
    while (rename.reserved > 0)
        store_settle(lane->store, &rename.reservations[--rename.reserved], NULL, NULL);
    for (size_t i = rename.count; i-- > 0;)
        state_end_draft(lane->context->state, &rename.drafts[i]);
    if (code == STATUS_OK)
        conclude(&rename);
    if (rename.count > 0)
        release_moves(&rename);
    return code;
}

void rename_serve(struct lane *lane, struct request *request)
{
    if (!upload_takes_rename(lane, request))
        request_finish(request, run_rename(lane, request));
}
