#include "daemon/store/device/hot.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/id_map.h"
#include "daemon/store/backing/backing.h"
#include "kernels/policy.h"

#define PIECE_BYTES (UINT64_C(256) << 10)
#define PIECE_WORDS (PIECE_BYTES / sizeof(uint32_t))
#define PIECE_IDS 8192

struct hot_row {
    uint64_t id;
    uint16_t score;
    bool touched;
};

/* Ids of the table, to be looked for in the index. */
struct questions {
    struct table_view table;
    uint64_t ids[PIECE_IDS];
    uint16_t tables[PIECE_IDS];
    uint64_t locations[PIECE_IDS];
};

/* A piece of the slot map, of the index or of the table's ids, and the lines that it points at. */
struct piece {
    union {
        uint32_t words[PIECE_WORDS];
        struct index_entry entries[PIECE_BYTES / sizeof(struct index_entry)];
        struct questions questions;
    };
    uint64_t lines[PIECE_WORDS];
    uint16_t scores[PIECE_WORDS];
};

struct listing {
    struct residency *residency;
    const struct backend_ops *ops;
    struct stream *stream;
    struct piece *piece;
    bool by_ids;
    uint64_t offset; /* of the next piece: a row number if `by_ids`, or else in bytes */
    bool finished;
    struct hot_row *rows;
    uint64_t count;
    uint64_t capacity;
};

/* Returns how many of the table's rows the piece has. */
static uint64_t note_rows(struct listing *listing, uint64_t bytes)
{
    struct piece *piece = listing->piece;
    const bool hashed = !listing->residency->slots.data;
    const uint64_t size = hashed ? sizeof *piece->entries : sizeof *piece->words;
    uint64_t found = 0;
    for (uint64_t at = 0; at < bytes / size; at++) {
        const uint32_t word = hashed ? piece->entries[at].word : piece->words[at];
        if (!(word & WORD_PRESENT) ||
            (hashed && piece->entries[at].table != listing->residency->tag))
            continue;
        listing->rows[listing->count + found] =
            (struct hot_row){.id = hashed ? piece->entries[at].id : listing->offset / size + at,
                             .touched = word & WORD_TOUCHED};
        piece->lines[found++] = word & WORD_LINE;
    }
    return found;
}

static enum status_code scan_words(struct listing *listing, uint64_t *found, struct status *status)
{
    const struct index_view index = listing->residency->cache->index;
    const struct gpu_array *slots = &listing->residency->slots;
    const uint8_t *words = slots->data ? slots->data : index.entries;
    const uint64_t all =
        slots->data ? slots->bytes : index_size(index.buckets) * sizeof *index.entries;
    const uint64_t left = all - min_u64(listing->offset, all);
    const uint64_t bytes = min_u64(left, PIECE_BYTES);
    listing->finished = bytes == left;
    if (bytes == 0)
        return STATUS_OK;
    listing->ops->copy(listing->stream, listing->piece, words + listing->offset, bytes);
    TRY(listing->ops->wait(listing->stream, status));
    *found = note_rows(listing, bytes);
    listing->offset += bytes;
    return STATUS_OK;
}

/* Without `touched`, a probe counts as no use of a line, and its location is the line's word. */
static enum status_code probe_ids(struct listing *listing, uint64_t *found, struct status *status)
{
    const struct host_tier *host = &listing->residency->table->host;
    struct questions *questions = &listing->piece->questions;
    const uint64_t count = host_tier_list(host, &listing->offset, questions->ids, PIECE_IDS);
    listing->finished = listing->offset >= host->row_count;
    if (count == 0)
        return STATUS_OK;
    questions->table = residency_view(listing->residency);
    questions->table.touched = NULL;
    memset(questions->tables, 0, count * sizeof *questions->tables);
    const struct probe_job job = {
        .tables = &questions->table,
        .table_count = 1,
        .keys = {.ids = questions->ids, .tables = questions->tables, .capacity = (uint32_t)count},
        .locations = questions->locations};
    listing->ops->cache->probe(listing->stream, &job, 1);
    TRY(listing->ops->collect(listing->stream, &(struct kernel_counters){0}, 1, status));
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t location = questions->locations[i];
        if (!(location & LOCATION_ROW))
            continue;
        listing->rows[listing->count + *found] =
            (struct hot_row){.id = questions->ids[i], .touched = location & WORD_TOUCHED};
        listing->piece->lines[(*found)++] = location & WORD_LINE;
    }
    return STATUS_OK;
}

