#include "daemon/store/search_centre.h"

#include "kernels/cpu/interface.h"
#include "kernels/narrow.h"
#include "kernels/score_key.h"
#include "protocol/limits.h"

enum {
    SAMPLED_ROWS = 512,
};

/* False for a deleted row. */
static bool read_sample(const struct centred_rows *rows, uint32_t sample, float *values)
{
    const uint64_t row = mix_u64(sample + 1) % rows->row_count;
    if (rows->deleted && bitmap_get(rows->deleted, row))
        return false;
    row_decode(rows->format, rows->rows + row * rows->format.stride, values);
    return true;
}

/* Gives the samples that have a bound as rank keys, the shortest row first. */
static uint32_t rank_samples(const struct centred_rows *rows, uint64_t *keys, float *values)
{
    uint32_t count = 0;
    for (uint32_t sample = 0; rows->row_count > 0 && sample < SAMPLED_ROWS; sample++) {
        if (!read_sample(rows, sample, values))
            continue;
        double square = 0;
        for (uint32_t i = 0; i < rows->format.dim; i++)
            square += (double)values[i] * values[i];
        if (sqrt(square) <= NARROW_LONGEST)
            keys[count++] = rank_key((float)sqrt(square), sample, false);
    }
    keys_sort(keys, count, keys + SAMPLED_ROWS);
    return count;
}

float search_centre_find(const struct centred_rows *rows, double *axis)
{
    const uint32_t dim = rows->format.dim;
    float values[LIMIT_DIM];
    uint64_t keys[2 * SAMPLED_ROWS];
    uint32_t count = rank_samples(rows, keys, values);
    count -= count / 10;
    for (uint32_t place = 0; place < count; place++) {
        read_sample(rows, rank_key_position(keys[place]), values);
        for (uint32_t i = 0; i < dim; i++)
            axis[i] += values[i];
    }
    double square = 0;
    for (uint32_t i = 0; i < dim; i++)
        square += axis[i] * axis[i];
    if (square == 0) {
        axis[0] = 1;
        return 0;
    }
    for (uint32_t i = 0; i < dim; i++)
        axis[i] /= sqrt(square);
    return (float)(sqrt(square) / count);
}
