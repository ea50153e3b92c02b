#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/disk.h"
#include "common/base/secret.h"
#include "daemon/durable/catalogue.h"
#include "daemon/durable/checkpoint/export.h"
#include "daemon/durable/files/write_record.h"
#include "daemon/store/disk/disk_backing.h"
#include "daemon/store/write/expiry.h"

static enum status_code open_parts(struct state *state, const struct state_config *config,
                                   struct status *status)
{
    TRY(directory_open(&state->directory, config->directory, status));
    TRY(catalogue_read(state, status));
    TRY(gc_row_drafts(state, status));
    TRY(disk_backing_open(state->store, state->directory.checkpoints, status));
    for (size_t i = 0; i < config->set_aside_count; i++)
        TRY(set_aside_table(state, config->set_aside[i], status));
    return store_open_streams(state->store, false, &state->streams, status);
}

enum status_code state_open(const struct state_config *config, struct store *store,
                            struct state **state, struct status *status)
{
    if (!config->directory && config->set_aside_count > 0)
        return status_fail(status, STATUS_BAD_REQUEST, "--set-aside needs --state-dir");
    if (!config->directory)
        return STATUS_OK;
    struct state *opened = malloc(sizeof *opened);
    if (!opened)
        return disk_fail(ENOMEM, "open the state directory", status);
    *opened = (struct state){.store = store,
                             .checkpoint_after = config->checkpoint_after,
                             .mutex = PTHREAD_MUTEX_INITIALIZER,
                             .turnstile = PTHREAD_MUTEX_INITIALIZER,
                             .gc_due = true,
                             .unswept = true};
    clock_cond_init(&opened->wake);
    if (open_parts(opened, config, status) != STATUS_OK) {
        state_close(opened);
        return status_prefix(status, "state directory \"%.255s\": ", config->directory);
    }
    *state = opened;
    return STATUS_OK;
}

enum status_code state_start(struct state *state, struct status *status)
{
    /* Reads must not depend on a disk with room. What needs the new format tries again. */
    if (directory_upgrade(&state->directory, status) != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "state directory: it keeps format 1 for now: %s",
                  status->message);
    sources_forget_unused(state);
    return checkpointer_start(state, status);
}

void state_close(struct state *state)
{
    if (!state)
        return;
    checkpointer_stop(state);
    disk_backing_close(state->store);
    streams_close(&state->streams);
    catalogue_free(state);
    directory_close(&state->directory);
    pthread_cond_destroy(&state->wake);
    free(state);
}

enum status_code state_report(struct state *state, enum status_code code, struct status *status)
{
    if (code != STATUS_UNAVAILABLE || state->store->closing)
        return code;
    status_prefix(status, "state directory: ");
    if (log_allow(&state->failure_limit))
        log_write(LOG_LEVEL_ERROR, "%s", status->message);
    return code;
}

/* The log's file may be holding the room that a load lacked. */
static void ask_for_room(struct state *state, const struct draft *draft)
{
    catalogue_lock(state);
    if (draft != state->room.draft) {
        state->room.refused = true;
        pthread_cond_signal(&state->wake);
    }
    pthread_mutex_unlock(&state->mutex);
}

enum status_code state_write_draft(struct state *state, struct table *table, struct draft *draft,
                                   struct status *status)
{
    if (!state)
        return STATUS_OK;
    const int folder = state->directory.checkpoints;
    catalogue_lock(state);
    *draft = (struct draft){.file = (uint64_t)secret_seed() << 32 | secret_seed() | 1,
                            .next = state->drafts};
    state->drafts = draft;
    state->room.credit = 0;
    pthread_mutex_unlock(&state->mutex);

