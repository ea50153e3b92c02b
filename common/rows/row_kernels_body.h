/* The row kernels, for the file that includes this after it has defined
 *
 *   LANES, lanes          the floats in a vector, and its type, on which + and / work
 *   KERNEL, KERNEL_PART   what precedes a function, and one that is always inlined
 *   lanes_of, lanes_fma   a repeated value; a * b + c, rounded once
 *   lanes_max             as kernels/lookup.h defines it
 *   lanes_load            `count` values, or codes, of a row from `column` on
 *   lanes_store           the same into an output
 */
#ifndef HOTROW_ROWS_ROW_KERNELS_BODY_H
#define HOTROW_ROWS_ROW_KERNELS_BODY_H

#include <math.h>

#include "common/rows/float8.h"
#include "common/rows/row_kernels.h"

/* Vectors of running results that stay in registers. */
#define POOL_VECTORS 8

enum fold {
    FOLD_ADD,
    FOLD_WEIGH,
    FOLD_MAX,
};

KERNEL_PART struct row_scale scale_of(enum row_type type, const uint8_t *row, uint32_t stride)
{
    struct row_scale scale = {0};
    if (row_is_quantised(type))
        memcpy(&scale, row + stride - sizeof scale, sizeof scale);
    return scale;
}

KERNEL_PART lanes values_at(enum row_type type, const uint8_t *row, struct row_scale scale,
                            size_t column, uint32_t count)
{
    const lanes loaded = lanes_load(type, row, column, count);
    return row_is_quantised(type) ? lanes_fma(loaded, lanes_of(scale.scale), lanes_of(scale.bias))
                                  : loaded;
}

KERNEL_PART void convert_typed(enum row_type type, struct row_format format, const uint8_t *row,
                               enum dtype dtype, uint8_t *out)
{
    const struct row_scale scale = scale_of(type, row, format.stride);
    const uint32_t rest = format.dim % LANES;
    size_t column = 0;
    for (; column < format.dim - rest; column += LANES)
        lanes_store(dtype, out, column, LANES, values_at(type, row, scale, column, LANES));
    if (rest > 0)
        lanes_store(dtype, out, column, rest, values_at(type, row, scale, column, rest));
}

KERNEL void convert_row(struct row_format format, const uint8_t *row, enum dtype dtype, void *out)
{
    WITH_ROW_TYPE(format.type, convert_typed, format, row, dtype, out);
}

/* Each pass down the rows asks only for its own columns, so that memory is busy during all. */
KERNEL_PART void prefetch_columns(enum row_type type, struct row_format format, const uint8_t *row,
                                  size_t column, size_t count)
{
    const size_t bits = row_element_bits(type);
    row_prefetch(row + column * bits / 8, (uint32_t)divide_up(count * bits, 8));
    if (row_is_quantised(type))
        __builtin_prefetch(row + format.stride - 1);
}

/* Pools `vectors` vectors of `count` columns, down all the rows. */
KERNEL_PART void pool_columns(enum row_type type, enum fold fold, const struct row_pool *pool,
                              size_t column, size_t vectors, uint32_t count)
{
    lanes results[POOL_VECTORS];
#pragma GCC unroll 8
    for (size_t v = 0; v < vectors; v++)
        results[v] = pool->start ? lanes_load(ROW_FLOAT32, (const uint8_t *)pool->start,
                                              column + v * LANES, count)
                                 : lanes_of(fold == FOLD_MAX ? -INFINITY : 0);
    for (size_t i = 0; i < pool->count; i++) {
        const uint8_t *row = pool->rows[i];
        const struct row_scale scale = scale_of(type, row, pool->format.stride);
        prefetch_columns(type, pool->format, pool->rows[i + ROWS_AHEAD], column, vectors * count);
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++) {
            const lanes values = values_at(type, row, scale, column + v * LANES, count);
            if (fold == FOLD_WEIGH)
                results[v] = lanes_fma(lanes_of(pool->weights[i]), values, results[v]);
            else if (fold == FOLD_MAX)
                results[v] = lanes_max(values, results[v]);
            else
                results[v] += values;
        }
    }
    const struct row_pool end = *pool; /* Stores could alias the original. */
#pragma GCC unroll 8
    for (size_t v = 0; v < vectors; v++) {
        if (end.divisor)
            results[v] /= lanes_of((float)end.divisor);
        lanes_store(end.out_dtype, end.out, column + v * LANES, count, results[v]);
    }
}

KERNEL_PART void pool_folded(enum row_type type, enum fold fold, const struct row_pool *pool)
{
    const size_t whole = pool->format.dim / LANES;
    const uint32_t rest = pool->format.dim % LANES;
    size_t done = 0;
    for (; done + POOL_VECTORS <= whole; done += POOL_VECTORS)
        pool_columns(type, fold, pool, done * LANES, POOL_VECTORS, LANES);
    if (done + POOL_VECTORS / 2 <= whole) {
        pool_columns(type, fold, pool, done * LANES, POOL_VECTORS / 2, LANES);
        done += POOL_VECTORS / 2;
    }
    for (; done < whole; done++)
        pool_columns(type, fold, pool, done * LANES, 1, LANES);
    if (rest > 0)
        pool_columns(type, fold, pool, done * LANES, 1, rest);
}

KERNEL void pool_added(const struct row_pool *pool)
{
    WITH_ROW_TYPE(pool->format.type, pool_folded, FOLD_ADD, pool);
}

