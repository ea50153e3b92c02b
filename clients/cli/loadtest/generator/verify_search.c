#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "clients/cli/loadtest/generator/ids.h"
#include "clients/cli/loadtest/generator/verify.h"

#define SAMPLED_ROWS 256

struct search {
    struct verifier *verifier;
    const struct load_table *table;
    const float *query;
    uint64_t version;
};

/* The scores that rounding allows for a row, over the editions that it may have. */
struct score_range {
    double low;
    double high;
};

/* False if the row is not known, or its score is not finite. */
static bool find_range(const struct search *search, int64_t id, struct score_range *range)
{
    const struct truth *truth = &search->table->truth;
    const struct truth_span span = truth_span(truth, id, search->version);
    float *row = search->verifier->row;
    *range = (struct score_range){INFINITY, -INFINITY};
    for (uint32_t back = 0; back < span.count; back++) {
        truth_read(truth, id, (uint8_t)(span.newest - back), row);
        double score = 0;
        double size = 0;
        for (uint64_t column = 0; column < truth->dim; column++) {
            score += (double)search->query[column] * row[column];
            size += fabs((double)row[column]);
        }
        range->low = fmin(range->low, score - 2e-5 * size);
        range->high = fmax(range->high, score + 2e-5 * size);
    }
    return isfinite((float)range->low) && isfinite((float)range->high);
}

static void check_result(const struct search *search, int64_t id, float score)
{
    struct verifier *verifier = search->verifier;
    struct score_range range;
    if (!search->table->truth.copied_ids && (uint64_t)id >= search->table->rows) {
        verify_fault(verifier, search->table, "a search found id %" PRId64 ", which has no row",
                     id);
    } else if (!find_range(search, id, &range)) {
        verifier->result->unchecked++;
    } else {
        verifier->result->checked++;
        if (!(score >= range.low && score <= range.high))
            verify_fault(verifier, search->table, "the score of id %" PRId64 " is %.9g, not %.6g",
                         id, score, (range.low + range.high) / 2);
    }
}

/* A run of neighbours from a random place, which for a small table is all of it. */
static void check_others(const struct search *search, size_t found_count, float worst)
{
    struct verifier *verifier = search->verifier;
    const struct truth *truth = &search->table->truth;
    const uint64_t rows = truth->copied_ids ? truth->copied_count : search->table->rows;
    const uint64_t first = random_below(&verifier->random, MAX(rows, 1));
    for (uint64_t i = 0; i < MIN(rows, SAMPLED_ROWS); i++) {
        const uint64_t place = (first + i) % rows;
        const int64_t id = truth->copied_ids ? truth->copied_ids[place] : (int64_t)place;
        struct score_range range;
        if (find_range(search, id, &range) && range.low > worst &&
            !ids_find(verifier->found, found_count, id))
            verify_fault(verifier, search->table,
                         "a search missed id %" PRId64 ", whose score %.6g is above %.9g", id,
                         range.low, worst);
    }
}

void verify_search(struct verifier *verifier, const float *query, const int64_t *ids,
                   const float *scores, int32_t count, uint64_t version)
{
    const struct load_table *table = &verifier->load->tables[0];
    const struct search search = {verifier, table, query, version};
    const int64_t k = verifier->load->plan.k;
    if (count < 0 || count > k ||
        (!table->truth.copied_ids && count != MIN(k, (int64_t)table->rows))) {
        verify_fault(verifier, table, "a search for %" PRId64 " rows found %" PRId32, k, count);
        return;
    }
    for (int32_t i = 0; i < count; i++) {
        check_result(&search, ids[i], scores[i]);
        if (i > 0 && !(scores[i] <= scores[i - 1]))
            verify_fault(verifier, table, "result %" PRId32 " of a search is out of order", i);
    }
    memcpy(verifier->found, ids, (size_t)count * sizeof *ids);
    const size_t distinct = ids_make_set(verifier->found, (size_t)count);
    if (distinct != (size_t)count)
        verify_fault(verifier, table, "a search found an id twice");
    if (!table->truth.copied_missing)
        check_others(&search, distinct, count == k ? scores[count - 1] : -INFINITY);
}
