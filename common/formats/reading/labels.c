#include "common/formats/reading/labels.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/formats/reading/checksum.h"

#define MOST_LABELS (UINT32_MAX - 1)

enum status_code labels_extend(struct labels *labels, uint64_t bytes, struct status *status)
{
    if (labels->bytes + bytes >= labels->capacity) {
        const uint64_t capacity = labels->bytes + bytes + labels->bytes / 2 + 1;
        char *text = realloc(labels->text, capacity);
        if (!text)
            return file_fail(ENOMEM, status);
        labels->text = text;
        labels->capacity = capacity;
    }
    labels->bytes += bytes;
    return STATUS_OK;
}

enum status_code labels_add(struct labels *labels, struct slice word, uint64_t offset,
                            struct status *status)
{
    const size_t length = slice_length(word);
    if (memchr(word.start, '\0', length))
        return status_fail(status, STATUS_BAD_FILE,
                           "the word at offset %" PRIu64 " holds a NUL byte", offset);
    TRY(labels_extend(labels, length + 1, status));
    memcpy(labels->text + labels->bytes - length - 1, word.start, length);
    labels->text[labels->bytes - 1] = '\0';
    return STATUS_OK;
}

static bool is_word_of(const struct labels *labels, uint64_t row, const char *word, size_t length)
{
    return labels->offsets[row + 1] - labels->offsets[row] == length + 1 &&
           memcmp(labels->text + labels->offsets[row], word, length) == 0;
}

/* The slot that holds the word, or else the empty one where it belongs. */
static uint32_t *slot_of(const struct labels *labels, const char *word, size_t length)
{
    const uint64_t slots = 2 * labels->count;
    uint64_t at = checksum_bytes(word, length, labels->seed) % slots;
    while (labels->slots[at] && !is_word_of(labels, labels->slots[at] - 1, word, length))
        at = at + 1 == slots ? 0 : at + 1;
    return &labels->slots[at];
}

enum status_code labels_index(struct labels *labels, uint64_t rows, struct status *status)
{
    if (rows > MOST_LABELS)
        return status_fail(status, STATUS_TOO_LARGE,
                           "it has %" PRIu64 " words, and the limit is %u", rows, MOST_LABELS);
    labels->offsets = calloc(rows + 1, sizeof *labels->offsets);
    labels->slots = calloc(2 * rows, sizeof *labels->slots);
    if (!labels->offsets || !labels->slots)
        return file_fail(ENOMEM, status);
    labels->count = rows;
    labels->seed = clock_ns(); /* so that no file can choose words that collide */
    uint64_t row = 0;
    for (uint64_t at = 0; row < rows && at < labels->bytes; row++) {
        const size_t length = strnlen(labels->text + at, labels->bytes - at);
        uint32_t *slot = slot_of(labels, labels->text + at, length);
        if (*slot == 0)
            *slot = (uint32_t)row + 1;
        labels->longest = MAX(labels->longest, length);
        at += length + 1;
        labels->offsets[row + 1] = at;
    }
    if (row < rows || labels->offsets[rows] != labels->bytes)
        return status_fail(status, STATUS_BAD_FILE,
                           "its labels are not one word for each of its %" PRIu64 " rows", rows);
    return STATUS_OK;
}

void labels_free(struct labels *labels)
{
    free(labels->text);
    free(labels->offsets);
    free(labels->slots);
    *labels = (struct labels){0};
}

struct slice labels_name(const struct labels *labels, uint64_t id)
{
    if (id >= labels->count)
        return (struct slice){0};
    return (struct slice){labels->text + labels->offsets[id],
                          labels->text + labels->offsets[id + 1] - 1};
}

int64_t labels_find(const struct labels *labels, const char *word, size_t length)
{
    return (int64_t)*slot_of(labels, word, length) - 1;
}

uint64_t labels_memory(const struct labels *labels)
{
    return labels->capacity + labels->count * LABELS_INDEX_BYTES_A_ROW;
}
