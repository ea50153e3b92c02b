/* The forms of a tensor on the wire: {dtype, shape, data}, {dtype, shape, buffer, offset}, and
 * plain arrays of numbers. */
#include <inttypes.h>

#include "protocol/unpack.h"

enum key {
    KEY_DTYPE,
    KEY_SHAPE,
    KEY_DATA,
    KEY_BUFFER,
    KEY_OFFSET,
    KEY_COUNT,
};

static const char *const key_names[KEY_COUNT] = {"dtype", "shape", "data", "buffer", "offset"};

static enum status_code find_keys(msgpack_object_map map, unsigned flags,
                                  const msgpack_object *values[KEY_COUNT], struct status *status)
{
    for (uint32_t i = 0; i < map.size; i++) {
        const msgpack_object_kv *entry = &map.ptr[i];
        if (entry->val.type == MSGPACK_OBJECT_NIL)
            continue;
        unsigned key = 0;
        while (key < KEY_COUNT && !unpack_equals(&entry->key, key_names[key]))
            key++;
        if (key == KEY_COUNT && (flags & UNPACK_LENIENT))
            continue;
        if (key == KEY_COUNT)
            return status_fail(status, STATUS_BAD_REQUEST,
                               " has the unknown key %s; a tensor has dtype, shape and data, or "
                               "buffer and offset in place of data",
                               unpack_describe(&entry->key).text);
        if (values[key])
            return status_fail(status, STATUS_BAD_REQUEST, ".%s is given twice", key_names[key]);
        values[key] = &entry->val;
    }
    const bool placed = values[KEY_BUFFER] || values[KEY_OFFSET];
    if (placed && values[KEY_DATA])
        return status_fail(status, STATUS_BAD_REQUEST,
                           " has data, which excludes buffer and offset");
    const enum key required[] = {KEY_DTYPE, KEY_SHAPE, placed ? KEY_BUFFER : KEY_DATA};
    for (size_t i = 0; i < sizeof required / sizeof *required; i++)
        if (!values[required[i]])
            return status_fail(status, STATUS_BAD_REQUEST, ".%s is required",
                               key_names[required[i]]);
    return STATUS_OK;
}

static enum status_code read_shape(const msgpack_object *shape, struct tensor *tensor,
                                   struct status *status)
{
    if (shape->type != MSGPACK_OBJECT_ARRAY || shape->via.array.size < 1 ||
        shape->via.array.size > 2)
        return unpack_mismatch(shape, "an array of one or two sizes", status);
    tensor->rank = shape->via.array.size;
    for (unsigned i = 0; i < tensor->rank; i++) {
        const msgpack_object *size = &shape->via.array.ptr[i];
        if (size->type != MSGPACK_OBJECT_POSITIVE_INTEGER || size->via.u64 > UINT32_MAX) {
            unpack_mismatch(size, "an integer from 0 to 2^32 - 1", status);
            return status_prefix(status, "[%u]", i);
        }
        tensor->shape[i] = size->via.u64;
    }
    return STATUS_OK;
}

static enum status_code read_data(const msgpack_object *value, struct tensor *tensor,
                                  struct status *status)
{
    if (!unpack_is_text(value)) {
        unpack_mismatch(value, "a bin", status);
        return status_prefix(status, ".data");
    }
    const msgpack_object_str data = unpack_text(value);
    if (tensor_count(tensor) > UINT32_MAX || tensor_bytes(tensor) != data.size)
        return status_fail(status, STATUS_BAD_REQUEST,
                           ".data has %" PRIu32 " bytes, but its shape calls for %" PRIu64
                           " %s values of %zu bytes each",
                           data.size, tensor_count(tensor), dtype_names[tensor->dtype],
                           dtype_size(tensor->dtype));
    tensor->data = (void *)data.ptr;
    return STATUS_OK;
}

static enum status_code read_place(const msgpack_object *values[KEY_COUNT], struct place *place,
                                   struct status *status)
{
    for (unsigned key = KEY_BUFFER; key <= KEY_OFFSET; key++) {
        if (values[key] && values[key]->type != MSGPACK_OBJECT_POSITIVE_INTEGER) {
            unpack_mismatch(values[key], "an integer that is not negative", status);
            return status_prefix(status, ".%s", key_names[key]);
        }
    }
    place->buffer = values[KEY_BUFFER] ? values[KEY_BUFFER]->via.u64 : 0;
    place->offset = values[KEY_OFFSET] ? values[KEY_OFFSET]->via.u64 : 0;
    return STATUS_OK;
}

