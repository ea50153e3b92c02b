/* Where a narrow copy lies: in spare memory of its device, or in spare host memory where kernels
 * share that. Whichever thread finds that kind of memory short takes it away. Nothing here fails.
 *
 * Because of that, whoever holds its mutex asks for no memory, and calls none of these functions
 * but the first two. */
#ifndef HOTROW_STORE_SEARCH_COPY_MEMORY_H
#define HOTROW_STORE_SEARCH_COPY_MEMORY_H

#include "daemon/store/device/spare.h"
#include "daemon/store/host/pages.h"

struct copy_memory {
    struct spare spare;    /* comes first */
    pthread_mutex_t mutex; /* guards the memory, and its owner's view of it */
    /* Called under the mutex once the memory has been taken away. */
    void (*lost)(struct copy_memory *self);
    const struct table *table;
    struct device *device;
    struct pages pages;
    LIST_ENTRY(copy_memory) link;
};

uint8_t *copy_memory_base(const struct copy_memory *memory);
uint64_t copy_memory_bytes(const struct copy_memory *memory);

/* The caller has made the mutex, and set the three fields after it. */
void copy_memory_open(struct copy_memory *memory);
void copy_memory_close(struct copy_memory *memory);

/* Whether a copy of this size could take the place of the present one. */
bool copy_memory_fits(struct copy_memory *memory, uint64_t bytes);
/* Sees to `bytes` of a copy that will take `whole`, if there is room for all of it. It keeps the
 * content, but may move it. */
void copy_memory_reserve(struct copy_memory *memory, uint64_t bytes, uint64_t whole);
/* Frees host memory beyond `bytes`, without moving it. A device's waits for the next reserving. */
void copy_memory_trim(struct copy_memory *memory, uint64_t bytes);
void copy_memory_free(struct copy_memory *memory);

#endif
