#include "common/formats/reading/element.h"

#include <byteswap.h>
#include <math.h>

#include "common/rows/float8.h"

/* One loop for each type, so that no loop has a branch in it. */
#define CONVERT(from_type, convert)                                                                \
    do {                                                                                           \
        for (uint64_t i = 0; i < count; i++)                                                       \
            values[i] = convert(((const from_type *)raw)[i]);                                      \
    } while (0)

#define CONVERT_INTEGERS(prefix, convert)                                                          \
    do {                                                                                           \
        if (element.bytes == 1)                                                                    \
            CONVERT(prefix##8_t, convert);                                                         \
        else if (element.bytes == 2)                                                               \
            CONVERT(prefix##16_t, convert);                                                        \
        else if (element.bytes == 4)                                                               \
            CONVERT(prefix##32_t, convert);                                                        \
        else                                                                                       \
            CONVERT(prefix##64_t, convert);                                                        \
    } while (0)

bool element_is_integer(struct element element)
{
    return element.kind == ELEMENT_SIGNED || element.kind == ELEMENT_UNSIGNED;
}

bool element_is_likely_float(const char *bytes)
{
    float value;
    memcpy(&value, bytes, sizeof value);
    return value == 0 || (fabsf(value) > 1e-14F && fabsf(value) < 1e6F);
}

enum row_type element_row_type(struct element element)
{
    if (element.kind == ELEMENT_BFLOAT)
        return ROW_BFLOAT16;
    if (element.kind == ELEMENT_FLOAT8)
        return ROW_FLOAT8;
    return element.kind == ELEMENT_FLOAT && element.bytes == 2 ? ROW_FLOAT16 : ROW_FLOAT32;
}

bool element_matches(struct element element, enum row_type type)
{
    return !element_is_integer(element) && !element.big_endian && !row_is_quantised(type) &&
           type == element_row_type(element) && element.bytes * 8 == row_element_bits(type);
}

void element_swap(struct element element, void *raw, uint64_t count)
{
    if (!element.big_endian)
        return;
    if (element.bytes == 2) {
        uint16_t *values = raw;
        CONVERT(uint16_t, bswap_16);
    } else if (element.bytes == 4) {
        uint32_t *values = raw;
        CONVERT(uint32_t, bswap_32);
    } else if (element.bytes == 8) {
        uint64_t *values = raw;
        CONVERT(uint64_t, bswap_64);
    }
}

static float widen_float8(uint8_t code)
{
    return float8_is_nan(code) ? NAN : float8_widen(code);
}

static uint64_t narrow_doubles(const double *raw, uint64_t count, float *values)
{
    for (uint64_t i = 0; i < count; i++) {
        values[i] = (float)raw[i];
        if (isinf(values[i]) && isfinite(raw[i]))
            return i;
    }
    return count;
}

uint64_t element_to_floats(struct element element, const void *raw, uint64_t count, float *values)
{
    if (element.kind == ELEMENT_SIGNED)
        CONVERT_INTEGERS(int, (float));
    else if (element.kind == ELEMENT_UNSIGNED)
        CONVERT_INTEGERS(uint, (float));
    else if (element.kind == ELEMENT_BFLOAT)
        CONVERT(uint16_t, bfloat16_widen);
    else if (element.kind == ELEMENT_FLOAT8)
        CONVERT(uint8_t, widen_float8);
    else if (element.bytes == 2)
        CONVERT(uint16_t, float16_widen);
    else if (element.bytes == 4)
        memcpy(values, raw, count * sizeof *values);
    else
        return narrow_doubles(raw, count, values);
    return count;
}

void element_to_integers(struct element element, const void *raw, uint64_t count, uint64_t *values)
{
    if (element.kind == ELEMENT_SIGNED)
        CONVERT_INTEGERS(int, (uint64_t));
    else
        CONVERT_INTEGERS(uint, (uint64_t));
}
