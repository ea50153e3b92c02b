#include "common/formats/reading/array.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum {
    /* Values converted at a time: few enough to stay in the processor's cache. */
    BLOCK_VALUES = 1 << 16,
    /* A column-major block costs one read a column, so it is taller. */
    COLUMN_BLOCK_VALUES = 1 << 20,
    INTEGER_BLOCK_VALUES = 2048,
};

/* Some rows on their way from the file's type to the table's. */
struct block {
    uint64_t first;
    uint64_t count;
    void *raw;
    float *values; /* in the file's order */
    float *row;    /* one row, gathered from a column-major block */
};

static bool is_transposed(const struct array *array)
{
    return array->column_major && array->rows > 1 && array->columns > 1;
}

/* Reads `count` neighbouring values, from the one at `position` in the file's order. */
static enum status_code read_raw(const struct file *file, const struct array *array,
                                 uint64_t position, uint64_t count, void *raw,
                                 struct status *status)
{
    const uint64_t size = array->element.bytes;
    TRY(file_read(file, array->offset + position * size, count * size, raw, status));
    element_swap(array->element, raw, count);
    return STATUS_OK;
}

enum status_code array_refuse_value(uint64_t row, uint64_t column, double value, enum row_type type,
                                    struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE,
                       "row %" PRIu64 ", column %" PRIu64 " is %g, which %s cannot hold", row,
                       column, value, row_type_names[type]);
}

static enum status_code read_floats(const struct file *file, const struct array *array,
                                    uint64_t position, uint64_t count, void *raw, float *values,
                                    struct status *status)
{
    TRY(read_raw(file, array, position, count, raw, status));
    const uint64_t bad = element_to_floats(array->element, raw, count, values);
    if (bad == count)
        return STATUS_OK;
    const uint64_t at = position + bad;
    const double value = ((const double *)raw)[bad];
    if (is_transposed(array))
        return array_refuse_value(at % array->rows, at / array->rows, value, ROW_FLOAT32, status);
    return array_refuse_value(at / array->columns, at % array->columns, value, ROW_FLOAT32, status);
}

static enum status_code read_block(const struct file *file, const struct array *array,
                                   const struct block *block, struct status *status)
{
    if (!is_transposed(array))
        return read_floats(file, array, block->first * array->columns,
                           block->count * array->columns, block->raw, block->values, status);
    for (uint64_t column = 0; column < array->columns; column++)
        TRY(read_floats(file, array, column * array->rows + block->first, block->count, block->raw,
                        block->values + column * block->count, status));
    return STATUS_OK;
}

static const float *row_of(const struct array *array, const struct block *block, uint64_t row)
{
    if (!is_transposed(array))
        return block->values + row * array->columns;
    for (uint64_t column = 0; column < array->columns; column++)
        block->row[column] = block->values[column * block->count + row];
    return block->row;
}

static enum status_code convert_block(const struct file *file, const struct array *array,
                                      const struct block *block, struct row_format format,
                                      char *rows, struct status *status)
{
    TRY(read_block(file, array, block, status));
    for (uint64_t row = 0; row < block->count; row++) {
        const float *values = row_of(array, block, row);
        const int32_t bad = row_encode(format, values, rows + row * format.stride);
        if (bad >= 0)
            return array_refuse_value(block->first + row, (uint64_t)bad, values[bad], format.type,
                                      status);
    }
    return STATUS_OK;
}

enum status_code array_read_rows(const struct file *file, const struct array *array, uint64_t first,
                                 uint64_t count, struct row_format format, void *rows,
                                 struct status *status)
{
    const bool transposed = is_transposed(array);
    if (count == 0 || (!transposed && element_matches(array->element, format.type)))
        return file_read(file, array->offset + first * format.stride, count * format.stride, rows,
                         status);

    /* An odd height keeps the columns of a block out of each other's cache sets. */
    const uint64_t most = transposed ? COLUMN_BLOCK_VALUES : BLOCK_VALUES;
    const uint64_t height = min_u64(count, most / array->columns | 1);
    struct block block = {
        .raw = calloc(transposed ? height : height * array->columns, array->element.bytes),
        .values = calloc(height * array->columns, sizeof(float)),
        .row = calloc(array->columns, sizeof(float)),
    };
    const bool allocated = block.raw && block.values && block.row;
    enum status_code code = allocated ? STATUS_OK : file_fail(ENOMEM, status);
    for (uint64_t done = 0; allocated && done < count && code == STATUS_OK; done += height) {
        block.first = first + done;
        block.count = min_u64(height, count - done);
        code =
            convert_block(file, array, &block, format, (char *)rows + done * format.stride, status);
    }
    free(block.raw);
    free(block.values);
    free(block.row);
    return code;
}

enum status_code array_read_integers(const struct file *file, const struct array *array,
                                     uint64_t first, uint64_t count, uint64_t *values,
                                     struct status *status)
{
    if (array->element.bytes == sizeof *values)
        return read_raw(file, array, first, count, values, status);
    uint32_t raw[INTEGER_BLOCK_VALUES];
    for (uint64_t done = 0; done < count; done += INTEGER_BLOCK_VALUES) {
        const uint64_t part = min_u64(INTEGER_BLOCK_VALUES, count - done);
        TRY(read_raw(file, array, first + done, part, raw, status));
        element_to_integers(array->element, raw, part, values + done);
    }
    return STATUS_OK;
}

struct extent array_extent(const struct array *array)
{
    uint64_t bytes;
    if (__builtin_mul_overflow(array->rows, array->columns, &bytes) ||
        __builtin_mul_overflow(bytes, array->element.bytes, &bytes) ||
        __builtin_add_overflow(bytes, array->offset, &bytes))
        bytes = UINT64_MAX;
    return (struct extent){bytes, bytes};
}

/* Spare bytes are refused too: they are how a shape that is too small shows. */
enum status_code array_check_size(const struct file *file, const struct array *array,
                                  struct status *status)
{
    const uint64_t present = file->bytes - array->offset;
    const uint64_t needed = array_extent(array).least;
    if (needed == file->bytes)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "it is %s: the header promises %" PRIu64 " x %" PRIu64
                       " values of %u bytes, but %" PRIu64 " bytes follow offset %" PRIu64,
                       needed > file->bytes ? "cut short" : "too long", array->rows, array->columns,
                       array->element.bytes, present, array->offset);
}
