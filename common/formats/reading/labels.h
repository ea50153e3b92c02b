/* The words of a table's rows: any bytes but NUL. Zero is an empty list.
 * One thread makes it; once it is indexed it never changes, and any thread may read it. */
#ifndef HOTROW_FORMATS_READING_LABELS_H
#define HOTROW_FORMATS_READING_LABELS_H

#include "common/formats/reading/window.h"

#define LABELS_INDEX_BYTES_A_ROW 16

struct labels {
    char *text; /* in the order of the rows, each followed by a NUL */
    uint64_t bytes;
    uint64_t capacity;

    uint64_t count;   /* 0 until it is indexed */
    uint64_t longest; /* the bytes of a word */
    uint64_t *offsets;
    uint32_t *slots; /* twice `count`; each is a row plus 1, or 0 */
    uint64_t seed;
};

/* Makes `text` longer by `bytes`, which the caller then writes. */
enum status_code labels_extend(struct labels *labels, uint64_t bytes, struct status *status);
/* `offset` is where the word lies in its file, for a message. */
enum status_code labels_add(struct labels *labels, struct slice word, uint64_t offset,
                            struct status *status);
/* Fails unless there is one word for each row. */
enum status_code labels_index(struct labels *labels, uint64_t rows, struct status *status);
void labels_free(struct labels *labels);

/* The rest need the index. Outside the table, the word's start is NULL. */
struct slice labels_name(const struct labels *labels, uint64_t id);
/* The first row with this word, or -1. */
int64_t labels_find(const struct labels *labels, const char *word, size_t length);
uint64_t labels_memory(const struct labels *labels);

#endif
