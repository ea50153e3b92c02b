/* word2vec's binary files: a line with the rows and the dim, and for each row its word, a space and
 * its float32 values. Some writers put a newline after each row. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/plain.h"
#include "common/formats/format.h"
#include "protocol/limits.h"

enum {
    MOST_COUNT_DIGITS = 12,
    MOST_PHRASE_BYTES = 256, /* after its first space */
    MOST_MEAN_WORD_BYTES = 1024,
    /* Oddness, in powers of two by which a value differs from the usual size. Each byte of a
     * phrase's rest counts one. */
    ODD_VALUE_AT_MOST = 40,
    ODD_TEXT = 24,
    CLEARLY_ODDER = 8,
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

static bool is_text(const char *start, size_t length, const char *controls)
{
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)start[i]) && !(start[i] && strchr(controls, start[i])))
            return false;
    return plain_is_utf8(start, length);
}

static bool is_word(const char *start, size_t length)
{
    return is_text(start, length, "");
}

/* A short row's place may be taken by the rest of a phrase. A line of text ends in a number. */
static bool has_binary_line(const char *start, const char *end)
{
    const char *stop = memchr(start, '\n', (size_t)(end - start));
    stop = stop ? stop : end;
    const size_t length = (size_t)(stop - start);
    const size_t tail = min_u64(length, 4);
    size_t numeric = 0;
    for (const char *at = stop - tail; at < stop; at++)
        numeric += *at && strchr("0123456789+-.,eE \t\r", *at);
    return (tail < 4 || numeric < tail) && !is_text(start, length, "\t\r");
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
    return (odd > 0 && odd * 8 >= length) || has_binary_line(values, end);
}

static enum status_code decode_row(void *context, struct window *window, uint64_t row,
                                   float *values, struct status *status)
{
    const struct layout *layout = context;
    const size_t bytes = layout->rows.columns * sizeof(float);
    const size_t word_bytes = ((const uint64_t *)layout->context)[row] - window->offset;
    const char *data;
    TRY(window_take(window, word_bytes + bytes, &data, status));
    memcpy(values, data + word_bytes, bytes);
    return STATUS_OK;
}

/* The context is the offset of each row's values. */
static enum status_code read_rows(const struct file *file, const struct layout *layout,
                                  struct row_range range, struct status *status)
{
    struct window window = {.file = file,
                            .offset = ((const uint64_t *)layout->context)[range.first]};
    return records_read(&window, range, decode_row, (void *)layout, status);
}

static bool are_likely(const char *values, uint64_t dim)
{
    uint64_t count = 0;
    while (count < dim && element_is_likely_float(values + count * sizeof(float)))
        count++;
    return count == dim;
}

/* What the rows so far have shown. */
struct habits {
    float exponent; /* of a usual value */
    bool newlines;  /* after the rows */
    bool phrases;
    struct optional doubtful; /* the first row that may have one */
};

/* What follows the first space of a row: its values, or more of a phrase. */
struct ahead {
    const char *text;
    size_t spare; /* bytes beyond one row's values */
    uint64_t dim;
    bool is_last;
};

static float exponent_of(const char *bytes, const struct habits *habits)
{
    float value;
    memcpy(&value, bytes, sizeof value);
    return value == 0 ? habits->exponent : logbf(value);
}

/* Whether the next row, or the end of the file, may start so. */
static bool may_follow(struct ahead ahead, size_t skipped, const struct habits *habits)
{
    const char *next = ahead.text + skipped + ahead.dim * sizeof(float);
    size_t left = ahead.spare - skipped;
    const bool has_newline = left > 0 && *next == '\n';
    next += has_newline;
    left -= has_newline;
    if (ahead.is_last)
        return left == 0;
    const char *space = memchr(next, ' ', left);
    return (has_newline || !habits->newlines) &&
           (!space || (space > next && is_word(next, (size_t)(space - next))));
}

/* Of the reading in which the values start after so many bytes. */
static float oddness(struct ahead ahead, size_t skipped, const struct habits *habits)
{
    float sum = may_follow(ahead, skipped, habits) ? 0 : ahead.is_last ? INFINITY : ODD_TEXT;
    sum += (float)skipped + (is_word(ahead.text, skipped) ? 0.0F : ODD_TEXT);
    for (uint64_t i = 0; i < ahead.dim; i++) {
        const float exponent = exponent_of(ahead.text + skipped + i * sizeof(float), habits);
        sum += fminf(fabsf(exponent - habits->exponent), ODD_VALUE_AT_MOST);
    }
    return sum;
}

/* gensim writes a phrase with its spaces, so text may follow the first. Read as values, that gives
 * absurd ones, though in a short row perhaps only odd ones. Returns the bytes of that text, with
 * its space. It is `doubtful` if another reading is nearly as good. */
