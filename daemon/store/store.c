#include "daemon/store/store.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/store/attach/share.h"
#include "daemon/store/backing/backing.h"
#include "daemon/store/device/placement.h"
#include "daemon/store/read_view.h"

#define RECENT_NS 1000000000

enum status_code store_open(struct store *store, struct backend *backend, uint64_t budget,
                            size_t table_limit, struct status *status)
{
    *store = (struct store){
        .backend = backend,
        .scratch = &store->devices[0].scratch,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .tables = calloc(table_limit, sizeof(struct table *)),
        .table_limit = table_limit,
        .last_generation = clock_fresh_number(),
    };
    attachments_init(&store->attachments);
    pthread_mutex_init(&store->turnstile, NULL);
    fair_lock_init(&store->bulk_writing);
    fair_lock_init(&store->switching);
    if (!store->tables)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the list of tables");
    for (; backend; backend = backend->next)
        TRY(device_open(store->devices, store->device_count++, backend, budget, &store->closing,
                        status));
    for (uint32_t i = 0; i < store->device_count; i++)
        store->devices[i].views.store = store;
    return STATUS_OK;
}

enum status_code store_open_streams(const struct store *store, bool urgent, struct streams *streams,
                                    struct status *status)
{
    return streams_open(streams, store->devices, store->device_count, urgent, status);
}

void store_give_up(struct store *store)
{
    store->closing = true;
}

void store_close(struct store *store)
{
    store_give_up(store);
    attachments_close(store);
    for (uint32_t i = 0; i < store->device_count; i++)
        store->devices[i].caches.closed = true;
    while (store->table_count > 0)
        store_drop(store, store->tables[store->table_count - 1]);
    while (store->device_count > 0)
        device_close(&store->devices[--store->device_count]);
    free(store->tables);
}

void store_pause_writes(struct store *store)
{
    pthread_mutex_lock(&store->turnstile);
    pthread_rwlock_wrlock(&store->bulk_writing);
    pthread_mutex_unlock(&store->turnstile);
    pthread_rwlock_wrlock(&store->switching);
}

void store_resume_writes(struct store *store)
{
    pthread_rwlock_unlock(&store->switching);
    pthread_rwlock_unlock(&store->bulk_writing);
}

void store_begin_bulk_write(struct store *store, const struct table *table)
{
    store->bulk_table = table;
    pthread_rwlock_unlock(&store->switching);
}

void store_end_bulk_write(struct store *store)
{
    store->bulk_table = NULL;
    pthread_rwlock_unlock(&store->bulk_writing);
}

static int compare_names(const struct table *table, uint64_t owner, const char *name)
{
    const uint64_t own = table->owner;
    return own != owner ? (own > owner) - (own < owner) : strcmp(table->name, name);
}

