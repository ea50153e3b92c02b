/* Garbage collection: removes what no table needs. The commit that makes a checkpoint or a range of
 * the log needless says so in a garbage record, which goes once they have. What a crash or a failed
 * swap cut short has no record, so after those the whole directory is swept.
 *
 * A whole checkpoint that no record names may belong to a commit that the log has lost, and be the
 * only copy of its rows. It is set aside, unless the log has its table at that version or later. So
 * is a row file. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "common/formats/tensors/snapshot.h"
#include "daemon/durable/catalogue.h"
#include "daemon/durable/files/write_file.h"
#include "daemon/store/disk/row_file.h"

#define BATCH_GARBAGE_RECORDS 64

struct garbage_records {
    struct garbage_record list[BATCH_GARBAGE_RECORDS];
    size_t count;
};

static bool is_stopping(struct state *state)
{
    catalogue_lock(state);
    const bool stopping = state->stopping;
    pthread_mutex_unlock(&state->mutex);
    return stopping;
}

static bool has_generation(struct state *state, uint64_t generation)
{
    catalogue_lock(state);
    const bool found = catalogue_find_generation(state, generation) != NULL;
    pthread_mutex_unlock(&state->mutex);
    return found;
}

static bool is_needed(struct state *state, uint64_t file)
{
    catalogue_lock(state);
    const bool needed = catalogue_needs_checkpoint(state, file);
    pthread_mutex_unlock(&state->mutex);
    return needed;
}

/* A table's writes are needed after this version. */
struct log_start {
    uint64_t generation;
    uint64_t version;
};

/* Of the first table from `generation` on that is stored, or logs onto its draft. Needs the mutex.
 */
static struct log_start next_start(const struct state *state, uint64_t generation)
{
    const struct stored_table *stored = catalogue_from(state, generation);
    struct log_start start = {UINT64_MAX, UINT64_MAX};
    if (stored)
        start = (struct log_start){stored->record.generation, stored->record.version};
    for (const struct draft *draft = state->drafts; draft; draft = draft->next)
        if (draft->generation && draft->generation >= generation &&
            draft->generation < start.generation)
            start = (struct log_start){draft->generation, draft->version};
    return start;
}

/* Writes get their turn between the steps. A stop leaves the rest to the next start. */
static enum status_code remove_writes(struct state *state, const struct key_range *range,
                                      struct status *status)
{
    enum status_code code = STATUS_OK;
    for (bool more = true; more && code == STATUS_OK;) {
        catalogue_lock(state);
        more = !state->stopping;
        if (more)
            code = database_remove_some(&state->directory.database, range, &more, status);
        pthread_mutex_unlock(&state->mutex);
    }
    return code;
}

/* A file past its table's last version is on its way to a commit, or else a crash has left it. Then
 * the next write would take its name, so it goes before the mutex does. */
static enum status_code gc_write_file(void *context, const char *name, struct status *status)
{
    (void)status;
    struct state *state = context;
    uint64_t generation;
    uint64_t version;
    if (!directory_parse_write_name(name, &generation, &version))
        return STATUS_OK;
    catalogue_lock(state);
    const struct log_start start = next_start(state, generation);
    const struct stored_table *stored = catalogue_find_generation(state, generation);
    const bool certain = !state->directory.database.broken;
    if (certain && stored && version > stored->record.last_version && state->room.promised == 0)
        write_file_remove_at_once(&state->directory, generation, version);
    pthread_mutex_unlock(&state->mutex);
    if (certain && (start.generation != generation || version <= start.version))
        write_file_remove(&state->directory, generation, version);
    return STATUS_OK;
}

static enum status_code gc_write_files(struct state *state, struct status *status)
{
    const int folder = state->directory.writes;
    return folder < 0 ? STATUS_OK : disk_list(folder, gc_write_file, state, status);
}

/* Ends the reading, with `busy`, once the batch is full. */
static enum status_code note_garbage(void *context, const struct key *key, struct bytes value,
                                     struct status *status)
{
    (void)key;
    struct garbage_records *garbage_records = context;
    TRY(record_get_garbage(value, &garbage_records->list[garbage_records->count], status));
    return ++garbage_records->count < BATCH_GARBAGE_RECORDS ? STATUS_OK : STATUS_BUSY;
}

