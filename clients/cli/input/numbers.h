/* The one reader of ids, lists and vectors, wherever they come from. It takes numbers as people
 * type and save them, and refuses what could be read in two ways, naming the line and the cause.
 * Any thread. */
#ifndef HOTROW_CLI_INPUT_NUMBERS_H
#define HOTROW_CLI_INPUT_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>

#include "common/base/status.h"

enum numbers_kind {
    NUMBERS_INTEGERS, /* one row or one column; int64, where 2^63 and up keep their bits */
    NUMBERS_REALS,    /* one row or one column; float32 */
    NUMBERS_VECTORS,  /* rows of equal length; float32 */
    NUMBERS_QUERIES,  /* vectors, but for one so small that rounding would lose its direction */
};

static inline bool numbers_are_vectors(enum numbers_kind kind)
{
    return kind == NUMBERS_VECTORS || kind == NUMBERS_QUERIES;
}

struct numbers {
    void *data; /* the caller frees it, after a success */
    size_t count;
    size_t rows;
};

/* `text` is UTF-8, and text[size] is a NUL. */
enum status_code numbers_parse(const char *text, size_t size, enum numbers_kind kind,
                               struct numbers *numbers, struct status *status);

/* `source` is the text itself, "@" and a path, or "-" for standard input. */
enum status_code numbers_read(const char *source, enum numbers_kind kind, struct numbers *numbers,
                              struct status *status);

/* The text of "@" and a path, or of "-", as UTF-8. The caller frees it, after a success. */
enum status_code numbers_read_text(const char *source, char **result, struct status *status);

/* Integers of 4 or 8 bytes with nothing between them, from "@" and a path or from "-". Those of 4
 * bytes are unsigned. */
enum status_code numbers_read_binary(const char *source, size_t width, bool big_endian,
                                     struct numbers *numbers, struct status *status);

#endif
