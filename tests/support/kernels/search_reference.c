#include "tests/support/kernels/search_reference.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/half.h"
#include "common/base/id_map.h"
#include "protocol/limits.h"

#define WRONG(status, ...) status_fail(status, STATUS_INTERNAL, __VA_ARGS__)

/* The ordered score is the score, negated for l2, so that more is always better. */
struct scored_row {
    double ordered_score;
    int64_t id;
    float slack;
    uint32_t position : 31;
    uint32_t eligible : 1;
};

struct check {
    const struct search_job *job;
    float *values; /* the rows, decoded */
    bool exact;
    struct status *verdicts; /* one a query */
};

static double ordered_score_of(const struct search_job *job, double score)
{
    return job->metric == METRIC_L2 ? -score : score;
}

int64_t search_reference_id(const struct search_job *job, int64_t number)
{
    const uint64_t position = (uint64_t)number - job->first;
    return job->ids && position < job->row_count ? job->ids[position] : number;
}

static struct search_options options_of(const struct search_job *job,
                                        const struct search_query *query)
{
    return job->options ? job->options[query - job->queries]
                        : (struct search_options){.vector_count = 1};
}

size_t search_reference_values(const struct search_job *job, uint32_t query)
{
    return (size_t)options_of(job, &job->queries[query]).vector_count * job->format.dim;
}

float search_reference_round(enum row_type type, float value)
{
    if ((type != ROW_FLOAT16 && type != ROW_BFLOAT16) || !isnormal(value))
        return value;
    int exponent;
    const float fraction = frexpf(value, &exponent);
    const float rounded = ldexpf(type == ROW_FLOAT16 ? float16_widen(float16_narrow(fraction))
                                                     : bfloat16_widen(bfloat16_narrow(fraction)),
                                 exponent);
    return isinf(rounded) ? value : rounded;
}

static void score_row(const struct check *check, const float *query, struct scored_row *scored)
{
    const struct search_job *job = check->job;
    const uint32_t dim = job->format.dim;
    const float *row = check->values + (uint64_t)scored->position * dim;
    double sum = 0;
    double magnitude = 0;
    double query_square = 0;
    double row_square = 0;
    for (uint32_t i = 0; i < dim; i++) {
        const double a = query[i];
        const double b = row[i];
        const double term = job->metric == METRIC_L2 ? (a - b) * (a - b) : a * b;
        sum += term;
        magnitude += fabs(term);
        query_square += a * a;
        row_square += b * b;
    }
    if (job->metric == METRIC_COSINE) {
        const double norms = sqrt(query_square) * sqrt(row_square);
        sum = norms == 0 ? 0 : sum / norms;
        magnitude = norms == 0 ? 0 : 2 * magnitude / norms;
    }
    const bool overflows = fabs(sum) >= 0x1.ffffffp127;
    scored->ordered_score = ordered_score_of(job, overflows ? copysign(INFINITY, sum) : sum);
    if (!check->exact && !overflows)
        scored->slack = (float)((8 + 4 * sqrt(dim)) * 0x1p-24 * magnitude + dim * 0x1p-149);
    scored->eligible = !isnan(sum);
}

/* The best of its vectors' scores, and its boost. */
static void score_options(const struct check *check, struct search_options options,
                          const float *vectors, struct scored_row *scored)
{
    const struct search_job *job = check->job;
    score_row(check, vectors, scored);
    for (size_t i = 1; i < options.vector_count; i++) {
        struct scored_row other = *scored;
        score_row(check, vectors + i * job->format.dim, &other);
        other.slack = scored->slack = fmaxf(other.slack, scored->slack);
        if (!scored->eligible || other.ordered_score > scored->ordered_score)
            *scored = other;
    }
    if (options.boost.weight != 0)
        scored->ordered_score += ordered_score_of(
            job, options.boost.weight *
                     value_number(&job->columns[options.boost.attribute], scored->position));
}

static void mark(const struct search_job *job, struct row_list list, bool eligible,
                 struct scored_row *rows)
{
    for (uint64_t i = 0; i < list.count; i++)
        if ((uint64_t)list.numbers[i] - job->first < job->row_count)
            rows[(uint64_t)list.numbers[i] - job->first].eligible = eligible;
}

