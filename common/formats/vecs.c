/* The float32 files of nearest-neighbour benchmarks. fvecs has the dim, as an int32, before each
 * row. fbin has the rows and the dim, as two of them, before all. Neither has a signature, but a
 * small integer is a float32 that no table holds, and that tells the two apart. */
#include <inttypes.h>
#include <string.h>

#include "common/formats/format.h"
#include "protocol/limits.h"

#define LEAST_REAL_BITS 0x08000000 /* about 4e-34 */

static uint32_t word_at(const char *bytes, size_t index)
{
    uint32_t word;
    memcpy(&word, bytes + index * sizeof word, sizeof word);
    return word;
}

static bool is_dim(uint32_t word)
{
    return word >= 1 && word <= LIMIT_DIM;
}

static bool recognise_fbin(const char *head, uint64_t file_bytes)
{
    return file_bytes >= 2 * sizeof(uint32_t) && is_dim(word_at(head, 1));
}

static bool recognise_fvecs(const char *head, uint64_t file_bytes)
{
    return file_bytes >= sizeof(uint32_t) && is_dim(word_at(head, 0));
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

static enum status_code open_fbin(const struct file *file, const struct source_options *options,
                                  struct layout *layout, struct status *status)
{
    (void)options;
    uint32_t shape[2];
    TRY(file_read(file, 0, sizeof shape, shape, status));
    layout->rows = array_of_floats(sizeof shape, shape[0], shape[1]);
    if (shape[0] > 0 && file->bytes >= sizeof shape + shape[1] * sizeof(float))
        TRY(check_reals(file, sizeof shape, shape[1], status));
    return array_check_size(file, &layout->rows, status);
}

static enum status_code decode_row(void *context, struct window *window, uint64_t row,
                                   float *values, struct status *status)
{
    const uint32_t dim = *(const uint32_t *)context;
    const uint64_t offset = window->offset;
    const char *record;
    TRY(window_take(window, (dim + 1) * sizeof(float), &record, status));
    if (word_at(record, 0) != dim)
        return status_fail(status, STATUS_BAD_FILE,
                           "row %" PRIu64 ", at offset %" PRIu64
                           ", has dim %u, but the first has %u",
                           row, offset, word_at(record, 0), dim);
    memcpy(values, record + sizeof dim, dim * sizeof(float));
    return STATUS_OK;
}

static enum status_code read_fvecs(const struct file *file, const struct layout *layout,
                                   struct row_range range, struct status *status)
{
    struct window window = {.file = file,
                            .offset = range.first * (layout->rows.columns + 1) * sizeof(float)};
    return records_read(&window, range, decode_row, &range.format.dim, status);
}

static enum status_code open_fvecs(const struct file *file, const struct source_options *options,
                                   struct layout *layout, struct status *status)
{
    (void)options;
    uint32_t dim;
    TRY(file_read(file, 0, sizeof dim, &dim, status));
    const uint64_t record = ((uint64_t)dim + 1) * sizeof(float);
    if (file->bytes % record != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is cut short: as fvecs of dim %u, the row at offset %" PRIu64
                           " has %" PRIu64 " of its %" PRIu64 " bytes",
                           dim, file->bytes / record * record, file->bytes % record, record);
    layout->rows = array_of_floats(0, file->bytes / record, dim);
    layout->read_rows = read_fvecs;
    return check_reals(file, sizeof dim, dim, status);
}

const struct format format_fbin = {.name = "fbin", .recognise = recognise_fbin, .open = open_fbin};
const struct format format_fvecs = {
    .name = "fvecs", .recognise = recognise_fvecs, .open = open_fvecs};
