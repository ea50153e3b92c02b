/* What a file format provides: it knows its files, checks their headers and says where the table
 * lies. Each is one file here, and one row of the table in source.c. Any thread. */
#ifndef HOTROW_FORMATS_FORMAT_H
#define HOTROW_FORMATS_FORMAT_H

#include "daemon/formats/array.h"
#include "daemon/formats/source.h"

#define FORMAT_HEAD_BYTES 64

/* Every array lies within the file. One with no columns is absent. */
struct layout {
    struct array rows;
    struct array ids;
    struct array tags;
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
