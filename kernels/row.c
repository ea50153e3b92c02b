#include "kernels/row.h"

#include <math.h>

#include "protocol/half.h"

const char *const row_type_names[] = {"float32", "float16", "bfloat16", "int8", "int4", NULL};

static int32_t encode_halves(struct row_format format, const float *values, uint16_t *row)
{
    const bool brain = format.type == ROW_BFLOAT16;
    const uint16_t infinity = brain ? 0x7f80 : 0x7c00;
    int32_t bad = -1;
    for (int32_t i = (int32_t)format.dim - 1; i >= 0; i--) {
        row[i] = brain ? bfloat16_narrow(values[i]) : float16_narrow(values[i]);
        if ((row[i] & 0x7fff) == infinity && isfinite(values[i]))
            bad = i;
    }
    return bad;
}

static int32_t encode_codes(struct row_format format, const float *values, uint8_t *row)
{
    const unsigned bits = row_element_bits(format.type);
    const double top = (1U << bits) - 1;
    float low = INFINITY;
    float high = -INFINITY;
    int32_t highest = 0;
    memset(row, 0, format.stride);
    for (int32_t i = 0; i < (int32_t)format.dim; i++) {
        if (!isfinite(values[i]))
            return i;
        low = values[i] < low ? values[i] : low;
        highest = values[i] > high ? i : highest;
        high = values[highest];
    }
    const struct row_scale scale = {(float)(((double)high - low) / top), low};
    if (!isfinite(fmaf((float)top, scale.scale, scale.bias)))
        return highest;
    const double steps = scale.scale > 0 ? 1.0 / scale.scale : 0;
    for (uint32_t i = 0; i < format.dim; i++) {
        const double code = ((double)values[i] - low) * steps + 0.5;
        row[i * bits / 8] |= (uint8_t)((unsigned)(code < top ? code : top) << i * bits % 8);
    }
    memcpy(row + format.stride - sizeof scale, &scale, sizeof scale);
    return -1;
}

int32_t row_encode(struct row_format format, const float *values, void *row)
{
    if (row_is_quantised(format.type))
        return encode_codes(format, values, row);
    if (format.type != ROW_FLOAT32)
        return encode_halves(format, values, row);
    memcpy(row, values, format.stride);
    return -1;
}

static void decode_codes(struct row_format format, const uint8_t *row, float *values)
{
    const unsigned bits = row_element_bits(format.type);
    struct row_scale scale;
    memcpy(&scale, row + format.stride - sizeof scale, sizeof scale);
    for (uint32_t i = 0; i < format.dim; i++) {
        const unsigned code = row[i * bits / 8] >> i * bits % 8 & ((1U << bits) - 1);
        values[i] = fmaf((float)code, scale.scale, scale.bias);
    }
}

void row_decode(struct row_format format, const void *row, float *values)
{
    const uint16_t *halves = row;
    if (row_is_quantised(format.type))
        decode_codes(format, row, values);
    else if (format.type == ROW_FLOAT32)
        memcpy(values, row, format.stride);
    else
        for (uint32_t i = 0; i < format.dim; i++)
            values[i] =
                format.type == ROW_FLOAT16 ? float16_widen(halves[i]) : bfloat16_widen(halves[i]);
}
