#include "protocol/unpack.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    SHOWN_CHARACTERS = 64,
};

_Static_assert(offsetof(msgpack_object_str, ptr) == offsetof(msgpack_object_bin, ptr) &&
                   offsetof(msgpack_object_str, size) == offsetof(msgpack_object_bin, size),
               "a bin is read as a str");

bool unpack_message(const void *data, size_t bytes, msgpack_zone *zone, msgpack_object *message)
{
    size_t offset = 0;
    return msgpack_unpack(data, bytes, &offset, zone, message) == MSGPACK_UNPACK_SUCCESS;
}

msgpack_object_str unpack_text(const msgpack_object *value)
{
    static const _Alignas(16) char empty[16];
    return value->via.str.size > 0 ? value->via.str : (msgpack_object_str){.ptr = empty};
}

bool unpack_real(const msgpack_object *value, double *real)
{
    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *real = (double)value->via.u64;
    else if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        *real = (double)value->via.i64;
    else if (value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64)
        *real = value->via.f64;
    else
        return false;
    return true;
}

const msgpack_object *unpack_find(const msgpack_object *map, const char *key)
{
    if (!map || map->type != MSGPACK_OBJECT_MAP)
        return NULL;
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[i];
        if (unpack_equals(&entry->key, key))
            return entry->val.type == MSGPACK_OBJECT_NIL ? NULL : &entry->val;
    }
    return NULL;
}

static void describe_text(msgpack_object_str text, struct description *description)
{
    char shown[SHOWN_CHARACTERS + 1] = {0};
    for (uint32_t i = 0; i < text.size && i < SHOWN_CHARACTERS; i++)
        shown[i] = (char)(text.ptr[i] >= ' ' && text.ptr[i] <= '~' ? text.ptr[i] : '?');
    snprintf(description->text, sizeof description->text, "\"%s%s\"", shown,
             text.size > SHOWN_CHARACTERS ? "..." : "");
}

struct description unpack_describe(const msgpack_object *value)
{
    struct description description;
    char *text = description.text;
    const size_t size = sizeof description.text;
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return (struct description){"nil"};
    case MSGPACK_OBJECT_MAP:
        return (struct description){"a map"};
    case MSGPACK_OBJECT_EXT:
        return (struct description){"an extension value"};
    case MSGPACK_OBJECT_BOOLEAN:
        snprintf(text, size, "%s", value->via.boolean ? "true" : "false");
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        snprintf(text, size, "%" PRIu64, value->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        snprintf(text, size, "%" PRId64, value->via.i64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        snprintf(text, size, "the float %g", value->via.f64);
        break;
    case MSGPACK_OBJECT_ARRAY:
        snprintf(text, size, "an array of %" PRIu32, value->via.array.size);
        break;
    default:
        describe_text(value->via.str, &description);
    }
    return description;
}

enum status_code unpack_mismatch(const msgpack_object *value, const char *expected,
                                 struct status *status)
{
    return status_fail(status, STATUS_BAD_REQUEST, " must be %s, not %s", expected,
                       unpack_describe(value).text);
}

enum status_code unpack_choice(const msgpack_object *value, const char *const *names,
                               unsigned *choice, struct status *status)
{
    for (*choice = 0; names[*choice]; ++*choice)
        if (unpack_equals(value, names[*choice]))
            return STATUS_OK;
    return unpack_mismatch(value, status_list_choices(names).text, status);
}
