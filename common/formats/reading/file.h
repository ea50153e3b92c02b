/* A regular file, read at given offsets. Any thread, and several at once. */
#ifndef HOTROW_FORMATS_READING_FILE_H
#define HOTROW_FORMATS_READING_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "common/base/status.h"

struct file {
    int descriptor;
    uint64_t bytes;
    struct timespec modified;
    bool in_memory; /* made by file_append() */
};

/* The sizes that a header allows its file. */
struct extent {
    uint64_t least;
    uint64_t most;
};

/* `path` starts at `folder`, as in openat(). Anything but a regular file is `bad_file`, at once. */
enum status_code file_open(int folder, const char *path, bool follow_link, struct file *file,
                           struct status *status);
/* Makes a file of a descriptor that the caller has written, as it stands now. */
enum status_code file_adopt(int descriptor, struct file *file, struct status *status);
/* Adds to a file in memory, which starts with a descriptor of -1. */
enum status_code file_append(struct file *file, const void *data, size_t bytes,
                             struct status *status);
/* Frees the memory of bytes that will not be read again, if the file lies in memory. */
void file_forget(const struct file *file, uint64_t offset, uint64_t bytes);
/* Ends the writing of `copy`, which takes the place of `file` if `code` is success. Returns it. */
enum status_code file_replace(struct file *file, struct file *copy, enum status_code code);
enum status_code file_duplicate(const struct file *file, struct file *copy, struct status *status);
void file_close(struct file *file);

/* Reads all the bytes, or fails. */
enum status_code file_read(const struct file *file, uint64_t offset, uint64_t bytes, void *data,
                           struct status *status);

/* Fails if the file was written since it was opened: what was read may then mix two files. */
enum status_code file_check_unchanged(const struct file *file, struct status *status);

/* Changes whenever the file is written, touched or replaced. */
uint64_t file_stamp(const struct file *file, uint64_t seed);

/* Fills `status` from an errno value. */
enum status_code file_fail(int error, struct status *status);

#endif
