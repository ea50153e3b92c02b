/* The narrow copy of a table, and the bound by which a search rules rows out without reading them.
 * These rules are the same on every backend. Any thread; nothing here fails.
 *
 * THE COPY has a centre L n, where n is of length 1. It splits a row x into what lies along n and
 * across it, and keeps the second part as integer codes k of 4 or 8 bits under a scale s:
 *
 *     x = (L + a) n + r,    r = s k + e,    p = |r|
 *
 * An offset that all rows share thus takes none of the codes' range. Any centre is correct; a bad
 * one only lets more rows survive. The row's notes give a and p to within one `step`, and |e| or
 * more. Its `span` is at least |a| + p.
 *
 * THE BOUND. A query is split alike, with codes m of 8 bits:
 *
 *     q = b n + v,    v = t m + f,    Z = |c| + |t m| + |f|,    c = b, or for l2 b - L
 *
 * Since v.r = t s m.k + t m.e + f.r, Cauchy and Schwarz give, with ~ for a noted value,
 *
 *     c a + v.r <= B = t s m.k + c a~ + |c| step + |t m| |e|~ + |f| span
 *
 * in which m.k is an exact integer. As r and v are at right angles to n,
 *
 *     dot      q.x = b L + (c a + v.r)
 *     l2       -|x - q|^2 = 2 (c a + v.r) - (a^2 + p^2) - (c^2 + |v|^2)
 *     cosine   q.x / |x| <= (q.x + 2 step) / N,    N = max(sqrt((L + a~)^2 + p~^2), step)
 *
 * The last holds because |q| = 1, the cosine is at most 1 in size, and |x| is within 2 steps of N.
 * Putting B in, and for l2 the least that a and p can be, bounds the true ordered score.
 *
 * ROUNDING. What must be bounded is the float32 score that the search would give. Let u = 2^-24,
 * let each of its terms meet at most D roundings, and let h = (D + 32) u, the `slack`.
 *
 *   - That score is off by at most D u |q| |x| <= D u Z (L + span) for dot; by D u |x - q|^2 <=
 *     2 D u (span^2 + c^2 + |v|^2) for l2; and by (1.5 D + 3) u for a cosine.
 *   - The bound is itself summed in float32, where no term meets 16 roundings. The terms of B come
 *     to at most 2 Z (span + |e|~) in size, so B is off by at most 32 u Z (span + |e|~). The others
 *     are at most Z L; span^2 and c^2 + |v|^2; and, for a cosine, 1.
 *   - So it is enough to add h Z (span + |e|~) to B, and then h Z L for dot,
 *     2 h (span^2 + c^2 + |v|^2) for l2, and 2 h for a cosine.
 *   - Rows and queries are split in float64, which moves each by less than 2^-37 of its length. The
 *     notes are rounded to the nearest step, which leaves half a step to spare, and a step is at
 *     least 2^-30 |x|. That covers the row's move, and under l2 that of a query up to twice as
 *     long. Any other moves the score by far less than u times the sizes above.
 *   - Nothing overflows, since rows, queries and the centre are no longer than NARROW_LONGEST. The
 *     least scales keep the slack above 2^-127, and so above all that underflow can lose.
 *
 * A longer row or query, and one that is not finite, has the bound +infinity, and always survives.
 */
#ifndef HOTROW_KERNELS_NARROW_H
#define HOTROW_KERNELS_NARROW_H

#include <math.h>
#include <string.h>

#include "kernels/topk.h"

#define NARROW_LONGEST 0x1p50
#define NARROW_LEAST_ROW_SCALE 0x1p-40
#define NARROW_LEAST_QUERY_SCALE 0x1p-50
/* As a row's `error`. */
#define NARROW_ZERO 0 /* for a row of zeros, and no other */
#define NARROW_UNBOUNDED UINT16_MAX

#define NARROW_TILE_ROWS 16
/* A copy has room for a multiple of this many rows, and a search's job starts at one. */
#define NARROW_BLOCK_ROWS 64

/* A tile has the first 32-bit word of each of its rows, then the second of each, and so on, which
 * is how integer matrix instructions take them; and then the notes. Codes are stored with half
 * their range added. A word has the codes of 4 columns; or at 4 bits those of 8, with the first
 * four in the low halves of its bytes. */
