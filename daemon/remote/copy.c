/* Rows are read in slices, and the log is applied between them, so that it need reach back only one
 * slice. A row that is read later is at least as new as the entries applied so far, and the entries
 * that are applied later end with the newest. */
#include "daemon/remote/copy.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/redis/generations.h"
#include "daemon/remote/fetch/pull.h"

#define SLICE_NS UINT64_C(50000000)
#define SLICE_BYTES (UINT64_C(8) << 20)
#define SLICE_IDS 16384
#define MOST_BUCKETS_IN_FLIGHT 256

enum status_code copy_open(struct copy *copy, const struct remote_config *config,
                           const struct streams *streams, struct status *status)
{
    const struct redis_config redis = remote_redis_config(config);
    *copy = (struct copy){.streams = streams};
    if (uv_loop_init(&copy->loop) != 0)
        return status_fail(status, STATUS_UNAVAILABLE, "cannot make a loop to read the store");
    const enum status_code code = redis_open(&copy->loop, &redis, &copy->client, status);
    if (code != STATUS_OK)
        copy_close(copy);
    return code;
}

void copy_close(struct copy *copy)
{
    if (copy->client)
        redis_close(copy->client);
    uv_run(&copy->loop, UV_RUN_DEFAULT);
    uv_loop_close(&copy->loop);
}

static enum status_code take_position(const struct redis_reply *reply, void *position,
                                      struct status *status)
{
    const struct journal_reply read = journal_read(reply);
    *(struct position *)position = read.position;
    return journal_check(read.loss == LOSS_NONE ? read.outcome : JOURNAL_FORGOTTEN, status);
}

struct journal_end {
    struct position log;
    uint64_t pending;
};

static enum status_code take_end(const struct redis_reply *reply, void *context,
                                 struct status *status)
{
    struct journal_end *end = context;
    redis_number(journal_read(reply).more, &end->pending);
    return take_position(reply, &end->log, status);
}

static enum status_code take_entries(const struct redis_reply *reply, void *context,
                                     struct status *status)
{
    struct copy *copy = context;
    if (!journal_entries(reply))
        return status_fail(status, STATUS_CONFLICT, "its stream ends early");
    return replica_follow(copy->replica, copy->streams, journal_entries(reply), status);
}

/* The poll also tells that the generation was still there when the rows were read. */
static enum status_code catch_up(struct copy *copy, struct status *status)
{
    struct replica *replica = copy->replica;
    struct journal_end end = {0};
    if (replica->backing.store->closing)
        return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
    TRY(layout_ask(copy->client, journal_poll(copy->client, &replica->head), take_end, &end,
                   status));
    replica->settled_number = end.log.number + end.pending;
    replica->backing.unsettled = replica->position.number < replica->settled_number;
    while (replica->position.number < end.log.number)
        TRY(layout_ask(
            copy->client,
            journal_follow(copy->client, &replica->head, replica->position, replica->page, 0),
            take_entries, copy, status));
    return STATUS_OK;
}

static enum status_code read_values(struct copy *copy, const struct redis_result *result,
                                    struct id_map *places, struct row_set *set)
{
    const struct layout_head *head = &copy->replica->head;
    const struct redis_reply *items = result->reply->items;
    for (size_t i = 0; i + 1 < result->reply->length; i += 2) {
        struct layout_prefix prefix;
        const uint8_t *row;
        uint64_t id = UINT64_MAX;
        if (redis_is(&items[i], REDIS_STRING) && items[i].length == sizeof id)
            memcpy(&id, items[i].bytes, sizeof id);
        if (!layout_has_id(head, id) || layout_bucket(head, id) != result->tag)
            continue; /* No fetch would find it either. */
        if (!layout_read_value(head, &items[i + 1], &prefix, &row))
            return pull_refuse_value(head, id, &copy->status);
        row_set_put(set, row_set_add_once(set, places, id), row, prefix.tags);
    }
    copy->values += set->count;
    return backing_admit(copy->replica->table, copy->streams, set, &copy->status);
}

