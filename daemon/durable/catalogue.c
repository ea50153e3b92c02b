#include "daemon/durable/catalogue.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/disk.h"

void catalogue_lock(struct state *state)
{
    pthread_mutex_lock(&state->turnstile);
    pthread_mutex_lock(&state->mutex);
    pthread_mutex_unlock(&state->turnstile);
}

/* What a table is sought by. Many have the file 0, so there the generation decides. */
struct sought {
    uint64_t generation;
    const char *name;
    uint64_t file;
};

static struct sought sought_of(const struct stored_table *stored)
{
    return (struct sought){stored->record.generation, stored->record.name, stored->record.file};
}

static bool comes_before(const struct table_record *record, enum table_order order,
                         struct sought sought)
{
    if (order == BY_NAME)
        return strcmp(record->name, sought.name) < 0;
    if (order == BY_FILE && record->file != sought.file)
        return record->file < sought.file;
    return record->generation < sought.generation;
}

static size_t place_of(const struct state *state, enum table_order order, struct sought sought)
{
    size_t low = 0;
    for (size_t high = state->table_count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (comes_before(&state->sorted[order][middle]->record, order, sought))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct stored_table *first_from(const struct state *state, enum table_order order,
                                       struct sought sought)
{
    const size_t place = place_of(state, order, sought);
    return place < state->table_count ? state->sorted[order][place] : NULL;
}

/* Where the list points to this table, or would. */
static struct stored_table **link_of(struct state *state, const struct stored_table *stored)
{
    const size_t place = place_of(state, BY_GENERATION, sought_of(stored));
    return place > 0 ? &state->sorted[BY_GENERATION][place - 1]->next : &state->tables;
}

static bool reserve(struct state *state, size_t more)
{
    const size_t wanted = state->table_count + more;
    if (wanted <= state->table_capacity)
        return true;
    for (int order = 0; order < TABLE_ORDERS; order++) {
        void *grown = reallocarray(state->sorted[order], 2 * wanted, sizeof(struct stored_table *));
        if (!grown)
            return false;
        state->sorted[order] = grown;
    }
    state->table_capacity = 2 * wanted;
    return true;
}

static void insert(struct state *state, struct stored_table *stored)
{
    struct stored_table **link = link_of(state, stored);
    stored->next = *link;
    *link = stored;
    for (enum table_order order = 0; order < TABLE_ORDERS; order++) {
        const size_t place = place_of(state, order, sought_of(stored));
        struct stored_table **at = state->sorted[order] + place;
        memmove(at + 1, at, (state->table_count - place) * sizeof(struct stored_table *));
        *at = stored;
    }
    state->table_count++;
}

static void take_out(struct state *state, struct stored_table *stored)
{
    *link_of(state, stored) = stored->next;
    for (enum table_order order = 0; order < TABLE_ORDERS; order++) {
        const size_t place = place_of(state, order, sought_of(stored));
        struct stored_table **at = state->sorted[order] + place;
        memmove(at, at + 1, (state->table_count - place - 1) * sizeof(struct stored_table *));
    }
    state->table_count--;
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
    struct stored_table *stored = reserve(context, 1) ? calloc(1, sizeof *stored) : NULL;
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
    const uint64_t count = state->table_count;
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
    for (int order = 0; order < TABLE_ORDERS; order++)
        free(state->sorted[order]);
    while (state->sources) {
        struct stored_source *stored = state->sources;
        state->sources = stored->next;
        free(stored);
    }
}

struct stored_table *catalogue_find(const struct state *state, const char *name)
{
    struct stored_table *stored = first_from(state, BY_NAME, (struct sought){.name = name});
    return stored && strcmp(stored->record.name, name) == 0 ? stored : NULL;
}

struct stored_table *catalogue_from(const struct state *state, uint64_t generation)
{
    return first_from(state, BY_GENERATION, (struct sought){.generation = generation});
}

struct stored_table *catalogue_find_generation(const struct state *state, uint64_t generation)
{
    struct stored_table *stored = catalogue_from(state, generation);
    return stored && stored->record.generation == generation ? stored : NULL;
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
    const struct stored_table *stored = first_from(state, BY_FILE, (struct sought){.file = file});
    return (stored && stored->record.file == file) || state->directory.database.broken;
}

/* A table that is renamed goes and comes again. */
static bool comes_again(const struct exchange *exchange, const struct table_record *old)
{
    const struct stored_table *added = exchange->added;
    while (added && added->record.generation != old->generation)
        added = added->next;
    return added != NULL;
}

static void call_for_gc(struct state *state)
{
    state->gc_due = true;
    pthread_cond_signal(&state->wake);
}

static enum status_code commit_exchange(struct state *state, const struct exchange *exchange,
                                        struct status *status)
{
    size_t most = 3 * exchange->removed_count + exchange->extra_count + 1;
    for (const struct stored_table *each = exchange->added; each; each = each->next)
        most++;
    struct change *changes =
        reserve(state, most) ? calloc(most, sizeof *changes + sizeof(struct record_text)) : NULL;
    if (!changes)
        return disk_fail(ENOMEM, "write the log", status);
    struct record_text *text = (struct record_text *)(changes + most);
    struct counters_record counters = state->counters;
    size_t count = 0;
    for (size_t i = 0; i < exchange->removed_count; i++) {
        const struct table_record *old = &exchange->removed[i]->record;
        changes[count++] = (struct change){.key = record_key(RECORD_TABLE, old->name)};
        if (!comes_again(exchange, old))
            changes[count++] = record_put_garbage(
                &(struct garbage_record){old->file, old->generation, UINT64_MAX}, text++);
        if (!comes_again(exchange, old) && old->options.row_file.given)
            changes[count++] = record_put_garbage(
                &(struct garbage_record){old->options.row_file.value, old->generation, UINT64_MAX},
                text++);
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
    const enum status_code code = database_commit_with(
        &state->directory.database, exchange->added ? COMMIT_GROWING : COMMIT_FREEING, changes,
        count, status);
    free(changes);
    if (code == STATUS_OK)
        state->counters = counters;
    return code;
}

void catalogue_date_checkpoint(const struct state *state, const struct stored_table *stored)
{
    struct stat about;
    const struct file_name name = directory_name(stored->record.file, SUFFIX_CHECKPOINT);
    if (stored->table && stored->record.file != 0 &&
        fstatat(state->directory.checkpoints, name.text, &about, 0) == 0)
        stored->table->stats.checkpoint_time = about.st_mtime;
}

/* True for a table that is stored for the first time, and whose home stores its rows. */
static bool brings_rows(const struct state *state, const struct stored_table *added)
{
    return added->table->home->storing &&
           !catalogue_find_generation(state, added->record.generation);
}

static enum status_code commit_with_row_files(struct state *state, const struct exchange *exchange,
                                              struct status *status)
{
    enum status_code code = STATUS_OK;
    TRY(database_check_working(&state->directory.database, status));
    for (const struct stored_table *each = exchange->added; each && code == STATUS_OK;
         each = each->next)
        if (brings_rows(state, each))
            code = each->table->home->storing->keep(each->table, status);
    if (code == STATUS_OK)
        code = commit_exchange(state, exchange, status);
    const bool may_be_stored = code == STATUS_OK || state->directory.database.broken;
    for (const struct stored_table *each = exchange->added; each && !may_be_stored;
         each = each->next)
        if (brings_rows(state, each))
            each->table->home->storing->unkeep(each->table);
    return code;
}

enum status_code catalogue_commit(struct state *state, const struct exchange *exchange,
                                  struct status *status)
{
    if (exchange->added && !state->directory.database.broken)
        TRY(directory_upgrade(&state->directory, status));
    TRY(commit_with_row_files(state, exchange, status));
    for (size_t i = 0; i < exchange->removed_count; i++) {
        struct stored_table *old = exchange->removed[i];
        take_out(state, old);
        catalogue_discard(&old, old);
        call_for_gc(state);
    }
    for (struct stored_table *added = exchange->added, *next; added; added = next) {
        next = added->next;
        insert(state, added);
        catalogue_date_checkpoint(state, added);
        if (added->table && added->table->logged_bytes > 0)
            room_measure(added);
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
    const struct garbage_record garbage = {stored->record.file, record->generation,
                                           record->version};
    const bool replaces = record->file != garbage.file;
    struct record_text texts[2];
    const struct change changes[] = {record_put_table(record, &texts[0]),
                                     record_put_garbage(&garbage, &texts[1])};
    TRY(database_commit_with(&state->directory.database, replaces ? COMMIT_FREEING : COMMIT_GROWING,
                             changes, replaces ? 2 : 1, status));
    take_out(state, stored);
    stored->record = *record;
    insert(state, stored);
    catalogue_date_checkpoint(state, stored);
    if (replaces)
        call_for_gc(state);
    return STATUS_OK;
}