static enum status_code read_piece(struct listing *listing, struct status *status)
{
    uint64_t found = 0;
    if (listing->offset == 0)
        listing->by_ids = !listing->residency->slots.data &&
                          cache_dwarfs(listing->residency->cache, listing->residency);
    TRY((listing->by_ids ? probe_ids : scan_words)(listing, &found, status));
    const struct lines_view lines = cache_lines(listing->residency->cache);
    const struct row_copy scores = {.to = listing->piece->scores,
                                    .to_count = PIECE_WORDS,
                                    .from = lines.scores,
                                    .from_rows = listing->piece->lines,
                                    .from_count = lines.count,
                                    .count = found,
                                    .stride = sizeof *lines.scores};
    listing->ops->copy_rows(listing->stream, &scores);
    TRY(listing->ops->wait(listing->stream, status));
    for (uint64_t i = 0; i < scores.count; i++) {
        struct hot_row *row = &listing->rows[listing->count++];
        row->score =
            (uint16_t)policy_visit(lines.policy, listing->piece->scores[i], row->touched, 0);
    }
    return STATUS_OK;
}

/* The GPU copies whole words while lookups change them. Only the CPU has to keep those out. */
static enum status_code lock_and_read(struct listing *listing, struct status *status)
{
    struct caches *caches = &listing->residency->device->caches;
    const bool excludes = !listing->residency->device->backend->is_gpu;
    enum status_code code = STATUS_OK;
    table_read_lock(listing->residency->table, TABLE_SLOW);
    listing->finished = listing->residency->table->dropped || !listing->residency->table->cached;
    if (!listing->finished) {
        caches_enter(caches);
        if (excludes)
            caches_begin_probing(caches);
        code = read_piece(listing, status);
        if (excludes)
            caches_end_probing(caches);
        caches_leave(caches);
    }
    table_read_unlock(listing->residency->table, TABLE_SLOW);
    return code;
}

static enum status_code refuse(struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the list of hot ids");
}

static enum status_code read_all(struct listing *listing, struct status *status)
{
    while (!listing->finished) {
        if (listing->count + PIECE_WORDS > listing->capacity) {
            listing->capacity = 2 * listing->count + PIECE_WORDS;
            struct hot_row *rows = reallocarray(listing->rows, listing->capacity, sizeof *rows);
            if (!rows)
                return refuse(status);
            listing->rows = rows;
        }
        TRY(lock_and_read(listing, status));
    }
    return STATUS_OK;
}

/* A counting sort. */
static enum status_code rank(const struct listing *listing, uint64_t most, struct hot_ids *hot,
                             struct status *status)
{
    const uint64_t count = min_u64(listing->count, most);
    if (count == 0)
        return STATUS_OK;
    uint64_t *places = calloc(POLICY_TOP + 2, sizeof *places);
    uint64_t *ids = places ? calloc(count, sizeof *ids) : NULL;
    if (!ids) {
        free(places);
        return refuse(status);
    }
    for (uint64_t i = 0; i < listing->count; i++)
        places[POLICY_TOP - listing->rows[i].score + 1]++;
    for (uint32_t coldness = 0; coldness < POLICY_TOP; coldness++)
        places[coldness + 1] += places[coldness];
    for (uint64_t i = 0; i < listing->count; i++) {
        const uint64_t place = places[POLICY_TOP - listing->rows[i].score]++;
        if (place < count)
            ids[place] = listing->rows[i].id;
    }
    free(places);
    *hot = (struct hot_ids){ids, count};
    return STATUS_OK;
}

