/* Brings stored tables back: the checkpoint, checked against its record, and then the log. A table
 * serves only once all of that has been read without a fault. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/durable/catalogue.h"
#include "daemon/store/build.h"
#include "daemon/store/device/placement.h"

static enum status_code rebuild(struct state *state, struct stored_table *stored,
                                struct table_options options, struct status *status)
{
    const struct table_record *record = &stored->record;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" DIRECTORY_CHECKPOINTS "/%s", state->directory.path,
             directory_name(record->file, SUFFIX_CHECKPOINT).text);
    const struct source_options file = {.path = path,
                                        .trusted = true,
                                        .checksum = &record->checksum,
                                        .without_rows = options.row_file.given};
    const struct build build = {.name = record->name,
                                .options = options,
                                .file = record->file ? &file : NULL,
                                .attributes = record->attributes.text,
                                .keyed = record->keyed.given,
                                .dim = (uint32_t)record->dim,
                                .rows = record->rows,
                                .sparse = record->rows == 0};
    struct building building;
    TRY(build_begin(state->store, &state->streams, &build, &building, status));
    struct table *table = building.table;
    struct table_info info;
    uint64_t writes;
    enum status_code code = replay_log(state, record, table, &writes, status);
    if (code == STATUS_OK)
        code = build_commit(state->store, &building, &info, status);
    else
        build_abandon(state->store, &building);
    if (code == STATUS_OK) {
        stored->table = table_retain(table);
        catalogue_date_checkpoint(state, stored);
        if (record->last_version > record->version)
            room_measure(stored);
        log_write(LOG_LEVEL_INFO,
                  "table \"%s\": restored at version %" PRIu64 ", with %" PRIu64
                  " writes from the log; %s%s",
                  info.name, info.version, writes, placement_names[info.placement],
                  info.on_disk ? ", on disk" : "");
    }
    build_end(&building);
    return code;
}

/* For a start at which it is no longer configured. Reads must not depend on a disk with room.
 * The floor stands in for the limits that these options replace. */
static void store_options(struct state *state, struct stored_table *stored,
                          struct table_options options)
{
    struct status status;
    stored->record.options = options;
    stored->record.options.timed_from = stored->table->options.timed_from;
    stored->record.floor =
        (struct optional){stored->table->expiry.floor > 0, stored->table->expiry.floor};
    if (catalogue_amend(state, stored, &stored->record, &status) == STATUS_OK)
        return;
    log_write(LOG_LEVEL_WARNING, "table \"%s\": its options are stored with its next write: %s",
              stored->record.name, status.message);
    stored->table->expiry.owed = true; /* or the next start would apply the old limits */
}

enum status_code restore_table(struct state *state, struct stored_table *stored,
                               const struct table_options *configured, struct status *status)
{
    const char *name = stored->record.name;
    struct table_options options = configured ? *configured : stored->record.options;
    options.row_type = stored->record.options.row_type;
    options.timed_from = stored->record.options.timed_from;
    options.clock_ahead = stored->record.options.clock_ahead;
    /* It comes back in memory or on disk as it was stored. Moving it takes a swap. */
    options.row_file = stored->record.options.row_file;
    if (options.host_rows.given != options.row_file.given)
        options.host_rows = stored->record.options.host_rows;
    set_aside_revoke(state, &stored->record);
    enum status_code code = rebuild(state, stored, options, status);
    /* A smaller GPU must not lock anyone out of their rows. */
    if (code == STATUS_OUT_OF_MEMORY && placement_is_claimed(&options) && !configured) {
        log_write(LOG_LEVEL_WARNING, "%s; trying placement auto for this run", status->message);
        options.placement = options.cache_rows = (struct optional){0};
        code = rebuild(state, stored, options, status);
    }
    if (code == STATUS_OK && configured)
        store_options(state, stored, options);
    if (code == STATUS_OK)
        return STATUS_OK;
    const struct status cause = *status;
    const bool sound = code == STATUS_OUT_OF_MEMORY || code == STATUS_TOO_LARGE;
    return status_fail(status, code, "cannot restore table \"%s\": %.400s%s", name, cause.message,
                       sound ? "" : "; to start without it, pass --set-aside with its name");
}

static bool is_listed(const char *const *names, const char *name)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

enum status_code state_restore_placed(struct state *state, const char *const *except,
                                      struct status *status)
{
    for (struct stored_table *stored = state->tables; stored; stored = stored->next)
        if (!stored->table && placement_is_claimed(&stored->record.options) &&
            !is_listed(except, stored->record.name))
            TRY(restore_table(state, stored, NULL, status));
    return STATUS_OK;
}

enum status_code state_restore(struct state *state, struct status *status)
{
    TRY(state_restore_placed(state, (const char *[]){NULL}, status));
    for (struct stored_table *stored = state->tables; stored; stored = stored->next)
        if (!stored->table)
            TRY(restore_table(state, stored, NULL, status));
    return STATUS_OK;
}
