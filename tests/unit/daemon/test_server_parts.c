/* The server's input chunks, ranges and histograms, and the daemon's sizes. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/histogram.h"
#include "daemon/config/setting.h"
#include "daemon/server/buffers/input.h"
#include "daemon/server/buffers/ranges.h"
#include "protocol/pack.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

enum {
    MESSAGES = 300,
    HEADER_BYTES = 5,
};

/* Message i is a bin full of the byte i. Returns the stream's size. */
static size_t write_stream(uint8_t *stream, uint32_t lengths[MESSAGES], uint64_t *seed)
{
    size_t bytes = 0;
    for (int i = 0; i < MESSAGES; i++) {
        lengths[i] = (uint32_t)random_below(seed, UINT64_C(1) << random_below(seed, 21));
        const uint32_t big_endian = __builtin_bswap32(lengths[i]);
        stream[bytes] = 0xc6;
        memcpy(stream + bytes + 1, &big_endian, sizeof big_endian);
        memset(stream + bytes + HEADER_BYTES, i, lengths[i]);
        bytes += HEADER_BYTES + lengths[i];
    }
    return bytes;
}

START_TEST(held_messages_keep_their_bytes_while_more_arrive)
{
    static uint32_t lengths[MESSAGES];
    static struct message messages[MESSAGES + 1];
    const struct limits limits = limits_default();
    uint64_t seed = 7;
    uint8_t *stream = malloc((size_t)MESSAGES << 20);
    const size_t bytes = write_stream(stream, lengths, &seed);
    struct input input = {0};
    int count = 0;
    for (size_t fed = 0; fed < bytes;) {
        struct iovec room;
        ck_assert(input_reserve(&input, &room));
        const size_t wanted = 1 + random_below(&seed, 100000);
        const size_t part = MIN(MIN(room.iov_len, bytes - fed), wanted);
        memcpy(room.iov_base, stream + fed, part);
        input_commit(&input, part);
        fed += part;
        for (; input_next(&input, &limits, &messages[count]) == SCANNER_DONE; count++)
            if (count % 3 != 0)
                message_release(&messages[count]);
    }
    input_clear(&input);
    ck_assert_int_eq(count, MESSAGES);
    size_t start = 0;
    for (int i = 0; i < MESSAGES; start += HEADER_BYTES + lengths[i++]) {
        if (i % 3 != 0)
            continue;
        ck_assert_uint_eq(messages[i].bytes, HEADER_BYTES + lengths[i]);
        ck_assert_int_eq(memcmp(messages[i].data, stream + start, messages[i].bytes), 0);
        message_release(&messages[i]);
    }
    free(stream);
}
END_TEST

/* Every other message is skipped once 16 KiB of it have come: bins, and lists of numbers. */
START_TEST(a_skipped_message_leaves_its_envelope_and_the_stream_in_step)
{
    enum {
        COUNT = 12,
        LEAST_BYTES = 200000
    };
    static const char zeros[2 * LEAST_BYTES];
    const struct limits limits = limits_default();
    uint64_t seed = 11;
    struct pack stream = {0};
    uint64_t starts[COUNT + 1] = {0};
    for (uint32_t i = 0; i < COUNT; i++) {
        const uint64_t length = LEAST_BYTES + random_below(&seed, LEAST_BYTES);
        pack_request(&stream, i, "update");
        if (i % 4 < 2)
            pack_any_text(&stream, zeros, length);
        else
            pack_array(&stream, length);
        for (uint64_t value = 0; i % 4 >= 2 && value < length; value++)
            pack_unsigned(&stream, value);
        starts[i + 1] = stream.bytes;
    }
    struct input input = {0};
    struct message message;
    uint32_t count = 0;
    for (size_t fed = 0; fed < stream.bytes;) {
        struct iovec room;
        if (count % 2 == 1 && input.skipped == 0 && input_pending(&input) >= 16384)
            ck_assert(input_skip(&input));
        ck_assert(input_reserve(&input, &room));
        ck_assert(input.skipped == 0 || input.chunk_bytes == INPUT_CHUNK_BYTES);
        const size_t wanted = 1 + random_below(&seed, 30000);
        const size_t part = MIN(MIN(room.iov_len, stream.bytes - fed), wanted);
        memcpy(room.iov_base, stream.own + fed, part);
        input_commit(&input, part);
        fed += part;
        for (; input_next(&input, &limits, &message) == SCANNER_DONE; count++) {
            ck_assert_uint_eq(message.skipped > 0, count % 2);
            ck_assert_uint_eq(message.skipped + message.bytes, starts[count + 1] - starts[count]);
            ck_assert_int_eq(
                memcmp(message.data, stream.own + starts[count], count % 2 ? 16 : message.bytes),
                0);
            message_release(&message);
        }
    }
    ck_assert_uint_eq(count, COUNT);
    input_clear(&input);
    pack_free(&stream);
}
END_TEST

START_TEST(a_pack_goes_back_to_before_a_failure)
{
    static const char large[4096];
    struct pack pack = {0};
    struct iovec pieces[4];
    pack_unsigned(&pack, 1);
    const struct pack_mark mark = pack_mark(&pack);
    pack_binary(&pack, large, sizeof large);
    pack_array(&pack, UINT64_MAX);
    ck_assert(pack.failed);
    pack_rewind(&pack, mark);
    pack_unsigned(&pack, 2);
    ck_assert(!pack.failed && pack.bytes == 2 && pack_pieces(&pack, 0, pieces, 4) == 1);
    ck_assert_mem_eq(pieces[0].iov_base, "\x01\x02", 2);
    pack_free(&pack);
}
END_TEST

