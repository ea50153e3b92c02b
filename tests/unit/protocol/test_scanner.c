#include <stdlib.h>
#include <string.h>

#include "protocol/limits.h"
#include "protocol/scanner.h"
#include "protocol/unpack.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

static enum scanner_result scan(const void *data, size_t bytes, struct scanner *scanner)
{
    *scanner = (struct scanner){0};
    return scanner_resume(scanner, data, bytes, limits_default().message_bytes,
                          limits_default().nesting);
}

START_TEST(a_header_that_claims_4_gib_is_refused_at_once)
{
    static const uint8_t firsts[] = {0xc6, 0xc9, 0xdb, 0xdd, 0xdf}; /* bin, ext, str, array, map */
    for (size_t i = 0; i < sizeof firsts; i++) {
        const uint8_t header[] = {firsts[i], 0xff, 0xff, 0xff, 0xff};
        struct scanner scanner;
        ck_assert_int_eq(scan(header, 4, &scanner), SCANNER_MORE);
        ck_assert_int_eq(scan(header, 5, &scanner), SCANNER_TOO_LARGE);
        ck_assert_uint_gt(scanner_least_bytes(&scanner), UINT32_MAX);
    }
}
END_TEST

START_TEST(lengths_that_only_pass_the_limit_together_are_refused)
{
    const uint8_t headers[] = {0xdd, 0x08, 0, 0, 0, 0xdd, 0x08, 0, 0, 0};
    struct scanner scanner;
    ck_assert_int_eq(scan(headers, 5, &scanner), SCANNER_MORE);
    ck_assert_int_eq(scan(headers, 10, &scanner), SCANNER_TOO_LARGE);
}
END_TEST

START_TEST(the_size_limit_is_exact)
{
    const uint8_t message[] = {0x92, 0xa2, 'h', 'i', 0x01, /* the next one: */ 0xc1};
    struct scanner scanner = {0};
    ck_assert_int_eq(scanner_resume(&scanner, message, 6, 5, 1), SCANNER_DONE);
    ck_assert_uint_eq(scanner.bytes, 5);
    ck_assert_uint_eq(scanner.values, 3);
    scanner = (struct scanner){0};
    ck_assert_int_eq(scanner_resume(&scanner, message, 6, 4, 1), SCANNER_TOO_LARGE);
}
END_TEST

START_TEST(nesting_is_limited_and_siblings_do_not_add_to_it)
{
    uint8_t message[1001];
    struct scanner scanner;
    memset(message, 0x91, sizeof message);
    ck_assert_int_eq(scan(message, sizeof message, &scanner), SCANNER_TOO_DEEP);
    scanner = (struct scanner){0};
    ck_assert_int_eq(scanner_resume(&scanner, message, sizeof message, 2000, 2000),
                     SCANNER_TOO_DEEP);
    message[32] = 0x90;
    ck_assert_int_eq(scan(message, sizeof message, &scanner), SCANNER_TOO_DEEP);
    message[32] = 0x00;
    ck_assert_int_eq(scan(message, sizeof message, &scanner), SCANNER_DONE);
    ck_assert_uint_eq(scanner.bytes, 33);

    memcpy(message, (uint8_t[]){0xdc, 0, 100}, 3);
    for (size_t i = 0; i < 100; i++)
        memcpy(message + 3 + 3 * i, (uint8_t[]){0x81, 0x00, 0x90}, 3);
    ck_assert_int_eq(scan(message, sizeof message, &scanner), SCANNER_DONE);
    ck_assert_uint_eq(scanner.bytes, 303);
}
END_TEST

START_TEST(the_unused_byte_is_malformed_except_as_data)
{
    const uint8_t message[] = {0x92, 0xcc, 0xc1, 0xc1};
    struct scanner scanner;
    ck_assert_int_eq(scan(message, sizeof message, &scanner), SCANNER_MALFORMED);
    ck_assert_uint_eq(scanner.bytes, 3);
}
END_TEST

START_TEST(whatever_it_passes_msgpack_unpacks_to_the_same_end)
{
    uint64_t seed = 1;
    unsigned containers = 0;
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    for (int round = 0; round < 100000; round++) {
        uint8_t message[64];
        for (size_t i = 0; i < sizeof message; i++)
            message[i] = (uint8_t)(random_below(&seed, 3) ? random_below(&seed, 4)
                                                          : 0x80 + random_below(&seed, 0x60));
        struct scanner scanner;
        if (scan(message, sizeof message, &scanner) != SCANNER_DONE)
            continue;
        msgpack_object value;
        if (!unpack_message(message, scanner.bytes, zone, &value))
            ck_abort_msg("round %d", round);
        containers += scanner.values > 1;
        msgpack_zone_clear(zone);
    }
    msgpack_zone_free(zone);
    ck_assert_uint_gt(containers, 1000);
}
END_TEST

SUITE(scanner)
{
    tcase_add_test(tests, a_header_that_claims_4_gib_is_refused_at_once);
    tcase_add_test(tests, lengths_that_only_pass_the_limit_together_are_refused);
    tcase_add_test(tests, the_size_limit_is_exact);
    tcase_add_test(tests, nesting_is_limited_and_siblings_do_not_add_to_it);
    tcase_add_test(tests, the_unused_byte_is_malformed_except_as_data);
    tcase_add_test(tests, whatever_it_passes_msgpack_unpacks_to_the_same_end);
}
