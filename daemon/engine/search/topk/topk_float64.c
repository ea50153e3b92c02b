#include "daemon/engine/search/topk/topk_float64.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/interface.h"
#include "kernels/query.h"
#include "kernels/score_key.h"

/* Up to here, and down to its inverse, float32 holds the scores against rows of like norms. */
#define ORDINARY_NORM 0x1p48
/* From this many times the rows' norm, distances differ only in the last 12 bits of a float32. */
#define FAR_RATIO 0x1p12

enum {
    SAMPLED_ROWS = 32,
    SAMPLED_ZERO_ROWS = 4096, /* more, for as long as all are zero */
    PIECE_VALUES = 1 << 16,
    STEP_PIECES = 8, /* for each worker */
    MOST_STEP_ROWS = 1 << 15,
};

static double squared_norm_of(const float *values, uint32_t dim)
{
    double square = 0;
    for (uint32_t i = 0; i < dim; i++)
        square += (double)values[i] * values[i];
    return square;
}

static double norm_of(const float *values, uint32_t dim)
{
    return sqrt(squared_norm_of(values, dim));
}

/* The first row of one of the table's parts, which are finer for the later samples. */
static struct viewed_row nth_sample(const struct reader *reader, uint64_t nth)
{
    const uint64_t parts = nth < SAMPLED_ROWS ? SAMPLED_ROWS : SAMPLED_ZERO_ROWS;
    const uint64_t part = nth < SAMPLED_ROWS ? nth : nth - SAMPLED_ROWS;
    const uint64_t rows = reader->view.row_count;
    return reader_first_row(reader, part * rows / parts, (part + 1) * rows / parts);
}

static bool is_complete(const struct row_sample *sample)
{
    return sample->count >= SAMPLED_ROWS + (sample->norm == 0 ? SAMPLED_ZERO_ROWS : 0);
}

/* `row` is NULL for a part that has none. */
static void add_sample(struct row_sample *sample, struct row_format format, const uint8_t *row)
{
    float values[LIMIT_DIM];
    sample->count++;
    if (!row)
        return;
    row_decode(format, row, values);
    sample->norm = fmax(sample->norm, norm_of(values, format.dim));
}

/* A row that cannot be read counts as zeros, since the search itself may do without it. */
static enum status_code read_samples(struct reader *reader, struct row_sample *sample,
                                     uint8_t *rows, struct status *status)
{
    struct table *table = reader->view.table;
    const uint64_t stride = table->host.format.stride;
    struct row_place places[SAMPLED_ROWS];
    uint64_t count = 0;
    TRY(table_check_alive(table, status));
    TRY(reader_catch_up(reader, status));
    memset(rows, 0, SAMPLED_ROWS * stride);
    for (uint64_t i = 0; i < SAMPLED_ROWS; i++) {
        const struct viewed_row row = nth_sample(reader, sample->count + i);
        if (row.exists)
            places[count++] = (struct row_place){row.number, row.id, rows + i * stride};
    }
    table_read_unlock(table, TABLE_SLOW);
    read_view_read(&reader->view, places, count, &(struct status){0});
    for (uint64_t i = 0; i < SAMPLED_ROWS && !is_complete(sample); i++)
        add_sample(sample, table->host.format, rows + i * stride);
    table_read_lock(table, TABLE_SLOW);
    return STATUS_OK;
}

enum status_code float64_sample_ahead(struct reader *reader, struct row_sample *sample,
                                      struct status *status)
{
    struct lease lease = {.scratch = reader->lane->scratch};
    const uint64_t stride = reader->view.table->host.format.stride;
    uint8_t *rows = lease_take(&lease, MEMORY_PINNED, SAMPLED_ROWS * stride, status);
    enum status_code code = rows ? STATUS_OK : status->code;
    while (rows && code == STATUS_OK && !is_complete(sample))
        code = read_samples(reader, sample, rows, status);
    lease_end(&lease);
    return code;
}

