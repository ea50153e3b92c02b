/* A HugeCTR table is a folder of two files without headers: key holds an int64 for each row, and
 * emb_vector its float32 values. The dim follows from their sizes. */
#include <inttypes.h>

#include "common/formats/format.h"

static bool recognise(const char *head, uint64_t file_bytes)
{
    (void)head, (void)file_bytes;
    return true;
}

static enum status_code open_hugectr(const struct file *file, const struct source_options *options,
                                     struct layout *layout, struct status *status)
{
    struct file *keys = &layout->files[PART_IDS];
    if (format_open_beside(options, "key", keys, status) != STATUS_OK)
        return status_prefix(status, "the key file beside emb_vector: ");
    const uint64_t rows = keys->bytes / sizeof(int64_t);
    if (rows == 0 || keys->bytes % sizeof(int64_t) != 0 ||
        file->bytes % (rows * sizeof(float)) != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "key ends at offset %" PRIu64 " and emb_vector at %" PRIu64
                           ", which is not one int64 and one float32 vector for each row",
                           keys->bytes, file->bytes);
    layout->rows = array_of_floats(0, rows, file->bytes / sizeof(float) / rows);
    layout->ids =
        (struct array){{ELEMENT_SIGNED, sizeof(int64_t), false}, .rows = rows, .columns = 1};
    return STATUS_OK;
}

const struct format format_hugectr = {
    .name = "hugectr", .recognise = recognise, .open = open_hugectr};