struct narrow_format {
    uint32_t bits;
    uint32_t dim;
    uint32_t words; /* of a row */
    float unit;     /* a row's step over its scale: a power of two */
};

struct narrow_notes {
    uint16_t scale[NARROW_TILE_ROWS]; /* a bfloat16; the others count steps */
    int16_t along[NARROW_TILE_ROWS];
    uint16_t across[NARROW_TILE_ROWS];
    uint16_t error[NARROW_TILE_ROWS];
};

/* Its arrays lie where kernels reach them. */
struct narrow_copy {
    struct narrow_format format;
    uint8_t *tiles;     /* 64-byte aligned */
    uint64_t row_count; /* the rows with lower numbers are in it */
    const double *axis; /* n, with zeros up to a multiple of 8 values */
    float centre;       /* L */
    bool rows_are_far;  /* the true ones lie in host memory, behind a GPU */
};

/* What searches add up. */
struct narrow_counts {
    uint64_t scanned;   /* rows of the copy, once for all queries of a job */
    uint64_t survivors; /* the times that one of those was then read */
};

/* Brings some of a copy's rows up to date with the true ones. */
struct narrow_job {
    struct narrow_copy copy;
    struct row_format format;
    const uint8_t *rows;  /* from row number 0 on, */
    bool rows_are_listed; /* or only those of the job, in its order */
    /* A host array. They are distinct, and harmless outside the copy. NULL for a range. */
    const uint64_t *numbers;
    uint64_t first; /* of that range */
    uint64_t count;
};

PORTABLE struct narrow_format narrow_format_of(uint32_t bits, uint32_t dim)
{
    struct narrow_format format = {bits, dim, (uint32_t)divide_up((uint64_t)dim * bits, 32), 1};
    const double longest = sqrt((double)dim) * ((1U << (bits - 1)) + 1); /* p over s */
    while (longest <= format.unit / 2 * UINT16_MAX)
        format.unit /= 2;
    return format;
}

PORTABLE uint64_t narrow_tile_bytes(struct narrow_format format)
{
    return format.words * sizeof(uint32_t) * NARROW_TILE_ROWS + sizeof(struct narrow_notes);
}

PORTABLE uint64_t narrow_bytes(struct narrow_format format, uint64_t rows)
{
    return round_up(rows, NARROW_BLOCK_ROWS) / NARROW_TILE_ROWS * narrow_tile_bytes(format);
}

/* The columns that a row's words have room for. */
PORTABLE uint32_t narrow_columns(struct narrow_format format)
{
    return format.words * (32 / format.bits);
}

PORTABLE float narrow_slack(uint32_t roundings)
{
    return (float)(roundings + 32) * 0x1p-24F;
}

/* A row's or a query's side of the bound. */
struct narrow_terms {
    float scale;
    float along;
    float step;
    float error;
    float span;
    float rest;
};

/* `product` is m.k. */
PORTABLE float narrow_bound(struct narrow_terms row, struct narrow_terms query, int32_t product)
{
    return (row.scale * query.scale * (float)product + row.along * query.along) +
           (row.step * query.step + row.error * query.error) +
           (row.span * query.span + (row.rest + query.rest));
}

PORTABLE float narrow_larger(float a, float b)
{
    return a > b ? a : b;
}

/* What is known of a row: s, the step, a~, p~, |e|~ and the span. */
struct narrow_row {
    float scale;
    float step;
    float along;
    float across;
    float error;
    float span;
    bool is_zero; /* so that its cosine is 0 */
    bool is_unbounded;
};

PORTABLE struct narrow_terms narrow_terms_of_row(struct narrow_row row, float centre,
                                                 enum metric metric, float slack)
{
    float weight = 1;
    float rest = row.is_unbounded ? INFINITY : 0;
    if (metric == METRIC_COSINE) {
        row.along += centre;
        weight = (row.is_zero ? 0.0F : 1.0F) /
                 narrow_larger(sqrtf(row.along * row.along + row.across * row.across), row.step);
    } else if (metric == METRIC_L2) {
        const float least_along = narrow_larger(fabsf(row.along), row.step) - row.step;
        const float least_across = narrow_larger(row.across, row.step) - row.step;
        rest += 2 * slack * row.span * row.span -
                (least_along * least_along + least_across * least_across);
    }
    const struct narrow_terms terms = {weight * row.scale, weight * row.along, weight * row.step,
                                       weight * row.error, weight * row.span,  rest};
    return terms;
}

