#include "tests/support/daemon/wire_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/half.h"
#include "tests/support/suite.h"

static json_t *parse(const char *text)
{
    char *copy = strdup(text);
    ck_assert_ptr_nonnull(copy);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_error_t error;
    json_t *value = json_loads(copy, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    free(copy);
    ck_assert_msg(value, "%s in %.1000s", error.text, text);
    return value;
}

static void write_element(enum dtype dtype, const json_t *number, char *to)
{
    const double real = json_number_value(number);
    const float single = (float)real;
    const uint16_t half = dtype == DTYPE_FLOAT16 ? float16_narrow(single) : bfloat16_narrow(single);
    const int64_t integer = json_integer_value(number);
    const void *sources[DTYPE_COUNT] = {&single, &half, &half, &real, &integer, &integer, &integer};
    memcpy(to, sources[dtype], dtype_size(dtype));
}

static void pack_data(struct pack *pack, const char *dtype_name, const json_t *numbers)
{
    unsigned dtype = 0;
    while (dtype + 1 < DTYPE_COUNT && strcmp(dtype_names[dtype], dtype_name) != 0)
        dtype++;
    char data[1024]; /* so little that the pack copies it */
    const size_t size = dtype_size(dtype);
    ck_assert_uint_le(json_array_size(numbers) * size, sizeof data);
    for (size_t i = 0; i < json_array_size(numbers); i++)
        write_element(dtype, json_array_get(numbers, i), data + i * size);
    pack_binary(pack, data, json_array_size(numbers) * size);
}

static void pack_value(struct pack *pack, json_t *value)
{
    if (json_is_object(value)) {
        const char *dtype = json_string_value(json_object_get(value, "dtype"));
        pack_map(pack, json_object_size(value));
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
            json_t *member = json_object_iter_value(at);
            pack_text(pack, json_object_iter_key(at));
            if (dtype && strcmp(json_object_iter_key(at), "data") == 0 && json_is_array(member))
                pack_data(pack, dtype, member);
            else
                pack_value(pack, member);
        }
    } else if (json_is_array(value)) {
        pack_array(pack, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            pack_value(pack, json_array_get(value, i));
    } else if (json_is_string(value)) {
        if (strlen(json_string_value(value)) == json_string_length(value))
            pack_text(pack, json_string_value(value));
        else
            pack_binary(pack, json_string_value(value), json_string_length(value));
    } else if (json_is_integer(value)) {
        pack_signed(pack, json_integer_value(value));
    } else if (json_is_real(value)) {
        pack_real(pack, json_real_value(value));
    } else if (json_is_boolean(value)) {
        pack_bool(pack, json_is_true(value));
    } else {
        pack_nil(pack);
    }
}

void wire_json_pack(struct pack *pack, const char *text)
{
    json_t *value = parse(text);
    pack_value(pack, value);
    json_decref(value);
}

static json_t *from_real(double real)
{
    if (isfinite(real))
        return json_real(real);
    return json_string(isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
}

static json_t *from_tensor_data(const msgpack_object *map)
{
    struct tensor tensor;
    struct status status;
    ASSERT_OK(unpack_tensor(map, 0, NULL, &tensor, &status), &status);
    json_t *numbers = json_array();
    for (uint64_t i = 0; i < tensor_count(&tensor); i++)
        json_array_append_new(numbers, dtype_is_integer(tensor.dtype)
                                           ? json_integer(tensor_integer(&tensor, i))
                                           : from_real(tensor_real(&tensor, i)));
    return numbers;
}

static json_t *from_map(const msgpack_object *map)
{
    json_t *object = json_object();
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[i];
        json_t *member = entry->val.type == MSGPACK_OBJECT_BIN ? from_tensor_data(map)
                                                               : wire_json_from(&entry->val);
        if (entry->key.type != MSGPACK_OBJECT_STR ||
            json_object_setn_new(object, entry->key.via.str.ptr, entry->key.via.str.size, member))
            ck_abort_msg("the key %s is no UTF-8 str", unpack_describe(&entry->key).text);
    }
    return object;
}

json_t *wire_json_from(const msgpack_object *value)
{
    json_t *result = NULL;
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return json_null();
    case MSGPACK_OBJECT_BOOLEAN:
        return json_boolean(value->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_integer(value->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return from_real(value->via.f64);
    case MSGPACK_OBJECT_BIN: /* such as a key that is not UTF-8 */
        return json_pack("{sI}", "bin_bytes", (json_int_t)value->via.bin.size);
    case MSGPACK_OBJECT_MAP:
        return from_map(value);
    case MSGPACK_OBJECT_ARRAY:
        result = json_array();
        for (uint32_t i = 0; i < value->via.array.size; i++)
            json_array_append_new(result, wire_json_from(&value->via.array.ptr[i]));
        return result;
    default:
        if (value->type == MSGPACK_OBJECT_STR)
            result = json_stringn(unpack_text(value).ptr, value->via.str.size);
        if (!result)
            ck_abort_msg("%s is no UTF-8 str", unpack_describe(value).text);
        return result;
    }
}

static bool matches(const json_t *actual, json_t *expected)
{
    if (json_is_object(expected)) {
        for (void *at = json_object_iter(expected); at; at = json_object_iter_next(expected, at))
            if (!matches(json_object_get(actual, json_object_iter_key(at)),
                         json_object_iter_value(at)))
                return false;
        return json_is_object(actual);
    }
    if (json_is_array(expected)) {
        for (size_t i = 0; i < json_array_size(expected); i++)
            if (!matches(json_array_get(actual, i), json_array_get(expected, i)))
                return false;
        return json_is_array(actual) && json_array_size(actual) == json_array_size(expected);
    }
    if (json_is_real(actual) && json_is_number(expected))
        return json_real_value(actual) == json_number_value(expected);
    return json_equal(actual, expected);
}

bool wire_json_matches(const json_t *actual, const char *expected)
{
    json_t *pattern = parse(expected);
    const bool result = matches(actual, pattern);
    json_decref(pattern);
    return result;
}

const char *wire_json_show(const json_t *value)
{
    static char shown[2400];
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    snprintf(shown, sizeof shown, "%s", text ? text : "nothing");
    free(text);
    return shown;
}
