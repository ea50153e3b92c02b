#include "clients/c/attributes.h"

#include <string.h>

#include "clients/c/arguments.h"
#include "clients/c/results.h"
#include "clients/c/tensor.h"
#include "protocol/schema.h"

enum status_code client_pack_schema(struct pack *pack, const char *text, struct status *status)
{
    struct schema schema;
    if (schema_parse(text, &schema, status) != STATUS_OK)
        return status_prefix(status, ": ");
    pack_schema(pack, &schema);
    return STATUS_OK;
}

static void pack_element(struct pack *pack, const struct hotrow_tensor *values, uint64_t at)
{
    if (values->dtype == HOTROW_STRING) {
        const char *text = ((const char *const *)values->data)[at];
        if (text)
            pack_string(pack, text, strlen(text));
        else
            pack_nil(pack);
        return;
    }
    const struct tensor view = client_tensor_view(values);
    if (view.dtype == DTYPE_UINT64)
        pack_unsigned(pack, (uint64_t)tensor_integer(&view, at));
    else if (dtype_is_integer(view.dtype))
        pack_signed(pack, tensor_integer(&view, at));
    else
        pack_real(pack, tensor_real(&view, at));
}

static enum status_code check_listed(const struct hotrow_attribute *attribute,
                                     struct status *status)
{
    const struct hotrow_tensor *values = &attribute->values;
    if (values->rank != 1 || values->buffer || (values->shape[0] > 0 && !values->data) ||
        (values->dtype != HOTROW_STRING && (unsigned)values->dtype >= DTYPE_COUNT))
        return status_fail(
            status, STATUS_BAD_REQUEST,
            " has present or offsets, so it must be a vector with data, in no buffer");
    for (uint64_t i = 0; attribute->offsets && i < attribute->set_count; i++)
        if (attribute->offsets[i] > attribute->offsets[i + 1] ||
            attribute->offsets[i + 1] > values->shape[0])
            return status_fail(status, STATUS_BAD_REQUEST,
                               " has offsets that fall, or lead past its end");
    return STATUS_OK;
}

static enum status_code pack_values(struct pack *pack, const struct hotrow_attribute *attribute,
                                    struct status *status)
{
    const uint64_t *offsets = attribute->offsets;
    if (!attribute->present && !offsets)
        return client_pack_tensor(pack, &attribute->values, status);
    TRY(check_listed(attribute, status));
    const uint64_t count = offsets ? attribute->set_count : attribute->values.shape[0];
    pack_array(pack, count);
    for (uint64_t i = 0; i < count && !pack->failed; i++) {
        if (attribute->present && !attribute->present[i]) {
            pack_nil(pack);
        } else if (offsets) {
            pack_array(pack, offsets[i + 1] - offsets[i]);
            for (uint64_t at = offsets[i]; at < offsets[i + 1]; at++)
                pack_element(pack, &attribute->values, at);
        } else {
            pack_element(pack, &attribute->values, i);
        }
    }
    return STATUS_OK;
}

enum status_code client_pack_attributes(struct pack *pack,
                                        const struct hotrow_attribute *attributes, size_t count,
                                        struct status *status)
{
    if (!attributes)
        return status_fail(status, STATUS_BAD_REQUEST, " is NULL, but attribute_count is %zu",
                           count);
    pack_map(pack, count);
    for (size_t i = 0; i < count; i++) {
        if (!attributes[i].name)
            return status_fail(status, STATUS_BAD_REQUEST, "[%zu].name is NULL", i);
        if (!client_is_zero(attributes[i].reserved, sizeof attributes[i].reserved))
            return status_fail(status, STATUS_BAD_REQUEST, "[%zu]" CLIENT_RESERVED_FAULT, i);
        pack_text(pack, attributes[i].name);
        if (pack_values(pack, &attributes[i], status) != STATUS_OK)
            return status_prefix(status, "[%zu].values", i);
    }
    return STATUS_OK;
}

static enum status_code read_map(const msgpack_object *value, msgpack_object_map *map,
                                 struct status *status)
{
    if (value && value->type != MSGPACK_OBJECT_MAP)
        return unpack_mismatch(value, "a map", status);
    *map = value ? value->via.map : (msgpack_object_map){0};
    return STATUS_OK;
}