PORTABLE struct narrow_row narrow_row_of(uint16_t scale, int16_t along, uint16_t across,
                                         uint16_t error, float unit)
{
    const uint32_t scale_bits = (uint32_t)scale << 16;
    struct narrow_row row;
    memcpy(&row.scale, &scale_bits, sizeof row.scale);
    row.step = row.scale * unit;
    row.along = (float)along * row.step;
    row.across = (float)across * row.step;
    row.error = (float)error * row.step;
    row.span = fabsf(row.along) + row.across + 2 * row.step;
    row.is_zero = error == NARROW_ZERO;
    row.is_unbounded = error == NARROW_UNBOUNDED;
    return row;
}

PORTABLE struct narrow_terms narrow_row_terms(const struct narrow_notes *notes, unsigned lane,
                                              float unit, float centre, enum metric metric,
                                              float slack)
{
    return narrow_terms_of_row(narrow_row_of(notes->scale[lane], notes->along[lane],
                                             notes->across[lane], notes->error[lane], unit),
                               centre, metric, slack);
}

/* A query as it lies along the axis and across it: b, t, and the squares of v, t m and f. */
struct narrow_query_split {
    double along;
    double scale;
    double across_square;
    double coded_square;
    double lost_square;
};

PORTABLE struct narrow_terms narrow_split_terms(struct narrow_query_split split, float centre,
                                                enum metric metric, float slack)
{
    const double factor = metric == METRIC_L2 ? 2 : 1;
    const double along = split.along - (metric == METRIC_L2 ? centre : 0);
    const double coded = sqrt(split.coded_square);
    const double lost = sqrt(split.lost_square);
    const double margin = slack * (fabs(along) + coded + lost + split.scale);
    struct narrow_terms terms = {(float)(factor * split.scale),
                                 (float)(factor * along),
                                 (float)(factor * fabs(along) + (metric == METRIC_COSINE ? 2 : 0)),
                                 (float)(factor * (coded + margin)),
                                 (float)(factor * (lost + margin)),
                                 metric == METRIC_DOT ? (float)((along + margin) * centre)
                                                      : 2 * slack};
    if (metric == METRIC_L2)
        terms.rest = (float)((2.0 * slack - 1) * (along * along + split.across_square));
    return terms;
}

/* Of a query as the search scores it: rounded, and for a cosine of length 1. Writes its
 * narrow_columns() codes, which are at most `largest_code` in size. */
PORTABLE struct narrow_terms narrow_query_terms(const struct narrow_copy *copy, const float *query,
                                                enum metric metric, float slack, int largest_code,
                                                int8_t *codes)
{
    const uint32_t dim = copy->format.dim;
    const struct narrow_terms unbounded = {0, 0, 0, 0, 0, INFINITY};
    memset(codes, 0, narrow_columns(copy->format));
    double along = 0;
    double square = 0;
    for (uint32_t i = 0; i < dim; i++) {
        along += copy->axis[i] * query[i];
        square += (double)query[i] * query[i];
    }
    if (!(square <= NARROW_LONGEST * NARROW_LONGEST))
        return unbounded;

    double largest = 0;
    for (uint32_t i = 0; i < dim; i++)
        largest = fmax(largest, fabs(query[i] - along * copy->axis[i]));
    const double scale = fmax(largest / largest_code, NARROW_LEAST_QUERY_SCALE);
    struct narrow_query_split split = {along, scale, 0, 0, 0};
    for (uint32_t i = 0; i < dim; i++) {
        const double across = query[i] - along * copy->axis[i];
        codes[i] = (int8_t)rint(across / scale);
        const double coded = codes[i] * scale;
        split.across_square += across * across;
        split.coded_square += coded * coded;
        split.lost_square += (across - coded) * (across - coded);
    }
    return narrow_split_terms(split, copy->centre, metric, slack);
}

#endif
