#include "daemon/server/rpc/attributes.h"

#include <inttypes.h>
#include <string.h>

static enum status_code lack_memory(struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
}

/* Some languages cannot tell an empty map from an empty array. */
static enum status_code read_map(const msgpack_object *value, const char *expected,
                                 msgpack_object_map *map, struct status *status)
{
    *map = value->type == MSGPACK_OBJECT_MAP ? value->via.map : (msgpack_object_map){0};
    if (value->type != MSGPACK_OBJECT_MAP &&
        (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size > 0))
        return unpack_mismatch(value, expected, status);
    if (map->size > LIMIT_ATTRIBUTES)
        return status_fail(status, STATUS_TOO_LARGE,
                           " has %" PRIu32 " entries, but a table has at most %d attributes",
                           map->size, LIMIT_ATTRIBUTES);
    return STATUS_OK;
}

enum status_code argument_schema(const struct reading *reading, struct status *status)
{
    msgpack_object_map map;
    struct schema schema = {0};
    TRY(read_map(reading->value, "a map from names to types", &map, status));
    for (uint32_t i = 0; i < map.size; i++) {
        const msgpack_object_kv *entry = &map.ptr[i];
        if (!unpack_is_text(&entry->key) || !unpack_is_text(&entry->val))
            return status_fail(
                status, STATUS_BAD_REQUEST, " maps %s to %s, but must map names to types",
                unpack_describe(&entry->key).text, unpack_describe(&entry->val).text);
        const msgpack_object_str name = unpack_text(&entry->key), type = unpack_text(&entry->val);
        if (schema_add(&schema, name.ptr, name.size, type.ptr, type.size, status) != STATUS_OK)
            return status_prefix(status, ": ");
    }
    struct schema_text *text = arena_alloc(reading->arena, 1, sizeof *text);
    if (!text)
        return lack_memory(status);
    schema_print(&schema, text);
    *(const char **)reading->field = text->text;
    return STATUS_OK;
}

static bool is_int64(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
           (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 <= INT64_MAX);
}

/* An array's values are all of one kind. The table's type is not known here. */
struct survey {
    bool numbers, reals, strings, sets, int_members, string_members;
    uint64_t members;
    uint64_t bytes;
};

static enum status_code survey_set(msgpack_object_array set, struct survey *survey,
                                   struct status *status)
{
    survey->members += set.size;
    for (uint32_t i = 0; i < set.size; i++) {
        const msgpack_object *member = &set.ptr[i];
        if (is_int64(member) && !survey->string_members) {
            survey->int_members = true;
        } else if (unpack_is_text(member) && !survey->int_members) {
            survey->string_members = true;
            survey->bytes += member->via.str.size;
        } else {
            unpack_mismatch(member,
                            survey->int_members ? "a 64-bit integer, like the members before it"
                            : survey->string_members ? "a string, like the members before it"
                                                     : "a 64-bit integer or a string",
                            status);
            return status_prefix(status, "[%" PRIu32 "]", i);
        }
    }
    return STATUS_OK;
}

static enum status_code survey_value(const msgpack_object *value, struct survey *survey,
                                     struct status *status)
{
    if (value->type == MSGPACK_OBJECT_NIL)
        return STATUS_OK;
    if (unpack_real(value, &(double){0}) && !survey->strings && !survey->sets) {
        survey->numbers = true;
        survey->reals |= !is_int64(value);
        return STATUS_OK;
    }
    if (unpack_is_text(value) && !survey->numbers && !survey->sets) {
        survey->strings = true;
        survey->bytes += value->via.str.size;
        return STATUS_OK;
    }
    if (value->type == MSGPACK_OBJECT_ARRAY && !survey->numbers && !survey->strings) {
        survey->sets = true;
        return survey_set(value->via.array, survey, status);
    }
    return unpack_mismatch(value,
                           survey->numbers   ? "nil or a number, like the values before it"
                           : survey->strings ? "nil or a string, like the values before it"
                           : survey->sets    ? "nil or an array, like the values before it"
                                             : "a number, a string, an array or nil",
                           status);
}

static bool read_numbers(msgpack_object_array array, bool reals, struct arena *arena,
                         struct tensor *tensor)
{
    union {
        int64_t integer;
        double real;
    } *numbers = arena_zeroed(arena, array.size, sizeof *numbers);
    for (uint32_t i = 0; numbers && i < array.size; i++) {
        if (reals)
            unpack_real(&array.ptr[i], &numbers[i].real);
        else if (is_int64(&array.ptr[i]))
            numbers[i].integer = array.ptr[i].via.i64;
    }
    *tensor = (struct tensor){.dtype = reals ? DTYPE_FLOAT64 : DTYPE_INT64,
                              .rank = 1,
                              .shape = {array.size},
                              .data = numbers};
    return numbers != NULL;
}

/* `offset` is where the string starts, and the next one is set. Nil is empty. */
static void append_string(const msgpack_object *value, uint64_t *offset, char *data)
{
    const msgpack_object_str text =
        unpack_is_text(value) ? unpack_text(value) : (msgpack_object_str){0, ""};
    memcpy(data + offset[0], text.ptr, text.size);
    offset[1] = offset[0] + text.size;
}

static bool read_strings(msgpack_object_array array, const struct survey *survey,
                         struct arena *arena, struct attribute_values *values)
{
    uint64_t *offsets = arena_zeroed(arena, (size_t)array.size + 1, sizeof *offsets);
    char *data = arena_alloc(arena, survey->bytes, 1);
    for (uint32_t i = 0; offsets && data && i < array.size; i++)
        append_string(&array.ptr[i], &offsets[i], data);
    values->type = ATTRIBUTE_STRING;
    values->strings = offsets;
    values->data = data;
    return offsets && data;
}

