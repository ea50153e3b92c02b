/* The files of nearest-neighbour benchmarks. fvecs and bvecs have the dim, as an int32, before each
 * row. The others have the rows and the dim, as two of them, before all. None has a signature, but
 * a small integer is a float32 that no table holds, and that tells the two layouts apart. Bytes and
 * halves may be anything, so their files go by name. */
#include <inttypes.h>
#include <string.h>

#include "common/formats/format.h"
#include "protocol/limits.h"

#define LEAST_REAL_BITS 0x08000000 /* about 4e-34 */
#define WORD_BYTES sizeof(uint32_t)

static uint32_t word_at(const char *bytes, size_t offset)
{
    uint32_t word;
    memcpy(&word, bytes + offset, sizeof word);
    return word;
}

static bool is_dim(uint32_t word)
{
    return word >= 1 && word <= LIMIT_DIM;
}

static bool recognise_bin(const char *head, uint64_t file_bytes)
{
    return file_bytes >= 2 * WORD_BYTES && is_dim(word_at(head, WORD_BYTES));
}

static bool recognise_vecs(const char *head, uint64_t file_bytes)
{
    return file_bytes >= WORD_BYTES && is_dim(word_at(head, 0));
}

/* The bytes of each value, if such values fill the file; or 0. */
static uint64_t width_of_bin(const char *head, uint64_t file_bytes)
{
    const uint64_t values = (uint64_t)word_at(head, 0) * word_at(head, WORD_BYTES);
    if (!recognise_bin(head, file_bytes) || values == 0 ||
        (file_bytes - 2 * WORD_BYTES) % values != 0)
        return 0;
    const uint64_t width = (file_bytes - 2 * WORD_BYTES) / values;
    return width == 1 || width == 2 || width == 4 ? width : 0;
}

bool vecs_is_whole_fbin(const char *head, uint64_t file_bytes)
{
    return width_of_bin(head, file_bytes) == sizeof(float);
}

/* Whether the first row, which follows its dim at `offset`, starts as one of float32 would. */
static bool starts_with_reals(const char *head, uint64_t file_bytes, size_t offset)
{
    const uint64_t end = min_u64(min_u64(file_bytes, FORMAT_HEAD_BYTES),
                                 offset + word_at(head, offset - WORD_BYTES) * sizeof(float));
    for (size_t at = offset; at + sizeof(float) <= end; at += sizeof(float))
        if (!element_is_likely_float(head + at))
            return false;
    return offset + sizeof(float) <= end;
}

const struct format *vecs_guess(const char *head, uint64_t file_bytes)
{
    const uint64_t dim = word_at(head, 0);
    const bool vecs = recognise_vecs(head, file_bytes);
    if (vecs && dim + 2 * WORD_BYTES <= FORMAT_HEAD_BYTES && word_at(head, WORD_BYTES + dim) == dim)
        return &format_bvecs;
    if (recognise_bin(head, file_bytes) &&
        (width_of_bin(head, file_bytes) || starts_with_reals(head, file_bytes, 2 * WORD_BYTES)))
        return &format_fbin;
    if (vecs && (file_bytes % ((dim + 1) * WORD_BYTES) == 0 ||
                 starts_with_reals(head, file_bytes, WORD_BYTES)))
        return &format_fvecs;
    return NULL;
}

/* The lists of true neighbours come in the same two layouts. */
static enum status_code check_reals(const struct file *file, uint64_t offset, uint64_t dim,
                                    struct status *status)
{
    uint32_t words[64];
    const uint64_t count = min_u64(dim, sizeof words / sizeof *words);
    uint64_t integers = 0;
    TRY(file_read(file, offset, count * sizeof *words, words, status));
    for (uint64_t i = 0; i < count; i++)
        integers += words[i] > 0 && words[i] < LEAST_REAL_BITS;
    if (integers * 2 < count)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "from offset %" PRIu64 " it holds integers, as .ivecs and .ibin files do, "
                       "and not float32",
                       offset);
}

static enum status_code read_shape(const struct format *format, const struct file *file,
                                   struct array *array, struct status *status)
{
    uint32_t shape[2];
    TRY(file_read(file, 0, sizeof shape, shape, status));
    *array = (struct array){format->element, sizeof shape, shape[0], shape[1], false};
    return STATUS_OK;
}

static enum status_code measure_bin(const struct format *format, const struct file *start,
                                    struct extent *extent, struct status *status)
{
    struct array array;
    TRY(read_shape(format, start, &array, status));
    *extent = array_extent(&array);
    return STATUS_OK;
}

