/* A rename is one commit. A stored table keeps its checkpoint and its log, which are filed by
 * generation, and gets a record under the new name. A temporary one is stored for the first time.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/disk.h"
#include "daemon/durable/catalogue.h"
#include "daemon/durable/files/write_record.h"

/* The arrays have room for every move. */
struct renaming_commit {
    struct exchange exchange;
    struct stored_table **removed;
    struct change *extra;
    struct jump *jumps;
};

static enum status_code add_move(struct state *state, struct renaming_commit *commit,
                                 const struct move *move, const struct draft *draft,
                                 struct status *status)
{
    struct exchange *exchange = &commit->exchange;
    struct stored_table *added = malloc(sizeof *added);
    if (!added)
        return disk_fail(ENOMEM, "store the new names", status);
    *added = (struct stored_table){.table = table_retain(move->table), .next = exchange->added};
    exchange->added = added;
    struct table_record *record = &added->record;
    if (table_is_temporary(move->table)) {
        *record = state_record_of(move->table, draft);
        record->version = move->version;
    } else {
        struct stored_table *old = catalogue_find(state, move->table->name);
        const size_t place = exchange->extra_count++;
        *record = old->record;
        added->peak_rows = old->peak_rows;
        added->shrunk = old->shrunk;
        commit->removed[exchange->removed_count++] = old;
        commit->extra[place] = record_put_jump(record->generation, record->last_version,
                                               move->version, &commit->jumps[place]);
    }
    record->last_version = move->version;
    snprintf(record->name, sizeof record->name, "%s", move->name);
    if (move->replaced)
        commit->removed[exchange->removed_count++] = catalogue_find(state, move->name);
    return STATUS_OK;
}

static enum status_code commit_moves(struct state *state, struct renaming_commit *commit,
                                     const struct move *moves, const struct draft *drafts,
                                     size_t count, struct status *status)
{
    if (!commit->removed || !commit->extra || !commit->jumps)
        return disk_fail(ENOMEM, "store the new names", status);
    commit->exchange =
        (struct exchange){.removed = commit->removed, .frees_names = true, .extra = commit->extra};
    for (size_t i = 0; i < count; i++)
        TRY(add_move(state, commit, &moves[i], &drafts[i], status));
    return catalogue_commit(state, &commit->exchange, status);
}

enum status_code state_commit_rename(struct state *state, const struct move *moves,
                                     const struct draft *drafts, size_t count,
                                     struct status *status)
{
    if (!state)
        return STATUS_OK;
    struct renaming_commit commit = {.removed = calloc(2 * count, sizeof(struct stored_table *)),
                                     .extra = calloc(count, sizeof *commit.extra),
                                     .jumps = calloc(count, sizeof *commit.jumps)};
    catalogue_lock(state);
    const enum status_code code = commit_moves(state, &commit, moves, drafts, count, status);
    pthread_mutex_unlock(&state->mutex);
    while (code != STATUS_OK && commit.exchange.added)
        catalogue_discard(&commit.exchange.added, commit.exchange.added);
    free(commit.removed);
    free(commit.extra);
    free(commit.jumps);
    return state_report(state, code, status);
}
