#include "common/formats/reading/packed.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/half.h"
#include "protocol/limits.h"

const char *const packing_names[] = {"none",        "torch_int8",  "torch_int4",
                                     "fbgemm_int8", "fbgemm_int4", NULL};

struct unpacking {
    const struct packed_rows *packed;
    uint8_t *row;
};

/* Makes the row that a table of the same type holds, with no loss. */
static enum status_code take_row(const struct packed_rows *packed, struct window *window,
                                 uint8_t *row, struct status *status)
{
    const struct row_format format = packed->format;
    const size_t codes = divide_up((uint64_t)format.dim * row_element_bits(format.type), 8);
    const char *data;
    TRY(window_take(window, packed->bytes, &data, status));
    struct row_scale scale;
    uint16_t halves[2];
    if (packed->half_scale) {
        memcpy(halves, data + packed->scale_at, sizeof halves);
        scale = (struct row_scale){float16_widen(halves[0]), float16_widen(halves[1])};
    } else {
        memcpy(&scale, data + packed->scale_at, sizeof scale);
    }
    memcpy(row, data + packed->codes_at, codes);
    memset(row + codes, 0, format.stride - sizeof scale - codes);
    memcpy(row + format.stride - sizeof scale, &scale, sizeof scale);
    return STATUS_OK;
}

static enum status_code decode_row(void *context, struct window *window, uint64_t row,
                                   float *values, struct status *status)
{
    (void)row;
    const struct unpacking *unpacking = context;
    TRY(take_row(unpacking->packed, window, unpacking->row, status));
    row_decode(unpacking->packed->format, unpacking->row, values);
    return STATUS_OK;
}

static enum status_code convert(const struct packed_rows *packed, struct window *window,
                                struct row_range range, struct status *status)
{
    struct unpacking unpacking = {packed, malloc(packed->format.stride)};
    if (!unpacking.row)
        return file_fail(ENOMEM, status);
    const enum status_code code = records_read(window, range, decode_row, &unpacking, status);
    free(unpacking.row);
    return code;
}

static enum status_code read_rows(const struct file *file, const struct layout *layout,
                                  struct row_range range, struct status *status)
{
    const struct packed_rows *packed = &layout->packed;
    const uint32_t stride = range.format.stride;
    struct window window = {.file = file,
                            .offset = layout->rows.offset + range.first * packed->bytes};
    if (range.format.type != packed->format.type)
        return convert(packed, &window, range, status);
    if (packed->bytes == stride && !packed->half_scale)
        return file_read(file, window.offset, range.count * stride, range.rows, status);
    enum status_code code = STATUS_OK;
    for (uint64_t i = 0; i < range.count && code == STATUS_OK; i++)
        code = take_row(packed, &window, (uint8_t *)range.rows + i * stride, status);
    window_close(&window);
    return code;
}

static void describe(struct packed_rows packed, struct layout *layout)
{
    layout->packed = packed;
    layout->rows.columns = packed.format.dim;
    layout->read_rows = read_rows;
}

void packed_describe_own(struct row_format format, struct layout *layout)
{
    describe((struct packed_rows){format, format.stride, 0,
                                  format.stride - sizeof(struct row_scale), false},
             layout);
}

enum status_code packed_describe(enum packing packing, struct layout *layout, struct status *status)
{
    const struct array *rows = &layout->rows;
    const bool nibbles = packing == PACKING_TORCH_INT4 || packing == PACKING_FBGEMM_INT4;
    const bool scale_first = packing == PACKING_FBGEMM_INT8 || packing == PACKING_FBGEMM_INT4;
    const uint32_t extra = packing == PACKING_TORCH_INT8 ? 2 * sizeof(float) : 2 * sizeof(uint16_t);
    if (layout->read_rows || rows->element.bytes != 1 || rows->column_major ||
        rows->columns <= extra)
        return status_fail(status, STATUS_BAD_FILE,
                           "packing %s needs a row-major matrix of bytes, with over %u in a row",
                           packing_names[packing], extra);
    const uint64_t codes = rows->columns - extra;
    if (codes > LIMIT_DIM)
        return status_fail(status, STATUS_TOO_LARGE,
                           "its rows have %" PRIu64 " bytes of codes, and the limit on dim is %d",
                           codes, LIMIT_DIM);
    describe((struct packed_rows){.format = row_format_of(nibbles ? ROW_INT4 : ROW_INT8,
                                                          (uint32_t)codes << nibbles),
                                  .bytes = (uint32_t)rows->columns,
                                  .codes_at = scale_first ? extra : 0,
                                  .scale_at = scale_first ? 0 : (uint32_t)codes,
                                  .half_scale = packing != PACKING_TORCH_INT8},
             layout);
    return STATUS_OK;
}