/* Where a name stands in the list, or would. */
static size_t place_of(const struct store *store, uint64_t owner, const char *name)
{
    size_t low = 0;
    for (size_t high = store->table_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (compare_names(store->tables[middle], owner, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct table *table_named(const struct store *store, uint64_t owner, const char *name)
{
    const size_t place = place_of(store, owner, name);
    const bool found =
        place < store->table_count && compare_names(store->tables[place], owner, name) == 0;
    return found ? store->tables[place] : NULL;
}

/* The table that a name means to an owner. */
static struct table *resolve(const struct store *store, uint64_t owner, const char *name)
{
    if (!name || store->table_count == 0)
        return NULL;
    const bool may_own =
        owner != OWNER_PUBLIC && store->tables[store->table_count - 1]->owner >= owner;
    struct table *own = may_own ? table_named(store, owner, name) : NULL;
    return own ? own : table_named(store, OWNER_PUBLIC, name);
}

bool store_shows(const struct store *store, uint64_t owner, const struct table *table)
{
    return resolve(store, owner, table->name) == table;
}

enum status_code store_find(struct store *store, uint64_t owner, const char *name,
                            struct optional if_generation, struct table **table,
                            struct status *status)
{
    pthread_mutex_lock(&store->mutex);
    struct table *found = resolve(store, owner, name);
    const enum status_code code =
        found ? table_check_generation(found, if_generation, status) : STATUS_NOT_FOUND;
    if (code == STATUS_OK)
        *table = table_retain(found);
    pthread_mutex_unlock(&store->mutex);
    if (!found) {
        TRY(store_check_name(name, status));
        table_not_found(name, status);
    }
    return code;
}

enum status_code store_keep(struct store *store, uint64_t owner, const char *name,
                            struct optional if_generation, struct table **table,
                            struct status *status)
{
    for (;;) {
        TRY(store_find(store, owner, name, if_generation, table, status));
        (*table)->keep_count++;
        if (!(*table)->successor)
            return STATUS_OK;
        table_let_go(*table);
    }
}

struct table_summary store_peek(struct store *store, uint64_t owner, const char *name)
{
    struct table_summary summary = {0};
    pthread_mutex_lock(&store->mutex);
    const struct table *table = resolve(store, owner, name);
    if (table)
        summary = (struct table_summary){.format = table->host.format,
                                         .longest_label = table->labels.longest,
                                         .keyed = table->host.keyed,
                                         .temporary = table_is_temporary(table)};
    pthread_mutex_unlock(&store->mutex);
    return summary;
}

struct table *store_any_temporary(struct store *store, uint64_t owner)
{
    pthread_mutex_lock(&store->mutex);
    const size_t end = place_of(store, owner + 1, "");
    struct table *last = end > 0 ? store->tables[end - 1] : NULL;
    struct table *table = last && last->owner == owner ? table_retain(last) : NULL;
    pthread_mutex_unlock(&store->mutex);
    return table;
}

static bool can_share(enum reservation_kind a, enum reservation_kind b)
{
    return (a == RESERVATION_JOIN && b == RESERVATION_PUBLISH) ||
           (a == RESERVATION_PUBLISH && b == RESERVATION_JOIN);
}

static bool same_name(const struct reservation *a, const struct reservation *b)
{
    return a->owner == b->owner && strcmp(a->name, b->name) == 0;
}

/* A name that two reservations share counts for the later one in the list. */
static bool adds_table(const struct store *store, const struct reservation *reservation)
{
    if (reservation->kind == RESERVATION_RENAME ||
        table_named(store, reservation->owner, reservation->name))
        return false;
    for (const struct reservation *later = reservation->next;
         later && reservation->kind != RESERVATION_LOCAL; later = later->next)
        if (same_name(reservation, later))
            return false;
    return true;
}

static enum status_code check_free(const struct store *store, const struct reservation *wanted,
                                   struct status *status)
{
    const char *name = wanted->name;
    const bool used = table_named(store, wanted->owner, name) != NULL;
    size_t count = store->table_count;
    if (used && !wanted->replaces)
        return status_fail(status, STATUS_EXISTS, "table \"%s\" exists already", name);
    for (const struct reservation *reservation = store->reservations; reservation;
         reservation = reservation->next) {
        if (!same_name(reservation, wanted))
            count += adds_table(store, reservation);
        else if (!can_share(reservation->kind, wanted->kind))
            return status_fail(status, STATUS_EXISTS, "table \"%s\" is being built", name);
    }
    if (!used && wanted->kind != RESERVATION_RENAME && count >= store->table_limit)
        return status_fail(status, STATUS_TOO_LARGE, "there are %zu tables, which is the limit",
                           count);
    return STATUS_OK;
}

enum status_code store_reserve(struct store *store, struct reservation *reservation,
                               struct status *status)
{
    TRY(store_check_name(reservation->name, status));
    pthread_mutex_lock(&store->mutex);
    const enum status_code code = check_free(store, reservation, status);
    if (code == STATUS_OK) {
        reservation->next = store->reservations;
        store->reservations = reservation;
    }
    pthread_mutex_unlock(&store->mutex);
    return code;
}

void store_give_generation(struct store *store, struct table *table)
{
    pthread_mutex_lock(&store->mutex);
    if (table->generation == 0)
        table->generation = ++store->last_generation;
    pthread_mutex_unlock(&store->mutex);
}

uint64_t store_next_version(struct store *store, const struct table *table, const struct table *old)
{
    pthread_mutex_lock(&store->mutex);
    const uint64_t latest = old ? old->version : store->dropped_version;
    pthread_mutex_unlock(&store->mutex);
    return max_u64(latest, table->version) + 1;
}

void store_stamp(struct store *store, struct table *table, const struct table *old)
{
    store_give_generation(store, table);
    table->version = store_next_version(store, table, old);
}

static struct table **entry_of(const struct store *store, const struct table *table)
{
    return store->tables + place_of(store, table->owner, table->name);
}

/* Neither of these two counts a reference. */
static void list_table(struct store *store, struct table *table)
{
    struct table **place = entry_of(store, table);
    const size_t later = (size_t)(store->tables + store->table_count++ - place);
    memmove(place + 1, place, later * sizeof(struct table *));
    *place = table;
}

static void unlist_table(struct store *store, const struct table *table)
{
    struct table **place = entry_of(store, table);
    const size_t later = (size_t)(store->tables + --store->table_count - place);
    memmove(place, place + 1, later * sizeof(struct table *));
    if (!table_is_temporary(table))
        store->dropped_version = max_u64(store->dropped_version, table->version);
}

/* One reference serves the table and its held table. */
static void name_successor(struct table *old, struct table *table)
{
    old->successor = table_retain(table);
    table_for_lookups(old)->successor = table;
}

/* The counters go with the name, except that the locked lines stay the old table's. */
static void replace_table(struct store *store, struct table *table, struct table *old)
{
    for (int counter = 0; counter < COUNTER_COUNT; counter++)
        if (counter != COUNTER_LOCKED)
            table->stats.counters[counter] += old->stats.counters[counter];
    name_successor(old, table);
    *entry_of(store, table) = table_retain(table);
}

void store_settle(struct store *store, struct reservation *reservation, struct table *table,
                  struct table *old)
{
    const bool public = table && !table_is_temporary(table);
    if (public) {
        attachments_prepare(store, table, table->name);
        attachments_begin_change(store);
    }
    if (old) {
        table_write_lock(table_for_lookups(old));
        table_host_lock(table_for_lookups(old));
    }
    pthread_mutex_lock(&store->mutex);
    struct reservation **place = &store->reservations;
    while (*place != reservation)
        place = &(*place)->next;
    *place = reservation->next;
    if (table && table->host.format.dim > store->widest_dim)
        store->widest_dim = table->host.format.dim;
    if (table && old)
        replace_table(store, table, old);
    else if (table)
        list_table(store, table_retain(table));
    pthread_mutex_unlock(&store->mutex);
    if (old) {
        table_host_unlock(table_for_lookups(old));
        table_write_unlock(table_for_lookups(old));
    }
    if (public)
        attachments_end_change(store);
}

/* No table is locked: a reader checks `renames` once it has locked its own. */
void store_rename(struct store *store, const struct move *moves, size_t count)
{
    for (const struct move *move = moves; move < moves + count; move++)
        attachments_prepare(store, move->table, move->name);
    attachments_begin_change(store);
    pthread_mutex_lock(&store->mutex);
    store->renames++;
    for (const struct move *move = moves; move < moves + count; move++) {
        unlist_table(store, move->table);
        if (move->replaced) {
            unlist_table(store, move->replaced);
            name_successor(move->replaced, move->table);
        }
    }
    for (const struct move *move = moves; move < moves + count; move++) {
        table_for_lookups(move->table)->name = move->table->name = move->name;
        move->table->owner = OWNER_PUBLIC;
        move->table->version = move->version;
        list_table(store, move->table);
    }
    pthread_mutex_unlock(&store->mutex);
    for (const struct move *move = moves; move < moves + count; move++)
        share_show(move->table);
    attachments_end_change(store);
}

static void free_on_devices(struct table *table)
{
    search_copy_free(table);
    placement_free(table);
    if (table->held)
        placement_free(table->held);
}

void store_free_host(struct store *store, struct table *table)
{
    host_tier_free(&table->host, store->backend);
    if (table->held)
        host_tier_free(&table->held->host, store->backend);
    table->home->close(table);
}

void store_free_rows(struct store *store, struct table *table)
{
    free_on_devices(table);
    store_free_host(store, table);
}

/* Returns with the write lock held. */
static void mark_dropped(struct table *table)
{
    table_write_lock(table);
    table_host_lock(table);
    table->dropped = true;
    table_host_unlock(table);
}

/* It goes before the whole, which its misses read. */
static void drop_held(const struct table *table)
{
    if (!table->held)
        return;
    backing_drop(table->held->backing);
    mark_dropped(table->held);
    table_write_unlock(table->held);
}

void store_retire(struct table *table)
{
    if (table->held) { /* A lookup that is under way may yet keep the table, for its misses. */
        table_write_lock(table->held);
        table_host_lock(table->held);
        table_host_unlock(table->held);
        table_write_unlock(table->held);
    }
    while (table->keep_count > 0)
        usleep(500);
    drop_held(table);
    read_views_lock(table);
    mark_dropped(table);
    table_write_unlock(table);
    read_views_unlock(table);
    free_on_devices(table);
    table_release(table);
}

void store_drop(struct store *store, struct table *table)
{
    drop_held(table);
    mark_dropped(table);
    pthread_mutex_lock(&store->mutex);
    unlist_table(store, table);
    pthread_mutex_unlock(&store->mutex);
    table_write_unlock(table);
    if (!table_is_temporary(table)) {
        attachments_begin_change(store);
        attachments_end_change(store);
    }

    store_free_rows(store, table);
    table_release(table);
}

bool store_has_lookups(const struct store *store)
{
    const uint64_t looked_up_ns = store->looked_up_ns;
    return looked_up_ns != 0 && clock_ns() < looked_up_ns + RECENT_NS;
}

void store_note_lookups(struct store *store)
{
    const uint64_t now_ns = clock_ns();
    if (now_ns > store->looked_up_ns + RECENT_NS / 16) /* Other threads read its cache line. */
        store->looked_up_ns = now_ns;
}
