#include "daemon/remote/link.h"

#include <inttypes.h>
#include <stdlib.h>

#include "kernels/cpu/lookup/probe.h"
#include "kernels/cpu/lookup/row_kernels.h"

#define PREFETCH_DISTANCE 16

enum status_code link_attach(struct table *table, struct store *store,
                             const struct layout_head *head, uint64_t host_rows, uint64_t absent_ms,
                             struct status *status)
{
    struct link *link = table->link = malloc(sizeof *link);
    if (!link)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a remote table");
    *link = (struct link){.table = table,
                          .store = store,
                          .head = *head,
                          .mutex = PTHREAD_MUTEX_INITIALIZER,
                          .page = 1};
    table->bounded_ids = host_rows > 0 ? head->rows : 0;
    table_show(table);
    return bound_init(&link->bound, host_rows, absent_ms, status);
}

void link_free(struct link *link)
{
    if (!link)
        return;
    bound_free(&link->bound);
    id_map_free(&link->in_flight);
    admission_queue_clear(&link->admissions);
    free(link);
}

void link_freeze(struct link *link)
{
    pthread_mutex_lock(&link->mutex);
    link->freezes++;
    pthread_mutex_unlock(&link->mutex);
}

void link_thaw(struct link *link)
{
    link->freezes--;
}

void link_leave(struct link *link)
{
    link_freeze(link);
    link->left = true;
}

/* On success the mutex is held. */
static enum status_code begin_change(struct link *link, struct status *status)
{
    pthread_mutex_lock(&link->mutex);
    if (link->freezes == 0)
        return STATUS_OK;
    pthread_mutex_unlock(&link->mutex);
    return status_fail(status, STATUS_BUSY, "the table is being replaced");
}

static enum status_code apply(struct link *link, struct stream *stream, const struct row_set *set,
                              bool with_tags, struct status *status)
{
    const struct write_batch batch = row_set_batch(set, with_tags);
    return set->count > 0 ? write_apply(link->store, stream, link->table, &batch, status)
                          : STATUS_OK;
}

static bool is_local(void *host, const struct row_set *set, uint64_t place)
{
    return host_tier_find(host, set->ids[place]) != ROW_NONE;
}

/* A bounded table takes only the rows that it has. What it knows of the others is now void. */
static enum status_code apply_entry(struct link *link, struct stream *stream, struct entry *entry,
                                    struct status *status)
{
    struct row_set *set = &entry->set;
    if (link->bound.rows > 0) {
        bound_forget(&link->bound, set);
        for (uint64_t i = 0; i < set->count; i++)
            id_map_remove(&link->in_flight, set->ids[i]);
        row_set_filter(set, is_local, &link->table->host);
    }
    if (set->count == 0)
        link->table->version++;
    return apply(link, stream, set, entry->has_tags, status);
}

static enum status_code follow_entry(struct link *link, struct stream *stream,
                                     const struct redis_reply *item, struct lease *lease,
                                     struct status *status)
{
    const struct redis_reply *fields = redis_item(item, 1);
    struct position next;
    struct entry entry;
    if (!entry_read_id(redis_item(item, 0), &next.id) ||
        !redis_number(redis_field(fields, "number"), &next.number) ||
        next.number != link->position.number + 1)
        return status_fail(status, STATUS_CONFLICT, "the stream has been trimmed past its place");
    const enum status_code code = entry_read(&link->head, fields, lease, &entry, status);
    if (code == STATUS_BAD_REQUEST && log_allow(&link->follower.log_limit))
        log_write(LOG_LEVEL_WARNING, "table \"%s\": skipping entry %" PRIu64 "-%" PRIu64 ": %s",
                  link->head.table, next.id.milliseconds, next.id.sequence, status->message);
    if (code != STATUS_BAD_REQUEST)
        TRY(code == STATUS_OK ? apply_entry(link, stream, &entry, status) : code);
    link->table->remote[code == STATUS_OK ? REMOTE_APPLIED : REMOTE_SKIPPED]++;
    link->position = next;
    return STATUS_OK;
}

enum status_code link_follow(struct link *link, struct stream *stream,
                             const struct redis_reply *entries, struct status *status)
{
    struct lease lease = {.scratch = &link->store->scratch};
    enum status_code code = STATUS_OK;
    TRY(begin_change(link, status));
    link->page = journal_next_page(entries);
    for (size_t i = 0; code == STATUS_OK && redis_item(entries, i); i++) {
        code = follow_entry(link, stream, redis_item(entries, i), &lease, status);
        lease_end(&lease);
    }
    pthread_mutex_unlock(&link->mutex);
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

static enum status_code admit(struct link *link, struct stream *stream, struct row_set *set,
                              struct lease *lease, struct status *status)
{
    struct table *table = link->table;
    const bool bounded = link->bound.rows > 0;
    struct row_set leaving;
    if (bounded)
        bound_remember(&link->bound, set);
    else
        TRY(row_set_list_absent(set, lease, &leaving, status));
    row_set_filter(set, is_present, NULL);
    if (bounded) {
        row_set_filter(set, is_new, &table->host);
        set->count = min_u64(set->count, link->bound.rows);
        TRY(bound_choose(&link->bound, &table->host, set->count, lease, &leaving, status));
        table->remote[REMOTE_EVICTIONS] += leaving.count;
    }
    TRY(apply(link, stream, &leaving, false, status));
    bool with_tags = host_tier_tags(&table->host) != NULL;
    for (uint64_t i = 0; !with_tags && i < set->count; i++)
        with_tags = set->tags[i] != 0;
    return apply(link, stream, set, with_tags, status);
}

enum status_code link_admit(struct link *link, struct stream *stream, struct row_set *set,
                            struct status *status)
{
    struct lease lease = {.scratch = &link->store->scratch};
    TRY(begin_change(link, status));
    const enum status_code code = admit(link, stream, set, &lease, status);
    pthread_mutex_unlock(&link->mutex);
    lease_end(&lease);
    return code;
}

/* Row numbers wait in the stamps. */
void link_probe(struct link *link, struct row_set *set, struct missing *missing,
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
        probe_keys(link->table->host.index.view, HOST_INDEX_TAG, ids, count, words);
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
    bound_recall(&link->bound, set, missing);
}

void link_copy(struct link *link, struct row_set *set, struct missing local)
{
    const struct host_tier *host = &link->table->host;
    const uint64_t *tags = host_tier_tags(host);
    for (uint64_t i = 0; i < local.count; i++) {
        const uint64_t row = set->stamps[local.places[i]];
        const uint64_t later =
            set->stamps[local.places[min_u64(i + PREFETCH_DISTANCE, local.count - 1)]];
        row_prefetch(host_tier_row(host, later), set->stride);
        __builtin_prefetch(&link->bound.heat[later]);
        row_set_put(set, local.places[i], host_tier_row(host, row), tags ? tags[row] : 0);
        bound_warm(&link->bound, row);
    }
}
