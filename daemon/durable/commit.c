/* Logs a group of writes: asks for their room, gives each large one its file, and commits their
 * records. Only the first and the last step hold the mutex, and neither takes longer for a large
 * write than for a small one. */
#include <errno.h>
#include <stdlib.h>

#include "common/base/disk.h"
#include "common/base/memory/host_memory.h"
#include "daemon/durable/catalogue.h"
#include "daemon/durable/files/write_file.h"
#include "daemon/store/write/expiry.h"

/* Checkpoints pause for these, and write a block for each, so they still outrun the log. */
#define SMALL_COMMIT_BYTES (UINT64_C(256) << 10)

struct commit {
    struct state *state;
    const struct pending_write *writes;
    size_t count;
    uint64_t filed_bytes;
    enum commit_room room;
    /* One for each write, but two changes. */
    struct write_content *contents;
    struct change *changes;
    struct stored_table **stored;
    struct record_text *texts;
    size_t tried_files; /* No write from this one on has a file. */
};

static uint64_t filed_bytes_of(const struct pending_write *write)
{
    const uint64_t bytes = write_batch_bytes(write->table, &write->batch);
    return bytes > WRITE_FILE_ABOVE_BYTES ? bytes : 0;
}

/* A broken log may hold a record that names the very file which is about to be written. */
static enum status_code admit(struct commit *commit, struct status *status)
{
    struct state *state = commit->state;
    TRY(database_check_working(&state->directory.database, status));
    TRY(log_bound_admit(state, status));
    if (commit->filed_bytes > 0)
        TRY(directory_upgrade(&state->directory, status));
    return room_admit(state, commit->writes, commit->count, commit->filed_bytes, &commit->room,
                      status);
}

static bool make_contents(const struct commit *commit)
{
    bool made = true;
    for (size_t i = 0; i < commit->count; i++)
        made &= record_make_content(&commit->writes[i], filed_bytes_of(&commit->writes[i]) > 0,
                                    &commit->contents[i]);
    return made;
}

static enum status_code make_files(struct commit *commit, struct status *status)
{
    for (size_t i = 0; i < commit->count; i++) {
        commit->tried_files = i + 1;
        if (commit->contents[i].checksums.data)
            TRY(write_file_make(&commit->state->directory, &commit->writes[i], &commit->contents[i],
                                status));
    }
    return STATUS_OK;
}

static void end_files(struct commit *commit, bool needless)
{
    for (size_t i = 0; i < commit->count; i++) {
        const struct pending_write *write = &commit->writes[i];
        if (needless && i < commit->tried_files && commit->contents[i].checksums.data)
            write_file_remove(&commit->state->directory, write->table->generation, write->version);
        record_free_content(&commit->contents[i]);
    }
}

/* At most so many rows does the table lose by a batch. */
static uint64_t losses_of(const struct write_batch *batch)
{
    return batch->rows ? batch->deleted_count - min_u64(batch->additions, batch->deleted_count)
                       : batch->count;
}

/* Of this write and the group's earlier ones, to its table. */
static uint64_t deletes_until(const struct commit *commit, size_t last)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= last; i++)
        if (commit->writes[i].table == commit->writes[last].table)
            count += losses_of(&commit->writes[i].batch);
    return count;
}

/* The record of each table goes with its last write. One that logs onto its draft has none yet. */
static enum status_code log_writes(const struct commit *commit, struct status *status)
{
    struct state *state = commit->state;
    struct change *changes = commit->changes;
    struct stored_table **stored = commit->stored;
    size_t change_count = 0;
    for (size_t i = 0; i < commit->count; i++) {
        const struct pending_write *write = &commit->writes[i];
        stored[i] = catalogue_find_generation(state, write->table->generation);
        changes[change_count++] = record_put_write(write, &commit->contents[i]);
        if (!stored[i] || (i + 1 < commit->count && write[1].table == write->table))
            continue;
        stored[i]->record.options.clock_ahead = expiry_clock_ahead(write->table);
        struct table_record record = stored[i]->record;
        record.last_version = write->version;
        changes[change_count++] = record_put_table(&record, &commit->texts[i]);
    }
    struct database *database = &state->directory.database;
    if (database_commit_with(database, commit->room, changes, change_count, status) != STATUS_OK) {
        if (database->full)
            room_note_refusal(state);
        return status->code;
    }
    for (size_t i = 0; i < commit->count; i++) {
        const struct pending_write *write = &commit->writes[i];
        if (stored[i])
            stored[i]->record.last_version = write->version;
        checkpointer_count_write(state, write->table,
                                 write_batch_bytes(write->table, &write->batch));
        if (!write->batch.rows || write->batch.deleted_count > 0 || write->table->expiry.gone > 0)
            checkpointer_count_deletes(state, write->table, deletes_until(commit, i));
    }
    log_bound_review(state);
    return STATUS_OK;
}

/* The mutex is let go meanwhile. */
static enum status_code make_files_unlocked(struct commit *commit, struct status *status)
{
    struct state *state = commit->state;
    state->room.promised += commit->filed_bytes;
    pthread_mutex_unlock(&state->mutex);
    const enum status_code code = make_files(commit, status);
    catalogue_lock(state);
    state->room.promised -= commit->filed_bytes;
    return code;
}

/* Free its `contents`. */
static bool allocate(struct commit *commit)
{
    commit->contents =
        malloc(commit->count * (sizeof *commit->contents + 2 * sizeof *commit->changes +
                                sizeof(struct stored_table *) + sizeof *commit->texts));
    if (!commit->contents)
        return false;
    commit->changes = (struct change *)(commit->contents + commit->count);
    commit->stored = (struct stored_table **)(commit->changes + 2 * commit->count);
    commit->texts = (struct record_text *)(commit->stored + commit->count);
    return true;
}

enum status_code state_commit_writes(struct state *state, const struct pending_write *writes,
                                     size_t count, struct status *status)
{
    if (!state)
        return STATUS_OK;
    struct commit commit = {.state = state, .writes = writes, .count = count};
    if (!allocate(&commit))
        return disk_fail(ENOMEM, "write the log", status);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        commit.filed_bytes += filed_bytes_of(&writes[i]);
        bytes += write_batch_bytes(writes[i].table, &writes[i].batch);
    }
    const bool has_memory = make_contents(&commit);
    const bool small = bytes <= SMALL_COMMIT_BYTES;
    if (small)
        disk_begin_small_commit();
    catalogue_lock(state);
    enum status_code code =
        has_memory ? admit(&commit, status) : disk_fail(ENOMEM, "write the log", status);
    if (code == STATUS_OK && commit.filed_bytes > 0)
        code = make_files_unlocked(&commit, status);
    const bool had_reserve = host_memory_use_reserve(true);
    if (code == STATUS_OK)
        code = log_writes(&commit, status);
    host_memory_use_reserve(had_reserve);
    const bool may_be_logged = code == STATUS_OK || state->directory.database.broken;
    pthread_mutex_unlock(&state->mutex);
    if (small)
        disk_end_small_commit();
    end_files(&commit, !may_be_logged);
    free(commit.contents);
    return state_report(state, code, status);
}
