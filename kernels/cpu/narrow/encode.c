/* Makes the rows of a narrow copy, as kernels/narrow.h describes them. Sums go by GROUP columns
 * side by side, so that the compiler vectorises them. */
#include "kernels/cpu/cpu.h"
#include "kernels/span.h"
#include "protocol/limits.h"

enum {
    GROUP = 8,
    PIECE_VALUES = 1 << 16,
};

/* A row as it lies along the axis. What lies across it has taken the place of its values. */
struct split {
    double norm;
    double along;
    double across;
    float highest;
    float lowest;
};

static double total_of(const double *sums)
{
    double total = 0;
    for (int j = 0; j < GROUP; j++)
        total += sums[j];
    return total;
}

/* False for a row that has no bound. */
static bool split_row(const struct narrow_copy *copy, float *restrict values, size_t count,
                      struct split *split)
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
    *split = (struct split){.norm = sqrt(total_of(squares)), .along = along - copy->centre};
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

/* The least bfloat16 under which the codes and the notes fit. */
static float choose_scale(struct narrow_format format, const struct split *split)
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
            int32_t code = (int32_t)(values[i + j] * inverse + ((float)half + 0.5F));
            code = code < 2 * half ? code : 2 * half - 1;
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

static uint8_t *tile_of(const struct narrow_copy *copy, uint64_t number)
{
    return copy->tiles + SPAN_CHECK("narrow rows", number, 1, copy->row_count) / NARROW_TILE_ROWS *
                             narrow_tile_bytes(copy->format);
}

static void encode_row(const struct narrow_job *job, uint64_t number)
{
    const struct narrow_format format = job->copy.format;
    const size_t count = round_up(format.dim, GROUP);
    const size_t lane = number % NARROW_TILE_ROWS;
    uint32_t *words = (uint32_t *)tile_of(&job->copy, number);
    struct narrow_notes *notes =
        (struct narrow_notes *)(words + (size_t)format.words * NARROW_TILE_ROWS);
    float values[LIMIT_DIM];
    uint8_t codes[LIMIT_DIM];
    memset(values + count - GROUP, 0, GROUP * sizeof *values);
    row_decode(job->format, job->rows + number * job->format.stride, values);

    struct split split;
    const bool bounded = split_row(&job->copy, values, count, &split);
    if (!bounded) {
        split = (struct split){0};
        memset(values, 0, count * sizeof *values);
    }
    const float scale = choose_scale(format, &split);
    const double step = (double)scale * format.unit;
    const double error = quantise(values, count, format.bits, scale, codes);
    uint32_t scale_bits;
    memcpy(&scale_bits, &scale, sizeof scale_bits);
    store_codes(format, codes, words + lane);
    notes->scale[lane] = (uint16_t)(scale_bits >> 16);
    notes->along[lane] = (int16_t)lrint(split.along / step);
    notes->across[lane] = (uint16_t)lrint(split.across / step);
    notes->error[lane] = bounded ? (uint16_t)(lrint(error / step) + 1) : NARROW_UNBOUNDED;
}

/* A row's words lie in a cache line each. */
static void prefetch_tile(const struct narrow_copy *copy, uint64_t number)
{
    for (size_t at = 0; number < copy->row_count && at < narrow_tile_bytes(copy->format); at += 64)
        __builtin_prefetch(tile_of(copy, number) + at, 1);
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
            encode_row(job, number);
    }
}

void cpu_narrow_rows(struct stream *stream, const struct narrow_job *job)
{
    struct narrow_job shared = *job;
    workers_run(cpu_stream(stream)->workers, job->count,
                round_up(PIECE_VALUES / job->format.dim, NARROW_TILE_ROWS), encode_task, &shared);
}
