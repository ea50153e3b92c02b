#include "daemon/remote/replica.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/rows/row_kernels.h"
#include "kernels/cpu/lookup/probe.h"

#define PREFETCH_DISTANCE 16

enum status_code replica_attach(struct table *table, struct store *store,
                                const struct layout_head *head, uint64_t host_rows,
                                uint64_t absent_ms, struct status *status)
{
    struct replica *replica = table->replica = malloc(sizeof *replica);
    if (!replica)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a remote table");
    *replica = (struct replica){.table = table,
                                .store = store,
                                .head = *head,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .page = 1};
    table->bounded_ids = host_rows > 0 ? head->rows : 0;
    table_show(table);
    return host_cache_init(&replica->host_cache, host_rows, absent_ms, status);
}

void replica_free(struct replica *replica)
{
    if (!replica)
        return;
    host_cache_free(&replica->host_cache);
    id_map_free(&replica->in_flight);
    admission_queue_clear(&replica->admissions);
    free(replica);
}

void replica_freeze(struct replica *replica)
{
    pthread_mutex_lock(&replica->mutex);
    replica->freezes++;
    pthread_mutex_unlock(&replica->mutex);
}

void replica_thaw(struct replica *replica)
{
    replica->freezes--;
}

void replica_leave(struct replica *replica)
{
    replica_freeze(replica);
    replica->left = true;
}

/* On success the mutex is held. */
static enum status_code begin_change(struct replica *replica, struct status *status)
{
    pthread_mutex_lock(&replica->mutex);
    if (replica->freezes == 0)
        return STATUS_OK;
    pthread_mutex_unlock(&replica->mutex);
    return status_fail(status, STATUS_BUSY, "the table is being replaced");
}

static enum status_code apply(struct replica *replica, struct stream *stream,
                              const struct row_set *set, bool with_tags, struct status *status)
{
    const struct write_batch batch = row_set_batch(set, with_tags);
    return set->count > 0 ? write_apply(replica->store, stream, replica->table, &batch, status)
                          : STATUS_OK;
}

static bool is_local(void *host, const struct row_set *set, uint64_t place)
{
    return host_tier_find(host, set->ids[place]) != ROW_NONE;
}

/* A bounded table takes only the rows that it has. What it knows of the others is now void. */
static enum status_code apply_entry(struct replica *replica, struct stream *stream,
                                    struct entry *entry, struct status *status)
{
    struct row_set *set = &entry->set;
    if (replica->host_cache.rows > 0) {
        host_cache_forget(&replica->host_cache, set);
        for (uint64_t i = 0; i < set->count; i++)
            id_map_remove(&replica->in_flight, set->ids[i]);
        row_set_filter(set, is_local, &replica->table->host);
    }
    if (set->count == 0)
        replica->table->version++;
    return apply(replica, stream, set, entry->has_tags, status);
}

static enum status_code follow_entry(struct replica *replica, struct stream *stream,
                                     const struct redis_reply *item, struct lease *lease,
                                     struct status *status)
{
    const struct redis_reply *fields = redis_item(item, 1);
    struct position next;
    struct entry entry;
    if (!entry_read_id(redis_item(item, 0), &next.id) ||
        !redis_number(redis_field(fields, "number"), &next.number) ||
        next.number != replica->position.number + 1)
        return status_fail(status, STATUS_CONFLICT, "the stream has been trimmed past its place");
    const enum status_code code = entry_read(&replica->head, fields, lease, &entry, status);
    if (code == STATUS_BAD_REQUEST && log_allow(&replica->follower.log_limit))
        log_write(LOG_LEVEL_WARNING, "table \"%s\": skipping entry %" PRIu64 "-%" PRIu64 ": %s",
                  replica->head.table, next.id.milliseconds, next.id.sequence, status->message);
    if (code != STATUS_BAD_REQUEST)
        TRY(code == STATUS_OK ? apply_entry(replica, stream, &entry, status) : code);
    replica->table->remote[code == STATUS_OK ? REMOTE_APPLIED : REMOTE_SKIPPED]++;
    replica->position = next;
    return STATUS_OK;
}

