/* select: checks the arguments, sizes the results, and runs the segments in slices that make one
 * step each (see agenda.h), and whose scratch fits the GPU budget. A segment that is too long for a
 * step goes in parts, whose best are merged. */
#include <inttypes.h>
#include <math.h>

#include "daemon/engine/agenda.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/search/ranked.h"

struct selection {
    struct task task;
    struct staging staging;
    const struct select_args *args;
    struct status *status;
    struct select_job job; /* of the whole request, without scores and scratch */
    uint32_t next;         /* the first segment that no slice has had */

    /* If the segment before that goes in parts: the scores that are left, and the best so far. */
    uint64_t at, end;
    struct ranking best, found;
    struct lease lease; /* of those two */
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

/* Every part sorts k scores, so a part that did little else would be no shorter for being cut. */
static uint64_t part_length(const struct selection *selection)
{
    const struct pace *pace = &selection->task.pace;
    const double sorting = selection->job.k * pace->place;
    return max_u64(scores_a_step(selection),
                   (uint64_t)(sorting / score_cost(pace, &selection->args->scores)));
}

static enum status_code run_part(struct selection *selection)
{
    const struct select_job *job = &selection->job;
    const struct ranking found = selection->found;
    const struct lane *lane = selection->staging.lane;
    const uint32_t segment = selection->next - 1;
    const struct select_job part = {
        .dtype = job->dtype,
        .segments = 1,
        .length = min_u64(part_length(selection), selection->end - selection->at),
        .k = job->k,
        .largest = job->largest,
        .sorted = true,
        .indices = found.ids,
        .values = found.scores,
        .counts = found.counts};
    TRY(run_slice(selection, selection->at, part));
    for (int32_t place = 0; place < *found.counts; place++)
        found.ids[place] += (int64_t)(selection->at - start_of(job, segment));
    ranking_merge(selection->best, found, job->k, job->largest);
    selection->at += part.length;
    if (selection->at < selection->end)
        return STATUS_OK;
    const uint64_t first = (uint64_t)segment * job->k;
    const struct ranking to = {job->indices + first, job->values + first, job->counts + segment};
    ranked_put(&selection->staging, to, selection->best, 1, job->k);
    return lane->ops->wait(lane->stream, selection->status);
}

static enum status_code run_next_slice(struct selection *selection)
{
    const struct select_job *job = &selection->job;
    const struct select_job slice = slice_from(selection, selection->next);
    const uint64_t start = start_of(job, selection->next);
    selection->next += slice.segments;
    selection->at = selection->end = start_of(job, selection->next);
    lease_end(&selection->lease);
    if (selection->end - start <= 2 * part_length(selection))
        return run_slice(selection, start, slice);
    TRY(ranking_take(&selection->best, job->k, 1, &selection->lease, selection->status));
    TRY(ranking_take(&selection->found, job->k, 1, &selection->lease, selection->status));
    ranking_clear(selection->best, job->k, 1, job->largest);
    selection->at = start;
    return run_part(selection);
}

static enum status_code prepare(struct selection *selection)
{
    const struct select_args *args = selection->args;
    struct select_job *job = &selection->job;
    struct ranking targets;
    TRY(check_scores(&args->scores, selection->status));
    TRY(ranked_check_k(&selection->staging, args->k));
    *job = (struct select_job){.dtype = args->scores.dtype,
                               .k = (uint32_t)args->k,
                               .largest = !args->smallest,
                               .sorted = !args->unsorted};
    TRY(count_segments(selection));
    TRY(ranked_count(&selection->staging, job->segments, job->k));
    TRY(take_offsets(selection));
    TRY(ranked_place(&selection->staging, &targets));
    job->indices = targets.ids;
    job->values = targets.scores;
    job->counts = targets.counts;
    return STATUS_OK;
}

static enum status_code advance(struct selection *selection)
{
    if (selection->next == 0) {
        TRY(prepare(selection));
        return selection->job.segments > 0 ? run_next_slice(selection) : STATUS_OK;
    }
    if (selection->staging.lane->store->closing)
        return status_fail(selection->status, STATUS_UNAVAILABLE, "the daemon is stopping");
    TRY(ranked_check_wanted(&selection->staging));
    return selection->at < selection->end ? run_part(selection) : run_next_slice(selection);
}

static bool begin(struct task *task)
{
    struct request *request = task->waiting;
    task->waiting = request->next;
    task->session = request->session;
    task->cost = cost_of(task->lane, request);
    task->passing = task->cost * TASK_PASSING_SHARE;
    *(struct selection *)task =
        (struct selection){.task = *task,
                           .staging = staging_for(task->lane, request, request->args.select.out),
                           .args = &request->args.select,
                           .status = &request->status,
                           .lease = {.scratch = task->lane->scratch}};
    return true;
}

static bool step(struct task *task)
{
    struct selection *selection = (struct selection *)task;
    return advance(selection) == STATUS_OK &&
           (selection->at < selection->end || selection->next < selection->job.segments);
}

static void finish(struct task *task)
{
    struct selection *selection = (struct selection *)task;
    const struct select_job *job = &selection->job;
    if (selection->status->code == STATUS_OK)
        ranked_deliver(&selection->staging,
                       (struct ranking){job->indices, job->values, job->counts});
    lease_end(&selection->lease);
    lease_end(&selection->staging.lease);
    request_finish(selection->staging.request, selection->status->code);
}

void select_serve(struct lane *lane, struct request *waiting)
{
    static const struct task_kind kind = {sizeof(struct selection), cost_of, begin, step, finish};
    struct selection selection;
    agenda_serve(lane, &kind, &selection.task, waiting);
}
