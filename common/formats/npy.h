/* A .npy file, by itself or as a member of an .npz archive. Any thread. */
#ifndef HOTROW_FORMATS_NPY_H
#define HOTROW_FORMATS_NPY_H

#include "common/formats/format.h"

#define NPY_WORD_BYTES 32

struct npy_header {
    char descr[NPY_WORD_BYTES];
    unsigned rank;
    struct array array;  /* the first two extents; an element of 0 bytes is no number */
    struct array stored; /* the same, but for strings: those are rows of characters */
};

/* Needs only the start of the file. */
enum status_code npy_read_header(const struct file *file, struct npy_header *described,
                                 struct status *status);
bool npy_holds_strings(const struct npy_header *header);
/* Adds the strings as words, if the options ask for string keys. */
enum status_code npy_read_keys(const struct file *file, const struct npy_header *header,
                               const struct source_options *options, struct labels *labels,
                               struct status *status);

#endif
