#include "daemon/engine/search/topk_scan.h"

#include "daemon/engine/search/topk_cost.h"
#include "daemon/engine/search/topk_float64.h"
#include "daemon/engine/search/topk_merge.h"
#include "kernels/score_key.h"

#define SCRATCH_BYTES UINT64_C(256000000)
#define USUAL_STEP_ROWS 2048 /* a group is small enough for a step to have this many */
#define MOST_QUERY_PARTS 32  /* since each part reads the query's lists again */
#define MOST_STEP_ROWS (UINT64_C(1) << 31)

/* A query of a request. */
struct origin {
    uint32_t request;
    uint32_t query;
};

struct scan {
    struct lane *lane;
    struct topk *const *requests;
    uint32_t request_count;
    struct reader reader;
    struct search_job job; /* of the group */
    struct origin next;    /* the first query that no group has had */
    struct lease lease;    /* for as long as the group lasts */
    struct status status;
    struct search_query *queries;
    struct origin *origins;
    struct origin *extremes; /* the group's queries that are beyond float32 */
    uint32_t extreme_count;
    struct row_sample sample;
};

/* What a group's queries cost, apart from scanning the rows. */
struct group_cost {
    double places;
    double lists;
};

/* A list of exclusions that is also the last query's costs nothing more. */
static struct group_cost cost_of_query(const struct scan *scan, uint32_t at)
{
    const struct pace *pace = &scan->reader.task->pace;
    const struct search_query *query = &scan->queries[at];
    const bool shared = at > 0 && query->exclude.numbers == query[-1].exclude.numbers &&
                        query->exclude.count == query[-1].exclude.count;
    return (struct group_cost){query->k * pace->place,
                               (shared ? 0 : (double)query->exclude.count * pace->listed_id) +
                                   (double)query->candidates.count *
                                       topk_candidate_cost(pace, scan->reader.view.table)};
}

/* A first query that alone costs several steps is spread over them by its rows. */
static uint64_t rows_a_step(const struct scan *scan)
{
    const struct reader *reader = &scan->reader;
    const struct task *task = reader->task;
    const struct group_cost first = cost_of_query(scan, 0);
    const double parts = fmin(floor((first.places + first.lists) / task->step), MOST_QUERY_PARTS);
    double rows = parts > 1 ? (double)reader->view.row_count / parts : (double)MOST_STEP_ROWS;
    if (!scan->job.by_candidates)
        rows = fmin(rows, task->step / topk_row_cost(&task->pace, reader->view.table,
                                                     scan->job.query_count));
    return min_u64(round_up((uint64_t)fmax(rows, 1), CHUNK_UNIT), MOST_STEP_ROWS);
}

static struct chunk_order order_for(const struct scan *scan, uint64_t first)
{
    struct chunk_order order = {
        .view = &scan->reader.view,
        .first = first,
        .most_rows = rows_a_step(scan),
        .by_candidates = scan->job.by_candidates,
    };
    for (uint32_t i = 0; i < scan->request_count; i++) {
        const struct tag_filter filter = scan->requests[i]->filter;
        order.filtered |= filter.all || filter.any || filter.none;
    }
    return order;
}

/* Moves `next` past the requests that have no query left. False if none has. */
static bool find_next(struct scan *scan)
{
    for (struct origin *next = &scan->next; next->request < scan->request_count;
         *next = (struct origin){next->request + 1, 0}) {
        const struct topk *topk = scan->requests[next->request];
        if (!topk_failed(topk) && next->query < topk->query_count)
            return true;
    }
    return false;
}

/* True if a step of this many queries would be too long, however few its rows. */
static bool overfills_step(const struct scan *scan, uint32_t queries, struct group_cost cost)
{
    const struct task *task = scan->reader.task;
    const struct read_view *view = &scan->reader.view;
    const double rows =
        scan->job.by_candidates ? 0 : fmin((double)view->row_count, USUAL_STEP_ROWS);
    return cost.lists > task->step || (queries > task->pace.sorters && cost.places > task->step) ||
           (queries > task->pace.free_queries &&
            rows * topk_row_cost(&task->pace, view->table, queries) > task->step);
}

static void fill_group(struct scan *scan)
{
    const struct pace *pace = &scan->reader.task->pace;
    struct group_cost total = {0};
    uint64_t places = 0;
    uint32_t count = 0;
    for (; count < SCAN_GROUP_QUERIES && find_next(scan); scan->next.query++) {
        struct search_query *query = &scan->queries[count];
        *query = topk_query(scan->requests[scan->next.request], scan->next.query);
        const struct group_cost own = cost_of_query(scan, count);
        places += query->k;
        total.places += own.places;
        total.lists += own.lists;
        if (count == 0) /* Every group would have a list that all queries share. */
            total.lists -= (double)query->exclude.count * pace->listed_id;
        else if (places > SCAN_GROUP_PLACES || overfills_step(scan, count + 1, total))
            break;
        scan->origins[count++] = scan->next;
    }
    scan->job.query_count = count;
}