/* An ordinary query is settled by the first row. If only zeros are found, the rest may be of any
 * length, unless there is no rest. */
static bool is_far(const struct reader *reader, double query_norm, struct row_sample *sample)
{
    while (!is_complete(sample) && query_norm > sample->norm * FAR_RATIO)
        add_sample(sample, reader->view.table->host.format, nth_sample(reader, sample->count).data);
    return query_norm > sample->norm * FAR_RATIO &&
           (sample->norm > 0 || reader->view.row_count > SAMPLED_ZERO_ROWS);
}

bool float64_is_needed(const struct reader *reader, enum metric metric, double query_norm,
                       struct row_sample *sample)
{
    if (query_norm == 0 || !isfinite(query_norm))
        return false;
    return query_norm > ORDINARY_NORM || query_norm < 1 / ORDINARY_NORM ||
           (metric == METRIC_L2 && is_far(reader, query_norm, sample));
}

/* Far from the rows, even float64 rounds their distances alike. So the distance counts with the
 * precision of a float32, and below that |x|^2 - 2 q.x decides, which leaves out the norm of the
 * query's shortest vector. */
static struct scored score_distance(const float *query, double surplus, const float *row,
                                    uint32_t dim, double boost)
{
    double distance = 0;
    double detail = 0;
    for (uint32_t i = 0; i < dim; i++) {
        const double value = row[i];
        distance += (value - query[i]) * (value - query[i]);
        detail += value * (2.0 * query[i] - value);
    }
    detail -= surplus + boost;
    int exponent = 0;
    const float fraction = (float)frexp(distance + boost, &exponent);
    return (struct scored){.ordered_score = -ldexp(fraction, exponent),
                           .detail = isfinite(detail) ? detail : 0};
}

/* What float64 rounds away from the sum of a product and a boost is the detail. */
static struct scored score_vector(const struct float64_search *search, uint32_t nth,
                                  const float *row, double boost)
{
    const uint32_t dim = search->reader->view.table->host.format.dim;
    const float *query = search->query.vector + (size_t)nth * dim;
    if (search->metric == METRIC_L2)
        return score_distance(query, search->surpluses[nth], row, dim, boost);
    double product = 0;
    for (uint32_t i = 0; i < dim; i++)
        product += (double)query[i] * row[i];
    if (search->metric == METRIC_COSINE) {
        const double norms = search->norms[nth] * norm_of(row, dim);
        product = norms == 0 ? 0 : product / norms;
    }
    const double sum = product + boost;
    const double lost =
        fabs(product) > fabs(boost) ? boost - (sum - product) : product - (sum - boost);
    return (struct scored){.ordered_score = sum, .detail = isfinite(lost) ? lost : 0};
}

static float score_of(const struct float64_search *search, double ordered_score)
{
    const float score =
        (float)(search->metric == METRIC_L2 ? -ordered_score : ordered_score) + 0.0F;
    const bool clamps = search->metric == METRIC_COSINE && search->options.boost.weight == 0;
    return clamps ? cosine_clamp(score) : score;
}

static int compare_falling(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left;
    const uint64_t b = *(const uint64_t *)right;
    return (a < b) - (a > b);
}

static bool is_excluded(const struct float64_search *search, uint64_t number)
{
    return search->query.exclude.count > 0 &&
           bsearch(&number, search->query.exclude.numbers, search->query.exclude.count,
                   sizeof number, compare_falling);
}

static struct scored score_vectors(const struct float64_search *search, const uint8_t *row,
                                   double boost)
{
    float values[LIMIT_DIM];
    row_decode(search->reader->view.table->host.format, row, values);
    struct scored best = {.ordered_score = NAN};
    for (uint32_t nth = 0; nth < search->options.vector_count; nth++) {
        const struct scored scored = score_vector(search, nth, values, boost);
        if (isnan(best.ordered_score) || scored_is_worse(&best, &scored))
            best = scored;
    }
    return best;
}

