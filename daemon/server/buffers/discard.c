#include "daemon/server/buffers/discard.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/memory/host_memory.h"

/* glibc maps a block of this size by itself, and keeps a smaller one's pages for the next. */
#define LEAST_BYTES ((size_t)32 << 20)
#define PIECE_BYTES ((size_t)2 << 20)
/* Memory is scarce unless so many more such blocks would fit. */
#define ROOM_FACTOR 8

/* It lies at the start of the block that it describes. */
struct discarded {
    struct discarded *next;
    uint8_t *end; /* of the pages that it still has */
};

static _Thread_local bool deferring;
static _Thread_local struct discarded *blocks;

void discard(void *block)
{
    const size_t bytes = malloc_usable_size(block);
    if (bytes < LEAST_BYTES || !deferring || host_memory_account()->room / ROOM_FACTOR < bytes) {
        free(block);
        return;
    }
    uint8_t *end = (uint8_t *)block + bytes;
    struct discarded *discarded = block;
    *discarded = (struct discarded){blocks, end - (uintptr_t)end % PIECE_BYTES};
    blocks = discarded;
}

static void free_first(void)
{
    struct discarded *first = blocks;
    blocks = first->next;
    free(first);
}

bool discard_step(void)
{
    if (!blocks)
        return false;
    if ((size_t)(blocks->end - (uint8_t *)(blocks + 1)) < 2 * PIECE_BYTES) {
        free_first();
    } else {
        blocks->end -= PIECE_BYTES;
        madvise(blocks->end, PIECE_BYTES, MADV_DONTNEED);
    }
    return true;
}

void discard_begin(void)
{
    deferring = true;
}

void discard_end(void)
{
    deferring = false;
    while (blocks)
        free_first();
}