static uint64_t scratch_for(const struct scan *scan, uint32_t queries)
{
    const struct chunk_order order = order_for(scan, 0);
    struct search_job job = scan->job;
    job.row_count = chunk_length(scan->lane, &order);
    job.query_count = queries;
    return scan->lane->ops->search_scratch(scan->lane->device->backend, &job);
}

/* Halves the group until its scratch fits, or is mostly what its queries share. */
static void fit_group(struct scan *scan)
{
    const uint64_t arena = scan->lane->device->scratch.device_bytes;
    const uint64_t limit = arena > 0 ? min_u64(arena / 2, SCRATCH_BYTES) : SCRATCH_BYTES;
    uint32_t count = scan->job.query_count;
    for (uint64_t bytes = count > 1 ? scratch_for(scan, count) : 0; bytes > limit;) {
        const uint64_t halved = scratch_for(scan, (count + 1) / 2);
        if (halved > bytes / 8 * 7 && scratch_for(scan, 1) > bytes / 2)
            break;
        count = (count + 1) / 2;
        bytes = halved;
        scan->next = scan->origins[count];
    }
    scan->job.query_count = count;
}

/* Where the queries end of the request that has the group's query `first`. */
static uint32_t end_of_request(const struct scan *scan, uint32_t first)
{
    uint32_t end = first + 1;
    while (end < scan->job.query_count &&
           scan->origins[end].request == scan->origins[first].request)
        end++;
    return end;
}

static void stage_group(const struct scan *scan)
{
    _Static_assert(SCAN_GROUP_QUERIES <= TOPK_RING_QUERIES, "a group's vectors are staged at once");
    for (uint32_t first = 0, end; first < scan->job.query_count; first = end) {
        const struct origin origin = scan->origins[first];
        end = end_of_request(scan, first);
        topk_stage_vectors(scan->requests[origin.request], origin.query, end - first);
    }
}

/* Fails the query's request, whose queries stay in the group as stand-ins. */
static enum status_code refuse_nan(struct scan *scan, struct origin culprit)
{
    const uint64_t bytes = scan->job.format.dim * sizeof(float);
    float *stand_in = lease_take(&scan->lease, MEMORY_PINNED, bytes, &scan->status);
    if (!stand_in)
        return scan->status.code;
    topk_write_stand_in(scan->job.metric, scan->job.format.dim, stand_in);
    topk_refuse_nan(scan->requests[culprit.request], culprit.query);
    for (uint32_t i = 0; i < scan->job.query_count; i++) {
        if (scan->origins[i].request != culprit.request)
            continue;
        scan->queries[i].vector = stand_in;
        scan->queries[i].threshold = -score_worst(scan->job.metric != METRIC_L2);
    }
    return STATUS_OK;
}

static bool group_is_wanted(const struct scan *scan)
{
    for (uint32_t i = 0; i < scan->job.query_count; i++)
        if (!topk_failed(scan->requests[scan->origins[i].request]))
            return true;
    return false;
}

static enum status_code search(struct scan *scan, const struct chunk *chunk, struct lease *lease)
{
    struct lane *lane = scan->lane;
    int64_t nan_query = -1;
    struct search_job job = scan->job;
    job.rows = chunk->rows;
    job.row_count = chunk->count;
    job.first = chunk->first;
    job.skip = chunk->skip;
    job.tags = chunk->tags;
    job.nan_query = &nan_query;
    job.scratch = lease_take(lease, MEMORY_DEVICE,
                             lane->ops->search_scratch(lane->device->backend, &job), &scan->status);
    if (!job.scratch)
        return scan->status.code;
    do {
        lane->ops->search(lane->stream, &job);
        TRY(lane->ops->wait(lane->stream, &scan->status));
        if (nan_query >= 0)
            TRY(refuse_nan(scan, scan->origins[nan_query]));
    } while (nan_query >= 0 && group_is_wanted(scan));
    return STATUS_OK;
}

/* Searches the chunk from `first` on, and moves that past it. Without a merge, there is no other
 * chunk. */
static enum status_code step(struct scan *scan, const struct merge *merge, uint64_t *first)
{
    struct lane *lane = scan->lane;
    const struct chunk_order order = order_for(scan, *first);
    struct lease lease = {.scratch = &lane->device->scratch};
    struct chunk chunk;
    enum status_code code = chunk_open(lane, &order, &lease, &chunk, &scan->status);
    if (code == STATUS_OK)
        code = search(scan, &chunk, &lease);
    if (code != STATUS_OK)
        lane->ops->wait(lane->stream, &(struct status){0});
    else if (merge && group_is_wanted(scan))
        merge_add(merge, &chunk, lane->device->backend->workers);
    lease_end(&lease);
    lane_note_progress();
    *first += chunk.count;
    return code;
}

static void fail_abandoned(const struct scan *scan)
{
    for (uint32_t i = 0; i < scan->request_count; i++)
        ranked_check_wanted(&scan->requests[i]->staging);
}

