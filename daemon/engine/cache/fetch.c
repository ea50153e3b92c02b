/* The GPU reads scattered rows of a large host tier at about 30 million a second, because nearly
 * each one misses its address translation cache, but rows that lie side by side at the speed of
 * PCIe. So the workers gather most rows into staging, which the GPU takes over piece by piece,
 * and meanwhile the GPU reads a share by itself. */
#include "daemon/engine/cache/fetch.h"

#include <math.h>
#include <string.h>

#include "common/base/clock.h"

enum {
    FIND_PIECE = 2048,
    AHEAD = 16,               /* rows whose loads a worker has started */
    PIECE_BYTES = 32 << 10,   /* that a worker gathers at a time */
    LAUNCH_BYTES = 512 << 10, /* that are worth a launch */
    ROUND_BYTES = 64 << 20,   /* of staging */
    MAX_PIECES = ROUND_BYTES / PIECE_BYTES + 2,
    DIRECT_ROWS = 512,   /* that the GPU reads in the time it takes to wake the workers */
    TELLING_ROWS = 8192, /* in a round whose timing says something */
    /* The GPU takes about this long over the workers' last piece, however much it was given. */
    LAST_PIECE_NS = 30000,
    /* What one more direct row costs the GPU and saves the workers, at the most. */
    DIRECT_ROW_NS = 50,
};

#define FIRST_SHARE 0.15F
#define SHARE_STEP 0.005F

struct round {
    struct lane *lane;
    const struct fetch *fetch;
    const struct admit_job *job;
    uint8_t *staging;
    struct status *status;
    struct fill_range direct; /* the misses that the GPU reads by itself */
    uint32_t first;           /* of those that the workers gather */
    uint32_t count;
    bool opened;
    bool failed;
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
        host_tier_prefetch(&fetch->tables[later.table]->host, later.id);
        fetch->rows[at] = host_tier_find(&fetch->tables[miss.table]->host, miss.id);
        if (fetch->rows[at] == ROW_NONE)
            fetch->missing[miss.table]++;
    }
}

void fetch_expect(struct lane *lane, uint32_t keys)
{
    if (keys >= TELLING_ROWS)
        workers_rouse(lane->device->backend->workers);
}

void fetch_find(struct lane *lane, struct fetch *fetch, uint32_t first, uint32_t end)
{
    bool whole = true;
    for (uint32_t i = first; i < end; i++)
        whole &= !fetch->tables[i]->host.sparse && fetch->tables[i]->host.deleted_count == 0;
    if (whole)
        fetch->rows = NULL;
    else
        workers_run(lane->device->backend->workers, fetch->count, FIND_PIECE, find_task, fetch);
}

static const uint8_t *row_of(const struct fetch *fetch, uint64_t miss)
{
    const struct host_tier *host = &fetch->tables[fetch->misses[miss].table]->host;
    const uint64_t row = fetch->rows ? fetch->rows[miss] : fetch->misses[miss].id;
    return row == ROW_NONE ? NULL : host_tier_row(host, row);
}

static void prefetch_row(const uint8_t *row, uint32_t stride)
{
    for (uint32_t at = 0; row && at < stride && at < 512; at += 64)
        __builtin_prefetch(row + at, 0, 2);
}

static void queue_fill(const struct round *round, struct fill_range range)
{
    round->lane->ops->cache->fill(round->lane->stream, &(struct fill_job){*round->job, range}, 1);
}

static void open_round(struct round *round)
{
    const struct fetch *fetch = round->fetch;
    if (round->opened)
        return;
    round->opened = true;
    if (fetch->before_fill && round->direct.first == 0)
        round->failed = fetch->before_fill(fetch->context, round->status) != STATUS_OK;
    if (!round->failed)
        queue_fill(round, round->direct);
}

static void queue_gathered(struct round *round, uint64_t least_bytes)
{
    const uint32_t stride = round->job->lines.stride;
    while (round->gathered[round->ready_pieces])
        round->ready_pieces++;
    const uint32_t ready =
        (uint32_t)min_u64((uint64_t)round->ready_pieces * round->piece_rows, round->count);
    if (round->failed || (uint64_t)(ready - round->queued) * stride < least_bytes)
        return;
    const struct fill_range range = {round->first + round->queued, ready - round->queued,
                                     round->staging + (uint64_t)round->queued * stride};
    queue_fill(round, range);
    round->queued = ready;
}