/* Needs the mutex. */
static enum status_code read_garbage(struct state *state, struct key_range range,
                                     struct garbage_records *garbage_records, struct status *status)
{
    struct database *database = &state->directory.database;
    garbage_records->count = 0;
    TRY(database_check_working(database, status));
    const enum status_code code =
        database_read(database, &range, note_garbage, garbage_records, status);
    return code == STATUS_BUSY ? STATUS_OK : code;
}

static void remove_file(const struct state *state, uint64_t number, const char *suffix)
{
    disk_remove(state->directory.checkpoints, directory_name(number, suffix).text);
}

static enum status_code remove_logs(struct state *state,
                                    const struct garbage_records *garbage_records,
                                    struct status *status)
{
    TRY(gc_write_files(state, status));
    for (size_t i = 0; i < garbage_records->count; i++) {
        const struct garbage_record *garbage = &garbage_records->list[i];
        const struct key_range writes = {record_write_key(garbage->generation, 0),
                                         record_write_key(garbage->generation, garbage->version)};
        TRY(remove_writes(state, &writes, status));
    }
    return STATUS_OK;
}

/* While a checkpoint is being removed, its room is counted nowhere, so the logs give theirs first.
 * If they cannot, it may be for want of that very room. */
static enum status_code remove_garbage(struct state *state,
                                       const struct garbage_records *garbage_records,
                                       struct status *status)
{
    struct change changes[BATCH_GARBAGE_RECORDS];
    const enum status_code logs = remove_logs(state, garbage_records, status);
    for (size_t i = 0; i < garbage_records->count; i++) {
        const struct garbage_record *garbage = &garbage_records->list[i];
        changes[i] = (struct change){.key = record_garbage_key(garbage->file, garbage->generation)};
        if (garbage->file && !is_needed(state, garbage->file)) {
            remove_file(state, garbage->file, SUFFIX_CHECKPOINT);
            remove_file(state, garbage->file, ROW_FILE_SUFFIX);
        }
        if (!has_generation(state, garbage->generation))
            remove_file(state, garbage->generation, SUFFIX_HOT);
    }
    TRY(logs);
    TRY(disk_sync(state->directory.checkpoints, status));
    catalogue_lock(state);
    const enum status_code code =
        state->stopping ? STATUS_OK
                        : database_commit_with(&state->directory.database, COMMIT_FREEING, changes,
                                               garbage_records->count, status);
    pthread_mutex_unlock(&state->mutex);
    return code;
}

enum status_code gc_recorded(struct state *state, struct status *status)
{
    struct garbage_records garbage_records;
    do {
        catalogue_lock(state);
        const enum status_code code =
            read_garbage(state, record_garbage_range(0, UINT64_MAX), &garbage_records, status);
        pthread_mutex_unlock(&state->mutex);
        if (code != STATUS_OK || garbage_records.count == 0)
            return code;
        TRY(remove_garbage(state, &garbage_records, status));
    } while (garbage_records.count == BATCH_GARBAGE_RECORDS && !is_stopping(state));
    return STATUS_OK;
}

static bool is_draft(const struct state *state, uint64_t file)
{
    const struct draft *draft = state->drafts;
    while (draft && draft->file != file)
        draft = draft->next;
    return draft != NULL;
}

static bool is_row_file(const struct state *state, uint64_t file)
{
    const struct stored_table *stored = state->tables;
    while (stored && stored->record.options.row_file.value != file)
        stored = stored->next;
    return stored != NULL;
}

static bool is_named(struct state *state, uint64_t file)
{
    struct garbage_records garbage_records;
    struct status status;
    catalogue_lock(state);
    const bool named = catalogue_needs_checkpoint(state, file) || is_draft(state, file) ||
                       is_row_file(state, file) ||
                       read_garbage(state, record_garbage_range(file, file), &garbage_records,
                                    &status) != STATUS_OK ||
                       garbage_records.count > 0;
    pthread_mutex_unlock(&state->mutex);
    return named;
}