static bool read_sets(msgpack_object_array array, const struct survey *survey, struct arena *arena,
                      struct attribute_values *values)
{
    uint64_t *members = arena_zeroed(arena, (size_t)array.size + 1, sizeof *members);
    uint64_t *words = arena_zeroed(arena, survey->members + 1, sizeof *words); /* ints or offsets */
    char *text = arena_alloc(arena, survey->bytes, 1);
    if (!members || !words || !text)
        return false;
    for (uint32_t i = 0; i < array.size; i++) {
        const msgpack_object *set = &array.ptr[i];
        const uint32_t count = set->type == MSGPACK_OBJECT_ARRAY ? set->via.array.size : 0;
        for (uint32_t j = 0; j < count; j++) {
            if (survey->string_members)
                append_string(&set->via.array.ptr[j], &words[members[i] + j], text);
            else
                words[members[i] + j] = set->via.array.ptr[j].via.u64;
        }
        members[i + 1] = members[i] + count;
    }
    values->type = survey->string_members ? ATTRIBUTE_STRING_SET : ATTRIBUTE_INT_SET;
    values->members = members;
    values->strings = survey->string_members ? words : NULL;
    values->data = survey->string_members ? (void *)text : words;
    return true;
}

static enum status_code read_array(msgpack_object_array array, struct arena *arena,
                                   struct given_attribute *given, struct status *status)
{
    struct survey survey = {0};
    uint8_t *present = arena_alloc(arena, array.size, 1);
    if (!present)
        return lack_memory(status);
    for (uint32_t i = 0; i < array.size; i++) {
        if (survey_value(&array.ptr[i], &survey, status) != STATUS_OK)
            return status_prefix(status, "[%" PRIu32 "]", i);
        present[i] = array.ptr[i].type != MSGPACK_OBJECT_NIL;
    }
    given->count = array.size;
    given->values.present = present;
    const bool read = survey.sets      ? read_sets(array, &survey, arena, &given->values)
                      : survey.strings ? read_strings(array, &survey, arena, &given->values)
                                       : read_numbers(array, survey.reals, arena, &given->numbers);
    return read ? STATUS_OK : lack_memory(status);
}

static enum status_code read_values(const struct reading *outer, const msgpack_object *value,
                                    struct given_attribute *given, struct status *status)
{
    if (value->type == MSGPACK_OBJECT_ARRAY)
        return read_array(value->via.array, outer->arena, given, status);
    if (value->type != MSGPACK_OBJECT_MAP)
        return unpack_mismatch(value, "a tensor, or an array with an entry for each id", status);
    struct reading reading = *outer;
    reading.value = value;
    reading.field = &given->numbers;
    TRY(argument_tensor(&reading, status));
    given->count = given->numbers.shape[0];
    return given->numbers.rank == 1
               ? STATUS_OK
               : status_fail(status, STATUS_BAD_REQUEST, " has 2 dimensions, but must have 1");
}

enum status_code argument_attributes(const struct reading *reading, struct status *status)
{
    msgpack_object_map map;
    TRY(read_map(reading->value, "a map from names to values", &map, status));
    struct given_attribute *items = arena_zeroed(reading->arena, map.size, sizeof *items);
    if (!items)
        return lack_memory(status);
    for (uint32_t i = 0; i < map.size; i++) {
        const msgpack_object *key = &map.ptr[i].key;
        if (!unpack_is_text(key) || key->via.str.size > LIMIT_ATTRIBUTE_NAME_BYTES ||
            memchr(unpack_text(key).ptr, '\0', key->via.str.size))
            return status_fail(status, STATUS_BAD_REQUEST, " has %s, which is no attribute's name",
                               unpack_describe(key).text);
        memcpy(items[i].name, unpack_text(key).ptr, key->via.str.size);
        for (uint32_t earlier = 0; earlier < i; earlier++)
            if (strcmp(items[earlier].name, items[i].name) == 0)
                return status_fail(status, STATUS_BAD_REQUEST, ".%s is given twice", items[i].name);
        if (read_values(reading, &map.ptr[i].val, &items[i], status) != STATUS_OK)
            return status_prefix(status, ".%s", items[i].name);
    }
    *(struct given_attributes *)reading->field = (struct given_attributes){items, map.size};
    return STATUS_OK;
}

/* A value, or a set's member. */
static void pack_item(struct pack *pack, const struct attribute_values *values, uint64_t at)
{
    if (attribute_has_strings(values->type))
        pack_string(pack, (const char *)values->data + values->strings[at],
                    values->strings[at + 1] - values->strings[at]);
    else if (values->type == ATTRIBUTE_FLOAT)
        pack_real(pack, ((const float *)values->data)[at]);
    else
        pack_signed(pack, ((const int64_t *)values->data)[at]);
}

void pack_attribute_values(struct pack *pack, const struct attribute_values *values, uint64_t count)
{
    pack_array(pack, count);
    for (uint64_t row = 0; row < count; row++) {
        if (!values->present[row]) {
            pack_nil(pack);
        } else if (attribute_is_set(values->type)) {
            pack_array(pack, values->members[row + 1] - values->members[row]);
            for (uint64_t at = values->members[row]; at < values->members[row + 1]; at++)
                pack_item(pack, values, at);
        } else {
            pack_item(pack, values, row);
        }
    }
}
