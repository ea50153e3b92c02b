/* Whatever the catalogue does not name is needless: what a checkpoint has overtaken, what a dropped
 * table has left, and what a crash cut short. One rule serves for all, at start and afterwards. */
#include <unistd.h>

#include "daemon/state/catalogue.h"
#include "daemon/state/disk.h"

static bool is_needless(struct state *state, const char *name)
{
    uint64_t number;
    if (directory_parse_name(name, SUFFIX_CHECKPOINT, &number))
        return !catalogue_needs_checkpoint(state, number);
    if (!directory_parse_name(name, SUFFIX_HOT, &number))
        return directory_parse_name(name, SUFFIX_HOT DISK_DRAFT_SUFFIX, &number);
    const struct stored_table *stored = catalogue_from(state, number);
    return !stored || stored->record.generation != number;
}

static enum status_code tidy_file(void *context, const char *name, struct status *status)
{
    (void)status;
    struct state *state = context;
    pthread_mutex_lock(&state->mutex);
    const bool needless = is_needless(state, name);
    pthread_mutex_unlock(&state->mutex);
    if (needless)
        unlinkat(state->directory.checkpoints, name, 0);
    return STATUS_OK;
}

/* A table's writes are needed after this version. */
struct log_start {
    uint64_t generation;
    uint64_t version;
};

/* Of the first table from `generation` on that is stored, or logs onto its draft. */
static struct log_start next_start(const struct state *state, const struct stored_table *stored,
                                   uint64_t generation)
{
    struct log_start start = {UINT64_MAX, UINT64_MAX};
    if (stored)
        start = (struct log_start){stored->record.generation, stored->record.version};
    for (const struct draft *draft = state->drafts; draft; draft = draft->next)
        if (draft->generation && draft->generation >= generation &&
            draft->generation < start.generation)
            start = (struct log_start){draft->generation, draft->version};
    return start;
}

/* Makes one commit, or is done. Writes are needless from the first of `*generation` up to the
 * checkpoint of the next table. */
static enum status_code tidy_writes(struct state *state, uint64_t *generation, bool *done,
                                    struct status *status)
{
    for (const struct stored_table *stored = catalogue_from(state, *generation);
         !state->stopping;) {
        const struct log_start start = next_start(state, stored, *generation);
        const struct key_range needless = {record_write_key(*generation, 0),
                                           record_write_key(start.generation, start.version)};
        bool removed;
        TRY(database_remove_some(&state->directory.database, &needless, &removed, status));
        if (removed)
            return STATUS_OK;
        if (start.generation == UINT64_MAX)
            break;
        *generation = start.generation + 1;
        if (stored && stored->record.generation == start.generation)
            stored = stored->next;
    }
    *done = true;
    return STATUS_OK;
}

enum status_code tidy_state(struct state *state, struct status *status)
{
    enum status_code code = disk_list(state->directory.checkpoints, tidy_file, state, status);
    uint64_t generation = 0;
    for (bool done = false; !done && code == STATUS_OK;) {
        /* This lock is fair, so writes get their turn between the steps. */
        pthread_rwlock_wrlock(&state->store->switching);
        pthread_mutex_lock(&state->mutex);
        code = tidy_writes(state, &generation, &done, status);
        pthread_mutex_unlock(&state->mutex);
        pthread_rwlock_unlock(&state->store->switching);
    }
    return code;
}
