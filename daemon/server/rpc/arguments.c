#include "daemon/server/rpc/arguments.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

static enum status_code refuse_unknown(const struct argument *arguments, const msgpack_object *key,
                                       struct status *status)
{
    char known[400] = "";
    for (const struct argument *argument = arguments; argument->name; argument++) {
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", argument->name);
    }
    const struct description name = unpack_describe(key);
    const int quotes = unpack_is_text(key) ? 1 : 0;
    return status_fail(status, STATUS_BAD_REQUEST, ".%.*s is an unknown argument (known: %s)",
                       (int)strlen(name.text) - 2 * quotes, name.text + quotes,
                       known[0] ? known : "none");
}

/* Into the field of `outer`. A failure's message starts with a dot and the argument's name. */
static enum status_code read_entries(const struct argument *arguments, msgpack_object_map map,
                                     const struct reading *outer, struct status *status)
{
    uint64_t seen = 0;
    for (uint32_t i = 0; i < map.size; i++) {
        const msgpack_object_kv *entry = &map.ptr[i];
        if (entry->val.type == MSGPACK_OBJECT_NIL)
            continue;
        unsigned row = 0;
        while (arguments[row].name && !unpack_equals(&entry->key, arguments[row].name))
            row++;
        const struct argument *argument = &arguments[row];
        if (!argument->name)
            return refuse_unknown(arguments, &entry->key, status);
        if (seen >> row & 1)
            return status_fail(status, STATUS_BAD_REQUEST, ".%s is given twice", argument->name);
        seen |= UINT64_C(1) << row;
        const struct reading reading = {argument, &entry->val,
                                        (char *)outer->field + argument->offset, outer->arena,
                                        outer->ranges};
        if (argument->read(&reading, status) != STATUS_OK)
            return status_prefix(status, ".%s", argument->name);
    }
    for (unsigned row = 0; arguments[row].name; row++)
        if (arguments[row].required && !(seen >> row & 1))
            return status_fail(status, STATUS_BAD_REQUEST, ".%s is required", arguments[row].name);
    return STATUS_OK;
}

enum status_code arguments_decode(const struct argument *arguments, const msgpack_object *map,
                                  void *target, struct arena *arena, struct ranges *ranges,
                                  struct status *status)
{
    const struct reading whole = {.field = target, .arena = arena, .ranges = ranges};
    const msgpack_object_map entries = map ? map->via.map : (msgpack_object_map){0};
    if (read_entries(arguments, entries, &whole, status) == STATUS_OK)
        return STATUS_OK;
    memmove(status->message, status->message + 1, strlen(status->message)); /* the first dot */
    return status->code;
}

static enum status_code read_members(const struct argument *members, const struct reading *reading,
                                     struct status *status)
{
    const msgpack_object *value = reading->value;
    /* Some languages cannot tell an empty map from an empty array. */
    const bool empty = value->type == MSGPACK_OBJECT_ARRAY && value->via.array.size == 0;
    if (value->type != MSGPACK_OBJECT_MAP && !empty)
        return unpack_mismatch(value, "a map", status);
    return read_entries(members, empty ? (msgpack_object_map){0} : value->via.map, reading, status);
}

enum status_code argument_map(const struct reading *reading, struct status *status)
{
    reading->ranges->path.map = reading->argument->name;
    const enum status_code code = read_members(reading->argument->members, reading, status);
    reading->ranges->path = (struct range_path){0};
    return code;
}

enum status_code argument_text(const struct reading *reading, struct status *status)
{
    if (!unpack_is_text(reading->value))
        return unpack_mismatch(reading->value, "a string", status);
    const msgpack_object_str text = unpack_text(reading->value);
    if (text.size >= PATH_MAX)
        return status_fail(status, STATUS_BAD_REQUEST, " is too long: it has %" PRIu32 " bytes",
                           text.size);
    if (memchr(text.ptr, '\0', text.size))
        return unpack_mismatch(reading->value, "a string without a NUL", status);
    char *copy = arena_alloc(reading->arena, text.size + 1, 1);
    if (!copy)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
    memcpy(copy, text.ptr, text.size);
    copy[text.size] = '\0';
    *(const char **)reading->field = copy;
    return STATUS_OK;
}

