#include "common/base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 16,
    BLOCK_BYTES = 992,
    CACHE_LINE_BYTES = 64,
};

struct arena_block {
    struct arena_block *older;
    alignas(ALIGNMENT) char data[];
};

static char *add_block(struct arena *arena, size_t bytes)
{
    struct arena_block *block = malloc(sizeof *block + bytes);
    if (!block)
        return NULL;
    block->older = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        return NULL;
    bytes = bytes == 0 ? ALIGNMENT : (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (bytes > arena->left) {
        if (bytes > BLOCK_BYTES / 2)
            return add_block(arena, bytes);
        char *fresh = add_block(arena, BLOCK_BYTES);
        if (!fresh)
            return NULL;
        arena->next = fresh;
        arena->left = BLOCK_BYTES;
    }
    arena->next += bytes;
    arena->left -= bytes;
    return arena->next - bytes;
}

void *arena_zeroed(struct arena *arena, size_t count, size_t size)
{
    void *memory = arena_alloc(arena, count, size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void arena_clear(struct arena *arena)
{
    arena_clear_by(arena, free);
}

void arena_clear_by(struct arena *arena, void (*release)(void *block))
{
    while (arena->blocks) {
        struct arena_block *older = arena->blocks->older;
        release(arena->blocks);
        arena->blocks = older;
    }
    *arena = (struct arena){0};
}

/* Of the block that small allocations come from. */
static char *current_data(const struct arena *arena)
{
    return arena->next ? arena->next + arena->left - BLOCK_BYTES : NULL;
}

void arena_rewind(struct arena *arena)
{
    arena_rewind_by(arena, free);
}

void arena_rewind_by(struct arena *arena, void (*release)(void *block))
{
    char *data = current_data(arena);
    struct arena_block *kept = NULL;
    for (struct arena_block *block = arena->blocks, *older; block; block = older) {
        older = block->older;
        if (block->data == data)
            kept = block;
        else
            release(block);
    }
    if (kept)
        kept->older = NULL;
    *arena = (struct arena){kept, data, kept ? BLOCK_BYTES : 0};
}

void arena_prefetch(const struct arena *arena)
{
    for (const char *at = current_data(arena); at && at < arena->next; at += CACHE_LINE_BYTES)
        __builtin_prefetch(at);
}