enum status_code replica_follow(struct replica *replica, struct stream *stream,
                                const struct redis_reply *entries, struct status *status)
{
    struct lease lease = {.scratch = &replica->store->device.scratch};
    enum status_code code = STATUS_OK;
    TRY(begin_change(replica, status));
    replica->page = journal_next_page(entries);
    for (size_t i = 0; code == STATUS_OK && redis_item(entries, i); i++) {
        code = follow_entry(replica, stream, redis_item(entries, i), &lease, status);
        lease_end(&lease);
    }
    pthread_mutex_unlock(&replica->mutex);
    return code;
}

static bool is_present(void *context, const struct row_set *set, uint64_t place)
{
    (void)context;
    return set->states[place] == ROW_PRESENT;
}

static bool is_new(void *host, const struct row_set *set, uint64_t place)
{
    return !is_local(host, set, place);
}

static enum status_code admit(struct replica *replica, struct stream *stream, struct row_set *set,
                              struct lease *lease, struct status *status)
{
    struct table *table = replica->table;
    const bool bounded = replica->host_cache.rows > 0;
    struct row_set leaving;
    if (bounded)
        host_cache_remember(&replica->host_cache, set);
    else
        TRY(row_set_list_absent(set, lease, &leaving, status));
    row_set_filter(set, is_present, NULL);
    if (bounded) {
        row_set_filter(set, is_new, &table->host);
        set->count = min_u64(set->count, replica->host_cache.rows);
        TRY(host_cache_choose(&replica->host_cache, &table->host, set->count, lease, &leaving,
                              status));
        table->remote[REMOTE_EVICTIONS] += leaving.count;
    }
    TRY(apply(replica, stream, &leaving, false, status));
    bool with_tags = host_tier_tags(&table->host) != NULL;
    for (uint64_t i = 0; !with_tags && i < set->count; i++)
        with_tags = set->tags[i] != 0;
    return apply(replica, stream, set, with_tags, status);
}

enum status_code replica_admit(struct replica *replica, struct stream *stream, struct row_set *set,
                               struct status *status)
{
    struct lease lease = {.scratch = &replica->store->device.scratch};
    TRY(begin_change(replica, status));
    const enum status_code code = admit(replica, stream, set, &lease, status);
    pthread_mutex_unlock(&replica->mutex);
    lease_end(&lease);
    return code;
}

/* Row numbers wait in the stamps. */
void replica_probe(struct replica *replica, struct row_set *set, struct missing *missing,
                   struct missing *local)
{
    uint64_t ids[PROBE_MOST_KEYS];
    uint32_t words[PROBE_MOST_KEYS];
    uint64_t kept = 0;
    uint64_t found = 0;
    for (uint64_t first = 0; first < missing->count; first += PROBE_MOST_KEYS) {
        const uint32_t count = (uint32_t)min_u64(PROBE_MOST_KEYS, missing->count - first);
        for (uint32_t i = 0; i < count; i++)
            ids[i] = set->ids[missing->places[first + i]];
        probe_keys(replica->table->host.index.view, HOST_INDEX_TAG, ids, count, words);
        for (uint32_t i = 0; i < count; i++) {
            const uint32_t place = missing->places[first + i];
            set->stamps[place] = words[i] & ~WORD_PRESENT;
            missing->places[kept] = local->places[found] = place;
            kept += words[i] == 0;
            found += words[i] != 0;
        }
    }
    missing->count = kept;
    local->count = found;
    host_cache_recall(&replica->host_cache, set, missing);
}

void replica_copy(struct replica *replica, struct row_set *set, struct missing local)
{
    const struct host_tier *host = &replica->table->host;
    const uint64_t *tags = host_tier_tags(host);
    for (uint64_t i = 0; i < local.count; i++) {
        const uint64_t row = set->stamps[local.places[i]];
        const uint64_t later =
            set->stamps[local.places[min_u64(i + PREFETCH_DISTANCE, local.count - 1)]];
        row_prefetch(host_tier_row(host, later), set->stride);
        __builtin_prefetch(&replica->host_cache.heat[later]);
        row_set_put(set, local.places[i], host_tier_row(host, row), tags ? tags[row] : 0);
        host_cache_warm(&replica->host_cache, row);
    }
}