enum status_code hot_list(struct residency *residency, struct stream *stream, uint64_t most,
                          struct hot_ids *hot, struct status *status)
{
    *hot = (struct hot_ids){0};
    if (!residency->table->cached)
        return STATUS_OK;
    struct lease lease = {.scratch = &residency->device->scratch};
    struct listing listing = {
        .residency = residency, .stream = stream, .ops = residency->device->backend->ops};
    listing.piece = lease_take(&lease, MEMORY_PINNED, sizeof *listing.piece, status);
    enum status_code code = listing.piece ? read_all(&listing, status) : status->code;
    if (code == STATUS_OK)
        code = rank(&listing, most, hot, status);
    free(listing.rows);
    lease_end(&lease);
    return code;
}

static enum status_code interleave(const struct hot_ids *lists, uint32_t count, uint64_t most,
                                   struct hot_ids *hot, struct status *status)
{
    struct id_map seen = {0};
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += lists[i].count;
    most = min_u64(most, total);
    if (most == 0)
        return STATUS_OK;
    TRY(id_map_reserve(&seen, most, status));
    hot->ids = calloc(most, sizeof *hot->ids);
    for (uint64_t place = 0; hot->ids && place < most; place++)
        for (uint32_t i = 0; i < count && hot->count < most; i++)
            if (place < lists[i].count && id_map_increment(&seen, lists[i].ids[place]) == 1)
                hot->ids[hot->count++] = lists[i].ids[place];
    id_map_free(&seen);
    return hot->ids ? STATUS_OK
                    : status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for the list");
}

static enum status_code list_devices(const struct table *table, const struct streams *streams,
                                     struct hot_ids *hot, struct status *status)
{
    const uint64_t most = table->residencies->cache_rows;
    if (streams->count == 1)
        return hot_list(table->residencies, streams->on[0], most, hot, status);
    struct hot_ids lists[DEVICE_LIMIT] = {0};
    enum status_code code = STATUS_OK;
    *hot = (struct hot_ids){0};
    for (uint32_t i = 0; i < streams->count && code == STATUS_OK; i++)
        code = hot_list(&table->residencies[i], streams->on[i], most, &lists[i], status);
    if (code == STATUS_OK)
        code = interleave(lists, streams->count, most, hot, status);
    for (uint32_t i = 0; i < streams->count; i++)
        free(lists[i].ids);
    return code;
}

/* The ids of warm rows join the list, and the others go before `*back`. False at the end. */
static bool note_held(struct table *held, uint64_t first, struct hot_ids *hot, uint64_t *back)
{
    const struct host_tier *host = &held->host;
    const struct host_cache *host_cache = &held->backing->host_cache;
    table_read_lock(held, TABLE_SLOW);
    const uint64_t end = held->dropped ? 0 : min_u64(host->row_count, first + PIECE_IDS);
    for (uint64_t row = first; row < end; row++)
        if (!bitmap_get(host_tier_deleted(host), row))
            hot->ids[host_cache->heat[row] > 1 ? hot->count++ : --*back] = host_tier_ids(host)[row];
    table_read_unlock(held, TABLE_SLOW);
    return end == first + PIECE_IDS;
}

static enum status_code add_held(struct table *held, struct hot_ids *hot, struct status *status)
{
    const uint64_t room = hot->count + held->backing->host_cache.rows;
    uint64_t *ids = reallocarray(hot->ids, room, sizeof *ids);
    if (!ids) {
        free(hot->ids);
        *hot = (struct hot_ids){0};
        return refuse(status);
    }
    hot->ids = ids;
    uint64_t back = room;
    for (uint64_t first = 0; note_held(held, first, hot, &back);)
        first += PIECE_IDS;
    memmove(ids + hot->count, ids + back, (room - back) * sizeof *ids);
    hot->count += room - back;
    return STATUS_OK;
}

enum status_code hot_list_everywhere(const struct table *table, const struct streams *streams,
                                     struct hot_ids *hot, struct status *status)
{
    TRY(list_devices(table_for_lookups(table), streams, hot, status));
    return table->held ? add_held(table->held, hot, status) : STATUS_OK;
}
