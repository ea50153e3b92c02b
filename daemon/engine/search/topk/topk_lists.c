#include "daemon/engine/search/topk/topk_lists.h"

#include <inttypes.h>

#include "daemon/engine/search/ranked.h"

enum {
    PIECE_IDS = 8192,
    STEP_PIECES = 4, /* for each worker */
    PREFETCH_DISTANCE = 16,
};

static uint64_t step_ids(const struct lane *lane)
{
    return (uint64_t)PIECE_IDS * STEP_PIECES * workers_count(lane->device->backend->workers);
}

static enum status_code check_shapes(const struct id_lists *given, uint64_t query_count,
                                     const struct limits *limits, struct status *status)
{
    TRY(staging_check_integers(&given->ids, "ids", status));
    if (given->ids.shape[0] > limits->ids)
        return status_fail(status, STATUS_TOO_LARGE,
                           "ids has %" PRIu64 " entries, but the limit is %" PRIu64,
                           given->ids.shape[0], limits->ids);
    if (!tensor_given(&given->offsets))
        return STATUS_OK;
    TRY(staging_check_integers(&given->offsets, "offsets", status));
    if (given->offsets.shape[0] != query_count + 1)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "offsets has %" PRIu64 " entries, but needs %" PRIu64
                           ": one more than there are queries",
                           given->offsets.shape[0], query_count + 1);
    return STATUS_OK;
}

/* True if kernels need a copy that is better made in steps. */
static bool is_long_copy(const struct staging *staging, const struct tensor *ids)
{
    const bool in_reach = staging->lane->device->backend->shares_host_memory &&
                          (uintptr_t)ids->data % sizeof(int64_t) == 0;
    return ids->memory == MEMORY_HOST && !in_reach && ids->shape[0] > step_ids(staging->lane);
}

static enum status_code stage_ids(struct staging *staging, const struct tensor *ids, bool resolves,
                                  struct row_lists *lists)
{
    if (!resolves && ids->dtype != DTYPE_INT32 && !is_long_copy(staging, ids)) {
        const void *data;
        TRY(staging_to_kernels(staging, ids, &data));
        lists->numbers = data;
        return STATUS_OK;
    }
    TRY(staging_to_host(staging, ids, &lists->ids));
    lists->unfilled = staging_take(staging, MEMORY_PINNED, lists->count * sizeof(int64_t));
    lists->numbers = lists->unfilled;
    lists->resolves = resolves;
    return lists->unfilled ? STATUS_OK : staging->request->status.code;
}

enum status_code row_lists_stage(struct staging *staging, const struct id_lists *given,
                                 const char *name, uint64_t query_count, bool resolves,
                                 struct row_lists *lists)
{
    struct status *status = &staging->request->status;
    const bool has_offsets = tensor_given(&given->offsets);
    if (!tensor_given(&given->ids) && !has_offsets)
        return STATUS_OK;
    if (check_shapes(given, query_count, staging->lane->limits, status) != STATUS_OK)
        return status_prefix(status, "%s.", name);
    lists->count = given->ids.shape[0];
    if (has_offsets)
        TRY(ranked_take_offsets(staging, &given->offsets, name, lists->count, "ids",
                                &lists->offsets));
    return stage_ids(staging, &given->ids, resolves, lists);
}

struct filling {
    const struct row_lists *lists;
    const struct reader *reader;
    struct tag_filter filter;
};

static void fill_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct filling *job = context;
    const struct host_tier *host = &job->reader->view.table->host;
    int64_t *ids = job->lists->unfilled + job->lists->filled;
    tensor_read_integers(&job->lists->ids, job->lists->filled + begin, end - begin, ids + begin);
    for (uint64_t i = begin; job->lists->resolves && i < end; i++) {
        host_tier_prefetch(host, (uint64_t)ids[min_u64(i + PREFETCH_DISTANCE, end - 1)]);
        const struct viewed_row row = reader_row_of(job->reader, (uint64_t)ids[i]);
        ids[i] = row.exists && tag_filter_passes(job->filter, row.tags) ? (int64_t)row.number : -1;
    }
}

bool row_lists_fill(struct row_lists *lists, const struct reader *reader, struct tag_filter filter)
{
    if (!lists->unfilled || lists->filled == lists->count)
        return true;
    const uint64_t count = min_u64(step_ids(reader->lane), lists->count - lists->filled);
    workers_run(reader->lane->device->backend->workers, count, PIECE_IDS, fill_task,
                &(struct filling){lists, reader, filter});
    lists->filled += count;
    return lists->filled == lists->count;
}

struct row_list row_lists_at(const struct row_lists *lists, uint64_t query)
{
    if (!lists->offsets)
        return (struct row_list){lists->numbers, lists->count};
    return (struct row_list){lists->numbers + lists->offsets[query],
                             lists->offsets[query + 1] - lists->offsets[query]};
}
