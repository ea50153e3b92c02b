#include "daemon/engine/search/topk/topk_scan.h"

#include <string.h>

#include "daemon/engine/search/topk/topk_cost.h"
#include "daemon/engine/search/topk/topk_names.h"
#include "kernels/score_key.h"

#define SCRATCH_BYTES UINT64_C(256000000)
#define USUAL_STEP_ROWS 2048 /* a group is small enough for a step to have this many */
#define MOST_QUERY_PARTS 32  /* since each part reads the query's lists again */
#define NARROW_GAIN 3        /* a narrow copy is read about so many times faster than its rows */
#define MOST_STEP_ROWS (UINT64_C(1) << 31)

_Static_assert(LIMIT_QUERY_VECTORS <= SCAN_GROUP_QUERIES, "a query fits a group");

/* What a group's queries cost, apart from scanning the rows; and what that goes by. */
struct group_cost {
    double places;
    double lists;
    uint32_t vectors;
    uint32_t tests;
};

/* A list of exclusions or a condition that is also the last query's costs nothing more. */
static void add_cost(const struct scan *scan, uint32_t at, struct group_cost *total)
{
    const struct pace *pace = &scan->pace;
    const struct search_query *query = &scan->queries[at];
    const struct search_options *options = &scan->options[at];
    const bool shared = at > 0 && query->exclude.numbers == query[-1].exclude.numbers &&
                        query->exclude.count == query[-1].exclude.count;
    const uint32_t tests = options->where ? options->where->work : 0;
    total->places += query->k * pace->place;
    total->lists +=
        (shared ? 0 : (double)query->exclude.count * pace->listed_id) +
        (double)query->candidates.count *
            topk_candidate_cost(pace, scan->reader.view.table, options->vector_count, tests);
    total->vectors += options->vector_count;
    total->tests += at > 0 && options->where == options[-1].where ? 0 : tests;
}

/* A first query that alone costs several steps is spread over them by its rows. */
static uint64_t rows_a_step(const struct scan *scan, bool is_narrow)
{
    const struct read_view *view = &scan->reader.view;
    struct pace pace = scan->pace;
    if (is_narrow) {
        pace.host_byte = 0;
        pace.free_queries /= NARROW_GAIN;
    }
    struct group_cost cost = {0};
    add_cost(scan, 0, &cost);
    const double parts =
        fmin(floor((cost.places + cost.lists) / scan->task->step), MOST_QUERY_PARTS);
    double rows = parts > 1 ? (double)view->row_count / parts : (double)MOST_STEP_ROWS;
    for (uint32_t i = 1; i < scan->job.query_count; i++)
        add_cost(scan, i, &cost);
    if (!scan->job.by_candidates)
        rows = fmin(rows,
                    scan->task->step / topk_row_cost(&pace, view->table, cost.vectors, cost.tests));
    rows = fmin(rows, (double)scan->column_rows);
    return min_u64(round_up((uint64_t)fmax(rows, 1), CHUNK_UNIT), MOST_STEP_ROWS);
}

static struct chunk_order order_for(const struct scan *scan)
{
    struct chunk_order order = {
        .view = &scan->reader.view,
        .first = scan->first_row,
        .narrow_rows = scan->streams ? 0 : scan->narrow_rows,
        .by_candidates = scan->job.by_candidates,
    };
    const struct disk_search *disk = &scan->disk;
    order.by_bounds = disk->phase == DISK_BOUNDS;
    if (disk->phase != DISK_BETWEEN_GROUPS)
        order.narrow_rows = order.by_bounds ? disk->narrow_end : 0;
    order.most_rows = rows_a_step(scan, chunk_is_narrow(&order));
    if (disk->phase == DISK_ROWS) {
        const uint64_t place = scan->first_row - disk->window_first;
        order.window = window_row(&disk->window, place);
        order.most_rows = min_u64(order.most_rows, disk->window.capacity - place);
    }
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
    const struct pace *pace = &scan->pace;
    const struct read_view *view = &scan->reader.view;
    const double step = scan->task->step;
    const double rows =
        scan->job.by_candidates ? 0 : fmin((double)view->row_count, USUAL_STEP_ROWS);
    return cost.lists > step || (queries > pace->sorters && cost.places > step) ||
           (cost.vectors > pace->free_queries &&
            rows * topk_row_cost(pace, view->table, cost.vectors, cost.tests) > step);
}