/* Of the step's nth row. */
static uint64_t number_at(const struct float64_search *search, uint64_t nth)
{
    const uint64_t at = search->first + nth;
    return search->by_candidates ? (uint64_t)search->query.candidates.numbers[at] : at;
}

static struct scored score_row(const struct float64_search *search, uint64_t nth)
{
    const uint64_t number = number_at(search, nth);
    const struct search_options *options = &search->options;
    const struct viewed_row row = reader_row_at(search->reader, number);
    const struct value_column *columns = viewed_columns_of(search->columns, row);
    if (!row.exists || !tag_filter_passes(search->query.filter, row.tags) ||
        is_excluded(search, number) ||
        (options->where && !where_passes(options->where, columns, row.place)))
        return (struct scored){.ordered_score = NAN};
    const double weight = options->boost.weight;
    struct scored scored = score_vectors(
        search, search->window ? window_row(search->window, nth) : row.data,
        weight != 0 ? weight * value_number(&columns[options->boost.attribute], row.place) : 0);
    scored.id = (int64_t)row.id;
    if (options->group.limit > 0) {
        scored.group = value_key(&columns[options->group.attribute], row.place);
        scored.grouped = value_is_present(&columns[options->group.attribute], row.place);
    }
    const bool largest = search->metric != METRIC_L2;
    if (score_key(score_of(search, scored.ordered_score), largest) <
        score_key(search->query.threshold, largest))
        scored.ordered_score = NAN;
    return scored;
}

static void score_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct float64_search *search = context;
    for (uint64_t i = begin; i < end; i++)
        search->step[i] = score_row(search, i);
}

/* Of an array that kernels reach, and that a client may be rewriting. NULL on failure. */
static void *copy_to_host(struct float64_search *search, const void *data, uint64_t bytes,
                          uint64_t room)
{
    const struct lane *lane = search->staging.lane;
    void *copy = staging_take(&search->staging, MEMORY_PINNED, room);
    if (!copy)
        return NULL;
    lane->ops->copy(lane->stream, copy, data, bytes);
    return lane->ops->wait(lane->stream, &search->staging.request->status) == STATUS_OK ? copy
                                                                                        : NULL;
}

static enum status_code take_list(struct float64_search *search, struct row_list *list)
{
    const uint64_t count = list->count;
    const uint64_t bytes = count * sizeof *list->numbers;
    if (count == 0)
        return STATUS_OK;
    uint64_t *numbers = copy_to_host(search, list->numbers, bytes, 2 * bytes);
    if (!numbers)
        return search->staging.request->status.code;
    keys_sort(numbers, (uint32_t)count, numbers + count);
    *list = (struct row_list){(const int64_t *)numbers, 1};
    for (uint64_t i = 1; i < count; i++)
        if (numbers[i] != numbers[list->count - 1])
            numbers[list->count++] = numbers[i];
    return STATUS_OK;
}

static enum status_code take_query(struct float64_search *search)
{
    const struct row_format format = search->reader->view.table->host.format;
    const uint64_t count = search->options.vector_count;
    const uint64_t bytes = count * format.dim * sizeof(float);
    float *vectors = copy_to_host(search, search->query.vector, bytes, bytes);
    search->norms =
        vectors ? staging_take(&search->staging, MEMORY_PINNED, 2 * count * sizeof(double)) : NULL;
    if (!search->norms)
        return search->staging.request->status.code;
    for (uint64_t i = 0; i < count * format.dim; i++)
        vectors[i] = query_round(format.type, vectors[i]);
    search->query.vector = vectors;
    search->surpluses = search->norms + count;
    double least = INFINITY;
    for (uint64_t i = 0; i < count; i++) {
        search->surpluses[i] = squared_norm_of(vectors + i * format.dim, format.dim);
        search->norms[i] = sqrt(search->surpluses[i]);
        least = fmin(least, search->surpluses[i]);
    }
    for (uint64_t i = 0; i < count; i++)
        search->surpluses[i] -= least;
    TRY(take_list(search, &search->query.exclude));
    return take_list(search, &search->query.candidates);
}

