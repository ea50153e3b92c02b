#include "common/formats/reading/checksum.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <xxhash.h>

struct summing {
    const struct file *file;
    uint64_t offset;
    uint8_t *blocks; /* one for each worker */
    _Atomic uint64_t sum;
    _Atomic bool failed;
    struct status *failure;
};

uint64_t checksum_bytes(const void *data, uint64_t bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, bytes, seed);
}

static void sum_block(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct summing *summing = context;
    uint8_t *block = summing->blocks + slot * CHECKSUM_BLOCK_BYTES;
    struct status status;
    for (; begin < end && !summing->failed; begin += CHECKSUM_BLOCK_BYTES) {
        const uint64_t offset = summing->offset + begin;
        const uint64_t bytes = min_u64(end - begin, CHECKSUM_BLOCK_BYTES);
        if (file_read(summing->file, offset, bytes, block, &status) == STATUS_OK)
            summing->sum += checksum_bytes(block, bytes, offset);
        else if (!atomic_exchange(&summing->failed, true))
            *summing->failure = status;
    }
}

enum status_code checksum_add_range(const struct file *file, uint64_t offset, uint64_t bytes,
                                    struct workers *workers, uint64_t *sum, struct status *status)
{
    if (bytes == 0)
        return STATUS_OK;
    const bool one_block = bytes <= CHECKSUM_BLOCK_BYTES;
    const uint64_t room = one_block ? bytes : workers_count(workers) * CHECKSUM_BLOCK_BYTES;
    struct summing summing = {
        .file = file, .offset = offset, .blocks = malloc(room), .failure = status};
    if (!summing.blocks)
        return file_fail(ENOMEM, status);
    if (one_block)
        sum_block(&summing, 0, bytes, 0);
    else
        workers_run(workers, bytes, CHECKSUM_BLOCK_BYTES, sum_block, &summing);
    free(summing.blocks);
    *sum += summing.sum;
    return summing.failed ? status->code : STATUS_OK;
}