static void score_rows(const struct check *check, const struct search_query *query,
                       struct scored_row *rows)
{
    const struct search_job *job = check->job;
    const struct search_options options = options_of(job, query);
    float vectors[LIMIT_DIM];
    for (uint32_t i = 0; i < options.vector_count * job->format.dim; i++)
        vectors[i] = search_reference_round(job->format.type, query->vector[i]);
    for (uint32_t i = 0; i < job->row_count; i++)
        rows[i] = (struct scored_row){.id = search_reference_id(job, (int64_t)(job->first + i)),
                                      .position = i,
                                      .eligible = !job->by_candidates};
    if (job->by_candidates)
        mark(job, query->candidates, true, rows);
    mark(job, query->exclude, false, rows);
    for (uint32_t i = 0; i < job->row_count; i++) {
        if ((job->skip && bitmap_get(job->skip, i)) ||
            !tag_filter_passes(query->filter, job->tags ? job->tags[i] : 0) ||
            (options.where && !where_passes(options.where, job->columns, i)))
            rows[i].eligible = false;
        if (rows[i].eligible)
            score_options(check, options, vectors, &rows[i]);
    }
}

static enum status_code check_shape(const struct search_job *job, const struct search_query *query,
                                    struct status *status)
{
    const int32_t count = *query->count;
    if (count < 0 || (uint32_t)count > query->k)
        return WRONG(status, "the count is %d", count);
    for (uint32_t i = (uint32_t)count; i < query->k; i++)
        if (query->numbers[i] != -1 || ordered_score_of(job, query->scores[i]) != -INFINITY)
            return WRONG(status, "place %u is not padding: row %" PRId64 ", score %g", i,
                         query->numbers[i], query->scores[i]);
    for (int32_t i = 0; i < count && job->metric == METRIC_COSINE; i++)
        if (fabsf(query->scores[i]) > 1)
            return WRONG(status, "place %d has the cosine %.9g", i, query->scores[i]);
    for (int32_t i = 1; i < count; i++) {
        const double before = ordered_score_of(job, query->scores[i - 1]);
        const double here = ordered_score_of(job, query->scores[i]);
        if (!(before > here || (before == here && search_reference_id(job, query->numbers[i - 1]) <
                                                      search_reference_id(job, query->numbers[i]))))
            return WRONG(status, "place %d is out of order: row %" PRId64 ", score %.9g", i,
                         query->numbers[i], query->scores[i]);
    }
    return STATUS_OK;
}

/* What a row must beat to have deserved a place. */
static double entry_ordered_score(const struct search_job *job, const struct search_query *query)
{
    const bool full = (uint32_t)*query->count == query->k;
    return ordered_score_of(job, full ? query->scores[query->k - 1] : query->threshold);
}

static int compare_rows(const void *left, const void *right)
{
    const struct scored_row *a = left;
    const struct scored_row *b = right;
    if (a->ordered_score != b->ordered_score)
        return a->ordered_score > b->ordered_score ? -1 : 1;
    return a->id < b->id ? -1 : 1;
}

/* Keeps up to k of the sorted rows, each while its value has room. Returns how many. */
static uint32_t keep_within_limit(const struct search_job *job, const struct search_query *query,
                                  struct scored_row *rows, uint32_t count)
{
    const struct search_group group = options_of(job, query).group;
    struct id_map counts = {0};
    if (group.limit == 0 || id_map_reserve(&counts, count + 1, &(struct status){0}) != STATUS_OK)
        return (uint32_t)min_u64(count, query->k);
    const struct value_column *column = &job->columns[group.attribute];
    uint32_t kept = 0;
    for (uint32_t i = 0; i < count && kept < query->k; i++)
        if (!value_is_present(column, rows[i].position) ||
            id_map_increment(&counts, (uint64_t)value_key(column, rows[i].position)) <= group.limit)
            rows[kept++] = rows[i];
    id_map_free(&counts);
    return kept;
}

/* Rows below the last score returned stay out of the sort: were they needed, the count would fall
 * short. */
static enum status_code check_against_sort(const struct search_job *job,
                                           const struct search_query *query,
                                           struct scored_row *rows, struct status *status)
{
    const double lowest =
        fmax(entry_ordered_score(job, query), ordered_score_of(job, query->threshold));
    uint32_t count = 0;
    for (uint32_t i = 0; i < job->row_count; i++)
        if (rows[i].eligible && rows[i].ordered_score >= lowest)
            rows[count++] = rows[i];
    qsort(rows, count, sizeof *rows, compare_rows);
    count = keep_within_limit(job, query, rows, count);
    for (uint32_t i = 0; i < count; i++)
        if ((uint64_t)query->numbers[i] != job->first + rows[i].position ||
            ordered_score_of(job, query->scores[i]) != rows[i].ordered_score)
            return WRONG(status, "place %u has row %" PRId64 " (%.9g), not %" PRIu64 " (%.9g)", i,
                         query->numbers[i], query->scores[i], job->first + rows[i].position,
                         ordered_score_of(job, rows[i].ordered_score));
    if ((uint32_t)*query->count != count)
        return WRONG(status, "the count is %d, but only %u rows qualify", *query->count, count);
    return STATUS_OK;
}