static void fill_group(struct scan *scan)
{
    const struct pace *pace = &scan->pace;
    struct group_cost total = {0};
    uint64_t places = 0;
    uint32_t count = 0;
    for (; count < SCAN_GROUP_QUERIES && find_next(scan); scan->next.query++) {
        const struct topk *topk = scan->requests[scan->next.request];
        struct search_query *query = &scan->queries[count];
        *query = topk_query(topk, scan->next.query);
        scan->options[count] = topk_query_options(topk, scan->next.query);
        add_cost(scan, count, &total);
        places += query->k;
        if (count == 0) /* Every group would have a list that all queries share. */
            total.lists -= (double)query->exclude.count * pace->listed_id;
        else if (places > SCAN_GROUP_PLACES || total.vectors > SCAN_GROUP_QUERIES ||
                 overfills_step(scan, count + 1, total))
            break;
        scan->origins[count++] = scan->next;
    }
    scan->job.query_count = count;
}

static uint64_t scratch_for(const struct scan *scan, uint32_t queries)
{
    const struct chunk_order order = order_for(scan);
    struct search_job job = scan->job;
    job.row_count = chunk_length(scan->lane, &order);
    job.query_count = queries;
    job.ids = (const int64_t *)host_tier_ids(&order.view->table->host);
    return scan->lane->ops->search_scratch(scan->lane->device->backend, &job);
}

