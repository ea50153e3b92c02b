#include "daemon/engine/topk_lists.h"

#include <inttypes.h>

#include "daemon/engine/ranked.h"

enum {
    PIECE_IDS = 8192,
    FORESIGHT = 16,
};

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

static enum status_code stage_ids(struct staging *staging, const struct tensor *ids, bool resolves,
                                  struct row_lists *lists)
{
    if (!resolves && ids->dtype != DTYPE_INT32) {
        const void *data;
        TRY(staging_to_kernels(staging, ids, &data));
        lists->numbers = data;
        return STATUS_OK;
    }
    struct tensor readable;
    TRY(staging_to_host(staging, ids, &readable));
    int64_t *copy = staging_take(staging, MEMORY_PINNED, lists->count * sizeof *copy);
    if (!copy)
        return staging->request->status.code;
    tensor_read_integers(&readable, 0, lists->count, copy);
    lists->numbers = copy;
    lists->unresolved = resolves ? copy : NULL;
    return STATUS_OK;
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

struct resolving {
    int64_t *ids;
    const struct host_tier *host;
    struct tag_filter filter;
};

static void resolve_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct resolving *job = context;
    const uint64_t *tags = host_tier_tags(job->host);
    for (uint64_t i = begin; i < end; i++) {
        host_tier_foresee(job->host, (uint64_t)job->ids[min_u64(i + FORESIGHT, end - 1)]);
        const uint64_t row = host_tier_find(job->host, (uint64_t)job->ids[i]);
        const bool passes = row != ROW_NONE && tag_filter_passes(job->filter, tags ? tags[row] : 0);
        job->ids[i] = passes ? (int64_t)row : -1;
    }
}

void row_lists_resolve(struct row_lists *lists, const struct host_tier *host,
                       struct tag_filter filter, struct workers *workers)
{
    if (lists->unresolved)
        workers_run(workers, lists->count, PIECE_IDS, resolve_task,
                    &(struct resolving){lists->unresolved, host, filter});
    lists->unresolved = NULL;
}

struct row_list row_lists_at(const struct row_lists *lists, uint64_t query)
{
    if (!lists->offsets)
        return (struct row_list){lists->numbers, lists->count};
    return (struct row_list){lists->numbers + lists->offsets[query],
                             lists->offsets[query + 1] - lists->offsets[query]};
}
