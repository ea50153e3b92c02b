#include "kernels/rounding.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "common/rows/float8.h"

/* A row that outgrows its range gets this share more, so that its other columns, which each new
 * scale rounds again, are seldom disturbed. */
#define HEADROOM 0.125

struct draws {
    uint32_t key;
    uint32_t offset;
};

/* Over a block of 256 versions a column draws once from each 256th of the range, in a shuffled
 * order. The errors of a row that is written often then cancel, where independent ones would add
 * up.
 */
static struct draws draws_for(uint64_t id, uint64_t version)
{
    const uint64_t key = mix_u64(mix_u64(id) + (version >> 8) + 1);
    uint32_t stratum = version & 255;
    for (int round = 0; round < 4; round++) {
        stratum = (stratum + (uint32_t)(key >> (32 + 8 * round))) * 109 & 255;
        stratum ^= stratum >> 4;
    }
    return (struct draws){(uint32_t)key, stratum << 24};
}

/* Uniform over all 32 bits. */
static inline uint32_t draw(struct draws draws, uint32_t column)
{
    uint32_t bits = draws.key + column * 0x9e3779b9U;
    bits = (bits ^ bits >> 16) * 0x85ebca6bU;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return (bits ^ bits >> 16) + draws.offset;
}

/* From 0 to just under 1. */
static inline double draw_fraction(struct draws draws, uint32_t column)
{
    return (int32_t)(draw(draws, column) >> 1) * 0x1p-31;
}

/* Rounds away the low bits of each magnitude from `least` up to the type's largest. */
static void round_mantissas(float *sums, uint32_t dim, struct draws draws, int dropped, float least,
                            float largest)
{
    for (uint32_t i = 0; i < dim; i++) {
        const uint32_t bits = float_bits(sums[i]);
        const uint32_t rounded = (bits + (draw(draws, i) >> (32 - dropped))) >> dropped << dropped;
        const uint32_t magnitude = bits & 0x7fffffffU;
        const bool rounds = magnitude >= float_bits(least) && magnitude < float_bits(largest);
        sums[i] = float_from_bits(rounds ? rounded : bits);
    }
}

static void round_float16(float *sums, uint32_t dim, struct draws draws)
{
    const float least_normal = 0x1p-14F;
    round_mantissas(sums, dim, draws, 13, least_normal, 65504);
    for (uint32_t i = 0; i < dim; i++) {
        const float magnitude = fabsf(sums[i]);
        if (magnitude < least_normal && magnitude > 0) {
            const int32_t steps = (int32_t)(magnitude * 0x1p24 + draw_fraction(draws, i));
            sums[i] = copysignf((float)steps * 0x1p-24F, sums[i]);
        }
    }
}

static inline int32_t code_at(struct row_format format, const uint8_t *row, uint32_t column)
{
    return format.type == ROW_INT8 ? row[column] : row[column / 2] >> (column % 2 * 4) & 15;
}

static inline void put_code(struct row_format format, uint8_t *row, uint32_t column, int32_t code)
{
    const int shift = (int)(column % 2 * 4);
    if (format.type == ROW_INT8)
        row[column] = (uint8_t)code;
    else
        row[column / 2] = (uint8_t)((row[column / 2] & ~(15 << shift)) | code << shift);
}

static inline int32_t top_code(struct row_format format)
{
    return format.type == ROW_INT8 ? 255 : 15;
}

static inline int32_t round_code(struct row_format format, double position, double fraction)
{
    const double code = position + fraction;
    return code < 0 ? 0 : code < top_code(format) ? (int32_t)code : top_code(format);
}

/* A column moves from its code, so one whose value has not changed stays there exactly. */
static void move_codes(struct row_format format, const float *sums, struct row_scale scale,
                       struct draws draws, uint8_t *row)
{
    const double steps = 1.0 / scale.scale;
    for (uint32_t i = 0; i < format.dim; i++) {
        const int32_t code = code_at(format, row, i);
        const double change = (double)sums[i] - fmaf((float)code, scale.scale, scale.bias);
        put_code(format, row, i,
                 round_code(format, code + change * steps, draw_fraction(draws, i)));
    }
}

static void write_codes(struct row_format format, const float *sums, struct row_scale scale,
                        struct draws draws, uint8_t *row)
{
    const double steps = 1.0 / scale.scale;
    memcpy(row + format.stride - sizeof scale, &scale, sizeof scale);
    for (uint32_t i = 0; i < format.dim; i++)
        put_code(
            format, row, i,
            round_code(format, ((double)sums[i] - scale.bias) * steps, draw_fraction(draws, i)));
}

