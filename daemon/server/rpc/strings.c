#include "daemon/server/rpc/strings.h"

#include <inttypes.h>

#include "daemon/store/host/keys.h"

#define STRING_HEADER_BYTES 3

static bool has_strings(const msgpack_object *value)
{
    if (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size == 0)
        return false;
    return unpack_is_text(value->via.array.ptr) || value->via.array.ptr->type == MSGPACK_OBJECT_NIL;
}

static enum status_code read_key(const msgpack_object *value, struct slice *key,
                                 struct status *status)
{
    *key = (struct slice){0};
    if (value->type == MSGPACK_OBJECT_NIL)
        return STATUS_OK;
    if (!unpack_is_text(value))
        return unpack_mismatch(value, "a string or nil, like the first", status);
    const msgpack_object_str text = unpack_text(value);
    *key = (struct slice){text.ptr, text.ptr + text.size};
    return key_check(*key, status);
}

enum status_code argument_ids(const struct reading *reading, struct status *status)
{
    if (!has_strings(reading->value))
        return argument_tensor(reading, status);
    const msgpack_object_array list = reading->value->via.array;
    struct slice *keys = arena_alloc(reading->arena, list.size, sizeof *keys);
    int64_t *padding = arena_alloc(reading->arena, list.size, sizeof *padding);
    if (!keys || !padding)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
    for (uint32_t i = 0; i < list.size; i++) {
        padding[i] = ID_PADDING;
        if (read_key(&list.ptr[i], &keys[i], status) != STATUS_OK)
            return status_prefix(status, "[%" PRIu32 "]", i);
    }
    reading->ranges->key_count += list.size;
    *(struct tensor *)reading->field = (struct tensor){
        .dtype = DTYPE_INT64, .rank = 1, .shape = {list.size}, .data = padding, .keys = keys};
    return STATUS_OK;
}

double strings_bound_name(const struct call *call, const char *table)
{
    if (!engine_has_string_keys(call->server->config.engine, call->caller->session, table))
        return 0;
    return (double)(sizeof(struct slice) + LIMIT_KEY_BYTES + LIMIT_KEY_BYTES + STRING_HEADER_BYTES);
}

void strings_pack_names(struct pack *pack, const struct slice *names, uint64_t count)
{
    pack_array(pack, count);
    for (uint64_t i = 0; i < count; i++) {
        if (names[i].start)
            pack_string(pack, names[i].start, slice_length(names[i]));
        else
            pack_nil(pack);
    }
}
