/* A sparse table's index from id to row number: the layout of kernels/index.h, about half full at
 * most, and short of a place only for ids that were chosen by its seed. A resident table's GPU
 * index is a copy of it. One thread may change it while no other of the daemon reads it.
 *
 * Attached clients do probe it meanwhile, for keys other than those that come or go, and may read
 * an entry half old and half new. That is safe, because a free entry has the id of padding, which
 * is no key, and because they probe again if `moves` has risen. */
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
    uint64_t first_entry; /* 0, unless `view` has only a copy of one run of entries */
    /* For each bucket, the keys that have passed it to find a place. While there are none, its free
     * entries are INDEX_END, so that an absent id costs one bucket. NULL does without. */
    uint8_t *passed;
    /* Where entries other than those returned have changed; the GPU's copy clears the list. */
    struct entry_range shuffles[HOST_INDEX_SHUFFLES];
    uint32_t shuffle_count;
    _Atomic uint64_t
        *moves; /* rises before and after a key leaves its entry for another; or NULL */
    /* While it `lists_moved`: the entries to which keys have moved. Without memory it stops. */
    bool lists_moved;
    uint64_t *moved;
    uint64_t moved_count;
    bool seed_is_known; /* to clients, which can then choose ids that find no place */
    bool seed_is_spent; /* They have, so the next index gets another. */
};

/* An index for `capacity` keys, holding those of `from`, and shared if that is. */
enum status_code host_index_build(struct host_index *index, const struct host_index *from,
                                  uint64_t capacity, struct backend *backend,
                                  struct status *status);
/* The same entries in other memory. */
enum status_code host_index_copy(struct host_index *index, const struct host_index *from,
                                 struct backend *backend, struct status *status);
/* Frees every entry of one that is new. */
void host_index_clear(struct host_index *index);
/* The keys that it can take where there is no memory for a larger one. */
static inline uint64_t host_index_most_keys(const struct host_index *index)
{
    return index->capacity + index->capacity / 32;
}
uint32_t host_index_buckets(uint64_t capacity);
uint64_t host_index_bytes(uint64_t capacity);

void host_index_forget_moved(struct host_index *index);

/* Whether absent ids, `ids[which[i]]` in this order, would all find a place. */
enum status_code host_index_takes(const struct host_index *index, const uint64_t *ids,
                                  const uint64_t *which, uint64_t count, bool *takes,
                                  struct status *status);

/* Each returns the position of the entry that it changed. Only for the first two is the key absent.
 * The first gives INDEX_NO_PLACE if there is none, and the second must find one. */
#define INDEX_NO_PLACE UINT64_MAX
uint64_t host_index_try_insert(struct host_index *index, uint64_t id, uint64_t row);
uint64_t host_index_insert(struct host_index *index, uint64_t id, uint64_t row);
uint64_t host_index_remove(struct host_index *index, uint64_t id);
uint64_t host_index_renumber(struct host_index *index, uint64_t id, uint64_t row);

#endif
