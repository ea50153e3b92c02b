#include "daemon/store/write/expiry.h"

#include <stdlib.h>

#include "common/base/memory/host_memory.h"

#define SECOND_NS UINT64_C(1000000000)
#define STEP_ROWS 512    /* Lookups wait for a step. */
#define QUICK_ROWS 16384 /* that go in about a millisecond */

/* The rows that go: those written up to a time, and then the oldest, until `most_rows` are left. */
struct cut {
    uint64_t through;
    uint64_t most_rows;
};

struct removal {
    struct store *store;
    const struct streams *streams;
    struct table *table;
    uint64_t count; /* so far */
};

static uint64_t live_rows(const struct table *table)
{
    return table->host.row_count - table->host.deleted_count;
}

static struct cut cut_by_age(const struct table *table, struct optional ttl_s, uint64_t uptime_ns)
{
    const uint64_t now = table_clock_at(table->expiry.clock, uptime_ns);
    return (struct cut){ttl_s.given ? now - min_u64(now, ttl_s.value * SECOND_NS) : 0, UINT64_MAX};
}

static struct cut cut_by_count(const struct table_options *options)
{
    return (struct cut){0, options->max_rows.given ? options->max_rows.value : UINT64_MAX};
}

/* Counts the rows that go, up to `most`. With `ids`, lists them, and gives the last one's time. */
static uint64_t list_oldest(const struct table *table, struct cut cut, uint64_t most, uint64_t *ids,
                            uint64_t *time)
{
    const struct host_tier *host = &table->host;
    uint64_t count = 0;
    for (uint64_t row = ROW_NONE; count < most; count++) {
        row = write_order_next(host, row);
        if (row == ROW_NONE ||
            (host_tier_times(host)[row] > cut.through && live_rows(table) - count <= cut.most_rows))
            break;
        if (!ids)
            continue;
        ids[count] = host_tier_ids(host)[row];
        *time = host_tier_times(host)[row];
    }
    return count;
}

static uint64_t count_oldest(const struct table *table, struct cut cut, uint64_t most)
{
    return list_oldest(table, cut, most, NULL, NULL);
}

static uint64_t count_expired(const struct table *table, uint64_t most)
{
    return count_oldest(table, cut_by_age(table, table->options.ttl_s, table_clock_uptime()), most);
}

static enum status_code remove_in_steps(struct removal *removal, struct cut cut, uint64_t *ids,
                                        struct status *status)
{
    struct table *table = removal->table;
    struct write_batch batch = {.ids = ids, .expires = true};
    for (uint64_t time = 0; (batch.count = list_oldest(table, cut, STEP_ROWS, ids, &time)) > 0;) {
        TRY(write_apply(removal->store, removal->streams, table, &batch, status));
        table->expiry.floor = max_u64(table->expiry.floor, time);
        table->expiry.gone += batch.count;
        removal->count += batch.count;
    }
    return STATUS_OK;
}

static enum status_code remove_oldest(struct removal *removal, struct cut cut,
                                      struct status *status)
{
    if (count_oldest(removal->table, cut, 1) == 0)
        return STATUS_OK;
    struct lease lease = {.scratch = removal->store->scratch};
    const bool had_reserve = host_memory_use_reserve(true);
    uint64_t *ids = lease_take(&lease, MEMORY_PINNED, STEP_ROWS * sizeof *ids, status);
    const enum status_code code = ids ? remove_in_steps(removal, cut, ids, status) : status->code;
    lease_end(&lease);
    host_memory_use_reserve(had_reserve);
    return code;
}

static enum status_code displace(struct removal removal, struct status *status)
{
    const enum status_code code =
        remove_oldest(&removal, cut_by_count(&removal.table->options), status);
    table_count(removal.table, COUNTER_DISPLACED, (int64_t)removal.count);
    return code;
}

static enum status_code expire(struct removal removal, struct optional ttl_s, uint64_t uptime_ns,
                               struct status *status)
{
    const enum status_code code =
        remove_oldest(&removal, cut_by_age(removal.table, ttl_s, uptime_ns), status);
    table_count(removal.table, COUNTER_EXPIRED, (int64_t)removal.count);
    removal.table->expiry.owed |= removal.count > 0;
    return code;
}

static void set_clock(struct table *table)
{
    table->expiry.stored_ahead = (int64_t)table->options.clock_ahead.value;
    table_clock_set(&table->expiry.clock, table->expiry.stored_ahead, table->host.order.last);
}

void expiry_declare(struct table *table, int64_t clock_ahead_ns)
{
    struct table_options *options = &table->options;
    if (!options->timed_from.given && (options->ttl_s.given || options->max_rows.given))
        options->timed_from = (struct optional){true, table_clock_source(CLOCK_REALTIME)};
    if (options->timed_from.given && !options->clock_ahead.given)
        options->clock_ahead = (struct optional){true, (uint64_t)clock_ahead_ns};
    table->host.order.kept = options->timed_from.given && table->host.sparse;
}

struct optional expiry_clock_ahead(const struct table *table)
{
    if (!table->host.order.kept)
        return (struct optional){0};
    return (struct optional){true, (uint64_t)table_clock_ahead(table->expiry.clock)};
}

