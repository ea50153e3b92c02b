/* A HugeCTR table is a folder of two files without headers: key holds an int64 or a uint32 for each
 * row, and emb_vector its float32 values. The dim tells which; without it, they are int64. */
#include <inttypes.h>

#include "common/formats/format.h"

#define SAMPLE_HALVES 512
#define LEAST_HASH (UINT32_C(1) << 30)

static bool recognise(const char *head, uint64_t file_bytes)
{
    (void)head, (void)file_bytes;
    return true;
}

/* Small 32-bit keys all differ. The high halves of 64-bit keys repeat, or else are hashes. */
static enum status_code check_wide(const struct file *keys, struct status *status)
{
    uint32_t halves[SAMPLE_HALVES];
    const size_t count = min_u64(SAMPLE_HALVES, keys->bytes / sizeof *halves);
    TRY(file_read(keys, 0, count * sizeof *halves, halves, status));
    for (size_t i = 0; i < count; i++) {
        if (halves[i] >= LEAST_HASH || (count == 2 && halves[1] == 0))
            return STATUS_OK;
        for (size_t j = 0; j < i; j++)
            if (halves[i] == halves[j])
                return STATUS_OK;
    }
    return status_fail(status, STATUS_BAD_FILE,
                       "its keys may have 32 bits or 64; give dim, which tells");
}

static enum status_code open_hugectr(const struct file *file, const struct source_options *options,
                                     struct layout *layout, struct status *status)
{
    struct file *keys = &layout->files[PART_IDS];
    if (format_open_beside(options, "key", keys, status) != STATUS_OK)
        return status_prefix(status, "the key file beside emb_vector: ");
    const bool narrow = options->dim.value > 0 && file->bytes / options->dim.value == keys->bytes;
    const struct element key = {narrow ? ELEMENT_UNSIGNED : ELEMENT_SIGNED, narrow ? 4 : 8, false};
    const uint64_t rows = keys->bytes / key.bytes;
    if (rows == 0 || keys->bytes % key.bytes != 0 || file->bytes % (rows * sizeof(float)) != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "key ends at offset %" PRIu64 " and emb_vector at %" PRIu64
                           ", which is not one int64 and one float32 vector for each row; for "
                           "32-bit keys, give dim",
                           keys->bytes, file->bytes);
    layout->rows = array_of_floats(0, rows, file->bytes / sizeof(float) / rows);
    layout->ids = (struct array){key, .rows = rows, .columns = 1};
    return options->dim.given ? STATUS_OK : check_wide(keys, status);
}

const struct format format_hugectr = {
    .name = "hugectr", .recognise = recognise, .open = open_hugectr};
