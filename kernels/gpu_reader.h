/* A reader: the CUDA side of a view on a GPU, which only libhotrow uses. It maps the daemon's
 * memory, keeps the view's tables where kernels find them, and enqueues gathers. It lies in
 * kernels/cuda/attached/, and without CUDA none ever opens.
 *
 * Any thread may call these, also while some stream is being captured, and each leaves the thread's
 * context as it was. Only gathering, unmapping and the taking of faults may run beside others. */
#ifndef HOTROW_KERNELS_GPU_READER_H
#define HOTROW_KERNELS_GPU_READER_H

#include "common/base/status.h"
#include "kernels/attached_gpu.h"
#include "kernels/bags_fault.h"

#ifdef __cplusplus
extern "C" {
#endif

struct gpu_reader;

/* `device` is CUDA's number for it. The reader takes over the mapping of the notes, even if this
 * fails. Without a driver, or without such a GPU, it is `unavailable`. */
enum status_code gpu_reader_open(int device, uint32_t name_count, struct gpu_notes *notes,
                                 struct gpu_reader **reader, struct status *status);
/* Nothing may be shown or mapped any more. What graphs still need is freed after they are. */
void gpu_reader_close(struct gpu_reader *reader);
const uint8_t *gpu_reader_uuid(const struct gpu_reader *reader);

/* Some of the daemon's memory, where kernels reach it. Zero is none. */
struct gpu_mapping {
    uint8_t *data;
    uint64_t bytes;
    uint64_t mapped_bytes; /* of pieces */
    void *host;            /* unless it consists of pieces */
};

/* Each of these two says what is mapped even if it fails. Pieces come in their order. */
enum status_code gpu_reader_map_pieces(struct gpu_reader *reader, const struct gpu_pieces *pieces,
                                       const int *descriptors, struct gpu_mapping *mapping,
                                       struct status *status);
enum status_code gpu_reader_map_host(struct gpu_reader *reader, void *host, uint64_t bytes,
                                     bool writable, struct gpu_mapping *mapping,
                                     struct status *status);
void gpu_reader_unmap(struct gpu_reader *reader, struct gpu_mapping *mapping);

enum gpu_fault_kind {
    GPU_FAULT_NONE,
    /* Of the view. */
    GPU_FAULT_DISCONNECTED,
    GPU_FAULT_CUT_OFF,
    GPU_FAULT_JAGGED,
    /* Of one feature. */
    GPU_FAULT_NOT_FOUND,
    GPU_FAULT_NOT_ATTACHABLE,
    GPU_FAULT_LACKS_ROWS,
    GPU_FAULT_GENERATION,
    GPU_FAULT_DIM,
    GPU_FAULT_BAGS,
    GPU_FAULT_ID,
};

/* Why a gather has failed. */
struct gpu_fault {
    enum gpu_fault_kind kind;
    uint32_t feature;
    uint32_t name;
    uint32_t position; /* of an id */
    union {
        struct bags_fault bags;
        struct {
            uint64_t given; /* the id, the generation or the dim that the gather had */
            uint64_t found; /* the table's number of ids, its generation or its dim */
        } values;
    };
};

/* What a name means to kernels. */
struct gpu_table {
    enum gpu_fault_kind refusal;
    struct gpu_facts facts;
    uint8_t *parts[GPU_PARTS];
};

/* The addresses are those of the kernels. */
struct gpu_layout {
    const uint32_t *life;
    struct gpu_signals *signals;
    uint32_t column;
    const struct gpu_table *tables; /* in host memory, one for each name */
};

/* Switches the gathers over, those of graphs too, and returns once none uses the layout before.
 * With NULL they fail. After a failure the context is of no more use. */
enum status_code gpu_reader_show(struct gpu_reader *reader, const struct gpu_layout *layout,
                                 struct status *status);

enum gpu_bounds {
    GPU_BOUNDS_ERROR,
    GPU_BOUNDS_WARN,
    GPU_BOUNDS_IGNORE,
};

/* A feature's inputs, or those of a jagged batch, in the GPU's memory. */
struct gpu_inputs {
    struct integers ids;
    struct integers bags; /* their offsets or lengths; none without pooling */
    bool are_lengths;
    const void *weights; /* or NULL */
    enum dtype weights_dtype;
};

struct gpu_feature {
    struct gpu_inputs inputs; /* unless the batch is jagged */
    uint32_t part;            /* if it is */
    uint32_t name;
    struct row_format format; /* that the table has now. Its dim must stay. */
    uint64_t if_generation;   /* or 0 */
    enum pooling pooling;
    uint32_t rows;     /* that it computes */
    uint64_t out_rows; /* more, if it is tiled */
    void *out;
    uint64_t out_stride;
};

struct gpu_gather {
    const struct gpu_feature *features;
    uint32_t feature_count;
    struct gpu_inputs jagged;
    uint32_t parts; /* 0 unless it is jagged */
    enum dtype dtype;
    enum gpu_bounds bounds;
    void *stream;
};

/* Enqueues a gather. With `fault` it also waits for it, and then nobody else hears how it ended. */
enum status_code gpu_reader_gather(struct gpu_reader *reader, const struct gpu_gather *gather,
                                   struct gpu_fault *fault, struct status *status);
/* The first fault of the other gathers since the last call, or GPU_FAULT_NONE. */
struct gpu_fault gpu_reader_take_fault(struct gpu_reader *reader);

#ifdef __cplusplus
}
#endif
#endif
