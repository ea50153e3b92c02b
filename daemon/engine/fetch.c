/* The GPU reads scattered rows of a large host tier at about 30 million a second, because nearly
 * each one misses its address translation cache, but rows that lie side by side at the speed of
 * PCIe. So the workers gather most rows into staging, which the GPU takes over piece by piece,
 * and meanwhile the GPU reads a share by itself. */
#include "daemon/engine/fetch.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIND_PIECE = 2048,
    AHEAD = 16,               /* rows whose loads a worker has started */
    PIECE_BYTES = 32 << 10,   /* that a worker gathers at a time */
    LAUNCH_BYTES = 512 << 10, /* that are worth a launch */
    ROUND_BYTES = 32 << 20,   /* of staging */
    MAX_PIECES = ROUND_BYTES / PIECE_BYTES + 2,
    DIRECT_ROWS = 512, /* that the GPU reads in the time it takes to wake the workers */
};

struct round {
    struct lane *lane;
    const struct fetch *fetch;
    const struct admit_job *job;
    uint8_t *staging;
    uint32_t first; /* miss */
    uint32_t count;
    uint32_t piece_rows;
    uint32_t ready_pieces; /* without a gap; like `queued`, the lane's alone */
    uint32_t queued;
    _Atomic bool gathered[MAX_PIECES];
};

static void find_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct fetch *fetch = context;
    for (uint64_t at = begin; at < end; at++) {
        const struct miss later = fetch->misses[min_u64(at + AHEAD, end - 1)];
        const struct miss miss = fetch->misses[at];
        host_tier_foresee(&fetch->tables[later.table]->host, later.id);
        fetch->rows[at] = host_tier_find(&fetch->tables[miss.table]->host, miss.id);
        if (fetch->rows[at] == ROW_NONE)
            fetch->missing[miss.table]++;
    }
}

void fetch_find(struct lane *lane, const struct fetch *fetch)
{
    workers_run(lane->store->backend->workers, fetch->count, FIND_PIECE, find_task, (void *)fetch);
}

static const uint8_t *row_of(const struct fetch *fetch, uint64_t miss)
{
    const struct host_tier *host = &fetch->tables[fetch->misses[miss].table]->host;
    return fetch->rows[miss] == ROW_NONE ? NULL : host_tier_row(host, fetch->rows[miss]);
}

static void foresee_row(const uint8_t *row, uint32_t stride)
{
    for (uint32_t at = 0; row && at < stride && at < 512; at += 64)
        __builtin_prefetch(row + at, 0, 2);
}

static void queue_gathered(struct round *round, uint64_t least_bytes)
{
    const uint32_t stride = round->job->lines.stride;
    while (round->gathered[round->ready_pieces])
        round->ready_pieces++;
    const uint32_t ready =
        (uint32_t)min_u64((uint64_t)round->ready_pieces * round->piece_rows, round->count);
    if ((uint64_t)(ready - round->queued) * stride < least_bytes)
        return;
    const struct fill_range range = {round->first + round->queued, ready - round->queued,
                                     round->staging + (uint64_t)round->queued * stride};
    round->lane->ops->cache->fill(round->lane->stream, round->job, range);
    round->queued = ready;
}

static void gather_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct round *round = context;
    const uint32_t stride = round->job->lines.stride;
    for (uint64_t at = begin; at < end + AHEAD; at++) {
        if (at < end)
            foresee_row(row_of(round->fetch, round->first + at), stride);
        const uint8_t *row =
            at >= begin + AHEAD ? row_of(round->fetch, round->first + at - AHEAD) : NULL;
        if (row)
            memcpy(round->staging + (at - AHEAD) * stride, row, stride);
    }
    round->gathered[begin / round->piece_rows] = true;
    if (slot == 0)
        queue_gathered(round, LAUNCH_BYTES);
}

/* The GPU's share fills the time that it would otherwise wait for the workers. The rates are in
 * millions of rows a second. */
static uint32_t direct_rows(const struct backend *backend, uint32_t misses)
{
    const double direct_rate = 30;
    const double staged_rate = 190;
    const double worker_rate = 8.0 * workers_count(backend->workers);
    double ratio = direct_rate * (1 / worker_rate - 1 / staged_rate);
    if (getenv("HOTROW_TUNE_RATIO"))
        ratio = atof(getenv("HOTROW_TUNE_RATIO"));
    const uint64_t share = ratio > 0 ? (uint64_t)(misses * ratio / (1 + ratio)) : 0;
    if (backend->shares_host_memory || misses <= 2 * DIRECT_ROWS)
        return misses;
    return (uint32_t)max_u64(share, DIRECT_ROWS);
}

enum status_code fetch_fill(struct lane *lane, const struct fetch *fetch,
                            const struct admit_job *job, struct lease *lease, struct status *status)
{
    struct backend *backend = lane->store->backend;
    const uint32_t stride = job->lines.stride;
    const uint32_t round_rows = (uint32_t)min_u64(ROUND_BYTES / stride, fetch->count);
    uint8_t *staging = NULL;
    for (uint32_t first = 0; first < fetch->count; first += round_rows) {
        const uint32_t count = (uint32_t)min_u64(round_rows, fetch->count - first);
        uint32_t direct = direct_rows(backend, count);
        struct status ignored;
        if (direct < count && staging)
            TRY(lane->ops->wait(lane->stream, status));
        else if (direct < count)
            staging = lease_take(lease, MEMORY_PINNED, (uint64_t)round_rows * stride, &ignored);
        if (!staging)
            direct = count;
        lane->ops->cache->fill(lane->stream, job, (struct fill_range){first, direct, NULL});
        if (direct == count)
            continue;
        struct round round = {.lane = lane,
                              .fetch = fetch,
                              .job = job,
                              .staging = staging,
                              .first = first + direct,
                              .count = count - direct,
                              .piece_rows = (uint32_t)divide_up(PIECE_BYTES, stride)};
        workers_run(backend->workers, round.count, round.piece_rows, gather_task, &round);
        queue_gathered(&round, 1);
    }
    return STATUS_OK;
}