KERNEL void pool_weighed(const struct row_pool *pool)
{
    WITH_ROW_TYPE(pool->format.type, pool_folded, FOLD_WEIGH, pool);
}

KERNEL void pool_maximum(const struct row_pool *pool)
{
    WITH_ROW_TYPE(pool->format.type, pool_folded, FOLD_MAX, pool);
}

KERNEL void pool_rows(const struct row_pool *pool)
{
    (pool->maximum ? pool_maximum : pool->weights ? pool_weighed : pool_added)(pool);
}

/* The encoders are plain loops without early exits, which the compiler vectorises. */

/* Turns a float's bits into an integer of the same order, and back. NaNs lie past the infinities.
 */
KERNEL_PART int32_t ordered(uint32_t bits)
{
    return (int32_t)(bits ^ (bits >> 31) * 0x7fffffffU);
}

KERNEL void find_range(const float *values, size_t count, float *low, float *high)
{
    int32_t lowest = INT32_MAX;
    int32_t highest = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
        const int32_t key = ordered(float_bits(values[i]));
        lowest = key < lowest ? key : lowest;
        highest = key > highest ? key : highest;
    }
    *low = float_from_bits((uint32_t)ordered((uint32_t)lowest));
    *high = float_from_bits((uint32_t)ordered((uint32_t)highest));
}

KERNEL int32_t encode_halves(struct row_format format, const float *values, uint8_t *row)
{
    const bool brain = format.type == ROW_BFLOAT16;
    const float overflow = brain ? 0x1.ffp127F : 65520; /* the least that rounds to infinity */
    convert_row(row_format_of(ROW_FLOAT32, format.dim), (const uint8_t *)values,
                brain ? DTYPE_BFLOAT16 : DTYPE_FLOAT16, row);
    int suspects = 0;
    for (size_t i = 0; i < format.dim; i++)
        suspects |= fabsf(values[i]) >= overflow;
    for (int32_t i = 0; suspects && i < (int32_t)format.dim; i++)
        if (fabsf(values[i]) >= overflow && isfinite(values[i]))
            return i;
    return -1;
}

KERNEL_PART uint8_t code_of(float value, double low, double steps, int top)
{
    const int code = (int)((value - low) * steps + 0.5); /* NOLINT(bugprone-incorrect-roundings) */
    return (uint8_t)(code < top ? code : top);
}

KERNEL void write_codes(struct row_format format, const float *restrict values,
                        struct row_scale scale, uint8_t *restrict row)
{
    const double steps = scale.scale > 0 ? 1.0 / scale.scale : 0;
    uint8_t *end = row + format.stride - sizeof scale;
    memset(end - 4, 0, 4);
    memcpy(end, &scale, sizeof scale);
    if (format.type == ROW_INT8) {
        for (size_t i = 0; i < format.dim; i++)
            row[i] = code_of(values[i], scale.bias, steps, 255);
        return;
    }
    for (size_t i = 0; i < format.dim / 2; i++)
        row[i] = (uint8_t)(code_of(values[2 * i], scale.bias, steps, 15) |
                           code_of(values[2 * i + 1], scale.bias, steps, 15) << 4);
    if (format.dim % 2)
        row[format.dim / 2] = code_of(values[format.dim - 1], scale.bias, steps, 15);
}

KERNEL int32_t encode_codes(struct row_format format, const float *values, uint8_t *row)
{
    const float top = format.type == ROW_INT8 ? 255 : 15;
    float low;
    float high;
    find_range(values, format.dim, &low, &high);
    const struct row_scale scale = {(float)(((double)high - low) / top), low};
    if (isfinite(fmaf(top, scale.scale, scale.bias))) {
        write_codes(format, values, scale, row);
        return -1;
    }
    /* Either a value is not finite, or the highest would not be once it is decoded. */
    const bool finite = isfinite(low) && isfinite(high);
    int32_t bad = 0;
    while (bad + 1 < (int32_t)format.dim && (finite ? values[bad] < high : isfinite(values[bad])))
        bad++;
    memset(row, 0, format.stride);
    return bad;
}

KERNEL int32_t encode_float8(struct row_format format, const float *restrict values,
                             uint8_t *restrict row)
{
    const float overflow = 0x1.fp127F; /* the least that rounds to 2^128 */
    float low;
    float high;
    find_range(values, format.dim, &low, &high);
    if (!(-low < overflow && high < overflow)) {
        int32_t bad = 0;
        while (fabsf(values[bad]) < overflow)
            bad++;
        memset(row, 0, format.stride);
        return bad;
    }
    const float scale = float8_scale_for(fmaxf(-low, high));
    for (size_t i = 0; i < format.dim; i++)
        row[i] = float8_narrow(values[i] / scale);
    float8_end_row(format, scale, row);
    return -1;
}

KERNEL int32_t encode_row(struct row_format format, const float *values, uint8_t *row)
{
    switch (format.type) {
    case ROW_FLOAT16:
    case ROW_BFLOAT16:
        return encode_halves(format, values, row);
    case ROW_INT8:
    case ROW_INT4:
        return encode_codes(format, values, row);
    case ROW_FLOAT8:
        return encode_float8(format, values, row);
    case ROW_FLOAT32: /* row_encode() copies these. */
        break;
    }
    __builtin_unreachable();
}

#endif
