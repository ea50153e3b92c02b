#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/state/catalogue.h"
#include "daemon/state/disk.h"
#include "daemon/state/export.h"
#include "protocol/clock.h"

static enum status_code open_parts(struct state *state, const struct state_config *config,
                                   struct status *status)
{
    struct backend *backend = state->store->backend;
    TRY(directory_open(&state->directory, config->directory, status));
    TRY(catalogue_read(state, status));
    for (size_t i = 0; i < config->set_aside_count; i++)
        TRY(set_aside_table(state, config->set_aside[i], status));
    return backend->ops->stream_open(backend, false, &state->stream, status);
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
                             .untidy = true};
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
    sources_forget_unused(state);
    return keeper_start(state, status);
}

void state_close(struct state *state)
{
    if (!state)
        return;
    keeper_stop(state);
    if (state->stream)
        state->store->backend->ops->stream_close(state->stream);
    catalogue_free(state);
    directory_close(&state->directory);
    pthread_cond_destroy(&state->wake);
    free(state);
}

/* Tells the operator, as well as the client. */
static enum status_code report(struct state *state, enum status_code code, struct status *status)
{
    if (code != STATUS_UNAVAILABLE || state->store->closing)
        return code;
    status_prefix(status, "state directory: ");
    if (log_allow(&state->failure_limit))
        log_write(LOG_LEVEL_ERROR, "%s", status->message);
    return code;
}

enum status_code state_write_draft(struct state *state, struct table *table, struct draft *draft,
                                   struct status *status)
{
    if (!state)
        return STATUS_OK;
    const int folder = state->directory.checkpoints;
    pthread_mutex_lock(&state->mutex);
    *draft = (struct draft){.file = (uint64_t)host_index_seed() << 32 | host_index_seed() | 1,
                            .next = state->drafts};
    state->drafts = draft;
    pthread_mutex_unlock(&state->mutex);

    const int descriptor = openat(folder, directory_name(draft->file, SUFFIX_CHECKPOINT).text,
                                  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return report(state, disk_fail(errno, "make a checkpoint", status), status);
    struct exported exported = {0};
    const enum status_code code = export_table(state->store, table, descriptor, &exported, status);
    close(descriptor);
    draft->version = exported.version;
    draft->checksum = exported.checksum;
    return report(state, code == STATUS_OK ? disk_sync(folder, status) : code, status);
}

void state_end_draft(struct state *state, struct draft *draft)
{
    if (!draft->file)
        return;
    pthread_mutex_lock(&state->mutex);
    struct draft **link = &state->drafts;
    while (*link != draft)
        link = &(*link)->next;
    *link = draft->next;
    const bool needless = !catalogue_needs_checkpoint(state, draft->file);
    pthread_mutex_unlock(&state->mutex);
    if (needless)
        unlinkat(state->directory.checkpoints, directory_name(draft->file, SUFFIX_CHECKPOINT).text,
                 0);
}

static struct table_record record_of(const struct table *table, const struct draft *draft)
{
    struct table_record record = {.generation = table->generation,
                                  .version = table->version,
                                  .dim = table->host.format.dim,
                                  .rows = table->host.sparse ? 0 : table->host.row_count,
                                  .options = table->options,
                                  .file = draft->file,
                                  .checksum = draft->checksum};
    memcpy(record.name, table->name, sizeof record.name);
    return record;
}

static enum status_code replace(struct state *state, struct stored_table *added,
                                const struct source_record *source, struct status *status)
{
    struct stored_table *old = catalogue_find(state, added->record.name);
    if (old && !old->table && !source)
        return status_fail(status, STATUS_EXISTS, "table \"%s\" is stored, and not yet read",
                           old->record.name);
    if (!source)
        return catalogue_exchange(state, old, 0, added, NULL, status);
    struct record_text text;
    struct source_record loaded = *source;
    loaded.generation = added->record.generation;
    const struct change change = record_put_source(&loaded, &text);
    return catalogue_exchange(state, old, 0, added, &change, status);
}

enum status_code state_commit_table(struct state *state, struct table *table,
                                    const struct draft *draft, const struct source_record *source,
                                    struct status *status)
{
    if (!state)
        return STATUS_OK;
    struct stored_table *added = malloc(sizeof *added);
    if (!added)
        return disk_fail(ENOMEM, "store the table", status);
    *added = (struct stored_table){.record = record_of(table, draft), .table = table_retain(table)};
    pthread_mutex_lock(&state->mutex);
    const enum status_code code = replace(state, added, source, status);
    if (code == STATUS_OK && source)
        sources_note(state, source, added->record.generation);
    pthread_mutex_unlock(&state->mutex);
    if (code != STATUS_OK) {
        table_release(table);
        free(added);
    }
    return report(state, code, status);
}

enum status_code state_commit_drop(struct state *state, const struct table *table,
                                   struct status *status)
{
    if (!state)
        return STATUS_OK;
    pthread_mutex_lock(&state->mutex);
    const enum status_code code = catalogue_exchange(state, catalogue_find(state, table->name),
                                                     table->version, NULL, NULL, status);
    pthread_mutex_unlock(&state->mutex);
    return report(state, code, status);
}

enum status_code state_commit_writes(struct state *state, const struct pending_write *writes,
                                     size_t count, struct status *status)
{
    if (!state)
        return STATUS_OK;
    struct change changes[STATE_GROUP_WRITES];
    struct write_header headers[STATE_GROUP_WRITES];
    for (size_t i = 0; i < count; i++)
        changes[i] =
            record_put_write(writes[i].table, writes[i].version, &writes[i].batch, &headers[i]);
    pthread_mutex_lock(&state->mutex);
    const enum status_code code =
        database_commit(&state->directory.database, changes, count, status);
    for (size_t i = 0; i < count && code == STATUS_OK; i++)
        keeper_count_write(state, writes[i].table, &writes[i].batch);
    pthread_mutex_unlock(&state->mutex);
    return report(state, code, status);
}

uint64_t state_checkpoint_count(const struct state *state)
{
    return state ? state->checkpoint_count : 0;
}

bool state_owns(const struct state *state, int folder, const char *name)
{
    return state && directory_owns(&state->directory, folder, name);
}
