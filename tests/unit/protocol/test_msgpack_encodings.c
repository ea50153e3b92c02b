/* Every encoding in Yusuke Kawasaki's msgpack-test-suite, arriving in two parts. */
#include <stdlib.h>
#include <string.h>

#include "daemon/server/buffers/input.h"
#include "tests/support/daemon/wire_json.h"
#include "tests/support/suite.h"

#define SUITE_FILE "msgpack-test-suite/msgpack-test-suite.json"

enum {
    MOST_BYTES = 256,
};

/* Reads "c4-01-ff". */
static size_t read_hex(const char *text, uint8_t bytes[MOST_BYTES])
{
    const size_t count = (strlen(text) + 1) / 3;
    ck_assert_uint_le(count, MOST_BYTES);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)strtoul(text + 3 * i, NULL, 16);
    return count;
}

static void check_bytes(const char *actual, size_t size, const json_t *hex)
{
    uint8_t expected[MOST_BYTES];
    ck_assert_uint_eq(size, read_hex(json_string_value(hex), expected));
    ck_assert(size == 0 || memcmp(actual, expected, size) == 0);
}

static void check_value(const msgpack_object *value, json_t *example)
{
    const json_t *bignum = json_object_get(example, "bignum");
    const json_t *number = json_object_get(example, "number");
    double real = 0;
    if (number) {
        ck_assert(unpack_real(value, &real) && real == json_number_value(number));
    } else if (bignum) {
        ck_assert_str_eq(unpack_describe(value).text, json_string_value(bignum));
    } else if (json_object_get(example, "binary")) {
        ck_assert(unpack_is_text(value));
        check_bytes(value->via.str.ptr, value->via.str.size, json_object_get(example, "binary"));
    } else if (json_object_get(example, "ext")) {
        ck_assert_int_eq(value->type, MSGPACK_OBJECT_EXT);
        check_bytes(value->via.ext.ptr, value->via.ext.size,
                    json_array_get(json_object_get(example, "ext"), 1));
    } else if (json_object_get(example, "timestamp")) {
        ck_assert(value->type == MSGPACK_OBJECT_EXT && value->via.ext.type == -1);
    } else {
        json_t *actual = wire_json_from(value);
        ck_assert(json_equal(actual, json_object_iter_value(json_object_iter(example))));
        json_decref(actual);
    }
}

static void feed(struct input *input, const uint8_t *data, size_t bytes)
{
    struct iovec room;
    ck_assert(input_reserve(input, &room) && room.iov_len >= bytes);
    memcpy(room.iov_base, data, bytes);
    input_commit(input, bytes);
}

static void check_encoding(struct input *input, const char *hex, json_t *example)
{
    const struct limits limits = limits_default();
    uint8_t bytes[MOST_BYTES];
    const size_t count = read_hex(hex, bytes);
    for (size_t split = 0; split < count; split++) {
        struct message message;
        feed(input, bytes, split);
        ck_assert_msg(input_next(input, &limits, &message) == SCANNER_MORE, "%s", hex);
        feed(input, bytes + split, count - split);
        ck_assert_msg(input_next(input, &limits, &message) == SCANNER_DONE, "%s", hex);
        ck_assert_uint_eq(message.bytes, count);
        msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
        msgpack_object value;
        ck_assert(unpack_message(message.data, message.bytes, zone, &value));
        check_value(&value, example);
        msgpack_zone_free(zone);
        message_release(&message);
    }
}

START_TEST(all_decode_when_split_at_any_byte)
{
    json_t *groups = json_load_file(suite_data_path(SUITE_FILE), 0, NULL);
    ck_assert_ptr_nonnull(groups);
    struct input input = {0};
    unsigned checked = 0;
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
        const json_t *examples = json_object_iter_value(at);
        for (size_t i = 0; i < json_array_size(examples); i++) {
            json_t *example = json_array_get(examples, i);
            const json_t *encodings = json_object_get(example, "msgpack");
            for (size_t j = 0; j < json_array_size(encodings); j++, checked++)
                check_encoding(&input, json_string_value(json_array_get(encodings, j)), example);
        }
    }
    ck_assert_uint_eq(checked, 233);
    input_clear(&input);
    json_decref(groups);
}
END_TEST

SUITE_WITH(msgpack_encodings, .data = SUITE_FILE)
{
    tcase_add_test(tests, all_decode_when_split_at_any_byte);
}