enum status_code argument_flag(const struct reading *reading, struct status *status)
{
    if (reading->value->type != MSGPACK_OBJECT_BOOLEAN)
        return unpack_mismatch(reading->value, "true or false", status);
    *(bool *)reading->field = reading->value->via.boolean;
    return STATUS_OK;
}

enum status_code argument_negated_flag(const struct reading *reading, struct status *status)
{
    TRY(argument_flag(reading, status));
    *(bool *)reading->field = !reading->value->via.boolean;
    return STATUS_OK;
}

enum status_code argument_bits(const struct reading *reading, struct status *status)
{
    if (reading->value->type != MSGPACK_OBJECT_POSITIVE_INTEGER &&
        reading->value->type != MSGPACK_OBJECT_NEGATIVE_INTEGER)
        return unpack_mismatch(reading->value, "an integer", status);
    *(uint64_t *)reading->field = reading->value->via.u64;
    return STATUS_OK;
}

enum status_code argument_unsigned(const struct reading *reading, struct status *status)
{
    if (reading->value->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return unpack_mismatch(reading->value, "an integer that is not negative", status);
    return argument_bits(reading, status);
}

enum status_code argument_signed(const struct reading *reading, struct status *status)
{
    const msgpack_object *value = reading->value;
    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 > INT64_MAX)
        return status_fail(status, STATUS_TOO_LARGE, " is %" PRIu64 ", which is too large",
                           value->via.u64);
    return argument_bits(reading, status);
}

enum status_code argument_choice(const struct reading *reading, struct status *status)
{
    _Static_assert(sizeof(enum dtype) == sizeof(unsigned), "an enum is written as an unsigned");
    return unpack_choice(reading->value, reading->argument->choices, reading->field, status);
}

enum status_code argument_second_choice(const struct reading *reading, struct status *status)
{
    unsigned choice;
    TRY(unpack_choice(reading->value, reading->argument->choices, &choice, status));
    *(bool *)reading->field = choice == 1;
    return STATUS_OK;
}

static enum status_code read_optional(const struct reading *reading, argument_reader *read,
                                      struct status *status)
{
    struct optional *optional = reading->field;
    struct reading inner = *reading;
    inner.field = &optional->value;
    optional->given = true;
    return read(&inner, status);
}

enum status_code argument_optional(const struct reading *reading, struct status *status)
{
    return read_optional(reading, argument_unsigned, status);
}

enum status_code argument_device(const struct reading *reading, struct status *status)
{
    struct reading inner = *reading;
    inner.field = &reading->ranges->device;
    return argument_optional(&inner, status);
}

enum status_code argument_optional_bits(const struct reading *reading, struct status *status)
{
    return read_optional(reading, argument_bits, status);
}

enum status_code argument_optional_choice(const struct reading *reading, struct status *status)
{
    unsigned choice;
    TRY(unpack_choice(reading->value, reading->argument->choices, &choice, status));
    *(struct optional *)reading->field = (struct optional){true, choice};
    return STATUS_OK;
}

static enum status_code read_tensor(const struct reading *reading, unsigned flags,
                                    struct status *status)
{
    struct tensor *tensor = reading->field;
    struct place place;
    TRY(unpack_any_tensor(reading->value, flags, reading->arena, tensor, &place, status));
    if (tensor->data)
        return STATUS_OK;
    return ranges_add_input(reading->ranges, reading->argument->name, place, tensor, status);
}

enum status_code argument_tensor(const struct reading *reading, struct status *status)
{
    return read_tensor(reading, 0, status);
}

enum status_code argument_real_tensor(const struct reading *reading, struct status *status)
{
    return read_tensor(reading, UNPACK_REALS, status);
}

enum status_code argument_out(const struct reading *reading, struct status *status)
{
    static const struct argument members[] = {
        {"buffer", argument_unsigned, offsetof(struct out_args, place.buffer), .required = true},
        {"offset", argument_unsigned, .offset = offsetof(struct out_args, place.offset)},
        {"bytes", argument_optional, .offset = offsetof(struct out_args, bytes)},
        {0},
    };
    struct out_args args = {0};
    struct reading inner = *reading;
    inner.field = &args;
    TRY(read_members(members, &inner, status));
    return ranges_add_output(reading->ranges, &args, reading->field, status);
}
