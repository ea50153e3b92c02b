#include "common/formats/reading/packed.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/rows/float8.h"
#include "protocol/limits.h"

enum {
    LEAST_ALIGNMENT = 8, /* to which rows may be padded; TorchRec's default is 16 */
    MOST_ALIGNMENT = 128,
    SAMPLE_ROWS = 64,
};

const char *const packing_names[] = {"none",        "torch_int8",     "torch_int4", "fbgemm_int8",
                                     "fbgemm_int4", "fbgemm_float16", NULL};

static const struct {
    enum row_type type;
    uint32_t scale_bytes; /* with the bias */
    bool fbgemm;          /* the scale comes first or lies apart, and rows may be padded */
} packings[] = {
    [PACKING_TORCH_INT8] = {ROW_INT8, 8, false},       [PACKING_TORCH_INT4] = {ROW_INT4, 4, false},
    [PACKING_FBGEMM_INT8] = {ROW_INT8, 4, true},       [PACKING_FBGEMM_INT4] = {ROW_INT4, 4, true},
    [PACKING_FBGEMM_FLOAT16] = {ROW_FLOAT16, 0, true},
};

struct unpacking {
    const struct layout *layout;
    struct window apart[2]; /* at the next scale and bias, where those are tensors */
    uint8_t *row;
};

static uint64_t code_bytes(enum row_type type, uint64_t dim)
{
    return divide_up(dim * row_element_bits(type), 8);
}

static float widen(const char *data, bool half)
{
    uint16_t bits;
    float value;
    if (half)
        memcpy(&bits, data, sizeof bits);
    else
        memcpy(&value, data, sizeof value);
    return half ? float16_widen(bits) : value;
}

static enum status_code take_scale(struct unpacking *unpacking, const char *data,
                                   struct row_scale *scale, struct status *status)
{
    const struct packed_rows *packed = &unpacking->layout->packed;
    const size_t bytes = packed->half_scale ? sizeof(uint16_t) : sizeof(float);
    const char *places[2] = {data + packed->scale_at, data + packed->scale_at + bytes};
    for (int i = 0; i < 2 && unpacking->layout->scales[0].columns != 0; i++)
        TRY(window_take(&unpacking->apart[i], bytes, &places[i], status));
    *scale = (struct row_scale){widen(places[0], packed->half_scale),
                                widen(places[1], packed->half_scale)};
    return STATUS_OK;
}

static enum status_code check_scale(struct row_format format, const uint8_t *row, uint64_t number,
                                    struct status *status)
{
    float pair[2];
    memcpy(pair, row + format.stride - sizeof pair, sizeof pair);
    if (isfinite(pair[0]) && isfinite(pair[1]))
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "row %" PRIu64
                       " has scale %g and bias %g, which must be finite; check packing",
                       number, pair[0], pair[1]);
}

static enum status_code end_float8_row(struct unpacking *unpacking, uint64_t number, uint8_t *row,
                                       struct status *status)
{
    const struct layout *layout = unpacking->layout;
    const struct element element = layout->scales[0].element;
    float scale = layout->packed.common_scale;
    if (layout->scales[0].columns != 0) {
        const char *place;
        uint32_t aligned;
        TRY(window_take(&unpacking->apart[0], element.bytes, &place, status));
        element_to_floats(element, memcpy(&aligned, place, element.bytes), 1, &scale);
    }
    if (!isfinite(scale * FLOAT8_LARGEST))
        return status_fail(status, STATUS_BAD_FILE,
                           "row %" PRIu64
                           " has the scale %g, under which its values need not be finite",
                           number, scale);
    for (uint32_t column = 0; column < layout->packed.format.dim; column++)
        if (float8_is_nan(row[column]))
            return array_refuse_value(number, column, NAN, ROW_FLOAT8, status);
    float8_end_row(layout->packed.format, scale, row);
    return STATUS_OK;
}

/* Makes the row that a table of the same type holds, with no loss. */
static enum status_code take_row(struct unpacking *unpacking, struct window *window,
                                 uint64_t number, uint8_t *row, struct status *status)
{
    const struct packed_rows *packed = &unpacking->layout->packed;
    const struct row_format format = packed->format;
    const size_t codes = code_bytes(format.type, format.dim);
    const char *data;
    TRY(window_take(window, packed->bytes, &data, status));
    for (uint32_t at = packed->bytes - packed->padding; at < packed->bytes; at++)
        if (data[at] != 0)
            return status_fail(status, STATUS_BAD_FILE,
                               "row %" PRIu64 " has values past dim %u; check dim and packing",
                               number, format.dim);
    memcpy(row, data + packed->codes_at, codes);
    memset(row + codes, 0, format.stride - codes);
    if (!row_is_quantised(format.type))
        return STATUS_OK;
    if (unpacking->layout->rows.element.kind == ELEMENT_FLOAT8 && !packed->own)
        return end_float8_row(unpacking, number, row, status);
    struct row_scale scale;
    TRY(take_scale(unpacking, data, &scale, status));
    memcpy(row + format.stride - sizeof scale, &scale, sizeof scale);
    return packed->own ? STATUS_OK : check_scale(format, row, number, status);
}

static enum status_code decode_row(void *context, struct window *window, uint64_t row,
                                   float *values, struct status *status)
{
    struct unpacking *unpacking = context;
    TRY(take_row(unpacking, window, row, unpacking->row, status));
    row_decode(unpacking->layout->packed.format, unpacking->row, values);
    return STATUS_OK;
}

