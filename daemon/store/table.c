#include "daemon/store/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/spin.h"
#include "daemon/remote/replica.h"
#include "daemon/store/device/cache.h"

#define RECENT_NS UINT64_C(1000000000)

void fair_lock_init(pthread_rwlock_t *lock)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

struct table_name {
    struct table_name *next;
    char text[];
};

const char *table_name_as(const struct table *table, const char *name)
{
    for (const struct table_name *kept = table->names; kept; kept = kept->next)
        if (strcmp(kept->text, name) == 0)
            return kept->text;
    return NULL;
}

const char *table_keep_name(struct table *table, const char *name)
{
    const char *known = table_name_as(table, name);
    if (known)
        return known;
    const size_t bytes = strlen(name) + 1;
    struct table_name *kept = malloc(sizeof *kept + bytes);
    if (!kept)
        return NULL;
    memcpy(kept->text, name, bytes);
    kept->next = table->names;
    table->names = kept;
    return kept->text;
}

static void free_names(struct table_name *names)
{
    for (struct table_name *next; names; names = next) {
        next = names->next;
        free(names);
    }
}

struct table *table_new(const char *name, struct row_format format, bool sparse)
{
    struct table *table = calloc(1, sizeof *table);
    const char *kept = table ? table_keep_name(table, name) : NULL;
    if (!kept) {
        free(table);
        return NULL;
    }
    table->name = kept;
    table->references = 1;
    for (int lock = 0; lock < TABLE_LOCK_COUNT; lock++)
        fair_lock_init(&table->locks[lock]);
    fair_lock_init(&table->view_lock);
    pthread_mutex_init(&table->capturing, NULL);
    host_tier_init(&table->host, format, sparse);
    return table;
}

struct table *table_retain(struct table *table)
{
    table->references++;
    return table;
}

void table_release(struct table *table)
{
    while (table && --table->references == 0) {
        struct table *successor = table->successor;
        for (int lock = 0; lock < TABLE_LOCK_COUNT; lock++)
            pthread_rwlock_destroy(&table->locks[lock]);
        pthread_rwlock_destroy(&table->view_lock);
        pthread_mutex_destroy(&table->capturing);
        labels_free(&table->labels);
        replica_free(table->replica);
        free_names(table->names);
        free(table);
        table = successor;
    }
}

void table_let_go(struct table *table)
{
    table->keep_count--;
    table_release(table);
}

/* Most writes and lookups are over before a sleeping thread could wake. */
static bool try_for_a_while(int (*try_lock)(pthread_rwlock_t *), pthread_rwlock_t *lock)
{
    for (struct spin spin = {0}; try_lock(lock) != 0;)
        if (!spin_turn(&spin, SPIN_NS))
            return false;
    return true;
}

static void write_lock(struct table *table, enum table_lock lock)
{
    if (!try_for_a_while(pthread_rwlock_trywrlock, &table->locks[lock]))
        pthread_rwlock_wrlock(&table->locks[lock]);
}

static void read_lock(struct table *table, enum table_lock lock)
{
    if (!try_for_a_while(pthread_rwlock_tryrdlock, &table->locks[lock]))
        pthread_rwlock_rdlock(&table->locks[lock]);
}

void table_read_lock(struct table *table, enum table_lock lock)
{
    read_lock(table, lock);
    if (lock == TABLE_BULK) {
        table->bulk_readers++;
        read_lock(table, TABLE_SLOW);
    }
}

void table_read_unlock(struct table *table, enum table_lock lock)
{
    if (lock == TABLE_BULK) {
        pthread_rwlock_unlock(&table->locks[TABLE_SLOW]);
        table->bulk_read_ns = clock_coarse_ns();
        table->bulk_readers--;
    }
    pthread_rwlock_unlock(&table->locks[lock]);
}

bool table_has_bulk_readers(const struct table *table)
{
    return table->bulk_readers > 0 ||
           (table->bulk_read_ns != 0 && clock_coarse_ns() < table->bulk_read_ns + RECENT_NS);
}

void table_write_lock(struct table *table)
{
    pthread_rwlock_wrlock(&table->locks[TABLE_BULK]);
    pthread_rwlock_wrlock(&table->locks[TABLE_SLOW]);
    pthread_rwlock_unlock(&table->locks[TABLE_BULK]);
    write_lock(table, TABLE_BRIEF);
}

void table_write_unlock_one(struct table *table, enum table_lock lock)
{
    pthread_rwlock_unlock(&table->locks[lock]);
}

void table_write_unlock(struct table *table)
{
    table_write_unlock_one(table, TABLE_BRIEF);
    table_write_unlock_one(table, TABLE_SLOW);
}

void table_host_lock(struct table *table)
{
    write_lock(table, TABLE_HOST);
}

void table_host_unlock(struct table *table)
{
    table_write_unlock_one(table, TABLE_HOST);
}

void table_await_host(struct table *table)
{
    table_read_lock(table, TABLE_HOST);
    table_read_unlock(table, TABLE_HOST);
}

