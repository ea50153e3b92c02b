/* Each doubling is one copy, which threads share once it is large. Bound by memory bandwidth. */
#include "kernels/cpu/lookup/replicate.h"

#include <string.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/lookup/grain.h"
#include "kernels/span.h"

struct doubling {
    const struct replicate *replicate;
    uint64_t valid;
};

static void copy_prefix(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct doubling *doubling = context;
    const struct replicate *replicate = doubling->replicate;
    const uint64_t stride = replicate->stride;
    const uint64_t run = replicate->row_bytes == stride ? end - begin : 1;
    uint8_t *out = replicate->out;
    for (uint64_t row = begin; row < end; row += run)
        memcpy(out + SPAN_CHECK("out", doubling->valid + row, run, replicate->rows) * stride,
               out + SPAN_CHECK("out", row, run, doubling->valid) * stride,
               run * replicate->row_bytes);
}

void cpu_replicate(struct stream *stream, const struct replicate *replicate)
{
    struct cpu_stream *self = cpu_stream(stream);
    if (self->failure.code != STATUS_OK)
        return;
    struct doubling doubling = {replicate, replicate->period};
    for (uint64_t rows; (rows = replicate_step(replicate, doubling.valid)) > 0;
         doubling.valid += rows)
        workers_run(self->workers, rows, grain_in_rows(self->workers, rows, replicate->row_bytes),
                    copy_prefix, &doubling);
}

void replicate_on_caller(const struct replicate *replicate)
{
    struct doubling doubling = {replicate, replicate->period};
    for (uint64_t rows; (rows = replicate_step(replicate, doubling.valid)) > 0;
         doubling.valid += rows)
        copy_prefix(&doubling, 0, rows, 0);
}
