/* The GPU memory budget, and arrays that are charged to it.
 * Changes need `mutex`; the totals may be read from any thread. The CPU backend keeps the same
 * accounts, so a configuration behaves alike on both. */
#ifndef HOTROW_STORE_DEVICE_BUDGET_H
#define HOTROW_STORE_DEVICE_BUDGET_H

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/store/device/slabs.h"

/* Set aside for the streams, and for the slack between small allocations. */
#define GPU_OVERHEAD (UINT64_C(8) << 20)

struct budget {
    struct backend *backend;
    pthread_mutex_t mutex;
    struct stream *stream; /* for whoever holds the mutex */
    uint64_t limit;
    _Atomic uint64_t used;
    _Atomic uint64_t bookkeeping;
    struct slabs slabs;
};

/* Zero is an empty array. Set the flags before its first resize. */
struct gpu_array {
    void *data;
    uint64_t bytes;
    uint64_t charge;
    struct region region;
    struct slab *slab;  /* in place of a region, if it is small and the backend can share those */
    uint64_t addresses; /* taken for the region from address_space.h */
    bool elastic;       /* it will be resized, which should not take a second copy */
    bool bookkeeping;   /* it holds no rows, and its new bytes are cleared */
    bool unbacked;      /* charged, but kernels read the host's copy */
};

/* What an allocation of this size takes from the device. */
uint64_t gpu_cost(uint64_t bytes);
uint64_t budget_room(const struct budget *budget);

/* The room that resizing needs. */
uint64_t gpu_array_need(const struct gpu_array *array, uint64_t bytes);
/* Keeps the content, but may move it. After a failure the array is as it was. */
enum status_code gpu_array_resize(struct budget *budget, struct gpu_array *array, uint64_t bytes,
                                  struct status *status);
void gpu_array_free(struct budget *budget, struct gpu_array *array);

/* False if resizing leaves the content where it is, so that kernels may go on reading it. */
bool gpu_array_moves(const struct gpu_array *array, uint64_t bytes);
/* Frees what it can beyond `bytes`, without moving it. */
void gpu_array_trim(struct budget *budget, struct gpu_array *array, uint64_t bytes);
/* A second array like `array`, with as much of its content as `kept` says, to take its place. The
 * caller has seen to the room. */
enum status_code gpu_array_duplicate(struct budget *budget, const struct gpu_array *array,
                                     uint64_t kept, uint64_t bytes, struct gpu_array *second,
                                     struct status *status);

/* Copies `count` items that lie side by side to these places in an array, or to its start if
 * `places` is NULL. It needs no mutex. */
void gpu_array_scatter(const struct backend *backend, struct stream *stream,
                       const struct gpu_array *to, const uint64_t *places, const void *from,
                       uint64_t count, uint32_t stride);

/* Fails `out_of_memory`, saying what was needed and what there is. */
enum status_code budget_refuse(const struct budget *budget, uint64_t needed, uint64_t available,
                               struct status *status);

#endif
