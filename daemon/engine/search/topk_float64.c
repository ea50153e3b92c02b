#include "daemon/engine/search/topk_float64.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/interface.h"
#include "kernels/query.h"
#include "kernels/score_key.h"

/* Up to here, and down to its inverse, float32 holds the scores against rows of like norms. */
#define ORDINARY_NORM 0x1p48
/* From this many times the rows' norm, distances differ only in the last 12 bits of a float32. */
#define FAR_RATIO 0x1p12

enum {
    SAMPLED_ROWS = 32,
    PIECE_VALUES = 1 << 16,
    STEP_PIECES = 8, /* for each worker */
    MOST_STEP_ROWS = 1 << 15,
};

/* Rows go by ordered score, then by detail, and then by the lower id. */
struct scored {
    double ordered_score; /* the score, negated for l2; NaN for a row that is left out */
    double detail;
    int64_t id;
};

static double norm_of(const float *values, uint32_t dim)
{
    double square = 0;
    for (uint32_t i = 0; i < dim; i++)
        square += (double)values[i] * values[i];
    return sqrt(square);
}

/* An ordinary query is settled by the first row. */
static bool is_far(const struct reader *reader, double query_norm, struct row_sample *sample)
{
    const struct row_format format = reader->view.table->host.format;
    float values[LIMIT_DIM];
    for (; sample->count < SAMPLED_ROWS && query_norm > sample->norm * FAR_RATIO; sample->count++) {
        const uint8_t *row =
            reader_row_at(reader, sample->count * reader->view.row_count / SAMPLED_ROWS).data;
        if (!row)
            continue;
        row_decode(format, row, values);
        sample->norm = fmax(sample->norm, norm_of(values, format.dim));
    }
    return sample->norm > 0 && query_norm > sample->norm * FAR_RATIO;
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
 * precision of a float32, and below that |x|^2 - 2 q.x decides, which leaves out the query's norm.
 */
static void score_distance(const float *query, const float *row, uint32_t dim,
                           struct scored *scored)
{
    double distance = 0;
    for (uint32_t i = 0; i < dim; i++) {
        const double value = row[i];
        distance += (value - query[i]) * (value - query[i]);
        scored->detail += value * (2.0 * query[i] - value);
    }
    int exponent = 0;
    const float fraction = (float)frexp(distance, &exponent);
    scored->ordered_score = -ldexp(fraction, exponent);
    scored->detail = isfinite(scored->detail) ? scored->detail : 0;
}

static double product_score(const struct float64_search *search, const float *row, uint32_t dim)
{
    double product = 0;
    for (uint32_t i = 0; i < dim; i++)
        product += (double)search->query.vector[i] * row[i];
    if (search->metric == METRIC_DOT)
        return product;
    const double norms = search->norm * norm_of(row, dim);
    return norms == 0 ? 0 : product / norms;
}

static float score_of(const struct float64_search *search, double ordered_score)
{
    const float score =
        (float)(search->metric == METRIC_L2 ? -ordered_score : ordered_score) + 0.0F;
    return search->metric == METRIC_COSINE ? cosine_clamp(score) : score;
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

static struct scored score_row(const struct float64_search *search, uint64_t number)
{
    const struct row_format format = search->reader->view.table->host.format;
    const struct viewed_row row = reader_row_at(search->reader, number);
    if (!row.data || !tag_filter_passes(search->query.filter, row.tags) ||
        is_excluded(search, number))
        return (struct scored){.ordered_score = NAN};
    float values[LIMIT_DIM];
    struct scored scored = {.id = (int64_t)row.id};
    row_decode(format, row.data, values);
    if (search->metric == METRIC_L2)
        score_distance(search->query.vector, values, format.dim, &scored);
    else
        scored.ordered_score = product_score(search, values, format.dim);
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
    for (uint64_t i = begin; i < end; i++) {
        const uint64_t at = search->first + i;
        search->step[i] = score_row(
            search, search->by_candidates ? (uint64_t)search->query.candidates.numbers[at] : at);
    }
}

static bool is_worse(const struct scored *a, const struct scored *b)
{
    if (a->ordered_score != b->ordered_score)
        return a->ordered_score < b->ordered_score;
    return a->detail != b->detail ? a->detail < b->detail : a->id > b->id;
}

static void replace_worst(struct float64_search *search, struct scored row)
{
    struct scored *heap = search->best;
    uint64_t at = 0;
    for (uint64_t child = 1; child < search->best_count; at = child, child = 2 * at + 1) {
        child += child + 1 < search->best_count && is_worse(&heap[child + 1], &heap[child]);
        if (!is_worse(&heap[child], &row))
            break;
        heap[at] = heap[child];
    }
    heap[at] = row;
}

static void consider(struct float64_search *search, struct scored row)
{
    struct scored *heap = search->best;
    if (search->best_count == search->query.k) {
        if (is_worse(&heap[0], &row))
            replace_worst(search, row);
        return;
    }
    uint64_t at = search->best_count++;
    for (; at > 0 && is_worse(&row, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = row;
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
    const uint32_t dim = search->reader->view.table->host.format.dim;
    const uint64_t bytes = dim * sizeof(float);
    float *vector = copy_to_host(search, search->query.vector, bytes, bytes);
    if (!vector)
        return search->staging.request->status.code;
    for (uint32_t i = 0; i < dim; i++)
        vector[i] = query_round(search->reader->view.table->host.format.type, vector[i]);
    search->query.vector = vector;
    search->norm = norm_of(search->query.vector, dim);
    TRY(take_list(search, &search->query.exclude));
    return take_list(search, &search->query.candidates);
}

static uint64_t rows_a_piece(const struct float64_search *search)
{
    return PIECE_VALUES / max_u64(search->reader->view.table->host.format.dim, 32);
}

static enum status_code begin(struct float64_search *search, struct reader *reader,
                              const struct topk *topk, uint64_t query)
{
    const struct topk_args *args = topk_args_of(topk);
    *search = (struct float64_search){
        .reader = reader,
        .staging = staging_for(reader->lane, topk->staging.request, (struct out_range){0}),
        .workers = reader->lane->device->backend->workers,
        .metric = args->metric,
        .query = topk_query(topk, query),
        .by_candidates = tensor_given(&args->candidates.ids),
    };
    TRY(take_query(search));
    search->total = search->by_candidates ? search->query.candidates.count : reader->view.row_count;
    const uint64_t rows = rows_a_piece(search) * STEP_PIECES * workers_count(search->workers);
    search->step_rows = min_u64(min_u64(rows, MOST_STEP_ROWS), search->total);
    const uint64_t room = search->step_rows + min_u64(search->query.k, search->total);
    search->step = staging_take(&search->staging, MEMORY_PINNED, room * sizeof *search->step);
    if (!search->step)
        return search->staging.request->status.code;
    search->best = search->step + search->step_rows;
    return STATUS_OK;
}

static enum status_code deliver(struct float64_search *search)
{
    const struct search_query *query = &search->query;
    struct ranking found;
    TRY(ranking_take(&found, query->k, 1, &search->staging.lease,
                     &search->staging.request->status));
    ranking_clear(found, query->k, 1, search->metric != METRIC_L2);
    *found.counts = (int32_t)search->best_count;
    while (search->best_count > 0) {
        const uint64_t place = --search->best_count;
        found.ids[place] = search->best[0].id;
        found.scores[place] = score_of(search, search->best[0].ordered_score);
        replace_worst(search, search->best[place]);
    }
    ranked_put(&search->staging, (struct ranking){query->numbers, query->scores, query->count},
               found, 1, query->k);
    return search->staging.lane->ops->wait(search->staging.lane->stream,
                                           &search->staging.request->status);
}

bool float64_step(struct float64_search *search, struct reader *reader, const struct topk *topk,
                  uint64_t query)
{
    if ((!search->reader && begin(search, reader, topk, query) != STATUS_OK) ||
        reader_catch_up(reader, &topk->staging.request->status) != STATUS_OK)
        return false;
    const uint64_t count = min_u64(search->step_rows, search->total - search->first);
    workers_run(search->workers, count, rows_a_piece(search), score_task, search);
    for (uint64_t i = 0; i < count; i++)
        if (!isnan(search->step[i].ordered_score))
            consider(search, search->step[i]);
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
