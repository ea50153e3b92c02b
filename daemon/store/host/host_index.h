/* A sparse table's index from id to row number: the layout of kernels/index.h, about half full at
 * most, and never short of a place for a key. A resident table's GPU index is a copy of it.
 * One thread may change it while no other reads it. */
#ifndef HOTROW_STORE_HOST_HOST_INDEX_H
#define HOTROW_STORE_HOST_HOST_INDEX_H

#include "daemon/store/host/pages.h"

#define HOST_INDEX_TAG 1

#define HOST_INDEX_SHUFFLES 32

struct entry_range {
    uint64_t begin;
    uint64_t end;
};

struct host_index {
    struct index_view view;
    struct pages pages;
    uint64_t capacity;
    /* For each bucket, the keys that have passed it to find a place. While there are none, its free
     * entries are INDEX_END, so that an absent id costs one bucket. NULL does without. */
    uint8_t *passed;
    /* Where entries other than those returned have changed; the GPU's copy clears the list. */
    struct entry_range shuffles[HOST_INDEX_SHUFFLES];
    uint32_t shuffle_count;
};

/* An index for `capacity` keys, holding those of `from`. */
enum status_code host_index_build(struct host_index *index, const struct host_index *from,
                                  uint64_t capacity, struct backend *backend,
                                  struct status *status);
/* The keys that it can take where there is no memory for a larger one. */
static inline uint64_t host_index_most_keys(const struct host_index *index)
{
    return index->capacity + index->capacity / 32;
}
uint64_t host_index_bytes(uint64_t capacity);

/* Each returns the position of the entry that it changed. Only for the first is the key absent. */
uint64_t host_index_insert(struct host_index *index, uint64_t id, uint64_t row);
uint64_t host_index_remove(struct host_index *index, uint64_t id);
uint64_t host_index_renumber(struct host_index *index, uint64_t id, uint64_t row);

#endif
