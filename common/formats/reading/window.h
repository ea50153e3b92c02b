/* Reads a file forwards through a small buffer. Each window belongs to one thread.
 * What it hands out lasts until its next call, and is followed by a byte that may be read. */
#ifndef HOTROW_FORMATS_READING_WINDOW_H
#define HOTROW_FORMATS_READING_WINDOW_H

#include "common/formats/reading/file.h"

#define WINDOW_MOST_LINE_MIB 4

/* Starts as {.file, .offset}. */
struct window {
    const struct file *file;
    uint64_t offset; /* of the next byte */
    bool any_length; /* of a line */
    char *buffer;
    size_t capacity;
    size_t at;
    size_t held; /* from `at` on */
};

struct slice {
    const char *start;
    const char *end;
};

static inline size_t slice_length(struct slice slice)
{
    return (size_t)(slice.end - slice.start);
}

static inline bool window_at_end(const struct window *window)
{
    return window->offset >= window->file->bytes;
}

/* Fails if the file ends before that many bytes. They lie at any alignment. */
enum status_code window_take(struct window *window, size_t bytes, const char **data,
                             struct status *status);
/* Gives back the end of what was taken last. */
void window_return(struct window *window, size_t bytes);
/* Takes all before the next `mark`, which it passes too; or else the rest of the file, and then a
 * NUL follows. */
enum status_code window_take_until(struct window *window, char mark, struct slice *taken,
                                   struct status *status);
void window_close(struct window *window);

#endif
