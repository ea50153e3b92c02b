/* Results that hold tensors. Inline data lies at any alignment, so it is copied. */
#include "clients/c/attributes.h"
#include "clients/c/results.h"

#include <string.h>

#include "clients/c/buffers.h"

/* A buffer that the caller has freed since the request leaves the tensor without data. */
static enum status_code point_into_buffer(const struct call *call, uint64_t bytes,
                                          struct hotrow_tensor *tensor, struct status *status)
{
    const struct client_buffer *own = client_buffers_find(call->buffers, tensor->buffer);
    const struct hotrow_buffer *buffer = own ? &own->public : NULL;
    if (!buffer)
        return STATUS_OK;
    if (tensor->offset > buffer->bytes || bytes > buffer->bytes - tensor->offset ||
        tensor->offset % 16 != 0)
        return status_fail(status, STATUS_BAD_REQUEST, " is misaligned, or outside its buffer");
    if (buffer->memory == HOTROW_MEMORY_HOST)
        tensor->data = (const char *)buffer->data + tensor->offset;
    return STATUS_OK;
}

static enum status_code read_tensor(const msgpack_object *value, struct call *call,
                                    struct hotrow_tensor *tensor, struct status *status)
{
    struct tensor view;
    struct place place;
    if (!value)
        return status_fail(status, STATUS_BAD_REQUEST, " is missing");
    TRY(unpack_any_tensor(value, UNPACK_LENIENT, &call->arena, &view, &place, status));
    const uint64_t bytes = tensor_bytes_saturated(&view);
    *tensor = (struct hotrow_tensor){.dtype = (enum hotrow_dtype)view.dtype,
                                     .rank = view.rank,
                                     .shape = {view.shape[0], view.rank == 2 ? view.shape[1] : 0},
                                     .buffer = place.buffer,
                                     .offset = place.offset};
    if (!view.data)
        return point_into_buffer(call, bytes, tensor, status);
    void *data = arena_alloc(&call->arena, bytes, 1);
    if (!data)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " does not fit in memory");
    tensor->data = memcpy(data, view.data, bytes);
    return STATUS_OK;
}

static enum status_code read_version(const msgpack_object *map, uint64_t *version,
                                     struct status *status)
{
    if (client_read_unsigned(unpack_find(map, "version"), version, status) != STATUS_OK)
        return status_prefix(status, ".version");
    return STATUS_OK;
}

static enum status_code find_list(const msgpack_object *map, const char *key,
                                  msgpack_object_array *list, struct status *status)
{
    const msgpack_object *value = unpack_find(map, key);
    if (!value || value->type != MSGPACK_OBJECT_ARRAY)
        return status_fail(status, STATUS_BAD_REQUEST, ".%s must be an array", key);
    *list = value->via.array;
    return STATUS_OK;
}

static enum status_code read_figures(const msgpack_object *map, const char *key, size_t count,
                                     struct arena *arena, const uint64_t **figures,
                                     struct status *status)
{
    msgpack_object_array list;
    TRY(find_list(map, key, &list, status));
    if (list.size != count)
        return status_fail(status, STATUS_BAD_REQUEST, ".%s must have one entry a feature", key);
    uint64_t *numbers = client_result_alloc(arena, count, sizeof *numbers, status);
    if (!numbers)
        return STATUS_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++)
        if (client_read_unsigned(&list.ptr[i], &numbers[i], status) != STATUS_OK)
            return status_prefix(status, ".%s[%zu]", key, i);
    *figures = numbers;
    return STATUS_OK;
}

enum status_code client_decode_lookup(const msgpack_object *map, struct call *call,
                                      struct status *status)
{
    struct arena *arena = &call->arena;
    msgpack_object_array list;
    msgpack_object_array versions;
    TRY(find_list(map, "outputs", &list, status));
    TRY(find_list(map, "versions", &versions, status));
    if (list.size != versions.size && list.size != 1)
        return status_fail(status, STATUS_BAD_REQUEST, ".outputs must have one entry a feature");
    struct hotrow_lookup_result *result = client_result_alloc(arena, 1, sizeof *result, status);
    struct hotrow_tensor *outputs = client_result_alloc(arena, list.size, sizeof *outputs, status);
    if (!result || !outputs)
        return STATUS_OUT_OF_MEMORY;
    for (size_t i = 0; i < list.size; i++) {
        if (read_tensor(&list.ptr[i], call, &outputs[i], status) != STATUS_OK)
            return status_prefix(status, ".outputs[%zu]", i);
        if (outputs[i].rank != 2)
            return status_fail(status, STATUS_BAD_REQUEST, ".outputs[%zu] must have rank 2", i);
    }
    *result = (struct hotrow_lookup_result){
        .outputs = outputs, .output_count = list.size, .feature_count = versions.size};
    call->reply.lookup = result;
    TRY(read_figures(map, "versions", versions.size, arena, &result->versions, status));
    TRY(read_figures(map, "invalid", versions.size, arena, &result->invalid, status));
    return read_figures(map, "missing", versions.size, arena, &result->missing, status);
}

