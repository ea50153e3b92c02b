#include "common/formats/reading/window.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/portable.h"

enum {
    READ_BYTES = 1 << 16, /* few enough to stay in the processor's cache */
};

/* Holds at least `bytes` afterwards. */
static enum status_code fill(struct window *window, size_t bytes, struct status *status)
{
    const uint64_t left = window_at_end(window) ? 0 : window->file->bytes - window->offset;
    if (bytes > left)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is cut short: %zu bytes should follow offset %" PRIu64
                           ", but %" PRIu64 " do",
                           bytes, window->offset, left);
    const size_t wanted = min_u64(left, max_u64(bytes, window->held + READ_BYTES));
    if (!window->buffer || wanted >= window->capacity) {
        char *buffer = realloc(window->buffer, wanted + wanted / 2 + 1);
        if (!buffer)
            return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate %zu bytes", wanted);
        window->buffer = buffer;
        window->capacity = wanted + wanted / 2 + 1;
    }
    if (window->at > 0)
        memmove(window->buffer, window->buffer + window->at, window->held);
    window->at = 0;
    TRY(file_read(window->file, window->offset + window->held, wanted - window->held,
                  window->buffer + window->held, status));
    window->held = wanted;
    window->buffer[wanted] = '\0';
    return STATUS_OK;
}

static const char *advance(struct window *window, size_t bytes)
{
    const char *data = window->buffer + window->at;
    window->at += bytes;
    window->held -= bytes;
    window->offset += bytes;
    return data;
}

enum status_code window_take(struct window *window, size_t bytes, const char **data,
                             struct status *status)
{
    if (window->held < bytes || !window->buffer)
        TRY(fill(window, bytes, status));
    *data = advance(window, bytes);
    return STATUS_OK;
}

void window_return(struct window *window, size_t bytes)
{
    window->at -= bytes;
    window->held += bytes;
    window->offset -= bytes;
}

enum status_code window_take_until(struct window *window, char mark, struct slice *taken,
                                   struct status *status)
{
    if (!window->buffer)
        TRY(fill(window, 0, status));
    for (size_t searched = 0;;) {
        const char *start = window->buffer + window->at;
        const char *found = memchr(start + searched, mark, window->held - searched);
        if (found || window->offset + window->held >= window->file->bytes) {
            *taken = (struct slice){start, found ? found : start + window->held};
            advance(window, slice_length(*taken) + (found != NULL));
            return STATUS_OK;
        }
        searched = window->held;
        if (searched > WINDOW_MOST_LINE_MIB << 20 && !window->any_length)
            return status_fail(status, STATUS_BAD_FILE,
                               "the line at offset %" PRIu64 " is longer than %d MiB",
                               window->offset, WINDOW_MOST_LINE_MIB);
        TRY(fill(window, searched + 1, status));
    }
}

void window_close(struct window *window)
{
    free(window->buffer);
}
