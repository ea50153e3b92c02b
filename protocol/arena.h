/* An arena: allocations that are all freed together. One thread at a time. Zero is an empty one. */
#ifndef HOTROW_PROTOCOL_ARENA_H
#define HOTROW_PROTOCOL_ARENA_H

#include <stddef.h>

struct arena {
    struct arena_block *blocks;
    char *next;
    size_t left;
};

/* Room for `count` items, 16-byte aligned and not cleared. NULL only when memory runs out. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
void *arena_zeroed(struct arena *arena, size_t count, size_t size);
void arena_clear(struct arena *arena);

#endif
