/* Rows and pooling, written as plainly as possible and apart from the kernels, to check them. */
#ifndef HOTROW_TESTS_REFERENCE_H
#define HOTROW_TESTS_REFERENCE_H

#include "kernels/lookup.h"

float reference_row_value(struct row_format format, const uint8_t *row, uint32_t column);

/* An output element's bits and its value. */
uint32_t reference_narrow(enum dtype dtype, float value);
float reference_widen(enum dtype dtype, uint32_t bits);
uint32_t reference_bits_at(enum dtype dtype, const void *elements, size_t index);

/* One column of one bag, pooled in the float32 order of kernels/lookup.h and also in float64.
 * Zeros are an empty bag. */
struct reference_pool {
    uint32_t count;
    float ordered;
    double exact;
    double magnitude; /* of all terms, which bounds the rounding error */
};

/* `weight` may be NULL. */
void reference_pool_add(struct reference_pool *pool, enum pooling pooling, float value,
                        const float *weight);
/* The bits that a kernel must write. Fails the test if they stray from the float64 result. */
uint32_t reference_pool_bits(const struct reference_pool *pool, enum pooling pooling,
                             enum dtype dtype);

#endif