static void on_bucket(const struct redis_result *result)
{
    struct copy *copy = result->context;
    struct status *status = &copy->status;
    struct lease lease = {.scratch = copy->replica->backing.store->scratch};
    struct id_map places = {0};
    struct row_set set;
    if (result->failure)
        *status = *result->failure;
    if (status->code != STATUS_OK)
        return;
    if (!redis_is(result->reply, REDIS_ARRAY)) {
        journal_check(JOURNAL_NONSENSE, status);
        return;
    }
    const uint64_t count = result->reply->length / 2;
    if (count > 0 && id_map_reserve(&places, count, status) == STATUS_OK &&
        row_set_open(&set, count, copy->replica->head.format.stride, &lease, status) == STATUS_OK)
        read_values(copy, result, &places, &set);
    id_map_free(&places);
    lease_end(&lease);
}

/* As many buckets as hold a slice's bytes, judged by those that have come. */
static size_t window_after(const struct copy *copy, uint64_t buckets)
{
    const uint64_t bytes = copy->values * copy->replica->head.format.stride + 1;
    return min_u64(min_u64(SLICE_BYTES * buckets / bytes, buckets / 2), MOST_BUCKETS_IN_FLIGHT);
}

static enum status_code read_all(struct copy *copy, struct reservation *reservation,
                                 struct status *status)
{
    const struct layout_head *head = &copy->replica->head;
    for (uint64_t bucket = 0; bucket < head->buckets;) {
        const uint64_t end_ns = clock_ns() + SLICE_NS;
        do {
            const struct redis_call call = {
                .done = on_bucket, .context = copy, .tag = bucket, .repeatable = true};
            struct redis_command *command = redis_command(copy->client, "HGETALL");
            layout_add_bucket_key(command, head, bucket++);
            redis_send(command, &call, &copy->status);
            redis_wait(copy->client, window_after(copy, bucket));
        } while (bucket < head->buckets && copy->status.code == STATUS_OK && clock_ns() < end_ns);
        redis_wait(copy->client, 0);
        *status = copy->status;
        TRY(status->code);
        TRY(catch_up(copy, status));
        reservation->rows =
            head->sparse ? (uint64_t)((double)copy->values * (double)head->buckets / (double)bucket)
                         : head->rows;
        reservation->rows_done = copy->values;
    }
    if (head->filled && copy->values < head->rows)
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store has lost %" PRIu64 " of its %" PRIu64 " rows",
                           head->rows - copy->values, head->rows);
    return STATUS_OK;
}

/* Lists some of the old table's ids, from a row number on, and moves that past them. An id may come
 * twice, if it has been evicted and admitted meanwhile. */
static void list_held(struct replica *replica, struct table *old, uint64_t *row, uint64_t most,
                      struct row_set *set)
{
    const struct host_tier *host = &old->host;
    table_read_lock(old, TABLE_SLOW);
    for (; !old->dropped && *row < host->row_count && set->count < most; ++*row) {
        const uint64_t id = host_tier_ids(host)[*row];
        if (host_tier_find(host, id) == *row && layout_has_id(&replica->head, id) &&
            host_tier_find(&replica->table->host, id) == ROW_NONE)
            row_set_add(set, id);
    }
    table_read_unlock(old, TABLE_SLOW);
}

static void ignore(struct pull *pull)
{
    (void)pull;
}

static bool must_hurry(const struct table *old)
{
    const uint64_t hurry_ns = replica_of(old)->follower.hurry_ns;
    return hurry_ns != 0 && clock_ns() >= hurry_ns;
}

/* What cannot be read, or not in time, is left for a request to miss. */
static enum status_code read_held(struct copy *copy, struct table *old, struct lease *lease,
                                  struct status *status)
{
    struct replica *replica = copy->replica;
    const uint64_t most = min_u64(SLICE_IDS, SLICE_BYTES / replica->head.format.stride);
    struct row_set set;
    struct pull pull = {.set = &set, .done = ignore};
    TRY(row_set_open(&set, most, replica->head.format.stride, lease, status));
    for (uint64_t row = 0; pull.fanout.status.code == STATUS_OK && !must_hurry(old);
         set.count = 0) {
        list_held(replica, old, &row, most, &set);
        if (set.count == 0)
            break;
        pull_start(&pull, copy->client, replica);
        redis_wait(copy->client, 0);
        TRY(backing_admit(replica->table, copy->streams, &set, status));
        TRY(catch_up(copy, status));
    }
    return STATUS_OK;
}

