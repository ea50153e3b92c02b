/* What the CUDA backend needs of a driver and a card, and the words for what they lack.
 * The backend gathers the facts, and these functions judge them. Any thread; no GPU is needed. */
#ifndef HOTROW_KERNELS_GPU_NEEDS_H
#define HOTROW_KERNELS_GPU_NEEDS_H

#include "common/base/portable.h"
#include "common/base/status.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GPU_LEAST_CAPABILITY 80

/* Versions are CUDA's: 13000 is 13.0. */
struct gpu_driver {
    int version; /* 0 if its library cannot be loaded */
    int runtime_version;
    const char *error;           /* CUDA's words for why it found no GPU */
    const char *visible_devices; /* CUDA_VISIBLE_DEVICES, or NULL */
    bool has_module;             /* the kernel's part of the driver is loaded */
    const char *node;            /* the first device node that cannot be opened, or NULL */
    int node_error;              /* its errno */
};

struct gpu_card {
    const char *name;
    int capability; /* 80, 90, ... */
    bool prohibited;
    bool unified_addressing;
    bool registers_host_memory;
    bool keeps_host_addresses; /* kernels reach registered memory at the host's own address */
    bool virtual_memory;
    bool exports_descriptors;
    size_t granularity;            /* of its virtual memory */
    const char *missing_function;  /* the first of the driver's that is absent, or NULL */
    const char *host_pieces_error; /* why the driver made no host piece, or NULL */
};

/* One kernel: the most that its launches ask for, and what it may have on the card. */
struct gpu_kernel {
    const char *name;
    unsigned threads;
    unsigned thread_limit;
    size_t static_bytes; /* of shared memory */
    size_t dynamic_bytes;
    size_t shared_limit; /* for the two together */
};

/* Fills the last three fields, from the file system under `root`, which is "" for the real one. */
void gpu_driver_inspect(const char *root, struct gpu_driver *driver);
/* For a driver that gave no GPU: fails `unavailable`, with the likeliest cause. */
enum status_code gpu_driver_explain(const struct gpu_driver *driver, struct status *status);

/* Each fails `unavailable`, naming what is lacking. The backend needs only the first and the last.
 */
enum status_code gpu_card_check(const struct gpu_card *card, struct status *status);
enum status_code gpu_card_check_buffers(const struct gpu_card *card, struct status *status);
enum status_code gpu_card_check_host_pieces(const struct gpu_card *card, struct status *status);
enum status_code gpu_kernel_check(const struct gpu_kernel *kernel, struct status *status);

#ifdef __cplusplus
}
#endif
#endif