static enum status_code read_map(msgpack_object_map map, unsigned flags, struct tensor *tensor,
                                 struct place *place, struct status *status)
{
    const msgpack_object *values[KEY_COUNT] = {0};
    TRY(find_keys(map, flags, values, status));
    unsigned dtype;
    if (unpack_choice(values[KEY_DTYPE], dtype_names, &dtype, status) != STATUS_OK)
        return status_prefix(status, ".dtype");
    tensor->dtype = dtype;
    if (read_shape(values[KEY_SHAPE], tensor, status) != STATUS_OK)
        return status_prefix(status, ".shape");
    return values[KEY_DATA] ? read_data(values[KEY_DATA], tensor, status)
                            : read_place(values, place, status);
}

/* Makes the tensor float64 if the row has a float. */
static enum status_code check_row(const msgpack_object *row, uint64_t length, struct tensor *tensor,
                                  struct status *status)
{
    if (row->type != MSGPACK_OBJECT_ARRAY)
        return unpack_mismatch(row, "an array, like the first row", status);
    if (row->via.array.size != length)
        return status_fail(status, STATUS_BAD_REQUEST,
                           " has %" PRIu32 " values, but the first row has %" PRIu64,
                           row->via.array.size, length);
    for (uint64_t i = 0; i < length; i++) {
        const msgpack_object *number = &row->via.array.ptr[i];
        if (number->type == MSGPACK_OBJECT_FLOAT32 || number->type == MSGPACK_OBJECT_FLOAT64) {
            tensor->dtype = DTYPE_FLOAT64;
        } else if (number->type != MSGPACK_OBJECT_POSITIVE_INTEGER &&
                   number->type != MSGPACK_OBJECT_NEGATIVE_INTEGER) {
            unpack_mismatch(number, "a number", status);
            return status_prefix(status, "[%" PRIu64 "]", i);
        }
    }
    return STATUS_OK;
}

static void copy_row(msgpack_object_array row, uint64_t first, const struct tensor *tensor)
{
    int64_t *integers = (int64_t *)tensor->data + first;
    double *reals = (double *)tensor->data + first;
    for (uint32_t i = 0; i < row.size; i++) {
        if (tensor->dtype == DTYPE_INT64)
            integers[i] = row.ptr[i].via.i64;
        else
            unpack_real(&row.ptr[i], &reals[i]);
    }
}

static enum status_code read_plain(const msgpack_object *value, unsigned flags, struct arena *arena,
                                   struct tensor *tensor, struct status *status)
{
    const msgpack_object_array outer = value->via.array;
    const bool nested = outer.size > 0 && outer.ptr[0].type == MSGPACK_OBJECT_ARRAY;
    const msgpack_object *rows = nested ? outer.ptr : value;
    const uint64_t row_count = nested ? outer.size : 1;
    const uint64_t length = rows[0].via.array.size;
    tensor->dtype = flags & UNPACK_REALS ? DTYPE_FLOAT64 : DTYPE_INT64;
    tensor->rank = nested ? 2 : 1;
    tensor->shape[0] = outer.size;
    tensor->shape[1] = nested ? length : 0;
    for (uint64_t i = 0; i < row_count; i++)
        if (check_row(&rows[i], length, tensor, status) != STATUS_OK)
            return nested ? status_prefix(status, "[%" PRIu64 "]", i) : status->code;
    tensor->data = arena_alloc(arena, tensor_count(tensor), dtype_size(tensor->dtype));
    if (!tensor->data)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " needs %" PRIu64 " bytes of memory",
                           tensor_bytes(tensor));
    for (uint64_t i = 0; i < row_count; i++)
        copy_row(rows[i].via.array, i * length, tensor);
    return STATUS_OK;
}

enum status_code unpack_any_tensor(const msgpack_object *value, unsigned flags, struct arena *arena,
                                   struct tensor *tensor, struct place *place,
                                   struct status *status)
{
    *place = (struct place){0};
    *tensor = (struct tensor){.memory = MEMORY_HOST};
    if (value->type == MSGPACK_OBJECT_MAP)
        return read_map(value->via.map, flags, tensor, place, status);
    if (value->type == MSGPACK_OBJECT_ARRAY)
        return read_plain(value, flags, arena, tensor, status);
    return unpack_mismatch(value, "a tensor or an array of numbers", status);
}

enum status_code unpack_tensor(const msgpack_object *value, unsigned flags, struct arena *arena,
                               struct tensor *tensor, struct status *status)
{
    struct place place;
    TRY(unpack_any_tensor(value, flags, arena, tensor, &place, status));
    return tensor->data ? STATUS_OK : status_fail(status, STATUS_BAD_REQUEST, ".data is required");
}