static uint64_t rows_a_piece(const struct float64_search *search)
{
    const struct search_options *options = &search->options;
    const uint64_t dim = max_u64(search->reader->view.table->host.format.dim, 32);
    const uint64_t tests = options->where ? options->where->work : 0;
    return max_u64(PIECE_VALUES / (dim * options->vector_count + tests), 1);
}

static enum status_code begin(struct float64_search *search, struct reader *reader,
                              struct row_window *window, const struct topk *topk, uint64_t query)
{
    const struct topk_args *args = topk_args_of(topk);
    *search = (struct float64_search){
        .reader = reader,
        .window = window,
        .staging = staging_for(reader->lane, topk->staging.request, (struct out_range){0}),
        .workers = reader->lane->device->backend->workers,
        .metric = args->metric,
        .query = topk_query(topk, query),
        .options = topk_query_options(topk, query),
        .by_candidates = tensor_given(&args->candidates.ids),
    };
    TRY(take_query(search));
    search->total = search->by_candidates ? search->query.candidates.count : reader->view.row_count;
    const uint64_t rows = rows_a_piece(search) * STEP_PIECES * workers_count(search->workers);
    search->step_rows = min_u64(min_u64(rows, MOST_STEP_ROWS), search->total);
    if (window)
        search->step_rows = min_u64(search->step_rows, window->capacity);
    search->step = staging_take(&search->staging, MEMORY_PINNED,
                                search->step_rows * sizeof *search->step + sizeof *search->columns);
    if (!search->step)
        return search->staging.request->status.code;
    search->columns = (struct viewed_columns *)(search->step + search->step_rows);
    return shortlist_open(&search->best, min_u64(search->query.k, search->total + 1),
                          search->options.group.limit, &search->staging.lease,
                          &search->staging.request->status);
}

static enum status_code deliver(struct float64_search *search)
{
    const struct search_query *query = &search->query;
    struct ranking found;
    TRY(ranking_take(&found, query->k, 1, &search->staging.lease,
                     &search->staging.request->status));
    ranking_clear(found, query->k, 1, search->metric != METRIC_L2);
    shortlist_cut(&search->best);
    *found.counts = (int32_t)search->best.count;
    for (uint64_t place = 0; place < search->best.count; place++) {
        found.ids[place] = search->best.rows[place].id;
        found.scores[place] = score_of(search, search->best.rows[place].ordered_score);
    }
    ranked_put(&search->staging, (struct ranking){query->numbers, query->scores, query->count},
               found, 1, query->k);
    return search->staging.lane->ops->wait(search->staging.lane->stream,
                                           &search->staging.request->status);
}

bool float64_step(struct float64_search *search, struct reader *reader, struct row_window *window,
                  const struct topk *topk, uint64_t query)
{
    if ((!search->reader && begin(search, reader, window, topk, query) != STATUS_OK) ||
        reader_catch_up(reader, &topk->staging.request->status) != STATUS_OK)
        return false;
    const uint64_t count = min_u64(search->step_rows, search->total - search->first);
    search->has_window = window && !search->has_window;
    if (search->has_window) {
        window->count = 0;
        for (uint64_t i = 0; i < count; i++)
            window_want(window, number_at(search, i));
        return true;
    }
    reader_find_columns(reader, search->columns);
    workers_run(search->workers, count, rows_a_piece(search), score_task, search);
    for (uint64_t i = 0; i < count; i++)
        if (!isnan(search->step[i].ordered_score))
            shortlist_add(&search->best, search->step[i]);
    search->first += count;
    if (search->first == search->total)
        deliver(search);
    return search->first < search->total;
}

void float64_end(struct float64_search *search)
{
    lease_end(&search->staging.lease);
    search->reader = NULL;
}
