/* The header of a safetensors file, checked against itself and against the file's size: the
 * tensors cover the bytes after it exactly, with no gap and no overlap. Any thread. */
#ifndef HOTROW_FORMATS_TENSORS_SAFETENSORS_HEADER_H
#define HOTROW_FORMATS_TENSORS_SAFETENSORS_HEADER_H

#include "common/formats/reading/array.h"

#define SAFETENSORS_HEADER_OFFSET 8

struct safetensors_tensor {
    const struct file *file;
    const char *name;
    const char *dtype;
    size_t rank;
    uint64_t bytes;
    struct array array; /* the first two extents; an element of 0 bytes is a dtype of no use here */
    bool is_scale;      /* see float8_scales.h */
};

struct safetensors_header {
    struct safetensors_tensor *tensors; /* in the order of their bytes */
    size_t count;
    struct json_t *json; /* owns the names */
};

/* The header starts as zeros, and must be freed whether or not this succeeds. */
enum status_code safetensors_header_read(const struct file *file, struct safetensors_header *header,
                                         struct status *status);
/* The size of the file that starts so. */
enum status_code safetensors_header_measure(const struct file *start, struct extent *extent,
                                            struct status *status);
void safetensors_header_free(struct safetensors_header *header);

/* NULL if there is no such tensor. */
const struct safetensors_tensor *safetensors_find(const struct safetensors_header *header,
                                                  const char *name);
/* Empty if there is no such key. */
const char *safetensors_metadata(const struct safetensors_header *header, const char *key);

#endif
