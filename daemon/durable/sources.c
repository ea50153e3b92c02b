#include "daemon/durable/sources.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/disk.h"
#include "daemon/durable/catalogue.h"

static struct source_record recall(struct state *state, const char *name)
{
    const struct stored_source *known = catalogue_find_source(state, name);
    struct source_record record = known ? known->record : (struct source_record){0};
    snprintf(record.name, sizeof record.name, "%s", name);
    return record;
}

struct source_record sources_recall(struct state *state, const char *name)
{
    catalogue_lock(state);
    const struct source_record record = recall(state, name);
    pthread_mutex_unlock(&state->mutex);
    return record;
}

static enum status_code store_record(struct state *state, const struct source_record *record,
                                     struct status *status)
{
    struct record_text text;
    const struct change change = record_put_source(record, &text);
    TRY(database_commit(&state->directory.database, &change, 1, status));
    sources_note(state, record);
    return STATUS_OK;
}

/* After a failure the next start only has to read the file again. */
void sources_renew(struct state *state, const struct source_record *found)
{
    struct status status;
    catalogue_lock(state);
    const struct source_record known = recall(state, found->name);
    if (known.stamp != found->stamp || known.refused.given)
        store_record(state, found, &status);
    pthread_mutex_unlock(&state->mutex);
}

void sources_refuse(struct state *state, const struct source_record *found)
{
    struct status status;
    catalogue_lock(state);
    struct source_record known = recall(state, found->name);
    known.refused = (struct optional){true, identity_hash(found)};
    if (store_record(state, &known, &status) != STATUS_OK)
        log_write(LOG_LEVEL_WARNING,
                  "table \"%s\": cannot note that its file was refused, so a start may take it: %s",
                  found->name, status.message);
    pthread_mutex_unlock(&state->mutex);
}

/* A table that a client has put in the place of the configured one keeps its own options. */
static enum status_code keep(struct state *state, const struct source_record *known,
                             const struct table_options *options, struct status *status)
{
    struct stored_table *stored = catalogue_find(state, known->name);
    if (stored)
        return restore_table(
            state, stored, stored->record.generation == known->generation ? options : NULL, status);
    log_write(LOG_LEVEL_WARNING,
              "table \"%s\" was dropped, and stays so while its file is unchanged; load it to "
              "bring it back",
              known->name);
    return STATUS_OK;
}

/* Options that failed beside the serving table may work now, but must not stop the start. */
static enum status_code keep_same(struct state *state, const struct configured_source *source,
                                  const struct source_record *found, enum source_verdict *verdict,
                                  struct status *status)
{
    if (keep(state, found, source->options, status) == STATUS_OK) {
        sources_renew(state, found);
        *verdict = SOURCE_STANDS;
        return STATUS_OK;
    }
    if (*verdict != SOURCE_REFUSED)
        return status->code;
    log_write(LOG_LEVEL_WARNING, "%s; trying the options that it had before the failed reload",
              status->message);
    return keep(state, found, NULL, status);
}

enum status_code sources_match(struct state *state, const struct configured_source *source,
                               struct source_record *found, enum source_verdict *verdict,
                               struct status *status)
{
    const char *name = source->name;
    struct stored_table *stored = catalogue_find(state, name);
    struct stored_source *listed = catalogue_find_source(state, name);
    if (stored && stored->table)
        return status_fail(status, STATUS_EXISTS, "table \"%s\" exists already", name);
    if (listed)
        listed->configured = true;
    const struct source_record known = recall(state, name);
    const enum status_code code = identity_find(source, &known, found, status);
    const bool refused = known.refused.given && known.refused.value == identity_hash(found);
    *verdict = refused ? SOURCE_REFUSED : SOURCE_STANDS;
    if (identity_is_known(found))
        return keep_same(state, source, found, verdict, status);
    if (refused) {
        log_write(LOG_LEVEL_WARNING,
                  "table \"%s\": a reload has refused its file, so %s; reload to try again", name,
                  stored ? "the stored state stands" : "it is not loaded");
        return stored ? restore_table(state, stored, NULL, status) : STATUS_OK;
    }
    if (code == STATUS_NOT_FOUND && identity_is_known(&known)) {
        log_write(LOG_LEVEL_WARNING, "table \"%s\": %s; the stored state stands", name,
                  status->message);
        return keep(state, &known, source->options, status);
    }
    *verdict = SOURCE_TO_LOAD;
    return code == STATUS_OK && stored
               ? set_aside_copy(state, stored, sources_why_replaced(state, found), status)
               : code;
}

const char *sources_why_replaced(const struct state *state, const struct source_record *found)
{
    const struct stored_source *known = catalogue_find_source(state, found->name);
    if (!known || !identity_is_known(&known->record))
        return "it is now configured with a file";
    return known->record.checksum == found->checksum
               ? "its file is the same, but its section has another row_type or reads it otherwise"
               : "its file has changed";
}

bool sources_is_as_loaded(const struct state *state, const struct stored_table *stored)
{
    const struct stored_source *known = catalogue_find_source(state, stored->record.name);
    return known && known->record.generation == stored->record.generation &&
           known->record.version == stored->record.last_version;
}

/* Without memory the source is unknown until the next start, and so counts as changed. */
void sources_note(struct state *state, const struct source_record *source)
{
    struct stored_source *known = catalogue_find_source(state, source->name);
    if (!known) {
        known = calloc(1, sizeof *known);
        if (!known)
            return;
        known->next = state->sources;
        state->sources = known;
    }
    known->record = *source;
    known->configured = true;
}

void sources_note_path(struct state *state, const char *name, const char *path)
{
    catalogue_lock(state);
    struct stored_source *known = catalogue_find_source(state, name);
    if (known)
        snprintf(known->path, sizeof known->path, "%s", path);
    pthread_mutex_unlock(&state->mutex);
}

bool sources_is_file_of(struct state *state, const char *table, int folder, const char *name)
{
    char path[PATH_MAX];
    catalogue_lock(state);
    const struct stored_source *known = catalogue_find_source(state, table);
    snprintf(path, sizeof path, "%s", known ? known->path : "");
    pthread_mutex_unlock(&state->mutex);
    if (disk_is_same(AT_FDCWD, path, folder, name))
        return true;
    /* The file may have been removed. */
    const char *slash = strrchr(path, '/');
    return strcmp(slash ? slash + 1 : path, name) == 0 &&
           disk_is_same(AT_FDCWD, dirname(path), folder, ".");
}

void sources_forget(struct state *state, const char *name)
{
    struct stored_source *known = catalogue_find_source(state, name);
    struct stored_source **link = &state->sources;
    if (!known)
        return;
    while (*link != known)
        link = &(*link)->next;
    *link = known->next;
    free(known);
}

void sources_forget_unused(struct state *state)
{
    struct status status;
    for (const struct stored_source *known = state->sources; known; known = known->next) {
        const struct change change = {.key = record_key(RECORD_SOURCE, known->record.name)};
        if (!known->configured && !catalogue_find(state, known->record.name) &&
            database_commit(&state->directory.database, &change, 1, &status) != STATUS_OK)
            log_write(LOG_LEVEL_WARNING, "state directory: %s", status.message);
    }
}
