/* How a row lies in memory, the same in the host tier, on the GPU and in a cache line.
 *
 *   float32, float16, bfloat16   dim values, with no padding
 *   int8                         dim unsigned codes, zeros up to a multiple of 4 bytes, then a
 *                                float32 scale and a float32 bias
 *   int4                         the same with two codes a byte, the first in the low bits
 *   float8                       as int8, but a code is an E4M3 number, and the bias is -0, which
 *                                changes no value
 *
 * A quantised value is fmaf(code, scale, bias). Zero bytes are a row of zeros in every type.
 * Any thread. */
#ifndef HOTROW_ROWS_ROW_H
#define HOTROW_ROWS_ROW_H

#include "kernels/row_types.h"
#include "protocol/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

struct row_format {
    enum row_type type;
    uint32_t dim;
    uint32_t stride; /* bytes */
};

/* The last bytes of a quantised row. */
struct row_scale {
    float scale;
    float bias;
};

/* A float8 code with its sign extended, shifted left by 7 and masked, is the float16 that has a
 * 256th of its value. Every processor decodes so, since few have an instruction for it. */
#define FLOAT8_HALF_BITS 0xbf80
#define FLOAT8_HALF_GAIN 256.0F

/* Indexed by row type, and ended by NULL. */
extern const char *const row_type_names[];

/* True if a row is just its values in this dtype. */
PORTABLE bool row_holds_dtype(enum row_type type, enum dtype dtype)
{
    return (type == ROW_FLOAT32 && dtype == DTYPE_FLOAT32) ||
           (type == ROW_FLOAT16 && dtype == DTYPE_FLOAT16) ||
           (type == ROW_BFLOAT16 && dtype == DTYPE_BFLOAT16);
}

PORTABLE_CONSTEXPR bool row_has_integer_codes(enum row_type type)
{
    return type == ROW_INT8 || type == ROW_INT4;
}

PORTABLE struct row_format row_format_of(enum row_type type, uint32_t dim)
{
    uint64_t bytes = divide_up((uint64_t)dim * row_element_bits(type), 8);
    if (row_is_quantised(type))
        bytes = round_up(bytes, 4) + sizeof(struct row_scale);
    const struct row_format format = {type, dim, (uint32_t)bytes};
    return format;
}

/* Writes every byte of `row`. Returns the position of the first value that the type cannot hold,
 * or -1: a finite value that would become infinite, or any infinity or NaN in a quantised row. */
int32_t row_encode(struct row_format format, const float *values, void *row);
/* Of a type with integer codes, from dim codes and then the scale and the bias. It cannot hold a
 * code that is no whole number in its range, nor a scale or a bias under which a code would not be
 * finite. */
int32_t row_encode_codes(struct row_format format, const float *values, void *row);
void row_decode(struct row_format format, const void *row, float *values);

#ifdef __cplusplus
}
#endif
#endif