/* One of the three tensors that topk and select both give. */
struct ranking_part {
    const char *key;
    struct hotrow_tensor *tensor;
};

static enum status_code read_ranking(const msgpack_object *map, const struct ranking_part parts[3],
                                     struct call *call, struct status *status)
{
    static const enum hotrow_dtype dtypes[] = {HOTROW_INT64, HOTROW_FLOAT32, HOTROW_INT32};
    const uint64_t *shape = parts[0].tensor->shape;
    for (unsigned i = 0; i < 3; i++) {
        struct hotrow_tensor *tensor = parts[i].tensor;
        if (read_tensor(unpack_find(map, parts[i].key), call, tensor, status) != STATUS_OK)
            return status_prefix(status, ".%s", parts[i].key);
        const bool is_counts = i == 2;
        if (tensor->dtype != dtypes[i] || tensor->rank != (is_counts ? 1U : 2U) ||
            tensor->shape[0] != shape[0] || (!is_counts && tensor->shape[1] != shape[1]))
            return status_fail(status, STATUS_BAD_REQUEST, ".%s has the wrong dtype or shape",
                               parts[i].key);
    }
    /* What lies in a buffer is the caller's to read, and may be another call's by now. */
    const int32_t *counts = parts[2].tensor->buffer ? NULL : parts[2].tensor->data;
    for (size_t i = 0; counts && i < shape[0]; i++)
        if (counts[i] < 0 || (uint64_t)counts[i] > shape[1])
            return status_fail(status, STATUS_BAD_REQUEST, ".counts[%zu] is %d, outside 0 to k", i,
                               counts[i]);
    return STATUS_OK;
}

static bool is_list_of(const msgpack_object *value, uint64_t count)
{
    return value->type == MSGPACK_OBJECT_ARRAY && value->via.array.size == count;
}

/* `names` has room for the list, and stays NULL where that has nil. */
static enum status_code copy_names(msgpack_object_array list, struct arena *arena,
                                   const char **names, struct status *status)
{
    for (size_t i = 0; i < list.size; i++)
        if (list.ptr[i].type != MSGPACK_OBJECT_NIL &&
            client_read_text(&list.ptr[i], arena, &names[i], status) != STATUS_OK)
            return status_prefix(status, ".names[%zu]", i);
    return STATUS_OK;
}

/* The names that go with ids, if there are any: a list, or for a matrix a list of lists. */
static enum status_code read_names(const msgpack_object *map, const struct hotrow_tensor *ids,
                                   struct arena *arena, const char *const **result,
                                   struct status *status)
{
    const msgpack_object *value = unpack_find(map, "names");
    if (!value)
        return STATUS_OK;
    const uint64_t count = ids->rank == 2 ? ids->shape[0] : 1;
    const uint64_t length = ids->shape[ids->rank - 1];
    bool fits = is_list_of(value, ids->shape[0]);
    const msgpack_object *lists = fits && ids->rank == 2 ? value->via.array.ptr : value;
    for (uint64_t i = 0; fits && i < count; i++)
        fits = is_list_of(&lists[i], length);
    if (!fits)
        return status_fail(status, STATUS_BAD_REQUEST, ".names must have the shape of the ids");
    const char **names = client_result_alloc(arena, count * length, sizeof *names, status);
    if (!names)
        return STATUS_OUT_OF_MEMORY;
    for (uint64_t i = 0; i < count; i++)
        TRY(copy_names(lists[i].via.array, arena, names + i * length, status));
    *result = names;
    return STATUS_OK;
}

enum status_code client_decode_topk(const msgpack_object *map, struct call *call,
                                    struct status *status)
{
    struct hotrow_topk_result *result =
        client_result_alloc(&call->arena, 1, sizeof *result, status);
    if (!result)
        return STATUS_OUT_OF_MEMORY;
    call->reply.topk = result;
    const struct ranking_part parts[] = {
        {"ids", &result->ids}, {"scores", &result->scores}, {"counts", &result->counts}};
    TRY(read_ranking(map, parts, call, status));
    TRY(read_names(map, &result->ids, &call->arena, &result->names, status));
    return read_version(map, &result->version, status);
}

