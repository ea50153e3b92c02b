/* Copies rows between two arrays, prefetching those that lie scattered. Bound by memory latency. */
#include <string.h>

#include "common/rows/row_kernels.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/lookup/grain.h"
#include "kernels/span.h"

static const uint8_t *source_row(const struct row_copy *copy, uint64_t at)
{
    const uint8_t *from = copy->from;
    const uint64_t row = copy->from_rows ? SPAN(copy->from_rows, at, copy->count) : at;
    return SPAN_ROW(from, row, copy->from_count, copy->stride);
}

static uint8_t *target_row(const struct row_copy *copy, uint64_t at)
{
    uint8_t *to = copy->to;
    const uint64_t row = copy->to_rows ? SPAN(copy->to_rows, at, copy->count) : at;
    return SPAN_ROW(to, row, copy->to_count, copy->stride);
}

static void copy_piece(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct row_copy *copy = context;
    for (uint64_t ahead = begin; ahead < end + ROWS_AHEAD; ahead++) {
        if (ahead < end && copy->from_rows)
            row_prefetch(source_row(copy, ahead), copy->stride);
        if (ahead < end && copy->to_rows)
            row_prefetch(target_row(copy, ahead), copy->stride);
        if (ahead >= begin + ROWS_AHEAD)
            memcpy(target_row(copy, ahead - ROWS_AHEAD), source_row(copy, ahead - ROWS_AHEAD),
                   copy->stride);
    }
}

void cpu_copy_rows(struct stream *stream, const struct row_copy *copy)
{
    struct cpu_stream *self = cpu_stream(stream);
    struct row_copy shared = *copy;
    if (self->failure.code == STATUS_OK)
        workers_run(self->workers, copy->count,
                    grain_in_rows(self->workers, copy->count, copy->stride), copy_piece, &shared);
}
