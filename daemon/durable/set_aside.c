/* A table that is set aside becomes a state directory of its own, which a daemon can open. It is
 * whole and on disk before the table leaves the state, and copying it again does no harm. */
#include "daemon/durable/set_aside.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "daemon/durable/catalogue.h"
#include "daemon/durable/files/write_file.h"
#include "daemon/store/disk/row_file.h"

#define DRAFT_NAME "draft" DISK_DRAFT_SUFFIX
#define STEP_BYTES (UINT64_C(1) << 20)
#define LEAST_WRITE_BYTES 256 /* that a write counts for in a step */

enum {
    MOST_ROUNDS = 4, /* of catching up with the writers */
    WALK_DESCRIPTORS = 4,
};

static enum status_code link_checkpoint(const struct directory *from, const struct directory *to,
                                        uint64_t file, const char *suffix, struct status *status)
{
    const struct file_name name = directory_name(file, suffix);
    /* The table may be leaving because its checkpoint is missing. */
    if (file && linkat(from->checkpoints, name.text, to->checkpoints, name.text, 0) != 0 &&
        errno != EEXIST && errno != ENOENT)
        return disk_fail(errno, "link the checkpoint", status);
    return disk_sync(to->checkpoints, status);
}

static struct key_range writes_after(struct table_record record, uint64_t version)
{
    record.version = max_u64(record.version, version);
    return record_writes_of(&record);
}

/* It has the writes up to the version `copied` already. */
static enum status_code fill(struct state *state, const struct table_record *record,
                             uint64_t copied, struct directory *aside, struct status *status)
{
    const struct key_range writes = writes_after(*record, copied);
    const struct counters_record counters = {.tables = 1, .last_generation = record->generation};
    struct record_text texts[2];
    const struct change changes[] = {record_put_table(record, &texts[0]),
                                     record_put_counters(&counters, &texts[1])};
    TRY(link_checkpoint(&state->directory, aside, record->file, SUFFIX_CHECKPOINT, status));
    if (record->options.row_file.given)
        TRY(link_checkpoint(&state->directory, aside, record->options.row_file.value,
                            ROW_FILE_SUFFIX, status));
    TRY(database_copy(&state->directory.database, &writes, &aside->database, status));
    TRY(write_files_link(&state->directory, record, aside, status));
    return database_commit(&aside->database, changes, 2, status);
}

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const struct state *state, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/" DIRECTORY_SET_ASIDE "/%s", state->directory.path,
             name);
    return path;
}

static struct path final_path(const struct state *state, const struct table_record *record)
{
    char name[48];
    snprintf(name, sizeof name, "%" PRIu64 "-%" PRIu64, record->generation, record->last_version);
    return path_of(state, name);
}

static enum status_code make_parent(const struct state *state, struct status *status)
{
    int folder;
    TRY(disk_make_folder(state->directory.folder, DIRECTORY_SET_ASIDE, &folder, status));
    close(folder);
    return STATUS_OK;
}

static enum status_code report(enum status_code code, const struct table_record *record,
                               const char *why, const char *path, struct status *status)
{
    if (code != STATUS_OK)
        return status_prefix(status, "cannot set table \"%s\" aside: ", record->name);
    log_write(LOG_LEVEL_WARNING,
              "table \"%s\": %s; its earlier state, at version %" PRIu64 ", is set aside in %s",
              record->name, why, record->last_version, path);
    return STATUS_OK;
}

static enum status_code copy_whole(struct state *state, const struct table_record *record,
                                   const char *why, struct status *status)
{
    const struct path path = final_path(state, record);
    struct directory aside;
    TRY(make_parent(state, status));
    enum status_code code = directory_open(&aside, path.text, status);
    if (code == STATUS_OK)
        code = fill(state, record, 0, &aside, status);
    directory_close(&aside);
    return report(code, record, why, path.text, status);
}

enum status_code set_aside_copy(struct state *state, const struct stored_table *stored,
                                const char *why, struct status *status)
{
    struct store *store = state->store;
    TRY(copy_whole(state, &stored->record, why, status));
    store->dropped_version = max_u64(store->dropped_version, stored->record.last_version);
    return STATUS_OK;
}