enum status_code table_not_found(const char *name, struct status *status)
{
    return status_fail(status, STATUS_NOT_FOUND, "there is no table \"%s\"", name);
}

enum status_code table_check_alive(const struct table *table, struct status *status)
{
    if (table->lacks_rows && !table->dropped)
        return status_fail(
            status, STATUS_UNAVAILABLE,
            "table \"%s\" was made anew after the store lost it, and lacks the rows that "
            "other sidecars hold",
            table->name);
    return table->dropped ? table_not_found(table->name, status) : STATUS_OK;
}

enum status_code table_check_generation(const struct table *table, struct optional if_generation,
                                        struct status *status)
{
    if (if_generation.given && if_generation.value != table->generation)
        return status_fail(status, STATUS_CONFLICT,
                           "if_generation is %" PRIu64 ", but table \"%s\" has generation %" PRIu64,
                           if_generation.value, table->name, table->generation);
    return STATUS_OK;
}

static void *copy_of(const struct gpu_array *copy, const struct pages *original)
{
    if (!original->base)
        return NULL;
    return copy->unbacked ? original->base : copy->data;
}

const uint32_t *table_resident_deleted(const struct table *table)
{
    return copy_of(&table->resident.deleted, &table->host.deleted);
}

const uint64_t *table_resident_tags(const struct table *table)
{
    return copy_of(&table->resident.tags, &table->host.tags);
}

struct table_view table_view(const struct table *table)
{
    const struct host_tier *host = &table->host;
    struct table_view view = {
        .format = host->format,
        .id_count = table_id_count(table),
        .fallback = table->has_fallback_row ? table->fallback.data : NULL,
    };
    if (table->cached) {
        const struct lines_view lines = cache_lines(table->cache);
        view.tag = table->tag;
        view.rows = lines.rows;
        view.row_count = lines.count;
        view.touched = lines.touched;
        view.slots = table->slots.data;
        view.index = cache_index(table->cache);
        view.host_rows = host->rows.base;
        view.host_row_count = host->row_count;
        return view;
    }
    view.rows = copy_of(&table->resident.rows, &host->rows);
    view.row_count = host->row_count;
    view.deleted = table_resident_deleted(table);
    view.tag = HOST_INDEX_TAG;
    view.index = host->index.view;
    view.index.entries = copy_of(&table->resident.index, &host->index.pages);
    return view;
}

struct table_view table_host_view(const struct table *table)
{
    const struct host_tier *host = &table->host;
    const uint64_t fallback =
        table->fallback_id.given ? host_tier_find(host, table->fallback_id.value) : ROW_NONE;
    return (struct table_view){
        .format = host->format,
        .tag = HOST_INDEX_TAG,
        .id_count = table_id_count(table),
        .rows = host->rows.base,
        .row_count = host->row_count,
        .fallback = fallback == ROW_NONE ? NULL : host_tier_row(host, fallback),
        .deleted = host_tier_deleted(host),
        .index = host->index.view,
    };
}

void table_show(struct table *table)
{
    const uint64_t held = table->host.row_count - table->host.deleted_count;
    table->remote[REMOTE_HELD] = held;
    table->shown_rows = table_id_count(table) == UINT64_MAX ? held : table_id_count(table);
    table->shown_host_bytes = host_tier_bytes(&table->host) + labels_memory(&table->labels);
    table->shown_gpu_bytes =
        table->resident.rows.charge + table->resident.deleted.charge + table->resident.tags.charge +
        table->resident.index.charge + table->fallback.charge + table->slots.charge +
        table->page_tables.charge +
        (table->cache && !table->cache->shared ? cache_charge(table->cache) : 0);
}

void table_describe(const struct table *table, struct table_info *info)
{
    *info = (struct table_info){
        .rows = table->shown_rows,
        .dim = table->host.format.dim,
        .sparse = table->host.sparse && table->bounded_ids == 0,
        .has_labels = table->labels.count > 0,
        .temporary = table_is_temporary(table),
        .row_type = table->host.format.type,
        .placement = table->cached ? PLACEMENT_CACHED : PLACEMENT_RESIDENT,
        .policy = table->policy,
        .cache_rows = table->shown_cache_rows,
        .version = table->version,
        .generation = table->generation,
        .host_bytes = table->shown_host_bytes,
        .gpu_bytes = table->shown_gpu_bytes,
        .options = table->options,
        .is_remote = table->options.remote,
        .host_rows = table->options.host_rows.value,
    };
    snprintf(info->name, sizeof info->name, "%s", table->name);
    for (int counter = 0; counter < COUNTER_COUNT; counter++)
        info->counters[counter] = table->counters[counter];
    for (int figure = 0; figure < REMOTE_FIGURE_COUNT; figure++)
        info->remote[figure] = table->remote[figure];
    /* Two lanes may report a line's unlocking before its locking. */
    if ((int64_t)info->counters[COUNTER_LOCKED] < 0)
        info->counters[COUNTER_LOCKED] = 0;
}
