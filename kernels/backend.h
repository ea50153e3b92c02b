/* The one interface to compute, implemented by kernels/cuda and kernels/cpu.
 *
 * Work goes onto streams. A stream belongs to one thread at a time and runs its work in order;
 * different streams run side by side. An operation may return before it has run, but it has read
 * its argument structs by then. Operations return nothing: a stream keeps its first failure, skips
 * the work after it, and reports it from wait() or collect().
 *
 * Kernels reach pinned and device memory alike. Memory calls may come from any thread; they can
 * stall every stream, so they belong to start-up and to changes of tables. */
#ifndef HOTROW_KERNELS_BACKEND_H
#define HOTROW_KERNELS_BACKEND_H

#include "common/base/status.h"
#include "common/base/workers.h"
#include "kernels/cache.h"
#include "kernels/lengths.h"
#include "kernels/lookup.h"
#include "kernels/narrow.h"
#include "kernels/topk.h"

#ifdef __cplusplus
extern "C" {
#endif

struct backend;
struct host_piece_ops;
struct stream;

/* Device memory that grows and shrinks at its end without moving. */
struct region {
    uint8_t *base;
    size_t reserved; /* the most that it can grow to */
    size_t bytes;    /* what it holds now: a multiple of REGION_UNIT */
    void *state;
};

#define REGION_UNIT ((size_t)2 << 20)

struct backend_ops {
    void (*close)(struct backend *backend);

    /* Pinned or device memory, 256-byte aligned, with any content. */
    enum status_code (*alloc)(struct backend *backend, enum memory_kind kind, size_t bytes,
                              void **memory, struct status *status);
    void (*free)(struct backend *backend, enum memory_kind kind, void *memory);
    /* Turns whole pages of host memory into pinned memory, and back. */
    enum status_code (*pin)(struct backend *backend, void *memory, size_t bytes,
                            struct status *status);
    void (*unpin)(struct backend *backend, void *memory);
    enum status_code (*region_open)(struct backend *backend, struct region *region, size_t reserved,
                                    struct status *status);
    /* Keeps what stays; new bytes have any content. Growing stops at the first multiple of
     * REGION_UNIT; shrinking may free less than asked. After a failure the region is as it was. */
    enum status_code (*region_resize)(struct backend *backend, struct region *region, size_t bytes,
                                      struct status *status);
    void (*region_close)(struct backend *backend, struct region *region);
    /* The size of the piece that starts at `offset`, and a descriptor by which another process can
     * map it, which is the caller's to close. NULL where there is no GPU. */
    enum status_code (*region_share)(struct backend *backend, const struct region *region,
                                     size_t offset, size_t *bytes, int *descriptor,
                                     struct status *status);
    /* Zeroed device memory that another process can map by the descriptor, which is the caller's to
     * close. It ends with region_close(). NULL where there is no GPU. */
    enum status_code (*shared_open)(struct backend *backend, size_t bytes, struct region *region,
                                    int *descriptor, struct status *status);

    /* An urgent stream's kernels go before the others' whenever the device can choose. */
    enum status_code (*stream_open)(struct backend *backend, bool urgent, struct stream **stream,
                                    struct status *status);
    void (*stream_close)(struct stream *stream);
    enum status_code (*wait)(struct stream *stream, struct status *status);
    /* Waits, then hands over the first `count` counter sets and clears them. */
    enum status_code (*collect)(struct stream *stream, struct kernel_counters *counter_sets,
                                uint32_t count, struct status *status);
    /* The device's own time from timer_start() to the end of the work that was last waited for. */
    void (*timer_start)(struct stream *stream);
    double (*timer_stop_us)(struct stream *stream);

    /* Between memory of any kinds, MEMORY_HOST included, each side within one allocation. */
    void (*copy)(struct stream *stream, void *to, const void *from, size_t bytes);
    void (*clear)(struct stream *stream, void *memory, size_t bytes);
    void (*copy_rows)(struct stream *stream, const struct row_copy *copy);

    void (*sum_lengths)(struct stream *stream, const struct length_sums *job);
    /* Checks bounds, probes, dequantises, pools and writes. Feature i counts into set i. */
    void (*gather)(struct stream *stream, const struct gather_feature *features, uint32_t count);
    void (*replicate)(struct stream *stream, const struct replicate *replicate);

    const struct cache_ops *cache;

    /* These two may wait for their stream. Their scratch does not grow with queries x rows. */
    size_t (*select_scratch)(const struct backend *backend, const struct select_job *job);
    void (*select)(struct stream *stream, const struct select_job *job);
    size_t (*search_scratch)(const struct backend *backend, const struct search_job *job);
    void (*search)(struct stream *stream, const struct search_job *job);
    /* NULL where there are no narrow copies. It has run to its end when it returns. */
    void (*narrow_rows)(struct stream *stream, const struct narrow_job *job);
};

struct backend {
    const struct backend_ops *ops;
    const struct host_piece_ops *host_pieces; /* see host_pieces.h; NULL where there are none */
    const char *name;                         /* "cuda" or "cpu" */
    bool is_gpu;
    char device[256];
    uint64_t free_bytes; /* device memory that was free at the start; UINT64_MAX on the CPU */
    /* Kernels reach any aligned host memory at full speed, so nothing needs a second copy. */
    bool shares_host_memory;
    bool under_mps;          /* its kernels run beside those of other processes, and not in turns */
    struct workers *workers; /* borrowed */
    uint32_t ordinal;        /* among the GPUs that the process sees */
    uint8_t uuid[16];        /* a GPU's, which is the same in every process */
    /* The next of the devices that were opened together. Each reaches what any of them has pinned,
     * but only its own device memory. */
    struct backend *next;
};

enum backend_choice {
    BACKEND_AUTO,
    BACKEND_CUDA,
    BACKEND_CPU,
};

/* Indexed by choice, and ended by NULL. */
extern const char *const backend_choice_names[];

/* Opens a backend with its kernels loaded. BACKEND_CUDA without a usable GPU is `unavailable`.
 * On success the status's message says which backend was chosen and why. */
enum status_code backend_open(enum backend_choice choice, struct workers *workers,
                              struct backend **backend, struct status *status);

#define DEVICE_LIMIT 16

/* Zero is the first GPU, or the CPU. */
struct device_list {
    bool all;
    uint32_t count;
    uint32_t ordinals[DEVICE_LIMIT];
};

/* The same for several devices, linked by `next`. A GPU that the list names must exist, unless the
 * choice is BACKEND_CPU: then each of several entries is a stand-in, with memory of its own. */
enum status_code backend_open_devices(enum backend_choice choice, const struct device_list *list,
                                      struct workers *workers, struct backend **first,
                                      struct status *status);
/* Takes NULL too. */
void backend_close_devices(struct backend *first);

#ifdef __cplusplus
}
#endif
#endif
