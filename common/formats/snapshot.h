/* Snapshots: the safetensors files that the daemon writes, for clients and as its checkpoints.
 * Their metadata lets `load` read back ids, tags, deleted rows and quantised rows as they were.
 * docs/reference/storage.md gives the format. Any thread. */
#ifndef HOTROW_FORMATS_SNAPSHOT_H
#define HOTROW_FORMATS_SNAPSHOT_H

#include "common/formats/format.h"
#include "common/formats/safetensors_header.h"

#define SNAPSHOT_HEADER_BYTES 1024

/* In the order of their bytes. */
enum snapshot_tensor {
    SNAPSHOT_IDS,
    SNAPSHOT_TAGS,
    SNAPSHOT_DELETED,
    SNAPSHOT_ROWS,
    SNAPSHOT_LABELS,
    SNAPSHOT_TENSOR_COUNT,
};

struct snapshot_shape {
    const char *table;
    uint64_t version; /* 0 if it has none yet */
    struct row_format format;
    uint64_t rows;
    uint64_t deleted;
    uint64_t label_bytes;
    bool ids;
    bool tags;
};

/* Where a tensor starts in the file. SNAPSHOT_TENSOR_COUNT gives its end. */
uint64_t snapshot_offset(const struct snapshot_shape *shape, enum snapshot_tensor tensor);
/* Makes the start of a file whose tensors have the checksum `sum`. Returns the whole file's. */
uint64_t snapshot_make_header(const struct snapshot_shape *shape, uint64_t sum,
                              char header[SNAPSHOT_HEADER_BYTES]);

/* For a file whose table, ids and tags have been chosen as in any safetensors file: if it is a
 * snapshot, completes the layout. */
enum status_code snapshot_recognise(const struct safetensors_header *header, struct layout *layout,
                                    struct status *status);
/* Fails unless the file's bytes have the checksum that the layout notes. */
enum status_code snapshot_verify(const struct file *file, const struct layout *layout,
                                 struct workers *workers, struct status *status);

#endif
