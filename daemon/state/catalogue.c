#include "daemon/state/catalogue.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/state/disk.h"

static void insert(struct state *state, struct stored_table *stored)
{
    struct stored_table **link = &state->tables;
    while (*link && (*link)->record.generation < stored->record.generation)
        link = &(*link)->next;
    stored->next = *link;
    *link = stored;
}

void catalogue_discard(struct stored_table **link, struct stored_table *stored)
{
    while (*link != stored)
        link = &(*link)->next;
    *link = stored->next;
    if (stored->table)
        table_release(stored->table);
    free(stored);
}

static enum status_code read_counters(void *context, const struct key *key, struct bytes value,
                                      struct status *status)
{
    (void)key;
    return record_get_counters(value, &((struct state *)context)->counters, status);
}

static enum status_code read_table(void *context, const struct key *key, struct bytes value,
                                   struct status *status)
{
    struct stored_table *stored = calloc(1, sizeof *stored);
    if (!stored)
        return disk_fail(ENOMEM, "read the log", status);
    const enum status_code code = record_get_table(key, value, &stored->record, status);
    insert(context, stored);
    return code;
}

static enum status_code read_source(void *context, const struct key *key, struct bytes value,
                                    struct status *status)
{
    struct state *state = context;
    struct stored_source *stored = calloc(1, sizeof *stored);
    if (!stored)
        return disk_fail(ENOMEM, "read the log", status);
    stored->next = state->sources;
    state->sources = stored;
    return record_get_source(key, value, &stored->record, status);
}

static enum status_code read_kind(struct state *state, enum record_kind kind, database_visit *visit,
                                  struct status *status)
{
    const struct key_range range = record_range(kind);
    return database_read(&state->directory.database, &range, visit, state, status);
}

enum status_code catalogue_read(struct state *state, struct status *status)
{
    TRY(read_kind(state, RECORD_COUNTERS, read_counters, status));
    TRY(read_kind(state, RECORD_TABLE, read_table, status));
    TRY(read_kind(state, RECORD_SOURCE, read_source, status));
    uint64_t count = 0;
    for (const struct stored_table *stored = state->tables; stored; stored = stored->next)
        count++;
    if (count != state->counters.tables)
        return status_fail(status, STATUS_BAD_FILE,
                           "the log is damaged: it has %" PRIu64 " of its %" PRIu64 " tables",
                           count, state->counters.tables);
    struct store *store = state->store;
    store->last_generation = max_u64(store->last_generation, state->counters.last_generation);
    store->dropped_version = state->counters.dropped_version;
    return STATUS_OK;
}

void catalogue_free(struct state *state)
{
    while (state->tables)
        catalogue_discard(&state->tables, state->tables);
    while (state->sources) {
        struct stored_source *stored = state->sources;
        state->sources = stored->next;
        free(stored);
    }
}

struct stored_table *catalogue_find(const struct state *state, const char *name)
{
    struct stored_table *stored = state->tables;
    while (stored && strcmp(stored->record.name, name) != 0)
        stored = stored->next;
    return stored;
}

struct stored_table *catalogue_from(const struct state *state, uint64_t generation)
{
    struct stored_table *stored = state->tables;
    while (stored && stored->record.generation < generation)
        stored = stored->next;
    return stored;
}

struct stored_source *catalogue_find_source(const struct state *state, const char *name)
{
    struct stored_source *stored = state->sources;
    while (stored && strcmp(stored->record.name, name) != 0)
        stored = stored->next;
    return stored;
}

bool catalogue_needs_checkpoint(const struct state *state, uint64_t file)
{
    for (const struct stored_table *stored = state->tables; stored; stored = stored->next)
        if (stored->record.file == file)
            return true;
    for (const struct draft *draft = state->drafts; draft; draft = draft->next)
        if (draft->file == file)
            return true;
    return state->directory.database.broken;
}

static enum status_code commit_exchange(struct state *state, const struct exchange *exchange,
                                        struct status *status)
{
    size_t most = exchange->removed_count + exchange->extra_count + 1;
    for (const struct stored_table *each = exchange->added; each; each = each->next)
        most++;
    struct change *changes = calloc(most, sizeof *changes + sizeof(struct record_text));
    if (!changes)
        return disk_fail(ENOMEM, "write the log", status);
    struct record_text *text = (struct record_text *)(changes + most);
    struct counters_record counters = state->counters;
    size_t count = 0;
    for (size_t i = 0; i < exchange->removed_count; i++) {
        const struct table_record *old = &exchange->removed[i]->record;
        changes[count++] = (struct change){.key = record_key(RECORD_TABLE, old->name)};
        counters.tables--;
        if (exchange->frees_names)
            counters.dropped_version = max_u64(counters.dropped_version, old->last_version);
    }
    for (const struct stored_table *added = exchange->added; added; added = added->next) {
        changes[count++] = record_put_table(&added->record, text++);
        counters.last_generation = max_u64(counters.last_generation, added->record.generation);
        counters.tables++;
    }
    for (size_t i = 0; i < exchange->extra_count; i++)
        changes[count++] = exchange->extra[i];
    changes[count++] = record_put_counters(&counters, text);
    const enum status_code code =
        database_commit(&state->directory.database, changes, count, status);
    free(changes);
    if (code == STATUS_OK)
        state->counters = counters;
    return code;
}

enum status_code catalogue_commit(struct state *state, const struct exchange *exchange,
                                  struct status *status)
{
    TRY(commit_exchange(state, exchange, status));
    for (size_t i = 0; i < exchange->removed_count; i++)
        catalogue_discard(&state->tables, exchange->removed[i]);
    if (exchange->removed_count > 0) {
        state->untidy = true;
        pthread_cond_signal(&state->wake);
    }
    for (struct stored_table *added = exchange->added, *next; added; added = next) {
        next = added->next;
        insert(state, added);
    }
    return STATUS_OK;
}

enum status_code catalogue_exchange(struct state *state, struct stored_table *old,
                                    struct stored_table *added, const struct change *extra,
                                    struct status *status)
{
    const struct exchange exchange = {.removed = &old,
                                      .removed_count = old != NULL,
                                      .frees_names = !added,
                                      .added = added,
                                      .extra = extra,
                                      .extra_count = extra != NULL};
    return catalogue_commit(state, &exchange, status);
}

enum status_code catalogue_amend(struct state *state, struct stored_table *stored,
                                 const struct table_record *record, struct status *status)
{
    struct record_text text;
    const struct change change = record_put_table(record, &text);
    TRY(database_commit(&state->directory.database, &change, 1, status));
    stored->record = *record;
    return STATUS_OK;
}
