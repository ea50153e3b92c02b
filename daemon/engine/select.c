/* select: checks the arguments, sizes the results, and runs the segments in slices whose scratch
 * fits the GPU budget. */
#include <inttypes.h>

#include "daemon/engine/ranked.h"

struct selection {
    struct staging staging;
    const struct select_args *args;
    struct status *status;
    struct select_job job; /* of the whole request, without scratch */
};

static enum status_code check_scores(const struct tensor *scores, struct status *status)
{
    if (!tensor_given(scores))
        return status_fail(status, STATUS_BAD_REQUEST, "scores is required");
    if (dtype_is_integer(scores->dtype))
        return status_fail(status, STATUS_BAD_REQUEST, "scores is %s, but must be floats",
                           dtype_names[scores->dtype]);
    return STATUS_OK;
}

static enum status_code check_offsets_shape(const struct select_args *args, struct status *status)
{
    TRY(staging_check_integers(&args->offsets, "offsets", status));
    if (args->scores.rank != 1)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "scores has shape [%" PRIu64 ", %" PRIu64
                           "], but must be one-dimensional to go with offsets",
                           args->scores.shape[0], args->scores.shape[1]);
    if (args->offsets.shape[0] == 0)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "offsets is empty, but needs one entry more than there are segments");
    return STATUS_OK;
}

static enum status_code count_segments(struct selection *selection)
{
    const struct select_args *args = selection->args;
    const uint64_t most = min_u64(selection->staging.lane->limits->ids, UINT32_MAX);
    const bool ragged = tensor_given(&args->offsets);
    uint64_t segments = args->scores.rank == 2 ? args->scores.shape[0] : 1;
    if (ragged) {
        TRY(check_offsets_shape(args, selection->status));
        segments = args->offsets.shape[0] - 1;
    }
    if (segments > most)
        return status_fail(selection->status, STATUS_TOO_LARGE,
                           "%s has %" PRIu64 " segments, but the limit is %" PRIu64,
                           ragged ? "offsets" : "scores", segments, most);
    selection->job.segments = (uint32_t)segments;
    selection->job.length = ragged ? 0 : args->scores.shape[args->scores.rank - 1];
    return STATUS_OK;
}

static enum status_code check_length(uint64_t segment, uint64_t length, struct status *status)
{
    if (length > UINT32_MAX)
        return status_fail(status, STATUS_TOO_LARGE,
                           "segment %" PRIu64 " of scores has %" PRIu64
                           " values, but the limit is %" PRIu32,
                           segment, length, UINT32_MAX);
    return STATUS_OK;
}

static enum status_code take_offsets(struct selection *selection)
{
    const struct select_args *args = selection->args;
    struct select_job *job = &selection->job;
    if (!tensor_given(&args->offsets))
        return check_length(0, job->length, selection->status);
    TRY(ranked_take_offsets(&selection->staging, &args->offsets, "", args->scores.shape[0],
                            "scores", &job->offsets));
    for (uint64_t i = 0; i < job->segments; i++)
        TRY(check_length(i, job->offsets[i + 1] - job->offsets[i], selection->status));
    return STATUS_OK;
}

/* As many segments from `first` on as half the GPU's scratch can serve, and at least one. */
static struct select_job slice_from(const struct selection *selection, uint32_t first)
{
    const struct store *store = selection->staging.lane->store;
    const uint64_t room =
        store->backend->shares_host_memory ? UINT64_MAX : store->scratch.device_bytes / 2;
    struct select_job slice = selection->job;
    slice.scores = (const uint8_t *)slice.scores + first * slice.length * dtype_size(slice.dtype);
    slice.offsets = slice.offsets ? slice.offsets + first : NULL;
    slice.segments -= first;
    slice.indices += (uint64_t)first * slice.k;
    slice.values += (uint64_t)first * slice.k;
    slice.counts += first;
    while (slice.segments > 1 && store->backend->ops->select_scratch(store->backend, &slice) > room)
        slice.segments = (uint32_t)divide_up(slice.segments, 2);
    return slice;
}

static enum status_code run_slice(struct selection *selection, struct select_job *slice)
{
    struct lane *lane = selection->staging.lane;
    struct lease lease = {.scratch = &lane->store->scratch};
    slice->scratch =
        lease_take(&lease, MEMORY_DEVICE, lane->ops->select_scratch(lane->store->backend, slice),
                   selection->status);
    if (!slice->scratch)
        return selection->status->code;
    lane->ops->select(lane->stream, slice);
    const enum status_code code = lane->ops->wait(lane->stream, selection->status);
    lease_end(&lease);
    return code;
}

static enum status_code run_slices(struct selection *selection)
{
    TRY(staging_to_kernels(&selection->staging, &selection->args->scores, &selection->job.scores));
    for (uint32_t first = 0; first < selection->job.segments;) {
        struct select_job slice = slice_from(selection, first);
        TRY(run_slice(selection, &slice));
        first += slice.segments;
    }
    return STATUS_OK;
}

static enum status_code produce_results(struct selection *selection)
{
    struct ranking targets;
    TRY(ranked_place(&selection->staging, &targets));
    selection->job.indices = targets.ids;
    selection->job.values = targets.scores;
    selection->job.counts = targets.counts;
    TRY(run_slices(selection));
    ranked_deliver(&selection->staging, targets);
    return STATUS_OK;
}

static enum status_code serve(struct selection *selection)
{
    const struct select_args *args = selection->args;
    TRY(check_scores(&args->scores, selection->status));
    TRY(ranked_check_k(&selection->staging, args->k));
    selection->job = (struct select_job){.dtype = args->scores.dtype,
                                         .k = (uint32_t)args->k,
                                         .largest = !args->smallest,
                                         .sorted = !args->unsorted};
    TRY(count_segments(selection));
    TRY(ranked_count(&selection->staging, selection->job.segments, selection->job.k));
    TRY(take_offsets(selection));
    return produce_results(selection);
}

static enum status_code run(struct lane *lane, struct request *request)
{
    struct selection selection = {.staging = staging_for(lane, request, request->args.select.out),
                                  .args = &request->args.select,
                                  .status = &request->status};
    const enum status_code code = serve(&selection);
    lease_end(&selection.staging.lease);
    return code;
}

void select_serve(struct lane *lane, struct request *waiting)
{
    lane_serve_each(lane, waiting, run);
}
