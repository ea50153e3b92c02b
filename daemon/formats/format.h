/* What a file format provides: it knows its files, checks their headers and says where the table
 * lies. Each is one file here, and one row of the table in source.c. Any thread. */
#ifndef HOTROW_FORMATS_FORMAT_H
#define HOTROW_FORMATS_FORMAT_H

#include "daemon/formats/array.h"
#include "daemon/formats/source.h"

#define FORMAT_HEAD_BYTES 64
#define LAYOUT_SEALED_TENSORS 4

/* Every array lies within the file. One with no columns is absent. */
struct layout {
    struct array rows;
    struct array ids;
    struct array tags;

    /* Of snapshots only. */
    struct array deleted;
    struct row_format packed; /* if its dim is not 0, `rows` holds the bytes of such rows */
    struct {
        uint64_t checksum;
        size_t count; /* of its tensors; 0 without a checksum */
        uint64_t offsets[LAYOUT_SEALED_TENSORS];
        uint64_t bytes[LAYOUT_SEALED_TENSORS];
    } seal;
};

struct format {
    const char *name;
    bool names_tensors;
    /* `head` is the file's first FORMAT_HEAD_BYTES, with zeros past its end. */
    bool (*recognise)(const char *head);
    enum status_code (*open)(const struct file *file, const struct source_options *options,
                             struct layout *layout, struct status *status);
};

extern const struct format format_npy;
extern const struct format format_safetensors;

#endif