static enum status_code open_bin(const struct file *file, const struct source_options *options,
                                 struct layout *layout, struct status *status)
{
    (void)options;
    TRY(read_shape(layout->format, file, &layout->rows, status));
    return array_check_size(file, &layout->rows, status);
}

static enum status_code open_fbin(const struct file *file, const struct source_options *options,
                                  struct layout *layout, struct status *status)
{
    char head[2 * WORD_BYTES];
    TRY(file_read(file, 0, sizeof head, head, status));
    const uint64_t width = width_of_bin(head, file->bytes);
    const uint64_t dim = word_at(head, WORD_BYTES);
    if (width == 1 || width == 2)
        return status_fail(status, STATUS_BAD_FILE,
                           "it has %s for each of its %u x %" PRIu64 " values; set format to %s, "
                           "unless it is an fbin file that is cut short",
                           width == 1 ? "a byte" : "two bytes", word_at(head, 0), dim,
                           width == 1 ? "u8bin or i8bin" : "f16bin");
    if (word_at(head, 0) > 0 && file->bytes >= sizeof head + dim * sizeof(float))
        TRY(check_reals(file, sizeof head, dim, status));
    return open_bin(file, options, layout, status);
}

static uint64_t record_bytes(const struct array *rows)
{
    return WORD_BYTES + rows->columns * rows->element.bytes;
}

static enum status_code decode_row(void *context, struct window *window, uint64_t row,
                                   float *values, struct status *status)
{
    const struct array *rows = context;
    const uint64_t offset = window->offset;
    const char *record;
    TRY(window_take(window, record_bytes(rows), &record, status));
    if (word_at(record, 0) != rows->columns)
        return status_fail(status, STATUS_BAD_FILE,
                           "row %" PRIu64 ", at offset %" PRIu64
                           ", has dim %u, but the first has %" PRIu64,
                           row, offset, word_at(record, 0), rows->columns);
    element_to_floats(rows->element, record + WORD_BYTES, rows->columns, values);
    return STATUS_OK;
}

static enum status_code read_vecs(const struct file *file, const struct layout *layout,
                                  struct row_range range, struct status *status)
{
    struct array rows = layout->rows;
    struct window window = {.file = file, .offset = range.first * record_bytes(&rows)};
    return records_read(&window, range, decode_row, &rows, status);
}

static enum status_code open_vecs(const struct file *file, const struct source_options *options,
                                  struct layout *layout, struct status *status)
{
    (void)options;
    uint32_t dim;
    TRY(file_read(file, 0, sizeof dim, &dim, status));
    layout->rows = (struct array){layout->format->element, .columns = dim};
    const uint64_t record = record_bytes(&layout->rows);
    if (file->bytes % record != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is cut short: as %s of dim %u, the row at offset %" PRIu64
                           " has %" PRIu64 " of its %" PRIu64 " bytes",
                           layout->format->name, dim, file->bytes / record * record,
                           file->bytes % record, record);
    layout->rows.rows = file->bytes / record;
    layout->read_rows = read_vecs;
    return layout->format == &format_fvecs ? check_reals(file, sizeof dim, dim, status) : STATUS_OK;
}

#define BIN_FORMAT(format_name, kind, bytes, opener)                                               \
    {                                                                                              \
        .name = (format_name), .element = {(kind), (bytes), false}, .recognise = recognise_bin,    \
        .measure = measure_bin, .open = (opener)                                                   \
    }

const struct format format_fbin = BIN_FORMAT("fbin", ELEMENT_FLOAT, 4, open_fbin);
const struct format format_f16bin = BIN_FORMAT("f16bin", ELEMENT_FLOAT, 2, open_bin);
const struct format format_u8bin = BIN_FORMAT("u8bin", ELEMENT_UNSIGNED, 1, open_bin);
const struct format format_i8bin = BIN_FORMAT("i8bin", ELEMENT_SIGNED, 1, open_bin);
const struct format format_fvecs = {.name = "fvecs",
                                    .element = {ELEMENT_FLOAT, 4, false},
                                    .recognise = recognise_vecs,
                                    .open = open_vecs};
const struct format format_bvecs = {.name = "bvecs",
                                    .element = {ELEMENT_UNSIGNED, 1, false},
                                    .recognise = recognise_vecs,
                                    .open = open_vecs};