static enum status_code unpack(struct unpacking *unpacking, struct window *window,
                               struct row_range range, struct status *status)
{
    const struct row_format format = unpacking->layout->packed.format;
    if (range.format.type != format.type)
        return (unpacking->row = malloc(format.stride))
                   ? records_read(window, range, decode_row, unpacking, status)
                   : file_fail(ENOMEM, status);
    enum status_code code = STATUS_OK;
    for (uint64_t i = 0; i < range.count && code == STATUS_OK; i++)
        code = take_row(unpacking, window, range.first + i,
                        (uint8_t *)range.rows + i * format.stride, status);
    window_close(window);
    return code;
}

static enum status_code read_rows(const struct file *file, const struct layout *layout,
                                  struct row_range range, struct status *status)
{
    const struct packed_rows *packed = &layout->packed;
    struct window window = {.file = file,
                            .offset = layout->rows.offset + range.first * packed->bytes};
    if (packed->own && range.format.type == packed->format.type)
        return file_read(file, window.offset, range.count * packed->bytes, range.rows, status);
    struct unpacking unpacking = {.layout = layout};
    for (int i = 0; i < 2; i++) {
        const struct array *array = &layout->scales[i];
        unpacking.apart[i] = (struct window){
            .file = layout_file(layout, PART_SCALES + i, file),
            .offset = array->offset + range.first * array->columns * array->element.bytes};
    }
    const enum status_code code = unpack(&unpacking, &window, range, status);
    window_close(&unpacking.apart[0]);
    window_close(&unpacking.apart[1]);
    free(unpacking.row);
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
    const uint32_t scale_at =
        row_is_quantised(format.type) ? format.stride - sizeof(struct row_scale) : 0;
    describe((struct packed_rows){format, format.stride, .scale_at = scale_at, .own = true},
             layout);
}

void packed_describe_float8(float common_scale, struct layout *layout)
{
    const uint32_t dim = (uint32_t)layout->rows.columns;
    describe(
        (struct packed_rows){row_format_of(ROW_FLOAT8, dim), dim, .common_scale = common_scale},
        layout);
}

/* Padding is zeros, and no column of real codes is. */
static enum status_code check_unpadded(const struct file *file, const struct array *rows,
                                       struct status *status)
{
    uint8_t last = rows->rows == 0 || rows->columns % LEAST_ALIGNMENT != 0;
    const uint64_t step = divide_up(rows->rows, SAMPLE_ROWS);
    for (uint64_t row = 0; last == 0 && row < rows->rows; row += step)
        TRY(file_read(file, rows->offset + (row + 1) * rows->columns - 1, 1, &last, status));
    if (last != 0)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "its rows of %" PRIu64 " bytes end in zeros, so they may be padded, as "
                       "TorchRec's are; give dim",
                       rows->columns);
}

static bool is_padded_to(uint64_t used, uint64_t bytes)
{
    uint64_t alignment = 1;
    while (alignment < MOST_ALIGNMENT && round_up(used, alignment) < bytes)
        alignment *= 2;
    return round_up(used, alignment) == bytes;
}

enum status_code packed_describe(const struct file *file, enum packing packing, uint64_t dim,
                                 struct layout *layout, struct status *status)
{
    const struct array *rows = &layout->rows;
    const struct array *scales = &layout->scales[0];
    const enum row_type type = packings[packing].type;
    const bool fbgemm = packings[packing].fbgemm;
    const bool apart = scales->columns != 0;
    const uint32_t extra = apart ? 0 : packings[packing].scale_bytes;
    if (layout->read_rows || !element_is_integer(rows->element) || rows->element.bytes != 1 ||
        rows->column_major || rows->columns <= extra)
        return status_fail(status, STATUS_BAD_FILE,
                           "packing %s needs a row-major matrix of bytes, with over %u in a row",
                           packing_names[packing], extra);
    if (apart && !(fbgemm && row_is_quantised(type)))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "its scales lie apart, so packing is fbgemm_int8 or fbgemm_int4");
    if (dim == 0 && fbgemm && !apart)
        TRY(check_unpadded(file, rows, status));
    dim = dim ? dim : (rows->columns - extra) * 8 / row_element_bits(type);
    if (dim > LIMIT_DIM || rows->columns > UINT32_MAX)
        return status_fail(status, STATUS_TOO_LARGE,
                           "its rows have %" PRIu64 " bytes, and the limit on dim is %d",
                           rows->columns, LIMIT_DIM);
    const uint64_t used = code_bytes(type, dim) + extra;
    if (dim == 0 || (fbgemm ? !is_padded_to(used, rows->columns) : used != rows->columns))
        return status_fail(status, STATUS_BAD_FILE,
                           "its rows have %" PRIu64 " bytes, but %s of dim %" PRIu64
                           " needs %" PRIu64,
                           rows->columns, packing_names[packing], dim, used);
    describe((struct packed_rows){.format = row_format_of(type, (uint32_t)dim),
                                  .bytes = (uint32_t)rows->columns,
                                  .codes_at = fbgemm ? extra : 0,
                                  .scale_at = fbgemm ? 0 : (uint32_t)used - extra,
                                  .padding = (uint32_t)(rows->columns - used),
                                  .half_scale = (apart ? 2 * scales->columns * scales->element.bytes
                                                       : extra) == 4},
             layout);
    return STATUS_OK;
}