static enum status_code check_within_slack(const struct search_job *job,
                                           const struct search_query *query,
                                           struct scored_row *rows, struct status *status)
{
    for (int32_t i = 0; i < *query->count; i++) {
        const uint64_t position = (uint64_t)query->numbers[i] - job->first;
        if (position >= job->row_count || !rows[position].eligible)
            return WRONG(status, "place %d has row %" PRId64 ", a repeat or one that is left out",
                         i, query->numbers[i]);
        struct scored_row *row = &rows[position];
        const double ordered_score = ordered_score_of(job, query->scores[i]);
        if (!(ordered_score == row->ordered_score ||
              fabs(ordered_score - row->ordered_score) <= row->slack) ||
            ordered_score < ordered_score_of(job, query->threshold) ||
            (job->metric == METRIC_L2 && ordered_score > 0))
            return WRONG(status, "row %" PRId64 " scores %.9g, not %.9g within %.3g (threshold %g)",
                         query->numbers[i], query->scores[i],
                         ordered_score_of(job, row->ordered_score), row->slack, query->threshold);
        row->eligible = false;
    }
    const double entry = entry_ordered_score(job, query);
    const bool full = (uint32_t)*query->count == query->k;
    for (uint32_t i = 0; i < job->row_count; i++) {
        const double least = rows[i].ordered_score - rows[i].slack;
        const bool wins_tie =
            !full || rows[i].id < search_reference_id(job, query->numbers[query->k - 1]);
        if (rows[i].eligible && (least > entry || (least == entry && wins_tie)))
            return WRONG(status, "row %" PRIu64 " is missing, though %.9g beats %.9g (count %d)",
                         job->first + i, ordered_score_of(job, rows[i].ordered_score),
                         ordered_score_of(job, entry), *query->count);
    }
    return STATUS_OK;
}

static enum status_code check_query(const struct check *check, const struct search_query *query,
                                    struct scored_row *rows, struct status *status)
{
    if (search_reference_values(check->job, (uint32_t)(query - check->job->queries)) > LIMIT_DIM)
        return WRONG(status, "it has more values than the reference takes");
    TRY(check_shape(check->job, query, status));
    score_rows(check, query, rows);
    return check->exact ? check_against_sort(check->job, query, rows, status)
                        : check_within_slack(check->job, query, rows, status);
}

static void check_queries(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct check *check = context;
    struct scored_row *rows = malloc(max_u64(check->job->row_count, 1) * sizeof *rows);
    for (uint64_t i = begin; i < end; i++) {
        if (rows)
            check_query(check, &check->job->queries[i], rows, &check->verdicts[i]);
        else
            status_set(&check->verdicts[i], STATUS_OUT_OF_MEMORY, "no memory for the scores");
    }
    free(rows);
}

static void decode_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct check *check = context;
    const struct row_format format = check->job->format;
    for (uint64_t i = begin; i < end; i++)
        row_decode(format, check->job->rows + i * format.stride, check->values + i * format.dim);
}

static enum status_code first_fault(const struct check *check, struct status *status)
{
    static const char *const metrics[] = {"dot", "cosine", "l2"};
    const struct search_job *job = check->job;
    for (uint32_t i = 0; i < job->query_count; i++) {
        if (check->verdicts[i].code == STATUS_OK)
            continue;
        *status = check->verdicts[i];
        return status_prefix(status, "%u x %u %s, %s, query %u of %u, k %u: ", job->row_count,
                             job->format.dim, row_type_names[job->format.type],
                             metrics[job->metric], i, job->query_count, job->queries[i].k);
    }
    return STATUS_OK;
}

enum status_code search_reference_check(const struct search_job *job, bool exact,
                                        struct workers *workers, struct status *status)
{
    struct check check = {
        .job = job,
        .values = malloc(max_u64(job->row_count, 1) * job->format.dim * sizeof(float)),
        .exact = exact,
        .verdicts = calloc(max_u64(job->query_count, 1), sizeof(struct status)),
    };
    enum status_code code;
    if (check.values && check.verdicts) {
        const uint64_t threads = workers_count(workers);
        workers_run(workers, job->row_count, divide_up(65536, job->format.dim), decode_rows,
                    &check);
        workers_run(workers, job->query_count, job->query_count / (2 * threads) + 1, check_queries,
                    &check);
        code = first_fault(&check, status);
    } else {
        code = status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for the reference");
    }
    free(check.values);
    free(check.verdicts);
    return code;
}
