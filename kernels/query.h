/* The precision of a query, the same on both backends. Any thread. */
#ifndef HOTROW_KERNELS_QUERY_H
#define HOTROW_KERNELS_QUERY_H

#include <assert.h>
#include <string.h>

#include "common/rows/row.h"

/* Against 16-bit rows an element has as many significant bits as they have, so that tensor cores
 * multiply it exactly. It keeps float32's range: one that is subnormal there, or that rounding to
 * nearest even would make infinite, stays as it is. */
PORTABLE float query_round(enum row_type type, float value)
{
    static_assert(ROW_TYPE_COUNT == 6, "a row type needs the precision of its queries");
    const uint32_t exponent = 0x7f800000U;
    const unsigned dropped = type == ROW_FLOAT16 ? 13 : 16;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t rounded =
        (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped << dropped;
    const bool ordinary =
        (bits & exponent) != 0 && (bits & exponent) != exponent && (rounded & exponent) != exponent;
    if (ordinary && (type == ROW_FLOAT16 || type == ROW_BFLOAT16))
        memcpy(&value, &rounded, sizeof value);
    return value;
}

#endif
