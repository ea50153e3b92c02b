/* The arguments of the two top-k operations. Both are exact and follow the same rules: best first,
 * ties to the lower position, -0 equal to +0, a NaN never returned, and unused places filled with
 * -1 and the worst infinity. Arrays lie where kernels reach them, unless marked as host arrays. */
#ifndef HOTROW_KERNELS_TOPK_H
#define HOTROW_KERNELS_TOPK_H

#include "common/rows/row.h"
#include "kernels/where.h"

/* The k best of scores that already exist, in each of `segments` segments. */
struct select_job {
    const void *scores;
    enum dtype dtype; /* of the scores: any float type; float64 is rounded to float32 first */
    const uint64_t *offsets; /* host array of segments + 1, sound; NULL for equal segments */
    uint64_t length;         /* of each equal segment; every segment is shorter than 2^32 */
    uint32_t segments;
    uint32_t k;
    bool largest;
    bool sorted;      /* if not, the same items in any order, and then the padding */
    int64_t *indices; /* [segments, k], counted from each segment's start */
    float *values;    /* [segments, k] */
    int32_t *counts;  /* [segments] */
    void *scratch;    /* select_scratch() bytes, 256-byte aligned, with any content */
};

enum metric {
    METRIC_DOT,
    METRIC_COSINE, /* from -1 to 1; 0 if either vector is zero */
    METRIC_L2,     /* squared, never negative, smallest first */
};

/* Row numbers in any order. Repeats, and numbers outside the job's rows, are harmless. */
struct row_list {
    const int64_t *numbers;
    uint64_t count;
};

/* A row passes with every bit of `all`, no bit of `none`, and a bit of `any` unless that is 0. */
struct tag_filter {
    uint64_t all;
    uint64_t any;
    uint64_t none;
};

struct search_query {
    const float *vector; /* dim values; each counts as query_round() gives it */
    uint32_t k;
    float threshold; /* worse scores are dropped; the worst infinity drops none */
    struct tag_filter filter;
    struct row_list exclude;
    struct row_list candidates; /* read only if the job has `by_candidates` */
    int64_t *numbers;           /* [k]: the row numbers found */
    float *scores;              /* [k] */
    int32_t *count;
};

/* Adds weight x value, rounded to float32, to each score. A weight of 0 is no boost. */
struct search_boost {
    uint32_t attribute; /* an int or a float */
    double weight;
};

/* Of the rows that have the same value, only the best `limit` count. A limit of 0 is none. */
struct search_group {
    uint32_t attribute; /* no set */
    uint32_t limit;
};

/* What a query may ask for beyond its `search_query`. The threshold holds for the boosted score. */
struct search_options {
    /* At least 1. They lie side by side, and a row gets the best of its scores that is no NaN. */
    uint32_t vector_count;
    const struct where_program *where; /* on the host; NULL lets every row pass */
    struct search_boost boost;
    struct search_group group;
};

/* Rows that lie elsewhere. Each counts in the place of the job's row of that number, whose bit in
 * `skip` is set. Numbers are distinct, and those outside the job's rows are harmless. */
struct replaced_rows {
    const uint64_t *numbers;
    const uint8_t *rows;
    uint64_t count;
};

/* Each query's k best rows in one chunk of a table. */
struct search_job {
    struct row_format format;
    const uint8_t *rows;  /* 16-byte aligned, and readable up to the next multiple of 16 */
    uint32_t row_count;   /* at most 2^31; may be 0 */
    uint64_t first;       /* the row number of rows[0] */
    const uint32_t *skip; /* a bit for each of these rows, set for those to leave out; or NULL */
    const uint64_t *tags; /* one for each of these rows; NULL means all 0 */
    enum metric metric;
    bool by_candidates;                 /* every query scores its candidates alone */
    const struct search_query *queries; /* host array */
    uint32_t query_count;
    void *scratch; /* search_scratch() bytes, 256-byte aligned, with any content */
    /* Set by the search, and then nothing else is specified: the lowest query with a NaN, else -1
     */
    int64_t *nan_query; /* host */
    /* NULL, or a host array that gets each vector's norm. Scores are float32, so by this the caller
     * knows the queries for which they may have left its range. */
    double *norms;

    /* NULL, or one for each of these rows. Of rows that tie at the cut, those with the lower ids
     * then stay. The results still give row numbers, and equal scores in any order. */
    const int64_t *ids;
    struct replaced_rows replaced; /* only if it `shares_host_memory`; not with `by_candidates` */
    /* NULL, or a host array with one for each query. Unless `by_candidates`, a `where` takes a bit
     * of scratch for each row. */
    const struct search_options *options;
    /* A host array, by attribute, of these rows, the replaced ones too. Kernels reach the arrays of
     * those that are named, but a set's members only if a test looks at them. */
    const struct value_column *columns;
    /* NULL, or a copy of the whole table (narrow.h), for a backend that makes them. It changes no
     * result, and what it holds does not change the scratch. Such a backend's search must not
     * allocate, since an allocation may wait for the copy in order to free it. */
    const struct narrow_copy *narrow;
    struct narrow_counts *narrow_counts; /* host; added to */
    /* Each row's bound (narrow.h) counts as its score, and `rows` is not read. The copy has all the
     * job's rows, and there are no groups, candidates or replaced rows. A query of several vectors
     * may get a row more than once. */
    bool by_bounds;
    /* NULL, or a host flag, for rows that are slow to read in place. Rather than read them all, the
     * search may set it and stop, and then nothing else is specified. */
    bool *declined;
};

/* Rounding can take a cosine past either end. A NaN stays one. */
PORTABLE float cosine_clamp(float cosine)
{
    return cosine > 1 ? 1 : cosine < -1 ? -1 : cosine;
}

PORTABLE bool tag_filter_passes(struct tag_filter filter, uint64_t tags)
{
    return (tags & filter.all) == filter.all && !(tags & filter.none) &&
           (filter.any == 0 || (tags & filter.any));
}

#endif