struct range {
    float low;
    float high;
};

/* With a NaN, its high end is not finite. */
static struct range range_of(const float *values, uint32_t count)
{
    struct range range = {INFINITY, -INFINITY};
    bool unordered = false;
    for (uint32_t i = 0; i < count; i++) {
        range.low = values[i] < range.low ? values[i] : range.low;
        range.high = values[i] > range.high ? values[i] : range.high;
        unordered |= isnan(values[i]);
    }
    return unordered ? (struct range){0, NAN} : range;
}

static struct range range_under(struct row_format format, struct row_scale scale)
{
    const float ends[] = {scale.bias, fmaf((float)top_code(format), scale.scale, scale.bias)};
    return range_of(ends, 2);
}

static int32_t encode_codes(struct row_format format, const float *sums, struct draws draws,
                            uint8_t *row)
{
    struct row_scale scale;
    memcpy(&scale, row + format.stride - sizeof scale, sizeof scale);
    const struct range held = range_under(format, scale);
    const struct range needed = range_of(sums, format.dim);
    if (scale.scale != 0 && needed.low >= held.low && needed.high <= held.high &&
        isfinite(held.low) && isfinite(held.high)) {
        move_codes(format, sums, scale, draws, row);
        return -1;
    }
    const double spare = scale.scale == 0 ? 0 : HEADROOM * ((double)needed.high - needed.low);
    const float low = (float)(needed.low - (needed.low < held.low ? spare : 0));
    const double high = needed.high + (needed.high > held.high ? spare : 0);
    scale = (struct row_scale){(float)((high - low) / top_code(format)), low};
    /* Left to the plain encoder: a row of equal values, and one at or past the edge of float32. */
    if (scale.scale == 0 || !isfinite(range_under(format, scale).high) || !isfinite(low))
        return row_encode(format, sums, row);
    write_codes(format, sums, scale, draws, row);
    return -1;
}

static uint8_t round_float8(double position, double fraction)
{
    const double size = fmin(fabs(position), FLOAT8_LARGEST);
    const double step = ldexp(1, ilogb(fmax(size, FLOAT8_LEAST_NORMAL)) - 3);
    return float8_narrow((float)copysign(floor(size / step + fraction) * step, position));
}

/* The scale changes only by powers of two, which leave the other columns' values as they are. */
static float float8_scale_after(float before, float largest)
{
    const float plain = float8_scale_for(largest);
    if (!isnormal(before) || plain < 2 * FLT_MIN)
        return plain;
    int exponent;
    const float below = plain * frexpf(fabsf(before), &exponent);
    return largest <= below * FLOAT8_LARGEST ? below : 2 * below;
}

/* A column whose sum is its old value keeps its code exactly, although that value was rounded. */
static int32_t encode_float8(struct row_format format, const float *sums, struct draws draws,
                             uint8_t *row)
{
    struct row_scale before;
    memcpy(&before, row + format.stride - sizeof before, sizeof before);
    const struct range needed = range_of(sums, format.dim);
    /* Left to the plain encoder: a row that could be rounded up past the edge of float32. */
    if (!(needed.high < 0x1p127F && -needed.low < 0x1p127F))
        return row_encode(format, sums, row);
    const double scale = float8_scale_after(before.scale, fmaxf(-needed.low, needed.high));
    for (uint32_t i = 0; i < format.dim; i++) {
        const float code = float8_widen(row[i]);
        const bool stays = sums[i] == code * before.scale;
        const double value = stays ? (double)code * before.scale : sums[i];
        row[i] = round_float8(value / scale, draw_fraction(draws, i));
    }
    float8_end_row(format, (float)scale, row);
    return -1;
}

int32_t row_encode_sums(struct row_format format, float *sums, uint64_t id, uint64_t version,
                        void *row)
{
    switch (format.type) {
    case ROW_INT8:
    case ROW_INT4:
        return encode_codes(format, sums, draws_for(id, version), row);
    case ROW_FLOAT8:
        return encode_float8(format, sums, draws_for(id, version), row);
    case ROW_FLOAT16:
        round_float16(sums, format.dim, draws_for(id, version));
        break;
    case ROW_BFLOAT16:
        round_mantissas(sums, format.dim, draws_for(id, version), 16, 0, 0x1.fep127F);
        break;
    case ROW_FLOAT32:
        break;
    }
    return row_encode(format, sums, row);
}