enum status_code set_aside_table(struct state *state, const char *name, struct status *status)
{
    struct stored_table *stored = catalogue_find(state, name);
    if (!stored)
        return status_fail(status, STATUS_NOT_FOUND, "it has no table \"%.255s\" to set aside",
                           name);
    TRY(set_aside_copy(state, stored, "--set-aside names it", status));
    const struct change source = {.key = record_key(RECORD_SOURCE, name)};
    TRY(catalogue_exchange(state, stored, NULL, &source, status));
    sources_forget(state, name);
    return STATUS_OK;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

static void remove_folder(const char *path)
{
    nftw(path, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS);
}

static void revoke_folder(const struct state *state, const struct table_record *record,
                          const char *folder)
{
    const struct path path = path_of(state, folder);
    const struct file_name name = directory_name(record->options.row_file.value, ROW_FILE_SUFFIX);
    char link[sizeof path.text + sizeof DIRECTORY_CHECKPOINTS + sizeof name.text];
    snprintf(link, sizeof link, "%s/" DIRECTORY_CHECKPOINTS "/%s", path.text, name.text);
    if (!disk_is_same(AT_FDCWD, link, state->directory.checkpoints, name.text))
        return;
    remove_folder(path.text);
    log_write(LOG_LEVEL_WARNING, "table \"%s\" has not been replaced after all, so %s is removed",
              record->name, path.text);
}

/* The table may have been written since, so the folder's name may have any version. */
void set_aside_revoke(const struct state *state, const struct table_record *record)
{
    char start[24];
    const size_t length = (size_t)snprintf(start, sizeof start, "%" PRIu64 "-", record->generation);
    DIR *folders = record->options.row_file.given ? opendir(path_of(state, "").text) : NULL;
    if (!folders)
        return;
    for (const struct dirent *entry; (entry = readdir(folders));)
        if (strncmp(entry->d_name, start, length) == 0)
            revoke_folder(state, record, entry->d_name);
    closedir(folders);
}

/* NULL unless there is a table that has something to lose. Needs the mutex. */
static const struct table_record *find_written(const struct set_aside *aside)
{
    const struct stored_table *stored = catalogue_find(aside->state, aside->found->name);
    return stored && !sources_is_as_loaded(aside->state, stored) ? &stored->record : NULL;
}

/* Zeros if there is none. */
static struct table_record recall_written(const struct set_aside *aside)
{
    catalogue_lock(aside->state);
    const struct table_record *written = find_written(aside);
    const struct table_record record = written ? *written : (struct table_record){0};
    pthread_mutex_unlock(&aside->state->mutex);
    return record;
}

struct step {
    uint64_t bytes;
    uint64_t last_version;
};

static enum status_code add_to_step(void *context, const struct key *key, struct bytes value,
                                    struct status *status)
{
    struct step *step = context;
    if (step->bytes >= STEP_BYTES)
        return status_fail(status, STATUS_BUSY, "the step is full");
    step->bytes += max_u64(value.size, LEAST_WRITE_BYTES);
    step->last_version = record_write_version(key);
    return STATUS_OK;
}

/* Writes that have left the log meanwhile are in the checkpoint, which is linked at the end. */
static enum status_code copy_step(struct set_aside *aside, const struct table_record *record,
                                  struct directory *draft, struct status *status)
{
    struct database *log = &aside->state->directory.database;
    struct key_range writes = writes_after(*record, aside->copied);
    struct step step = {0};
    database_read(log, &writes, add_to_step, &step, status);
    if (step.bytes < STEP_BYTES) /* The end, or damage, which is copied as it is. */
        step.last_version = record->last_version;
    writes.last = record_write_key(record->generation, step.last_version);
    TRY(database_copy(log, &writes, &draft->database, status));
    aside->copied = step.last_version;
    return STATUS_OK;
}

static enum status_code copy_log(struct set_aside *aside, const struct table_record *record,
                                 struct directory *draft, struct status *status)
{
    struct state *state = aside->state;
    enum status_code code = STATUS_OK;
    while (code == STATUS_OK && aside->copied < record->last_version) {
        if (state->store->closing)
            return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
        catalogue_lock(state);
        code = copy_step(aside, record, draft, status);
        pthread_mutex_unlock(&state->mutex);
    }
    return code;
}

static enum status_code fill_draft(struct set_aside *aside, struct directory *draft,
                                   const char *path, struct status *status)
{
    TRY(directory_open(draft, path, status));
    for (int round = 0; round < MOST_ROUNDS; round++) {
        const struct table_record record = recall_written(aside);
        if (record.generation == aside->generation)
            TRY(copy_log(aside, &record, draft, status));
    }
    return STATUS_OK;
}

enum status_code set_aside_prepare(struct set_aside *aside, struct status *status)
{
    aside->generation = aside->state ? recall_written(aside).generation : 0;
    if (aside->generation == 0)
        return STATUS_OK;
    const struct path path = path_of(aside->state, DRAFT_NAME);
    remove_folder(path.text); /* that a crash has left */
    TRY(make_parent(aside->state, status));
    aside->opened = true;
    const enum status_code code = fill_draft(aside, &aside->draft, path.text, status);
    return code == STATUS_OK
               ? code
               : status_prefix(status, "cannot set table \"%s\" aside: ", aside->found->name);
}

/* The draft has its final name by now. */
static enum status_code complete_draft(struct set_aside *aside, const struct table_record *record,
                                       struct status *status)
{
    int parent;
    TRY(fill(aside->state, record, aside->copied, &aside->draft, status));
    TRY(disk_make_folder(aside->state->directory.folder, DIRECTORY_SET_ASIDE, &parent, status));
    const enum status_code code = disk_sync(parent, status);
    close(parent);
    return code;
}

/* If an earlier attempt has left a folder of this name, that is completed instead of the draft. */
static enum status_code finish(struct set_aside *aside, const struct table_record *record,
                               struct status *status)
{
    struct state *state = aside->state;
    const struct path path = final_path(state, record);
    const bool is_new = access(path.text, F_OK) != 0;
    const char *why = sources_why_replaced(state, aside->found);
    const bool drafted = is_new && aside->generation == record->generation &&
                         rename(path_of(state, DRAFT_NAME).text, path.text) == 0;
    const enum status_code code =
        drafted ? report(complete_draft(aside, record, status), record, why, path.text, status)
                : copy_whole(state, record, why, status);
    if (code != STATUS_OK && is_new)
        remove_folder(path.text);
    if (code == STATUS_OK)
        snprintf(aside->notice, sizeof aside->notice,
                 "table \"%.255s\": %.128s; its earlier state is set aside in %.512s", record->name,
                 why, path.text);
    return code;
}

enum status_code set_aside_finish(struct set_aside *aside, struct status *status)
{
    if (!aside->state)
        return STATUS_OK;
    catalogue_lock(aside->state);
    const struct table_record *record = find_written(aside);
    const enum status_code code = record ? finish(aside, record, status) : STATUS_OK;
    if (record && code == STATUS_OK)
        aside->finished = *record;
    pthread_mutex_unlock(&aside->state->mutex);
    return code;
}

/* A broken log may have taken the swap, and takes no more writes. */
static void revoke_if_still_stored(const struct set_aside *aside)
{
    struct state *state = aside->state;
    catalogue_lock(state);
    if (catalogue_find_generation(state, aside->finished.generation) &&
        !state->directory.database.broken)
        set_aside_revoke(state, &aside->finished);
    pthread_mutex_unlock(&state->mutex);
}

void set_aside_end(struct set_aside *aside)
{
    if (aside->finished.generation != 0)
        revoke_if_still_stored(aside);
    if (aside->opened)
        directory_close(&aside->draft);
    if (aside->generation != 0)
        remove_folder(path_of(aside->state, DRAFT_NAME).text);
}