static void gather_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct round *round = context;
    const uint32_t stride = round->job->lines.stride;
    if (slot == 0)
        open_round(round);
    for (uint64_t at = begin; at < end; at += 64 / sizeof(struct miss))
        __builtin_prefetch(&round->fetch->misses[round->first + at]);
    for (uint64_t at = begin; at < end + AHEAD; at++) {
        if (at < end)
            prefetch_row(row_of(round->fetch, round->first + at), stride);
        const uint8_t *row =
            at >= begin + AHEAD ? row_of(round->fetch, round->first + at - AHEAD) : NULL;
        if (row)
            memcpy(round->staging + (at - AHEAD) * stride, row, stride);
    }
    round->gathered[begin / round->piece_rows] = true;
    if (slot == 0)
        queue_gathered(round, LAUNCH_BYTES);
}

static float direct_share(const struct cache *cache)
{
    const float share = cache->direct_share;
    return share > 0 ? share : FIRST_SHARE;
}

bool fetch_is_direct(const struct lane *lane, uint32_t misses)
{
    return lane->device->backend->shares_host_memory || misses <= 2 * DIRECT_ROWS;
}

static uint32_t direct_rows(const struct round *round)
{
    if (fetch_is_direct(round->lane, round->count))
        return round->count;
    return (uint32_t)fmaxf((float)round->count * direct_share(round->fetch->cache), DIRECT_ROWS);
}

/* The best share has the GPU and the workers finish together. It depends on the host's cores and
 * on the size of the tables, so it is found by trial: it grows until the GPU is late. */
static enum status_code balance(const struct round *round, uint32_t rows)
{
    struct cache *cache = round->fetch->cache;
    const uint64_t start_ns = clock_ns();
    TRY(round->lane->ops->wait(round->lane->stream, round->status));
    const float late_ns = (float)(clock_ns() - start_ns) - LAST_PIECE_NS;
    const float share = direct_share(cache);
    const float step = late_ns > 0 ? -late_ns / DIRECT_ROW_NS / (float)rows / 2 : SHARE_STEP;
    /* A GPU that was late because another process had it must not undo all that was learnt. */
    cache->direct_share = fminf(fmaxf(share + step, fmaxf(share * 0.9F, SHARE_STEP)), 0.95F);
    return STATUS_OK;
}

static enum status_code fill_round(struct round *round)
{
    struct lane *lane = round->lane;
    const uint32_t rows = round->count;
    const uint32_t direct = round->staging ? direct_rows(round) : rows;
    round->direct = (struct fill_range){round->first, direct, NULL};
    round->first += direct;
    round->count -= direct;
    workers_run(lane->device->backend->workers, round->count, round->piece_rows, gather_task,
                round);
    open_round(round);
    queue_gathered(round, 1);
    if (round->failed)
        return round->status->code;
    return rows >= TELLING_ROWS && direct < rows ? balance(round, rows) : STATUS_OK;
}

enum status_code fetch_fill(struct lane *lane, const struct fetch *fetch,
                            const struct admit_job *job, struct lease *lease, struct status *status)
{
    const uint32_t stride = job->lines.stride;
    const uint64_t rounds = divide_up(fetch->count, ROUND_BYTES / stride);
    const uint32_t round_rows = (uint32_t)divide_up(fetch->count, rounds);
    uint8_t *staging = NULL;
    for (uint32_t first = 0; first < fetch->count; first += round_rows) {
        struct round round = {.lane = lane,
                              .fetch = fetch,
                              .job = job,
                              .status = status,
                              .first = first,
                              .count = (uint32_t)min_u64(round_rows, fetch->count - first),
                              .piece_rows = (uint32_t)divide_up(PIECE_BYTES, stride)};
        struct status ignored;
        if (staging)
            TRY(lane->ops->wait(lane->stream, status));
        else if (direct_rows(&round) < round.count)
            staging = lease_take(lease, MEMORY_PINNED, (uint64_t)round_rows * stride, &ignored);
        round.staging = staging;
        TRY(fill_round(&round));
    }
    return STATUS_OK;
}
