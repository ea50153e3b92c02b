/* An attribute's values as kernels read them, the same on both backends. Any thread. */
#ifndef HOTROW_KERNELS_VALUES_H
#define HOTROW_KERNELS_VALUES_H

#include "kernels/score_key.h"
#include "protocol/schema.h"

#define SET_LENGTH_BITS 24

/* A row has an int64_t, a float that is not NaN, or the uint32_t code of a string or a set. An
 * absent value is 0, which is no code. */
struct value_column {
    enum attribute_type type;
    const void *values;
    const uint8_t *present; /* of numbers: 1 or 0 for each row */
    /* Of sets, by code: where its members start in `members`, shifted left, and then their bytes.
     * They rise, and are int64_t, or the codes of strings. */
    const uint64_t *sets;
    const uint8_t *members;
};

/* A value's key is an integer that is equal for equal values, and for numbers rises with them. */
PORTABLE uint32_t value_key_of_float(float value)
{
    return score_key(value, true);
}

PORTABLE int64_t value_key(const struct value_column *column, uint64_t row)
{
    if (column->type == ATTRIBUTE_INT)
        return ((const int64_t *)column->values)[row];
    if (column->type == ATTRIBUTE_FLOAT)
        return value_key_of_float(((const float *)column->values)[row]);
    return ((const uint32_t *)column->values)[row];
}

PORTABLE bool value_is_present(const struct value_column *column, uint64_t row)
{
    return column->present ? column->present[row] : ((const uint32_t *)column->values)[row] != 0;
}

/* Of an int or a float. */
PORTABLE double value_number(const struct value_column *column, uint64_t row)
{
    return column->type == ATTRIBUTE_INT ? (double)((const int64_t *)column->values)[row]
                                         : (double)((const float *)column->values)[row];
}

#endif