/* Halves the group until its scratch fits, or is mostly what its queries share. */
static void fit_group(struct scan *scan)
{
    const uint64_t arena = scan->lane->scratch->device_bytes;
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
        scan->options[i] = (struct search_options){.vector_count = 1};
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

static void run_job(struct scan *scan, struct search_job *job)
{
    struct residency *residency = residency_on(scan->reader.view.table, scan->lane->device);
    job->narrow_counts = job->narrow ? search_copy_hold(residency) : NULL;
    scan->disk.has_lost_copy =
        job->by_bounds && (!job->narrow || job->narrow->row_count < job->first + job->row_count);
    if (!scan->disk.has_lost_copy)
        scan->lane->ops->search(scan->lane->stream, job);
    if (job->narrow)
        search_copy_release(residency);
}

static enum status_code search(struct scan *scan, const struct chunk *chunk,
                               const struct column_set *columns, struct lease *lease)
{
    const struct lane *lane = scan->lane;
    int64_t nan_query = -1;
    struct search_job job = scan->job;
    job.rows = chunk->rows;
    job.row_count = chunk->count;
    job.first = chunk->first;
    job.skip = chunk->skip;
    job.tags = chunk->tags;
    job.ids = columns->ids;
    job.replaced = chunk->replaced;
    job.columns = columns->attributes;
    job.by_candidates |= scan->disk.phase == DISK_LISTED;
    if (chunk->has_saved_rows || scan->streams || (scan->reads_rows && !job.by_bounds))
        job.narrow = NULL;
    job.declined = chunk->is_far ? &scan->declined : NULL;
    job.nan_query = &nan_query;
    job.scratch = lease_take(lease, MEMORY_DEVICE,
                             lane->ops->search_scratch(lane->device->backend, &job), &scan->status);
    if (!job.scratch)
        return scan->status.code;
    do {
        run_job(scan, &job);
        TRY(lane->ops->wait(lane->stream, &scan->status));
        if (nan_query >= 0)
            TRY(refuse_nan(scan, scan->origins[nan_query]));
    } while (nan_query >= 0 && group_is_wanted(scan));
    return STATUS_OK;
}

static void start_streaming(struct scan *scan)
{
    scan->streams = scan->repeats_chunk = true;
    if (!scan->merges)
        merge_open(&scan->merge, &scan->lease, &scan->status);
    scan->merges = true;
}

/* Searches the group's next chunk, and moves past it. The next step searches it again if it has
 * a tie that takes ids, which kernels lacked, or if it has to be streamed after all. */
static enum status_code search_chunk(struct scan *scan)
{
    const struct lane *lane = scan->lane;
    const struct chunk_order order = order_for(scan);
    struct lease lease = {.scratch = lane->scratch};
    struct chunk chunk;
    struct chunk_columns columns;
    scan->declined = false;
    const bool has_rows = chunk_open(lane, &order, &lease, &chunk, &scan->status) == STATUS_OK;
    const struct row_span rows = {order.view, chunk.first, has_rows ? chunk.count : 0};
    if (columns_open(lane, rows, scan->columns, &lease, &columns, &scan->status) == STATUS_OK &&
        has_rows)
        search(scan, &chunk, &columns.device, &lease);
    const bool has_failed = scan->status.code != STATUS_OK;
    if (has_failed)
        lane->ops->wait(lane->stream, &(struct status){0});
    columns_close(lane, order.view, has_failed);
    const bool has_results = !has_failed && !scan->disk.has_lost_copy && !scan->declined;
    const bool merges = has_results && scan->merges && group_is_wanted(scan);
    scan->repeats_chunk = merges && !scan->columns.ids && merge_has_tie_at_cut(&scan->merge);
    if (scan->repeats_chunk) {
        scan->columns.ids = true;
    } else if (scan->declined) {
        start_streaming(scan);
    } else {
        if (merges)
            merge_add(&scan->merge, chunk.first, &columns.host);
        scan->first_row += chunk.count;
    }
    lease_end(&lease);
    lane_note_progress();
    return scan->status.code;
}

/* A GPU gets a sparse table's ids only once they are needed, since most searches do without. */
static void order_columns(struct scan *scan)
{
    const struct read_view *view = &scan->reader.view;
    struct column_order *order = &scan->columns;
    for (uint32_t i = 0; i < scan->request_count; i++) {
        const struct topk_options *options = &scan->requests[i]->options;
        order->attributes |= options->attributes;
        order->members |= options->where.members;
        order->ids |= options->group.limit > 0;
    }
    order->ids |= scan->disk.phase == DISK_ROWS; /* Its merge has no spare places. */
    order->ids = view->table->host.sparse && (order->ids || columns_have_ids(scan->lane, view));
    scan->column_rows = columns_prepare(scan->lane, view, *order);
}

/* A request's queries lie side by side in the group, as they do in its results. */
static enum status_code deliver(struct scan *scan)
{
    merge_finish(&scan->merge);
    for (uint32_t first = 0, end; first < scan->job.query_count; first = end) {
        const struct origin origin = scan->origins[first];
        end = end_of_request(scan, first);
        const struct topk *topk = scan->requests[origin.request];
        const struct search_query to = topk_query(topk, origin.query);
        ranked_put(&topk->staging, (struct ranking){to.numbers, to.scores, to.count},
                   merge_best(&scan->merge, first), end - first, to.k);
    }
    return scan->lane->ops->wait(scan->lane->stream, &scan->status);
}

/* Any job also tells which of the group's queries are beyond float32. */
static enum status_code search_and_judge(struct scan *scan,
                                         enum status_code (*run)(struct scan *scan))
{
    double norms[SCAN_GROUP_QUERIES];
    scan->job.norms = norms;
    const enum status_code code = run(scan);
    scan->job.norms = NULL;
    scan->next_extreme = scan->extreme_count = 0;
    if (code != STATUS_OK || scan->declined || !group_is_wanted(scan))
        return code;
    if (scan->job.metric == METRIC_L2)
        TRY(reader_catch_up(&scan->reader, &scan->status));
    const double *norm = norms;
    for (uint32_t i = 0; i < scan->job.query_count; i++) {
        bool extreme = false;
        for (uint32_t vector = 0; vector < scan->options[i].vector_count; vector++)
            extreme |= float64_is_needed(&scan->reader, scan->job.metric, *norm++, &scan->sample);
        if (extreme)
            scan->extremes[scan->extreme_count++] = scan->origins[i];
    }
    return STATUS_OK;
}

/* Its merge is yet to be opened. */
static void form_group(struct scan *scan)
{
    fill_group(scan);
    fit_group(scan);
    stage_group(scan);
    scan->merges = true;
    scan->merge = (struct merge){.queries = scan->queries,
                                 .options = scan->job.options,
                                 .query_count = scan->job.query_count,
                                 .row_count = scan->reader.view.row_count,
                                 .largest = scan->job.metric != METRIC_L2,
                                 .workers = scan->lane->device->backend->workers};
}

static enum status_code begin_group(struct scan *scan)
{
    const struct read_view *view = &scan->reader.view;
    form_group(scan);
    const struct chunk_order order = order_for(scan);
    scan->merges = view->table->host.sparse || chunk_length(scan->lane, &order) < view->row_count;
    scan->merge.spare_places = view->table->host.sparse && !scan->columns.ids;
    if (scan->merges)
        TRY(merge_open(&scan->merge, &scan->lease, &scan->status));
    return search_and_judge(scan, search_chunk);
}

static bool is_in_group(const struct scan *scan)
{
    return scan->first_row > 0 || scan->repeats_chunk || scan->disk.phase != DISK_BETWEEN_GROUPS;
}

static enum status_code end_group(struct scan *scan)
{
    scan->first_row = 0;
    scan->repeats_chunk = scan->streams = false;
    scan->disk.phase = DISK_BETWEEN_GROUPS;
    if (scan->merges)
        TRY(deliver(scan));
    lease_end(&scan->lease);
    return STATUS_OK;
}

static enum status_code step_group(struct scan *scan)
{
    struct read_view *view = &scan->reader.view;
    order_columns(scan);
    if (!is_in_group(scan))
        TRY(begin_group(scan));
    else
        TRY(scan->first_row == 0 ? search_and_judge(scan, search_chunk) : search_chunk(scan));
    if (scan->first_row >= view->row_count || !group_is_wanted(scan))
        return end_group(scan);
    /* The view must keep the keys of the rows that were found, for their names. */
    if (!find_next(scan) && scan->extreme_count == 0 && !view->table->host.keyed)
        view->cursor = scan->first_row;
    return STATUS_OK;
}

/* Scores the listed rows that the window has. */
static enum status_code search_listed(struct scan *scan)
{
    struct disk_search *disk = &scan->disk;
    const struct chunk chunk = {.rows = disk->window.rows, .count = (uint32_t)disk->window.count};
    struct lease lease = {.scratch = scan->lane->scratch};
    struct column_set columns = {0};
    if (listed_take_window(&disk->listed, &disk->window, scan->queries, scan->job.options,
                           scan->job.query_count, &lease, &columns, &scan->status) == STATUS_OK &&
        search(scan, &chunk, &columns, &lease) == STATUS_OK && group_is_wanted(scan))
        merge_add(&scan->merge, 0, &columns);
    lease_end(&lease);
    disk->has_window = false;
    lane_note_progress();
    return scan->status.code;
}

/* One job, unless its rows must be read first. */
static enum status_code search_on_disk(struct scan *scan)
{
    struct disk_search *disk = &scan->disk;
    if (disk->phase != DISK_BOUNDS && !disk_has_rows(scan))
        return STATUS_OK;
    if (disk->phase == DISK_LISTED) {
        TRY(search_and_judge(scan, search_listed));
        return disk->listed.count == 0 ? disk_end_listed(scan) : STATUS_OK;
    }
    order_columns(scan);
    TRY(search_chunk(scan));
    if (disk->has_lost_copy)
        return disk_give_up_bounds(scan);
    return disk->phase == DISK_BOUNDS && scan->first_row >= disk->narrow_end ? disk_end_bounds(scan)
                                                                             : STATUS_OK;
}

static enum status_code step_group_on_disk(struct scan *scan)
{
    TRY(reader_catch_up(&scan->reader, &scan->status));
    if (!is_in_group(scan)) {
        order_columns(scan);
        form_group(scan);
        TRY(disk_begin_group(scan));
    }
    TRY(search_on_disk(scan));
    const bool is_done =
        scan->disk.phase == DISK_ROWS && scan->first_row >= scan->reader.view.row_count;
    return is_done || !group_is_wanted(scan) ? end_group(scan) : STATUS_OK;
}

/* Moves `next_extreme` past those whose requests have failed. False if none is left. */
static bool find_extreme(struct scan *scan)
{
    for (; scan->next_extreme < scan->extreme_count; scan->next_extreme++) {
        if (!topk_failed(scan->requests[scan->extremes[scan->next_extreme].request]))
            return true;
        float64_end(&scan->float64);
    }
    return false;
}

static void step_extreme(struct scan *scan)
{
    const struct origin origin = scan->extremes[scan->next_extreme];
    struct row_window *window = scan->reads_rows ? &scan->disk.window : NULL;
    if (float64_step(&scan->float64, &scan->reader, window, scan->requests[origin.request],
                     origin.query))
        return;
    float64_end(&scan->float64);
    scan->next_extreme++;
}

/* Does the next piece of work. False if it has failed, or was the last. */
static bool advance(struct scan *scan)
{
    for (uint32_t i = 0; i < scan->request_count; i++)
        ranked_check_wanted(&scan->requests[i]->staging);
    for (; scan->next_lists < scan->request_count; scan->next_lists++)
        if (!topk_fill_lists(scan->requests[scan->next_lists], &scan->reader))
            return true;
    if (!is_in_group(scan) && find_extreme(scan))
        step_extreme(scan);
    else if ((is_in_group(scan) || find_next(scan)) &&
             (scan->reads_rows ? step_group_on_disk(scan) : step_group(scan)) != STATUS_OK)
        return false;
    return is_in_group(scan) || find_extreme(scan) || find_next(scan);
}

/* Reads the rows that a step would otherwise wait for under the table's lock. */
static enum status_code read_ahead(struct scan *scan)
{
    struct table *table = scan->reader.view.table;
    table_read_unlock(table, TABLE_SLOW);
    for (uint32_t i = 0; i < scan->request_count; i++)
        topk_read_queries(scan->requests[i]);
    table_read_lock(table, TABLE_SLOW);
    return scan->job.metric == METRIC_L2
               ? float64_sample_ahead(&scan->reader, &scan->sample, &scan->status)
               : STATUS_OK;
}

/* Takes the table's slow lock, whatever it returns. The first step also begins the view. */
static enum status_code enter(struct scan *scan)
{
    struct table *table = scan->requests[0]->table;
    if (!scan->reader.view.table) {
        read_view_begin_search(&scan->reader.view, residency_on(table, scan->reader.lane->device));
        for (uint32_t i = 0; i < scan->request_count; i++)
            topk_bind(scan->requests[i]);
        if (scan->reads_rows)
            TRY(read_ahead(scan));
    } else {
        table_read_lock(table, TABLE_SLOW);
        TRY(scan->status.code);
        if (scan->lane->store->closing)
            return status_fail(&scan->status, STATUS_UNAVAILABLE, "the daemon is stopping");
    }
    TRY(table_check_alive(table, &scan->status));
    if (scan->job.by_candidates)
        return STATUS_OK;
    struct residency *residency = residency_on(table, scan->lane->device);
    scan->job.narrow = search_copy_offer(residency);
    scan->narrow_rows =
        scan->lane->device->backend->shares_host_memory ? 0 : residency->search_copy.rows;
    return STATUS_OK;
}

static void end(struct scan *scan)
{
    float64_end(&scan->float64);
    lease_end(&scan->lease);
    lease_end(&scan->disk.window.lease);
    for (uint32_t i = 0; scan->status.code == STATUS_OK && i < scan->request_count; i++)
        topk_name_results(scan->requests[i], &scan->reader);
    reader_close(&scan->reader);
    for (uint32_t i = 0; scan->status.code != STATUS_OK && i < scan->request_count; i++)
        if (!topk_failed(scan->requests[i]))
            scan->requests[i]->staging.request->status = scan->status;
}

void scan_init(struct scan *scan, const struct task *task, struct topk *const *requests,
               uint32_t count)
{
    struct lane *lane = task->lane;
    const struct topk_args *args = topk_args_of(requests[0]);
    memset(scan, 0, offsetof(struct scan, queries));
    scan->lane = scan->reader.lane = lane;
    scan->pace = pace_of(lane->device->backend);
    scan->task = task;
    scan->reads_rows = !table_has_rows_at_hand(requests[0]->table);
    scan->requests = requests;
    scan->request_count = count;
    scan->job = (struct search_job){.format = requests[0]->table->host.format,
                                    .metric = args->metric,
                                    .by_candidates = tensor_given(&args->candidates.ids),
                                    .queries = scan->queries};
    for (uint32_t i = 0; i < count; i++)
        if (topk_has_options(topk_args_of(requests[i])))
            scan->job.options = scan->options;
    scan->lease = (struct lease){.scratch = &lane->device->scratch};
}

bool scan_step(struct scan *scan)
{
    const bool more = enter(scan) == STATUS_OK && advance(scan);
    if (!more) {
        end(scan);
        return false;
    }
    table_read_unlock(scan->reader.view.table, TABLE_SLOW);
    window_read(&scan->disk.window, &scan->status); /* A failure ends the next step. */
    return true;
}