static enum status_code let_others_in(struct scan *scan)
{
    TRY(reader_pause(&scan->reader, &scan->status));
    fail_abandoned(scan);
    return STATUS_OK;
}

/* A request's queries lie side by side in the group, as they do in its results. */
static enum status_code deliver(struct scan *scan, const struct merge *merge)
{
    for (uint32_t first = 0, end; first < merge->query_count; first = end) {
        const struct origin origin = scan->origins[first];
        end = end_of_request(scan, first);
        const struct topk *topk = scan->requests[origin.request];
        const struct search_query to = topk_query(topk, origin.query);
        ranked_put(&topk->staging, (struct ranking){to.numbers, to.scores, to.count},
                   merge_best(merge, first), end - first, to.k);
    }
    return scan->lane->ops->wait(scan->lane->stream, &scan->status);
}

/* The first step also tells which of the group's queries are beyond float32. */
static enum status_code first_step(struct scan *scan, const struct merge *merge, uint64_t *first)
{
    double norms[SCAN_GROUP_QUERIES];
    scan->job.norms = norms;
    const enum status_code code = step(scan, merge, first);
    scan->job.norms = NULL;
    scan->extreme_count = 0;
    if (code != STATUS_OK || !group_is_wanted(scan))
        return code;
    if (scan->job.metric == METRIC_L2)
        TRY(reader_catch_up(&scan->reader, &scan->status));
    for (uint32_t i = 0; i < scan->job.query_count; i++)
        if (float64_is_needed(&scan->reader, scan->job.metric, norms[i], &scan->sample))
            scan->extremes[scan->extreme_count++] = scan->origins[i];
    return STATUS_OK;
}

static enum status_code run_group(struct scan *scan)
{
    struct read_view *view = &scan->reader.view;
    const struct chunk_order order = order_for(scan, 0);
    uint64_t first = 0;
    if (!view->table->host.sparse && chunk_length(scan->lane, &order) == view->row_count)
        return first_step(scan, NULL, &first);
    struct merge merge = {.queries = scan->queries,
                          .query_count = scan->job.query_count,
                          .largest = scan->job.metric != METRIC_L2};
    TRY(merge_open(&merge, &scan->lease, &scan->status));
    TRY(first_step(scan, &merge, &first));
    while (first < view->row_count && group_is_wanted(scan)) {
        if (!find_next(scan) && scan->extreme_count == 0)
            view->cursor = first;
        TRY(let_others_in(scan));
        TRY(step(scan, &merge, &first));
    }
    return deliver(scan, &merge);
}

/* For after a request has paused the reader by itself, and kept any failure as its own. */
static enum status_code check_table(struct scan *scan)
{
    return table_check_alive(scan->reader.view.table, &scan->status);
}

static enum status_code search_extremes(struct scan *scan)
{
    for (uint32_t i = 0; i < scan->extreme_count; i++) {
        struct topk *topk = scan->requests[scan->extremes[i].request];
        if (!topk_failed(topk))
            float64_search(&scan->reader, topk, scan->extremes[i].query);
        TRY(check_table(scan));
    }
    return STATUS_OK;
}

static enum status_code run_groups(struct scan *scan)
{
    for (uint32_t i = 0; i < scan->request_count; i++) {
        if (!topk_failed(scan->requests[i]))
            topk_fill_lists(scan->requests[i], &scan->reader);
        TRY(check_table(scan));
    }
    while (find_next(scan)) {
        fill_group(scan);
        fit_group(scan);
        stage_group(scan);
        const enum status_code code = run_group(scan);
        lease_end(&scan->lease);
        TRY(code);
        TRY(search_extremes(scan));
        if (find_next(scan))
            TRY(let_others_in(scan));
    }
    return STATUS_OK;
}

void scan_run(struct task *task, struct topk *const *requests, uint32_t count)
{
    struct lane *lane = task->agenda->lane;
    const struct topk_args *args = topk_args_of(requests[0]);
    struct search_query queries[SCAN_GROUP_QUERIES];
    struct origin origins[SCAN_GROUP_QUERIES];
    struct origin extremes[SCAN_GROUP_QUERIES];
    struct scan scan = {
        .lane = lane,
        .requests = requests,
        .request_count = count,
        .job = {.format = requests[0]->table->host.format,
                .metric = args->metric,
                .by_candidates = tensor_given(&args->candidates.ids),
                .queries = queries},
        .lease = {.scratch = &lane->device->scratch},
        .queries = queries,
        .origins = origins,
        .extremes = extremes,
    };
    reader_open(&scan.reader, task, requests[0]->table);
    for (uint32_t i = 0; i < count; i++)
        topk_bind(requests[i]);
    fail_abandoned(&scan);
    const enum status_code code = run_groups(&scan);
    reader_close(&scan.reader);
    for (uint32_t i = 0; code != STATUS_OK && i < count; i++)
        if (!topk_failed(requests[i]))
            requests[i]->staging.request->status = scan.status;
}