static bool is_overtaken(struct state *state, const struct file *file)
{
    struct safetensors_header header = {0};
    safetensors_header_read(file, &header, &(struct status){0});
    const char *version = safetensors_metadata(&header, "version");
    catalogue_lock(state);
    const struct stored_table *stored =
        catalogue_find(state, safetensors_metadata(&header, "table"));
    const bool overtaken =
        stored && version[0] && stored->record.last_version >= strtoull(version, NULL, 10);
    pthread_mutex_unlock(&state->mutex);
    safetensors_header_free(&header);
    return overtaken;
}

/* A checkpoint's header is written last. */
static bool may_be_only_copy(struct state *state, const char *name)
{
    static const char unwritten[SNAPSHOT_HEADER_BYTES];
    char header[SNAPSHOT_HEADER_BYTES] = {0};
    struct file file;
    struct status status;
    if (file_open(state->directory.checkpoints, name, true, &file, &status) != STATUS_OK)
        return true;
    const bool may_be =
        file_read(&file, 0, min_u64(file.bytes, sizeof header), header, &status) != STATUS_OK ||
        (memcmp(header, unwritten, sizeof header) != 0 && !is_overtaken(state, &file));
    file_close(&file);
    return may_be;
}

static void set_file_aside(const struct directory *directory, const char *name)
{
    struct status status;
    int folder = -1;
    if (disk_make_folder(directory->folder, DIRECTORY_SET_ASIDE, &folder, &status) == STATUS_OK &&
        renameat(directory->checkpoints, name, folder, name) == 0)
        log_write(LOG_LEVEL_WARNING,
                  "state directory: the log does not name a checkpoint that may be the only copy "
                  "of its rows, as after a crash during a load; it is set aside as "
                  "%s/" DIRECTORY_SET_ASIDE "/%s",
                  directory->path, name);
    disk_close(folder);
}

static enum status_code sweep_file(void *context, const char *name, struct status *status)
{
    (void)status;
    struct state *state = context;
    uint64_t number;
    bool needless = directory_parse_name(name, SUFFIX_HOT DISK_DRAFT_SUFFIX, &number);
    if (directory_parse_name(name, SUFFIX_HOT, &number))
        needless = !has_generation(state, number);
    if (directory_parse_name(name, SUFFIX_CHECKPOINT, &number) && !is_named(state, number)) {
        needless = !may_be_only_copy(state, name);
        if (!needless)
            set_file_aside(&state->directory, name);
    }
    if (directory_parse_name(name, ROW_FILE_SUFFIX, &number) && !is_named(state, number))
        set_file_aside(&state->directory, name);
    if (needless)
        unlinkat(state->directory.checkpoints, name, 0);
    return STATUS_OK;
}

static enum status_code remove_row_draft(void *context, const char *name, struct status *status)
{
    (void)status;
    const struct state *state = context;
    uint64_t number;
    if (directory_parse_name(name, ROW_FILE_DRAFT_SUFFIX, &number))
        unlinkat(state->directory.checkpoints, name, 0);
    return STATUS_OK;
}

enum status_code gc_row_drafts(struct state *state, struct status *status)
{
    return disk_list(state->directory.checkpoints, remove_row_draft, state, status);
}

/* Writes are needless from the first of a generation up to the checkpoint of the next table. A
 * temporary table may join between two others, so that holds only while the mutex is held. */
static enum status_code sweep_writes(struct state *state, struct status *status)
{
    enum status_code code = STATUS_OK;
    bool done = false;
    for (uint64_t generation = 0; !done && code == STATUS_OK;) {
        catalogue_lock(state);
        const struct log_start start = next_start(state, generation);
        const struct key_range needless = {record_write_key(generation, 0),
                                           record_write_key(start.generation, start.version)};
        bool more = false;
        code = database_remove_some(&state->directory.database, &needless, &more, status);
        done = state->stopping || (!more && start.generation == UINT64_MAX);
        pthread_mutex_unlock(&state->mutex);
        generation = more ? generation : start.generation + 1;
    }
    return code;
}

enum status_code gc_sweep(struct state *state, struct status *status)
{
    TRY(disk_list(state->directory.checkpoints, sweep_file, state, status));
    TRY(gc_write_files(state, status));
    return sweep_writes(state, status);
}