static size_t rest_of_phrase(struct ahead ahead, const struct habits *habits, bool *doubtful)
{
    const char *text = ahead.text;
    size_t best = 0;
    float least = NAN;
    float second = INFINITY;
    for (size_t at = 0; at < ahead.spare && (unsigned char)text[at] >= ' '; at++) {
        if (text[at] != ' ' || !are_likely(text + at + 1, ahead.dim) ||
            (are_likely(text, ahead.dim) && (at == 0 || !is_word(text, at))))
            continue;
        least = isnan(least) ? oddness(ahead, 0, habits) : least;
        const float own = oddness(ahead, at + 1, habits);
        const bool wins = own + (best == 0 && !habits->phrases ? CLEARLY_ODDER : 0.0F) < least;
        second = fminf(second, wins ? least : own);
        least = wins ? own : least;
        best = wins ? at + 1 : best;
    }
    *doubtful = second < least + CLEARLY_ODDER;
    return best;
}

static void learn(struct habits *habits, uint64_t row, struct ahead ahead, size_t rest)
{
    const char *values = ahead.text + rest;
    if (element_is_likely_float(values))
        habits->exponent +=
            (exponent_of(values, habits) - habits->exponent) / (row < 2 ? 2.0F : 16.0F);
    habits->newlines = rest < ahead.spare && values[ahead.dim * sizeof(float)] == '\n';
    habits->phrases |= rest > 0;
}

static enum status_code index_row(struct window *window, struct layout *layout, uint64_t row,
                                  struct habits *habits, struct status *status)
{
    const uint64_t offset = window->offset;
    const size_t bytes = layout->rows.columns * sizeof(float);
    struct slice word;
    TRY(window_take_until(window, ' ', &word, status));
    const size_t first = window->offset - offset;
    const uint64_t left = window->file->bytes - window->offset;
    const size_t spare = min_u64(MOST_PHRASE_BYTES, left > bytes ? left - bytes : 0);
    window_return(window, first);
    TRY(window_take(window, first + bytes + spare, &word.start, status));
    const struct ahead ahead = {word.start + first, spare, layout->rows.columns,
                                row + 1 == layout->rows.rows};
    bool doubtful;
    const size_t rest = rest_of_phrase(ahead, habits, &doubtful);
    if (doubtful && !habits->doubtful.given)
        habits->doubtful = (struct optional){true, row};
    learn(habits, row, ahead, rest);
    window_return(window, spare - rest);
    ((uint64_t *)layout->context)[row] = offset + first + rest;
    word.end = word.start + first + rest - 1;
    word.start += *word.start == '\n';
    return labels_add(&layout->labels, word, offset, status);
}

static enum status_code index_rows(struct window *window, struct layout *layout,
                                   struct status *status)
{
    struct habits habits = {.exponent = -3};
    for (uint64_t row = 0; row < layout->rows.rows; row++) {
        if (index_row(window, layout, row, &habits, status) != STATUS_OK)
            return status_prefix(status, "row %" PRIu64 ": ", row);
    }
    if (habits.phrases && habits.doubtful.given)
        return status_fail(status, STATUS_BAD_FILE,
                           "row %" PRIu64 ": some words have spaces, and this row is too short to "
                           "show where its word ends; save the file as text, or join the words of "
                           "each phrase with _",
                           habits.doubtful.value);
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

/* The offset is where the rows start, or 0 without a first line. */
static enum status_code read_shape(const struct file *file, struct array *shape,
                                   struct status *status)
{
    char head[2 * MOST_COUNT_DIGITS + 3] = {0};
    *shape = array_of_floats(0, 0, 0);
    TRY(file_read(file, 0, min_u64(sizeof head - 1, file->bytes), head, status));
    const char *first = take_shape(head, &shape->rows, &shape->columns);
    shape->offset = first ? (uint64_t)(first - head) : 0;
    return STATUS_OK;
}

static enum status_code measure(const struct format *format, const struct file *start,
                                struct extent *extent, struct status *status)
{
    (void)format;
    struct array shape;
    TRY(read_shape(start, &shape, status));
    extent->least = array_extent(&shape).least;
    shape.columns += MOST_MEAN_WORD_BYTES / sizeof(float);
    extent->most = array_extent(&shape).most;
    return STATUS_OK;
}

static enum status_code open_binary(const struct file *file, const struct source_options *options,
                                    struct layout *layout, struct status *status)
{
    (void)options;
    struct array shape;
    TRY(read_shape(file, &shape, status));
    const uint64_t rows = shape.rows;
    const uint64_t dim = shape.columns;
    layout->rows = array_of_floats(0, rows, dim);
    if (shape.offset == 0 || rows > file->bytes / (dim * sizeof(float) + 1))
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
    struct window window = {.file = file, .offset = shape.offset};
    const enum status_code code = index_rows(&window, layout, status);
    window_close(&window);
    return code;
}

const struct format format_word2vec_binary = {
    .name = "word2vec_binary", .recognise = recognise, .measure = measure, .open = open_binary};
