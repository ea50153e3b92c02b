/* select: checks the arguments, sizes the results, and runs the segments in slices that make one
 * step each (see agenda.h), and whose scratch fits the GPU budget. A segment that is too long for a
 * step goes in parts, whose best are merged. */
#include <inttypes.h>
#include <math.h>

#include "daemon/engine/agenda.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/search/ranked.h"

struct selection {
    struct staging staging;
    const struct select_args *args;
    struct status *status;
    struct select_job job; /* of the whole request, without scores and scratch */
    struct task task;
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

static double score_cost(const struct pace *pace, const struct tensor *scores)
{
    const double bytes = scores->memory == MEMORY_DEVICE ? 0 : (double)dtype_size(scores->dtype);
    return fmax(pace->score, bytes * pace->host_byte);
}

static double cost_of(struct lane *lane, const struct request *request)
{
    const struct select_args *args = &request->args.select;
    const struct pace pace = pace_of(lane->device->backend);
    const uint64_t segments = tensor_given(&args->offsets) ? tensor_count(&args->offsets)
                              : args->scores.rank == 2     ? args->scores.shape[0]
                                                           : 1;
    return (double)tensor_count(&args->scores) * score_cost(&pace, &args->scores) +
           (double)segments * (double)args->k * pace.place;
}

static uint64_t scores_a_step(const struct selection *selection)
{
    const struct task *task = &selection->task;
    return (uint64_t)(task->step / score_cost(&task->pace, &selection->args->scores));
}

static uint64_t start_of(const struct select_job *job, uint64_t segment)
{
    return job->offsets ? job->offsets[segment] : segment * job->length;
}

/* As many segments from `first` on as a step and half the GPU's scratch can serve, and at least
 * one. */
static struct select_job slice_from(const struct selection *selection, uint32_t first)
{
    const struct device *device = selection->staging.lane->device;
    const struct task *task = &selection->task;
    const struct select_job *job = &selection->job;
    const uint64_t room =
        device->backend->shares_host_memory ? UINT64_MAX : device->scratch.device_bytes / 2;
    const double lists = fmax(task->step / (job->k * task->pace.place), task->pace.sorters);
    const uint64_t end = start_of(job, first) + scores_a_step(selection);
    struct select_job slice = *job;
    slice.offsets = slice.offsets ? slice.offsets + first : NULL;
    slice.segments = (uint32_t)fmin(job->segments - first, lists);
    slice.indices += (uint64_t)first * slice.k;
    slice.values += (uint64_t)first * slice.k;
    slice.counts += first;
    while (slice.segments > 1 &&
           (start_of(job, (uint64_t)first + slice.segments) > end ||
            device->backend->ops->select_scratch(device->backend, &slice) > room))
        slice.segments = (uint32_t)divide_up(slice.segments, 2);
    return slice;
}

/* Gives a slice its scores, which are the request's from `start` on, and offsets that fit them. */
static enum status_code stage_slice(struct staging *staging, uint64_t start,
                                    struct select_job *slice)
{
    if (slice->offsets && start > 0) {
        uint64_t *offsets =
            staging_take(staging, MEMORY_PINNED, (slice->segments + UINT64_C(1)) * sizeof *offsets);
        if (!offsets)
            return staging->request->status.code;
        for (uint64_t i = 0; i <= slice->segments; i++)
            offsets[i] = slice->offsets[i] - start;
        slice->offsets = offsets;
    }
    struct tensor scores = staging->request->args.select.scores;
    scores.rank = 1;
    scores.shape[0] = start_of(slice, slice->segments);
    scores.data = (uint8_t *)scores.data + start * dtype_size(scores.dtype);
    TRY(staging_to_kernels(staging, &scores, &slice->scores));
    const struct lane *lane = staging->lane;
    slice->scratch = staging_take(staging, MEMORY_DEVICE,
                                  lane->ops->select_scratch(lane->device->backend, slice));
    return slice->scratch ? STATUS_OK : staging->request->status.code;
}

static enum status_code run_slice(struct selection *selection, uint64_t start,
                                  struct select_job slice)
{
    struct lane *lane = selection->staging.lane;
    struct staging staging = staging_for(lane, selection->staging.request, (struct out_range){0});
    enum status_code code = stage_slice(&staging, start, &slice);
    if (code == STATUS_OK) {
        lane->ops->select(lane->stream, &slice);
        code = lane->ops->wait(lane->stream, selection->status);
    }
    lease_end(&staging.lease);
    return code;
}

static enum status_code let_others_in(struct selection *selection)
{
    task_pause(&selection->task);
    if (selection->staging.lane->store->closing)
        return status_fail(selection->status, STATUS_UNAVAILABLE, "the daemon is stopping");
    return ranked_check_wanted(&selection->staging);
}

/* Every part sorts k scores, so a part that did little else would be no shorter for being cut. */
static uint64_t part_length(const struct selection *selection)
{
    const struct pace *pace = &selection->task.pace;
    const double sorting = selection->job.k * pace->place;
    return max_u64(scores_a_step(selection),
                   (uint64_t)(sorting / score_cost(pace, &selection->args->scores)));
}

/* For a slice of one segment, whose scores are those from `start` to `end`. */
static enum status_code run_parts(struct selection *selection, const struct select_job *slice,
                                  uint64_t start, uint64_t end, struct lease *lease)
{
    const struct lane *lane = selection->staging.lane;
    struct ranking best;
    struct ranking found;
    TRY(ranking_take(&best, slice->k, 1, lease, selection->status));
    TRY(ranking_take(&found, slice->k, 1, lease, selection->status));
    ranking_clear(best, slice->k, 1, slice->largest);
    struct select_job part = {.dtype = slice->dtype,
                              .segments = 1,
                              .k = slice->k,
                              .largest = slice->largest,
                              .sorted = true,
                              .indices = found.ids,
                              .values = found.scores,
                              .counts = found.counts};
    for (uint64_t at = start; at < end; at += part.length) {
        if (at > start)
            TRY(let_others_in(selection));
        part.length = min_u64(part_length(selection), end - at);
        TRY(run_slice(selection, at, part));
        for (int32_t place = 0; place < *found.counts; place++)
            found.ids[place] += (int64_t)(at - start);
        ranking_merge(best, found, slice->k, slice->largest);
    }
    ranked_put(&selection->staging, (struct ranking){slice->indices, slice->values, slice->counts},
               best, 1, slice->k);
    return lane->ops->wait(lane->stream, selection->status);
}

static enum status_code run_slices(struct selection *selection)
{
    const struct select_job *job = &selection->job;
    for (uint32_t first = 0; first < job->segments;) {
        if (first > 0)
            TRY(let_others_in(selection));
        const struct select_job slice = slice_from(selection, first);
        const uint64_t start = start_of(job, first);
        const uint64_t end = start_of(job, first += slice.segments);
        struct lease lease = {.scratch = selection->staging.lane->scratch};
        const enum status_code code = end - start > 2 * part_length(selection)
                                          ? run_parts(selection, &slice, start, end, &lease)
                                          : run_slice(selection, start, slice);
        lease_end(&lease);
        TRY(code);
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

static enum status_code run(struct selection *selection)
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

static void serve(struct agenda *agenda)
{
    while (agenda->waiting) {
        struct request *request = agenda->waiting;
        const double cost = cost_of(agenda->lane, request);
        agenda->waiting = request->next;
        struct selection selection = {
            .staging = staging_for(agenda->lane, request, request->args.select.out),
            .args = &request->args.select,
            .status = &request->status,
            .task = task_begin(agenda, request->session, cost, cost * TASK_PASSING_SHARE)};
        const enum status_code code = run(&selection);
        lease_end(&selection.staging.lease);
        task_end(&selection.task);
        request_finish(request, code);
    }
}

void select_serve(struct lane *lane, struct request *waiting)
{
    serve(&(struct agenda){.lane = lane, .waiting = waiting, .cost_of = cost_of, .serve = serve});
}
