/* word2vec's binary files: a line with the rows and the dim, and for each row its word, a space and
 * its float32 values. Some writers put a newline after each row. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/format.h"
#include "protocol/limits.h"

enum {
    MOST_COUNT_DIGITS = 12,
};

static const char *take_count(const char *text, char after, uint64_t *count)
{
    const size_t digits = strspn(text, "0123456789");
    *count = strtoull(text, NULL, 10);
    return digits > 0 && digits <= MOST_COUNT_DIGITS && text[digits] == after ? text + digits + 1
                                                                              : NULL;
}

/* Where the first line ends, or NULL if it is not two counts. */
static const char *take_shape(const char *head, uint64_t *rows, uint64_t *dim)
{
    head = take_count(head, ' ', rows);
    return head ? take_count(head, '\n', dim) : NULL;
}

/* The text form starts the same, but there the first word is followed by a line of plain text. */
static bool recognise(const char *head, uint64_t file_bytes)
{
    uint64_t rows;
    uint64_t dim;
    const char *end = head + min_u64(file_bytes, FORMAT_HEAD_BYTES);
    const char *word = take_shape(head, &rows, &dim);
    const char *values = word ? memchr(word, ' ', (size_t)(end - word)) : NULL;
    if (!values)
        return false;
    values++;
    const size_t plain = strspn(values, "0123456789+-.,eE \t\r");
    if (plain > 0 && plain + 1 >= 2 * dim && (values[plain] == '\n' || values + plain == end))
        return false;
    const size_t length = min_u64((uint64_t)(end - values), dim * sizeof(float));
    size_t odd = 0;
    for (size_t i = 0; i < length; i++)
        odd += !isprint((unsigned char)values[i]) && !isspace((unsigned char)values[i]);
    return odd > 0 && odd * 8 >= length;
}

static enum status_code decode_row(void *context, struct window *window, uint64_t row,
                                   float *values, struct status *status)
{
    (void)row;
    const size_t bytes = *(const uint32_t *)context * sizeof(float);
    struct slice word;
    const char *data;
    TRY(window_take_until(window, ' ', &word, status));
    TRY(window_take(window, bytes, &data, status));
    memcpy(values, data, bytes);
    return STATUS_OK;
}

/* The context is the offset of each row. */
static enum status_code read_rows(const struct file *file, const struct layout *layout,
                                  struct row_range range, struct status *status)
{
    struct window window = {.file = file,
                            .offset = ((const uint64_t *)layout->context)[range.first]};
    return records_read(&window, range, decode_row, &range.format.dim, status);
}

static enum status_code index_row(struct window *window, struct layout *layout,
                                  struct status *status)
{
    const uint64_t offset = window->offset;
    struct slice word;
    const char *data;
    TRY(window_take_until(window, ' ', &word, status));
    word.start += *word.start == '\n';
    TRY(labels_add(&layout->labels, word, offset, status));
    return window_take(window, layout->rows.columns * sizeof(float), &data, status);
}

static enum status_code index_rows(struct window *window, struct layout *layout,
                                   struct status *status)
{
    uint64_t *offsets = layout->context;
    for (uint64_t row = 0; row < layout->rows.rows; row++) {
        offsets[row] = window->offset;
        if (index_row(window, layout, status) != STATUS_OK)
            return status_prefix(status, "row %" PRIu64 ": ", row);
    }
    const uint64_t end = window->offset;
    struct slice rest;
    TRY(window_take_until(window, '\n', &rest, status));
    if (slice_length(rest) == 0 && window_at_end(window))
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "it is too long: the %" PRIu64
                       " rows that it promises end at offset %" PRIu64 ", and the file at %" PRIu64,
                       layout->rows.rows, end, window->file->bytes);
}

static enum status_code open_binary(const struct file *file, const struct source_options *options,
                                    struct layout *layout, struct status *status)
{
    (void)options;
    char head[2 * MOST_COUNT_DIGITS + 3] = {0};
    uint64_t rows = 0;
    uint64_t dim = 0;
    TRY(file_read(file, 0, min_u64(sizeof head - 1, file->bytes), head, status));
    const char *first = take_shape(head, &rows, &dim);
    layout->rows = array_of_floats(0, rows, dim);
    if (!first || rows > file->bytes / (dim * sizeof(float) + 1))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is cut short: it promises %" PRIu64 " x %" PRIu64
                           " values, but ends at offset %" PRIu64,
                           rows, dim, file->bytes);
    if (dim > LIMIT_DIM)
        return STATUS_OK; /* The shared check on the shape refuses it. */
    layout->context = calloc(rows + 1, sizeof(uint64_t));
    layout->free_context = free;
    layout->read_rows = read_rows;
    if (!layout->context)
        return file_fail(ENOMEM, status);
    struct window window = {.file = file, .offset = (uint64_t)(first - head)};
    const enum status_code code = index_rows(&window, layout, status);
    window_close(&window);
    return code;
}

const struct format format_word2vec_binary = {
    .name = "word2vec_binary", .recognise = recognise, .open = open_binary};
