/* How a row of the narrow copy gets its scale, codes and notes, on both backends. narrow.h says
 * what they mean. Any thread; nothing here fails. */
#ifndef HOTROW_KERNELS_NARROW_NOTES_H
#define HOTROW_KERNELS_NARROW_NOTES_H

#include "kernels/narrow.h"
#include "kernels/span.h"

/* A row as it lies along the axis and across it. Zero for a row that has no bound. */
struct narrow_split {
    double norm;
    double along;
    double across;
    float highest; /* of the values across the axis, and 0 */
    float lowest;
};

/* The least bfloat16 under which the codes and the notes fit. */
PORTABLE float narrow_scale_for(struct narrow_format format, const struct narrow_split *split)
{
    const float half = (float)(1U << (format.bits - 1));
    const float for_codes =
        narrow_larger(split->highest / (half - 0.5F), -split->lowest / (half + 0.5F));
    const float least_step =
        narrow_larger((float)fabs(split->along) / (INT16_MAX - 1), (float)(split->norm * 0x1p-30));
    float scale = narrow_larger(narrow_larger(for_codes, least_step / format.unit),
                                (float)NARROW_LEAST_ROW_SCALE);
    uint32_t bits;
    memcpy(&bits, &scale, sizeof bits);
    bits = (bits + UINT16_MAX) >> 16 << 16;
    memcpy(&scale, &bits, sizeof scale);
    return scale;
}

/* As it is stored: with `half` its range added. */
PORTABLE int32_t narrow_code_of(float value, float inverse_scale, int32_t half)
{
    const int32_t code = (int32_t)(value * inverse_scale + ((float)half + 0.5F));
    return code < 2 * half ? code : 2 * half - 1;
}

/* The row's first word. The others follow at every NARROW_TILE_ROWS words. */
PORTABLE uint32_t *narrow_words_of(const struct narrow_copy *copy, uint64_t number)
{
    const uint64_t tile = SPAN_CHECK("narrow rows", number, 1, copy->row_count) / NARROW_TILE_ROWS;
    return (uint32_t *)(copy->tiles + tile * narrow_tile_bytes(copy->format)) +
           number % NARROW_TILE_ROWS;
}

/* `error` is the norm of what the codes lose, or infinite for a row that has no bound. */
PORTABLE void narrow_note(const struct narrow_copy *copy, uint64_t number,
                          const struct narrow_split *split, float scale, double error)
{
    const size_t lane = number % NARROW_TILE_ROWS;
    struct narrow_notes *notes =
        (struct narrow_notes *)(narrow_words_of(copy, number - lane) +
                                (size_t)copy->format.words * NARROW_TILE_ROWS);
    const double step = (double)scale * copy->format.unit;
    uint32_t scale_bits;
    memcpy(&scale_bits, &scale, sizeof scale_bits);
    notes->scale[lane] = (uint16_t)(scale_bits >> 16);
    notes->along[lane] = (int16_t)lrint(split->along / step);
    notes->across[lane] = (uint16_t)lrint(split->across / step);
    notes->error[lane] = isinf(error)       ? NARROW_UNBOUNDED
                         : split->norm == 0 ? NARROW_ZERO
                                            : (uint16_t)(lrint(error / step) + 1);
}

/* The true row for place `at` of the job. */
PORTABLE const uint8_t *narrow_true_row(const struct narrow_job *job, uint64_t at, uint64_t number)
{
    return job->rows + (job->rows_are_listed ? at : number) * job->format.stride;
}

#endif
