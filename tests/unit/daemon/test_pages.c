/* Host arrays that grow: where they stay, and how many addresses they take. */
#include "common/base/memory/host_memory.h"
#include "daemon/store/host/address_space.h"
#include "daemon/store/host/pages.h"
#include "tests/support/suite.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

START_TEST(only_a_small_array_moves_and_a_large_one_has_room_for_the_machine)
{
    struct pages pages = {.elastic = true};
    struct pages moved = {0};
    struct status status;
    ASSERT_OK(pages_grow(&pages, suite_backend(), 1000, &status), &status);
    ck_assert_uint_le(pages.reserved, 4 * MIB);
    pages.base[999] = 7;
    ASSERT_OK(pages_prepare(&pages, suite_backend(), 5 * MIB, &moved, &status), &status);
    ck_assert(pages.base[999] == 7 && moved.base[999] == 7);
    ck_assert_uint_ge(moved.reserved, min_u64(host_memory_limit(), 256 * GIB));
    pages_free(&pages, suite_backend());
    pages_free(&moved, suite_backend());
}
END_TEST

START_TEST(what_has_been_trimmed_comes_back_as_zeros)
{
    struct pages pages = {.elastic = true};
    struct status status;
    ASSERT_OK(pages_grow(&pages, suite_backend(), 6 * MIB, &status), &status);
    const uint8_t *base = pages.base;
    pages.base[MIB - 1] = pages.base[MIB] = 7;
    pages_trim(&pages, suite_backend(), MIB);
    ck_assert_uint_eq(pages.bytes, MIB);
    ASSERT_OK(pages_grow(&pages, suite_backend(), 6 * MIB, &status), &status);
    ck_assert(pages.base == base && base[MIB - 1] == 7 && base[MIB] == 0);
    pages_free(&pages, suite_backend());
}
END_TEST

/* Each table may have seven that grow, on the host and on the GPU. */
START_TEST(the_arrays_of_4096_large_tables_leave_most_addresses_free)
{
    uint64_t taken = 0;
    for (int i = 0; i < 7 * 4096; i++) {
        const uint64_t addresses = address_space_take(32 * MIB, 1024 * GIB);
        if (addresses < 128 * MIB)
            ck_abort_msg("array %d cannot grow", i);
        taken += addresses;
    }
    ck_assert_uint_lt(taken, GIB << 16);
    address_space_give(taken);
    taken = address_space_take(32 * MIB, 64 * GIB);
    ck_assert_uint_eq(taken, 64 * GIB);
    address_space_give(taken);
}
END_TEST

SUITE(pages)
{
    tcase_add_test(tests, only_a_small_array_moves_and_a_large_one_has_room_for_the_machine);
    tcase_add_test(tests, what_has_been_trimmed_comes_back_as_zeros);
    tcase_add_test(tests, the_arrays_of_4096_large_tables_leave_most_addresses_free);
}
