/* Makes the rows of a narrow copy, as kernels/narrow.h describes them. Sums go by GROUP columns
 * side by side, so that the compiler vectorises them. */
#include "kernels/cpu/cpu.h"
#include "kernels/narrow_notes.h"
#include "protocol/limits.h"

enum {
    GROUP = 8,
    PIECE_VALUES = 1 << 16,
};

static double total_of(const double *sums)
{
    double total = 0;
    for (int j = 0; j < GROUP; j++)
        total += sums[j];
    return total;
}

/* Leaves what lies across the axis in the place of the values. False for a row without a bound. */
static bool split_row(const struct narrow_copy *copy, float *restrict values, size_t count,
                      struct narrow_split *split)
{
    const double *axis = copy->axis;
    double products[GROUP] = {0};
    double squares[GROUP] = {0};
    for (size_t i = 0; i < count; i += GROUP) {
#pragma GCC unroll 1
        for (size_t j = 0; j < GROUP; j++) {
            products[j] += axis[i + j] * values[i + j];
            squares[j] += (double)values[i + j] * values[i + j];
        }
    }
    const double along = total_of(products);
    *split = (struct narrow_split){.norm = sqrt(total_of(squares)), .along = along - copy->centre};
    if (!(split->norm <= NARROW_LONGEST))
        return false;

    float highest[GROUP] = {0};
    float lowest[GROUP] = {0};
    memset(squares, 0, sizeof squares);
    for (size_t i = 0; i < count; i += GROUP) {
#pragma GCC unroll 1
        for (size_t j = 0; j < GROUP; j++) {
            const float value = (float)(values[i + j] - along * axis[i + j]);
            values[i + j] = value;
            squares[j] += (double)value * value;
            highest[j] = value > highest[j] ? value : highest[j];
            lowest[j] = value < lowest[j] ? value : lowest[j];
        }
    }
    split->across = sqrt(total_of(squares));
    for (int j = 0; j < GROUP; j++) {
        split->highest = narrow_larger(split->highest, highest[j]);
        split->lowest = -narrow_larger(-split->lowest, -lowest[j]);
    }
    return true;
}

/* Returns the norm of what the codes lose. A code times a bfloat16 is exact. */
static double quantise(const float *restrict values, size_t count, uint32_t bits, float scale,
                       uint8_t *restrict codes)
{
    const int32_t half = 1 << (bits - 1);
    const float inverse = 1 / scale;
    double squares[GROUP] = {0};
    for (size_t i = 0; i < count; i += GROUP) {
#pragma GCC unroll 1
        for (size_t j = 0; j < GROUP; j++) {
            const int32_t code = narrow_code_of(values[i + j], inverse, half);
            const float lost = values[i + j] - (float)(code - half) * scale;
            squares[j] += (double)lost * lost;
            codes[i + j] = (uint8_t)code;
        }
    }
    return sqrt(total_of(squares));
}

static void store_codes(struct narrow_format format, const uint8_t *codes, uint32_t *words)
{
    for (size_t word = 0; word < format.words; word++, codes += 32 / format.bits) {
        uint32_t parts[2] = {0};
        memcpy(parts, codes, sizeof *parts);
        if (format.bits == 4)
            memcpy(parts + 1, codes + sizeof *parts, sizeof *parts);
        words[word * NARROW_TILE_ROWS] = parts[0] | parts[1] << 4;
    }
}

static void encode_row(const struct narrow_job *job, uint64_t number, const uint8_t *row)
{
    const struct narrow_format format = job->copy.format;
    const size_t count = round_up(format.dim, GROUP);
    float values[LIMIT_DIM];
    uint8_t codes[LIMIT_DIM];
    memset(values + count - GROUP, 0, GROUP * sizeof *values);
    row_decode(job->format, row, values);

    struct narrow_split split;
    const bool bounded = split_row(&job->copy, values, count, &split);
    if (!bounded) {
        split = (struct narrow_split){0};
        memset(values, 0, count * sizeof *values);
    }
    const float scale = narrow_scale_for(format, &split);
    const double error = quantise(values, count, format.bits, scale, codes);
    store_codes(format, codes, narrow_words_of(&job->copy, number));
    narrow_note(&job->copy, number, &split, scale, bounded ? error : INFINITY);
}

/* A row's words lie in a cache line each. */
static void prefetch_tile(const struct narrow_copy *copy, uint64_t number)
{
    for (size_t at = 0; number < copy->row_count && at < narrow_tile_bytes(copy->format); at += 64)
        __builtin_prefetch((const uint8_t *)narrow_words_of(copy, number) + at, 1);
}

static void encode_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct narrow_job *job = context;
    for (uint64_t i = begin; i < end; i++) {
        const uint64_t number = job->numbers ? job->numbers[i] : job->first + i;
        if (job->numbers && i + 1 < end)
            prefetch_tile(&job->copy, job->numbers[i + 1]);
        if (number < job->copy.row_count)
            encode_row(job, number, narrow_true_row(job, i, number));
    }
}

void cpu_narrow_rows(struct stream *stream, const struct narrow_job *job)
{
    struct narrow_job shared = *job;
    workers_run(cpu_stream(stream)->workers, job->count,
                round_up(PIECE_VALUES / job->format.dim, NARROW_TILE_ROWS), encode_task, &shared);
}