void expiry_begin(struct table *table, bool has_times)
{
    struct host_tier *host = &table->host;
    if (!host->order.kept)
        return;
    host->order.last = table->options.timed_from.value;
    (has_times ? write_order_sort : write_order_fill)(host);
    set_clock(table);
}

enum status_code expiry_enforce(struct store *store, const struct streams *streams,
                                struct table *table, uint64_t uptime_ns, struct status *status)
{
    if (!table->host.order.kept)
        return STATUS_OK;
    const struct removal removal = {store, streams, table, 0};
    table->expiry.enforced_ns = uptime_ns;
    TRY(expire(removal, table->options.ttl_s, uptime_ns, status));
    return displace(removal, status);
}

static void give_times(struct write_order *order, struct write_batch *batch, uint64_t earliest)
{
    batch->times.first = max_u64(earliest, order->last + 1);
    order->last = batch->times.first + batch->count;
}

void expiry_stamp(struct table *table, struct write_batch *batch, bool has_values,
                  uint64_t uptime_ns)
{
    const struct table_expiry *expiry = &table->expiry;
    if (!table->host.order.kept)
        return;
    batch->times.floor = expiry->floor;
    if (has_values)
        give_times(&table->host.order, batch, table_clock_at(expiry->clock, uptime_ns));
}

/* Each of the earlier rows either renews one of the oldest or displaces one, at the most. */
bool expiry_must_precede(const struct table *table, const struct write_batch *batch,
                         uint64_t earlier_rows)
{
    const struct host_tier *host = &table->host;
    const uint64_t most_rows = cut_by_count(&table->options).most_rows;
    if (!host->order.kept || write_batch_ids(batch) == 0 ||
        live_rows(table) + earlier_rows <= most_rows)
        return false;
    if (!batch->rows || batch->deleted_count > 0 || earlier_rows > most_rows)
        return true;
    uint64_t oldest = UINT64_MAX;
    for (uint64_t i = 0; i < batch->count; i++) {
        const uint64_t row = host_tier_find(host, batch->ids[i]);
        oldest = row == ROW_NONE ? oldest : min_u64(oldest, host_tier_times(host)[row]);
    }
    return oldest != UINT64_MAX &&
           count_oldest(table, (struct cut){oldest, UINT64_MAX}, earlier_rows + 1) <= earlier_rows;
}

enum status_code expiry_end_writes(struct store *store, const struct streams *streams,
                                   struct table *table, struct status *status)
{
    if (!table->host.order.kept)
        return STATUS_OK;
    table->expiry.stored_ahead = table_clock_ahead(table->expiry.clock);
    table->expiry.owed = false;
    table->expiry.gone = 0;
    return displace((struct removal){store, streams, table, 0}, status);
}

bool expiry_is_due(const struct table *table)
{
    const struct table_expiry *expiry = &table->expiry;
    return table->host.order.kept &&
           (expiry->owed || live_rows(table) > cut_by_count(&table->options).most_rows ||
            count_expired(table, 1) > 0 ||
            (!table_is_temporary(table) && llabs(table_clock_ahead(expiry->clock) -
                                                 expiry->stored_ahead) > (int64_t)SECOND_NS / 2));
}

bool expiry_may_take_long(const struct table *table, uint64_t additions)
{
    if (!table->host.order.kept)
        return false;
    const uint64_t rows = live_rows(table) + table->host.reserved_ids + additions;
    const uint64_t going = max_u64(count_expired(table, QUICK_ROWS),
                                   rows - min_u64(rows, cut_by_count(&table->options).most_rows));
    return going >= QUICK_ROWS || (going > 0 && write_may_take_long(table, going, true));
}

enum status_code expiry_replay(struct store *store, const struct streams *streams,
                               struct table *table, struct write_batch *batch, bool is_stamped,
                               struct status *status)
{
    struct write_order *order = &table->host.order;
    if (!order->kept)
        return STATUS_OK;
    if (!is_stamped)
        give_times(order, batch, 0);
    table->expiry.gone = 0;
    table->expiry.floor = max_u64(table->expiry.floor, batch->times.floor);
    order->last = max_u64(order->last, batch->times.floor);
    return remove_oldest(&(struct removal){store, streams, table, 0},
                         (struct cut){batch->times.floor, UINT64_MAX}, status);
}

/* Rows may have gone since the last write, so the stored limits hold up to now. */
enum status_code expiry_end_replay(struct store *store, const struct streams *streams,
                                   struct table *table, const struct table_options *stored,
                                   uint64_t floor, struct status *status)
{
    if (!table->host.order.kept)
        return STATUS_OK;
    struct removal removal = {store, streams, table, 0};
    const struct cut cut = {floor, cut_by_count(stored).most_rows};
    const uint64_t uptime_ns = table_clock_uptime();
    table->host.order.last = max_u64(table->host.order.last, floor);
    set_clock(table);
    TRY(remove_oldest(&removal, cut, status));
    table->expiry.owed =
        removal.count > 0 && cut.most_rows != cut_by_count(&table->options).most_rows;
    TRY(expire((struct removal){store, streams, table, 0}, stored->ttl_s, uptime_ns, status));
    return expiry_enforce(store, streams, table, uptime_ns, status);
}
