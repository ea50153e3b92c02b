/* Snapshots: the safetensors files that the daemon writes, for clients and as its checkpoints.
 * Their metadata lets `load` read back ids, tags, deleted rows and quantised rows as they were.
 * docs/reference/storage.md gives the format. Any thread. */
#ifndef HOTROW_FORMATS_TENSORS_SNAPSHOT_H
#define HOTROW_FORMATS_TENSORS_SNAPSHOT_H

#include "common/formats/format.h"
#include "common/formats/tensors/safetensors_header.h"

#define SNAPSHOT_HEADER_BYTES 1024 /* of a table without attributes and positions */

#define SNAPSHOT_TIME_LIMIT (UINT64_C(1) << 62) /* Write times, in nanoseconds, lie below it. */
#define SNAPSHOT_TIMES_NAME "$written"

enum snapshot_tensor {
    SNAPSHOT_IDS,
    SNAPSHOT_TAGS,
    SNAPSHOT_TIMES,
    SNAPSHOT_DELETED,
    SNAPSHOT_ROWS,
    SNAPSHOT_LABELS,
    SNAPSHOT_ATTRIBUTES, /* From here on, each attribute has one for each of its parts. */
    SNAPSHOT_MOST_TENSORS = SNAPSHOT_ATTRIBUTES + SCHEMA_MOST * VALUES_PARTS,
};

static inline enum snapshot_tensor snapshot_tensor_of(uint32_t attribute, enum attribute_part part)
{
    return SNAPSHOT_ATTRIBUTES + attribute * VALUES_PARTS + part;
}

struct snapshot_shape {
    const char *table;
    uint64_t version; /* 0 if it has none yet */
    struct row_format format;
    uint64_t rows;
    uint64_t deleted;
    uint64_t label_bytes;
    bool without_rows; /* Their tensor has no columns. */
    bool ids;
    bool tags;
    bool times;
    int64_t clock_ahead_ns;      /* of the clock that those go by, from the time of day */
    const struct schema *schema; /* NULL is empty */
    const struct attribute_extent *extents;
    const struct positions *positions; /* NULL is none */
};

/* A tensor's place in the file. Its size is 0 if there is no such tensor. */
struct snapshot_place {
    uint64_t offset;
    uint64_t bytes;
};

uint64_t snapshot_header_bytes(const struct snapshot_shape *shape);
/* Returns the file's size. `places` may be NULL, and else has SNAPSHOT_MOST_TENSORS. */
uint64_t snapshot_lay_out(const struct snapshot_shape *shape, struct snapshot_place *places);
/* Makes the start of a file whose tensors have the checksum `sum`. Returns the whole file's. */
uint64_t snapshot_make_header(const struct snapshot_shape *shape, uint64_t sum, char *header);

bool snapshot_is_one(const struct safetensors_header *header);
/* For a file whose table, ids and tags have been chosen as in any safetensors file: if it is a
 * snapshot, completes the layout. */
enum status_code snapshot_recognise(const struct safetensors_header *header, struct layout *layout,
                                    struct status *status);
/* Fails unless the file's bytes have the checksum that the layout notes. */
enum status_code snapshot_verify(const struct file *file, const struct layout *layout,
                                 struct workers *workers, struct status *status);

#endif