enum status_code client_decode_select(const msgpack_object *map, struct call *call,
                                      struct status *status)
{
    struct hotrow_select_result *result =
        client_result_alloc(&call->arena, 1, sizeof *result, status);
    if (!result)
        return STATUS_OUT_OF_MEMORY;
    call->reply.select = result;
    const struct ranking_part parts[] = {
        {"indices", &result->indices}, {"values", &result->values}, {"counts", &result->counts}};
    return read_ranking(map, parts, call, status);
}

static enum status_code read_vector(const msgpack_object *map, const char *key,
                                    enum hotrow_dtype dtype, struct call *call,
                                    struct hotrow_tensor *vector, struct status *status)
{
    if (read_tensor(unpack_find(map, key), call, vector, status) != STATUS_OK)
        return status_prefix(status, ".%s", key);
    if (vector->dtype != dtype || vector->rank != 1 || vector->buffer)
        return status_fail(status, STATUS_BAD_REQUEST, ".%s has the wrong dtype or shape", key);
    return STATUS_OK;
}

enum status_code client_decode_labels(const msgpack_object *map, struct call *call,
                                      struct status *status)
{
    struct hotrow_labels_result *result =
        client_result_alloc(&call->arena, 1, sizeof *result, status);
    if (!result)
        return STATUS_OUT_OF_MEMORY;
    call->reply.labels = result;
    if (client_read_unsigned(unpack_find(map, "generation"), &result->generation, status) !=
        STATUS_OK)
        return status_prefix(status, ".generation");
    if (!unpack_find(map, "names"))
        return read_vector(map, "ids", HOTROW_INT64, call, &result->ids, status);
    msgpack_object_array names;
    TRY(find_list(map, "names", &names, status));
    result->name_count = names.size;
    const struct hotrow_tensor shape = hotrow_vector(HOTROW_INT64, NULL, names.size);
    return read_names(map, &shape, &call->arena, &result->names, status);
}

static enum status_code read_found(const msgpack_object *map, struct arena *arena,
                                   struct hotrow_get_result *result, struct status *status)
{
    msgpack_object_array list;
    TRY(find_list(map, "found", &list, status));
    if (list.size != result->tags.shape[0])
        return status_fail(status, STATUS_BAD_REQUEST, ".found must be as long as the tags");
    bool *found = client_result_alloc(arena, list.size, sizeof *found, status);
    if (!found)
        return STATUS_OUT_OF_MEMORY;
    for (size_t i = 0; i < list.size; i++) {
        if (list.ptr[i].type != MSGPACK_OBJECT_BOOLEAN)
            return status_fail(status, STATUS_BAD_REQUEST, ".found[%zu] must be true or false", i);
        found[i] = list.ptr[i].via.boolean;
    }
    result->found = found;
    result->count = list.size;
    return STATUS_OK;
}

enum status_code client_decode_get(const msgpack_object *map, struct call *call,
                                   struct status *status)
{
    struct hotrow_get_result *result = client_result_alloc(&call->arena, 1, sizeof *result, status);
    if (!result)
        return STATUS_OUT_OF_MEMORY;
    call->reply.get = result;
    TRY(read_vector(map, "tags", HOTROW_UINT64, call, &result->tags, status));
    TRY(read_found(map, &call->arena, result, status));
    if (client_read_attributes(unpack_find(map, "attributes"), &call->arena, result, status) !=
        STATUS_OK)
        return status_prefix(status, ".attributes");
    return read_version(map, &result->version, status);
}

enum status_code client_decode_scan(const msgpack_object *map, struct call *call,
                                    struct status *status)
{
    struct hotrow_scan_result *result =
        client_result_alloc(&call->arena, 1, sizeof *result, status);
    if (!result)
        return STATUS_OUT_OF_MEMORY;
    call->reply.scan = result;
    TRY(read_vector(map, "ids", HOTROW_INT64, call, &result->ids, status));
    TRY(read_names(map, &result->ids, &call->arena, &result->names, status));
    const msgpack_object *cursor = unpack_find(map, "cursor");
    if (cursor && client_read_text(cursor, &call->arena, &result->cursor, status) != STATUS_OK)
        return status_prefix(status, ".cursor");
    return read_version(map, &result->version, status);
}