    const int descriptor = openat(folder, directory_name(draft->file, SUFFIX_CHECKPOINT).text,
                                  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return state_report(state, disk_fail(errno, "make a checkpoint", status), status);
    struct exported exported = {0};
    const enum status_code code =
        export_checkpoint(state->store, table, descriptor, &exported, status);
    close(descriptor);
    draft->version = exported.version;
    draft->checksum = exported.checksum;
    if (code == STATUS_UNAVAILABLE)
        ask_for_room(state, draft);
    return state_report(state, code == STATUS_OK ? disk_sync(folder, status) : code, status);
}

/* The file goes while it is still a draft, so that no sweep finds it without a name. */
void state_end_draft(struct state *state, struct draft *draft)
{
    if (!draft->file)
        return;
    catalogue_lock(state);
    const bool needless = !catalogue_needs_checkpoint(state, draft->file);
    if (needless) {
        pthread_mutex_unlock(&state->mutex);
        unlinkat(state->directory.checkpoints, directory_name(draft->file, SUFFIX_CHECKPOINT).text,
                 0);
        catalogue_lock(state);
    }
    struct draft **link = &state->drafts;
    while (*link != draft)
        link = &(*link)->next;
    *link = draft->next;
    if (needless && draft->generation) {
        state->gc_due = state->unswept = true;
        pthread_cond_signal(&state->wake);
    }
    pthread_mutex_unlock(&state->mutex);
}

void state_log_onto_draft(struct state *state, const struct table *table, struct draft *draft)
{
    if (!state)
        return;
    catalogue_lock(state);
    draft->generation = table->generation;
    pthread_mutex_unlock(&state->mutex);
}

struct table_record state_record_of(const struct table *table, const struct draft *draft)
{
    struct table_record record = {.generation = table->generation,
                                  .version = draft->generation ? draft->version : table->version,
                                  .last_version = table->version,
                                  .dim = table->host.format.dim,
                                  .rows = table->host.sparse ? 0 : table->host.row_count,
                                  .options = table->options,
                                  .file = draft->file,
                                  .checksum = draft->checksum};
    record.options.row_type = (struct optional){true, table->host.format.type};
    record.keyed = (struct optional){.given = table->host.keyed};
    record.options.clock_ahead = expiry_clock_ahead(table);
    schema_print(table->host.schema, &record.attributes);
    snprintf(record.name, sizeof record.name, "%s", table->name);
    return record;
}

static enum status_code replace(struct state *state, struct stored_table *added,
                                const struct draft *draft, const struct source_record *source,
                                struct status *status)
{
    struct stored_table *old = catalogue_find(state, added->record.name);
    if (old && !old->table && !source)
        return status_fail(status, STATUS_EXISTS, "table \"%s\" is stored, and not yet read",
                           old->record.name);
    struct change extra[2];
    struct exchange exchange = {
        .removed = &old, .removed_count = old != NULL, .added = added, .extra = extra};
    struct jump jump;
    if (draft->generation)
        extra[exchange.extra_count++] = record_put_jump(draft->generation, draft->last_version,
                                                        added->record.last_version, &jump);
    if (!source)
        return catalogue_commit(state, &exchange, status);
    struct record_text text;
    struct source_record loaded = *source;
    loaded.generation = added->record.generation;
    loaded.version = source->generation ? source->version : added->record.version;
    extra[exchange.extra_count++] = record_put_source(&loaded, &text);
    TRY(catalogue_commit(state, &exchange, status));
    sources_note(state, &loaded);
    return STATUS_OK;
}

static enum status_code list_new(const struct new_table *tables, size_t count,
                                 struct stored_table **list, struct status *status)
{
    for (const struct new_table *each = tables; each < tables + count; each++) {
        struct stored_table *stored = malloc(sizeof *stored);
        if (!stored)
            return disk_fail(ENOMEM, "store the table", status);
        *stored = (struct stored_table){.record = state_record_of(each->table, &each->draft),
                                        .table = table_retain(each->table),
                                        .next = *list};
        *list = stored;
    }
    return STATUS_OK;
}

enum status_code state_commit_tables(struct state *state, const struct new_table *tables,
                                     size_t count, const struct source_record *source,
                                     struct status *status)
{
    if (!state)
        return STATUS_OK;
    struct stored_table *added = NULL;
    enum status_code code = list_new(tables, count, &added, status);
    if (code == STATUS_OK && added) {
        catalogue_lock(state);
        code = replace(state, added, &tables->draft, source, status);
        pthread_mutex_unlock(&state->mutex);
    }
    while (code != STATUS_OK && added)
        catalogue_discard(&added, added);
    return state_report(state, code, status);
}

enum status_code state_commit_drop(struct state *state, const struct table *table,
                                   struct status *status)
{
    if (!state)
        return STATUS_OK;
    catalogue_lock(state);
    const enum status_code code =
        catalogue_exchange(state, catalogue_find(state, table->name), NULL, NULL, status);
    pthread_mutex_unlock(&state->mutex);
    return state_report(state, code, status);
}

enum status_code state_open_scratch(struct state *state, int *descriptor, struct status *status)
{
    static const char name[] = "scratch" DISK_DRAFT_SUFFIX;
    const int folder = state->directory.checkpoints;
    *descriptor = openat(folder, name, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (*descriptor < 0)
        return disk_fail(errno, "make a file in the state directory", status);
    unlinkat(folder, name, 0);
    return STATUS_OK;
}

static bool owns(const void *directory, int folder, const char *name)
{
    return directory_owns(directory, folder, name);
}

struct roots_guard state_guard(const struct state *state)
{
    return state ? (struct roots_guard){owns, &state->directory} : (struct roots_guard){0};
}