static enum status_code read_rows(struct copy *copy, struct table *old,
                                  struct reservation *reservation, struct status *status)
{
    struct replica *replica = copy->replica;
    if (replica->backing.host_cache.rows == 0)
        return read_all(copy, reservation, status);
    if (!old || old->backing->host_cache.rows == 0)
        return STATUS_OK;
    struct lease lease = {.scratch = replica->backing.store->scratch};
    replica->verdict.failovers = redis_counters(copy->client)->failovers;
    const enum status_code code = read_held(copy, old, &lease, status);
    lease_end(&lease);
    return code;
}

static enum status_code take_fate(const struct redis_reply *reply, void *unused,
                                  struct status *status)
{
    (void)unused;
    return generations_read_fate(reply) == GENERATION_LOST
               ? journal_check(JOURNAL_FORGOTTEN, status)
               : STATUS_OK;
}

/* Redis must have been through the old copy's position, or have ended its generation. */
static enum status_code begin(struct copy *copy, struct replica *old, struct status *status)
{
    struct replica *replica = copy->replica;
    struct position reached = {0};
    if (old && old->head.generation == replica->head.generation) {
        pthread_mutex_lock(&old->backing.mutex);
        reached = old->position;
        pthread_mutex_unlock(&old->backing.mutex);
    } else if (old) {
        TRY(layout_ask(copy->client, generations_ask_fate(copy->client, &old->head), take_fate,
                       NULL, status));
    }
    return layout_ask(copy->client, journal_begin(copy->client, &replica->head, reached),
                      take_position, &replica->position, status);
}

/* They may be ahead of the copy, which catches up before it serves. */
static enum status_code take_positions(const struct redis_reply *reply, void *table,
                                       struct status *status)
{
    const struct journal_reply read = journal_read(reply);
    TRY(journal_check(read.outcome, status));
    for (size_t i = 0; redis_item(read.more, i); i += 2) {
        struct position_entry entry;
        if (entry_read_position(redis_item(read.more, i), redis_item(read.more, i + 1), &entry,
                                status) != STATUS_OK)
            return journal_check(JOURNAL_NONSENSE, status);
        TRY(table_reserve_position(table, entry.source, status));
        table_advance_position(table, position_of_entry(&entry));
    }
    return STATUS_OK;
}

static void ignore_audit(struct audit *audit)
{
    (void)audit;
}

/* It comes last, so that it covers a loss while the rows were read. */
static enum status_code audit_redis(struct copy *copy, struct status *status)
{
    struct audit audit = {.position = copy->replica->position, .done = ignore_audit};
    do {
        audit_start(&audit, copy->client, &copy->replica->head);
        redis_wait(copy->client, 0);
    } while (audit.fanout.status.code == STATUS_BUSY && !copy->replica->backing.store->closing);
    *status = audit.fanout.status;
    TRY(status->code);
    if (audit.verdict.gone)
        return journal_check(JOURNAL_GONE, status);
    return audit.verdict.loss == LOSS_NONE ? STATUS_OK : journal_check(JOURNAL_FORGOTTEN, status);
}

enum status_code copy_fill(struct copy *copy, struct replica *replica, struct table *old,
                           struct reservation *reservation, struct status *status)
{
    copy->replica = replica;
    TRY(begin(copy, old ? replica_of(old) : NULL, status));
    TRY(layout_ask(copy->client, journal_positions(copy->client, &replica->head), take_positions,
                   replica->table, status));
    TRY(witness_survey(copy->client, &replica->head, status));
    TRY(read_rows(copy, old, reservation, status));
    return audit_redis(copy, status);
}

enum status_code copy_finish(struct copy *copy, const struct table *old, struct status *status)
{
    const struct replica *replica = copy->replica;
    TRY(catch_up(copy, status));
    if (old && replica_of(old)->head.generation == replica->head.generation &&
        replica_of(old)->position.number > replica->position.number)
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store's stream has yet to reach this copy");
    return STATUS_OK;
}
