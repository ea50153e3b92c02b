#include "daemon/store/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "daemon/store/attach/share.h"
#include "daemon/store/backing/backing.h"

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

struct table *table_new(struct device *devices, uint32_t device_count, const char *name,
                        struct row_format format, bool sparse)
{
    struct table *table = calloc(1, sizeof *table + device_count * sizeof(struct residency));
    const char *kept = table ? table_keep_name(table, name) : NULL;
    if (!kept) {
        free(table);
        return NULL;
    }
    table->name = kept;
    table->references = 1;
    table->home = &memory_home;
    table->residencies = (struct residency *)(table + 1);
    table->residency_count = device_count;
    for (uint32_t i = 0; i < device_count; i++)
        table->residencies[i] =
            (struct residency){.table = table,
                               .device = &devices[i],
                               .search_copy.memory.mutex = PTHREAD_MUTEX_INITIALIZER};
    for (int lock = 0; lock < TABLE_LOCK_COUNT; lock++)
        fair_lock_init(&table->locks.each[lock]);
    for (uint32_t i = 0; i < device_count; i++)
        fair_lock_init(&table->residencies[i].view_lock);
    pthread_mutex_init(&table->snapshot_mutex, NULL);
    pthread_mutex_init(&table->positions.mutex, NULL);
    host_tier_init(&table->host, format, sparse);
    table_note_write(table, 0);
    return table;
}

struct residency *residency_on(const struct table *table, const struct device *device)
{
    return &table->residencies[device->number];
}

enum status_code table_declare(struct table *table, const struct schema *schema,
                               struct status *status)
{
    if (schema->count == 0 && !table->host.keyed)
        return STATUS_OK;
    table->schema = malloc(sizeof *schema);
    if (!table->schema)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate its attributes");
    *table->schema = *schema;
    table->schema->total = schema->count;
    if (table->host.keyed)
        schema_add_key(table->schema);
    host_tier_declare(&table->host, table->schema);
    return STATUS_OK;
}

struct table *table_retain(struct table *table)
{
    table_whole(table)->references++;
    return table;
}

static void free_table(struct table *table)
{
    for (int lock = 0; lock < TABLE_LOCK_COUNT; lock++)
        pthread_rwlock_destroy(&table->locks.each[lock]);
    for (uint32_t i = 0; i < table->residency_count; i++)
        pthread_rwlock_destroy(&table->residencies[i].view_lock);
    pthread_mutex_destroy(&table->snapshot_mutex);
    pthread_mutex_destroy(&table->positions.mutex);
    positions_free(&table->positions.list);
    share_close(table);
    labels_free(&table->labels);
    if (table->backing)
        table->backing->ops->close(table->backing);
    free_names(table->names);
    free(table->schema);
    free(table->disk);
    free(table);
}

void table_release(struct table *table)
{
    for (table = table ? table_whole(table) : NULL; table && --table->references == 0;) {
        struct table *successor = table->successor;
        if (table->held)
            free_table(table->held);
        free_table(table);
        table = successor;
    }
}

void table_let_go(struct table *table)
{
    table->keep_count--;
    table_release(table);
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
    table = table_whole(table);
    if (if_generation.given && if_generation.value != table->generation)
        return status_fail(status, STATUS_CONFLICT,
                           "if_generation is %" PRIu64 ", but table \"%s\" has generation %" PRIu64,
                           if_generation.value, table->name, table->generation);
    return STATUS_OK;
}

struct table_view table_host_view(const struct table *table)
{
    const struct host_tier *host = &table->host;
    const uint64_t fallback = table->options.fallback_id.given
                                  ? host_tier_find(host, table->options.fallback_id.value)
                                  : ROW_NONE;
    return (struct table_view){
        .format = host->format,
        .tag = HOST_INDEX_TAG,
        .id_count = table_id_count(table),
        .rows = host->columns[COLUMN_ROWS].base,
        .row_count = host->row_count,
        .fallback = fallback == ROW_NONE ? NULL : host_tier_row(host, fallback),
        .deleted = host_tier_deleted(host),
        .slots = host_tier_slots(host),
        .index = host->index.view,
    };
}

void table_note_write(struct table *table, uint64_t ids)
{
    atomic_fetch_add_explicit(&table->stats.written_rows, ids, memory_order_relaxed);
    atomic_store_explicit(&table->stats.written_ns, clock_coarse_ns(), memory_order_relaxed);
}

static uint64_t checkpoint_age_ms(const struct table *table)
{
    const time_t written = table->stats.checkpoint_time;
    return written == 0 ? UINT64_MAX : (uint64_t)MAX(time(NULL) - written, 0) * 1000;
}

void table_show(struct table *table)
{
    const uint64_t held = table->host.row_count - table->host.deleted_count;
    if (table->backing)
        table->backing->figures[REMOTE_HELD] = held;
    /* Rows beyond the bound go before the write that displaces them ends. */
    const uint64_t most = table->options.max_rows.given ? table->options.max_rows.value : held;
    table->stats.rows =
        table_id_count(table) == UINT64_MAX ? min_u64(held, most) : table_id_count(table);
    table->stats.host_bytes =
        host_tier_bytes(&table->host) + share_bytes(table) + labels_memory(&table->labels);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        each->gpu_bytes = residency_charge(each);
}

uint64_t table_host_bytes(const struct table *table)
{
    return table->stats.host_bytes + table->home->measure(table).host;
}

/* The bytes on all devices, and the lines of the smallest cache. */
static void describe_residencies(const struct table *table, struct table_info *info)
{
    info->cache_rows = UINT64_MAX;
    table = table_for_lookups(table);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        info->cache_rows = min_u64(info->cache_rows, each->cache_rows);
        info->gpu_bytes += each->gpu_bytes;
    }
}

void table_describe(const struct table *table, struct table_info *info)
{
    const uint64_t written_ns = table->stats.written_ns; /* before the clock is read */
    *info = (struct table_info){
        .rows = table->stats.rows,
        .dim = table->host.format.dim,
        .sparse = table->host.sparse && table->bounded_ids == 0,
        .keyed = table->host.keyed,
        .has_labels = table->labels.count > 0,
        .temporary = table_is_temporary(table),
        .row_type = table->host.format.type,
        .placement = table_for_lookups(table)->cached ? PLACEMENT_CACHED : PLACEMENT_RESIDENT,
        .policy = table->options.policy.value,
        .version = table->version,
        .generation = table->generation,
        .host_bytes = table_host_bytes(table),
        .written_rows = table->stats.written_rows,
        .write_age_ms = (clock_coarse_ns() - written_ns) / 1000000,
        .log_bytes = table->logged_bytes,
        .checkpoint_age_ms = checkpoint_age_ms(table),
        .options = table->options,
        .schema = table->host.schema,
        .is_remote = table->options.remote,
        .host_rows = table->options.host_rows.value,
        .on_disk = table->home == &disk_home,
        .disk_bytes = table->home->measure(table).disk,
    };
    describe_residencies(table, info);
    search_copy_describe(table, info);
    snprintf(info->name, sizeof info->name, "%s", table->name);
    for (int counter = 0; counter < COUNTER_COUNT; counter++)
        info->counters[counter] = table->stats.counters[counter];
    const struct backing *backing = table_for_lookups(table)->backing;
    for (int figure = 0; backing && figure < REMOTE_FIGURE_COUNT; figure++)
        info->remote[figure] = backing->figures[figure];
    /* Two lanes may report a line's unlocking before its locking. */
    if ((int64_t)info->counters[COUNTER_LOCKED] < 0)
        info->counters[COUNTER_LOCKED] = 0;
}