/* Types that this library does not know are passed on. */
enum status_code client_read_schema(const msgpack_object *map, struct arena *arena,
                                    const char **text, struct status *status)
{
    msgpack_object_map entries = {0};
    size_t bytes = 1;
    TRY(read_map(map, &entries, status));
    for (uint32_t i = 0; i < entries.size; i++) {
        if (!unpack_is_text(&entries.ptr[i].key) || !unpack_is_text(&entries.ptr[i].val))
            return unpack_mismatch(map, "a map from names to types", status);
        bytes += (size_t)entries.ptr[i].key.via.str.size + entries.ptr[i].val.via.str.size + 2;
    }
    char *end = client_result_alloc(arena, bytes, 1, status);
    if (!(*text = end))
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < entries.size; i++) {
        const msgpack_object_str name = unpack_text(&entries.ptr[i].key);
        const msgpack_object_str type = unpack_text(&entries.ptr[i].val);
        end = mempcpy(stpcpy(end, i > 0 ? "," : ""), name.ptr, name.size);
        end = mempcpy(stpcpy(end, ":"), type.ptr, type.size);
    }
    return STATUS_OK;
}

/* A set's members, or else the value by itself. */
static msgpack_object_array elements_of(const msgpack_object *value, bool of_sets)
{
    if (of_sets)
        return value->type == MSGPACK_OBJECT_ARRAY ? value->via.array : (msgpack_object_array){0};
    return (msgpack_object_array){1, (msgpack_object *)value};
}

static enum hotrow_dtype dtype_of(const msgpack_object *element)
{
    if (unpack_is_text(element))
        return HOTROW_STRING;
    return element->type == MSGPACK_OBJECT_FLOAT32 || element->type == MSGPACK_OBJECT_FLOAT64
               ? HOTROW_FLOAT32
               : HOTROW_INT64;
}

static enum status_code read_element(const msgpack_object *element, struct arena *arena,
                                     const struct hotrow_tensor *values, uint64_t at,
                                     struct status *status)
{
    double real;
    if (element->type == MSGPACK_OBJECT_NIL)
        return STATUS_OK;
    if (values->dtype == HOTROW_STRING)
        return client_read_text(element, arena, (const char **)values->data + at, status);
    if (dtype_of(element) != values->dtype || !unpack_real(element, &real))
        return unpack_mismatch(element, "of one type with the others", status);
    if (values->dtype == HOTROW_FLOAT32)
        ((float *)values->data)[at] = (float)real;
    else
        ((int64_t *)values->data)[at] = element->via.i64;
    return STATUS_OK;
}

static enum status_code read_values(msgpack_object_array list, struct arena *arena,
                                    struct hotrow_attribute *attribute, struct status *status)
{
    bool of_sets = false;
    bool *present = client_result_alloc(arena, list.size, sizeof *present, status);
    uint64_t *offsets = client_result_alloc(arena, (size_t)list.size + 1, sizeof *offsets, status);
    if (!present || !offsets)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < list.size; i++)
        of_sets |= list.ptr[i].type == MSGPACK_OBJECT_ARRAY;
    enum hotrow_dtype dtype = HOTROW_INT64;
    for (uint32_t i = 0; i < list.size; i++) {
        const msgpack_object_array elements = elements_of(&list.ptr[i], of_sets);
        present[i] = list.ptr[i].type != MSGPACK_OBJECT_NIL;
        offsets[i + 1] = offsets[i] + elements.size;
        dtype = present[i] && elements.size > 0 ? dtype_of(elements.ptr) : dtype;
    }
    const void *data = client_result_alloc(arena, offsets[list.size], sizeof(int64_t), status);
    if (!data)
        return STATUS_OUT_OF_MEMORY;
    attribute->values = hotrow_vector(dtype, data, offsets[list.size]);
    attribute->present = present;
    attribute->offsets = of_sets ? offsets : NULL;
    attribute->set_count = of_sets ? list.size : 0;
    for (uint32_t i = 0; i < list.size; i++)
        for (uint64_t at = offsets[i]; at < offsets[i + 1]; at++)
            TRY(read_element(elements_of(&list.ptr[i], of_sets).ptr + (at - offsets[i]), arena,
                             &attribute->values, at, status));
    return STATUS_OK;
}

enum status_code client_read_attributes(const msgpack_object *map, struct arena *arena,
                                        struct hotrow_get_result *result, struct status *status)
{
    msgpack_object_map entries = {0};
    TRY(read_map(map, &entries, status));
    struct hotrow_attribute *attributes =
        client_result_alloc(arena, entries.size, sizeof *attributes, status);
    if (!attributes)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < entries.size; i++) {
        const msgpack_object *list = &entries.ptr[i].val;
        TRY(client_read_text(&entries.ptr[i].key, arena, &attributes[i].name, status));
        if (list->type != MSGPACK_OBJECT_ARRAY || list->via.array.size != result->count)
            return unpack_mismatch(list, "an array as long as the tags", status);
        TRY(read_values(list->via.array, arena, &attributes[i], status));
    }
    result->attributes = attributes;
    result->attribute_count = entries.size;
    return STATUS_OK;
}