START_TEST(room_follows_the_bytes_that_came_and_not_those_promised)
{
    const struct limits limits = limits_default();
    struct input input = {0};
    struct iovec room;
    struct message message;
    ck_assert(input_reserve(&input, &room));
    memcpy(room.iov_base, (uint8_t[]){0xc6, 0x0f, 0, 0, 0}, HEADER_BYTES);
    input_commit(&input, room.iov_len);
    ck_assert_int_eq(input_next(&input, &limits, &message), SCANNER_MORE);
    ck_assert(input_reserve(&input, &room));
    ck_assert_uint_le(room.iov_len, 2 << 20);
    input_clear(&input);
}
END_TEST

START_TEST(quantiles_are_within_a_bucket_of_the_truth)
{
    static struct histogram histogram;
    ck_assert(histogram_quantile_us(&histogram, 0.5) == 0);
    for (uint64_t us = 1; us <= 10000; us++)
        histogram_add(&histogram, us * 1000);
    ck_assert_double_eq_tol(histogram_quantile_us(&histogram, 0.5), 5000, 5000.0 / 128);
    ck_assert_double_eq_tol(histogram_quantile_us(&histogram, 0.99), 9900, 9900.0 / 128);
    histogram_add(&histogram, 0);
    histogram_add(&histogram, UINT64_MAX);
    ck_assert(histogram_quantile_us(&histogram, 0) == 0);
    ck_assert_double_eq_tol(histogram_quantile_us(&histogram, 1), 0x1p64 / 1000, 0x1p59 / 1000);
}
END_TEST

START_TEST(sizes_take_binary_units)
{
    static const struct {
        const char *text;
        uint64_t bytes; /* 0 if it is refused */
    } cases[] = {
        {"8G", UINT64_C(8) << 30},
        {"8GiB", UINT64_C(8) << 30},
        {"8 GiB", UINT64_C(8) << 30},
        {"8gb", UINT64_C(8) << 30},
        {"1.5G", UINT64_C(3) << 29},
        {"2T", UINT64_C(2) << 40},
        {"512M", 512 << 20},
        {"4k", 4096},
        {"1000", 1000},
        {"1000B", 1000},
        {"", 0},
        {"G", 0},
        {"0", 0},
        {"-1G", 0},
        {"8X", 0},
        {"8iB", 0},
        {"8GiBs", 0},
        {"1.2.3G", 0},
        {"inf", 0},
        {"0x10", 0},
        {"99999999T", 0},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        uint64_t bytes = 0;
        const bool accepted = setting_parse_size(cases[i].text, &bytes);
        ck_assert_msg(accepted == (cases[i].bytes != 0) && bytes == cases[i].bytes, "%s",
                      cases[i].text);
    }
}
END_TEST

/* The system often maps one buffer right after another. */
START_TEST(an_empty_output_at_a_buffers_end_is_no_part_of_the_next_buffer)
{
    static uint8_t memory[2 * 4096];
    struct buffer lower = {.id = 1, .memory = {.data = memory, .bytes = 4096}};
    struct buffer upper = {.id = 2, .memory = {.data = memory + 4096, .bytes = 4096}};
    struct buffers buffers = {0};
    LIST_INSERT_HEAD(&buffers.list, &lower, link);
    LIST_INSERT_HEAD(&buffers.list, &upper, link);
    struct arena arena = {0};
    struct ranges ranges = {.buffers = &buffers, .arena = &arena};
    struct status status;
    struct out_range outs[2];
    struct tensor ids = {.dtype = DTYPE_INT64, .rank = 1, .shape = {4}};
    const struct out_args places[] = {{.place = {2, 0}}, {.place = {1, 4096}}};
    for (int i = 0; i < 2; i++)
        ASSERT_OK(ranges_add_output(&ranges, &places[i], &outs[i], &status), &status);
    ASSERT_OK(ranges_add_input(&ranges, "ids", (struct place){2, 256}, &ids, &status), &status);
    ASSERT_OK(ranges_separate(&ranges, &status), &status);
    const struct place first = ranges_place(&ranges, outs[0].data);
    arena_clear(&arena);
    ck_assert_uint_eq(outs[0].bytes, 256);
    ck_assert(first.buffer == 2 && first.offset == 0);
}
END_TEST

SUITE(server_parts)
{
    tcase_add_test(tests, held_messages_keep_their_bytes_while_more_arrive);
    tcase_add_test(tests, a_skipped_message_leaves_its_envelope_and_the_stream_in_step);
    tcase_add_test(tests, a_pack_goes_back_to_before_a_failure);
    tcase_add_test(tests, room_follows_the_bytes_that_came_and_not_those_promised);
    tcase_add_test(tests, quantiles_are_within_a_bucket_of_the_truth);
    tcase_add_test(tests, sizes_take_binary_units);
    tcase_add_test(tests, an_empty_output_at_a_buffers_end_is_no_part_of_the_next_buffer);
}
