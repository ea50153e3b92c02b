/* An arena: allocations that are all freed together. One thread at a time. Zero is an empty one. */
#ifndef HOTROW_BASE_ARENA_H
#define HOTROW_BASE_ARENA_H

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
/* Empties it too, but keeps a little memory for the next use. */
void arena_rewind(struct arena *arena);
/* The same two, with another function in place of free(). */
void arena_clear_by(struct arena *arena, void (*release)(void *block));
void arena_rewind_by(struct arena *arena, void (*release)(void *block));
/* Starts to bring the latest small allocations into this core's cache. */
void arena_prefetch(const struct arena *arena);

#endif
