/* How a waiting thread judges that its core is crowded. */
#include "common/base/spin.h"
#include "tests/support/suite.h"

#define MS UINT64_C(1000000)

START_TEST(a_short_yield_brings_no_respite)
{
    struct spin_respite respite = {0};
    spin_note_yield(&respite, MS, MS + MS / 10);
    ck_assert_uint_eq(respite.end_ns, 0);
}
END_TEST

START_TEST(respites_grow_while_the_core_stays_crowded_and_start_again_later)
{
    static const uint64_t lengths[] = {MS / 4, MS, 4 * MS, 16 * MS, 64 * MS, 64 * MS};
    struct spin_respite respite = {0};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        const uint64_t back = respite.end_ns + 4 * MS;
        spin_note_yield(&respite, respite.end_ns + MS, back);
        ck_assert_uint_eq(respite.end_ns - back, lengths[i]);
    }
    spin_note_yield(&respite, 1000 * MS, 1003 * MS);
    ck_assert_uint_eq(respite.end_ns, 1003 * MS + MS / 4);
}
END_TEST

START_TEST(a_wait_without_time_ends_at_its_first_look_at_the_clock)
{
    struct spin spin = {0};
    ck_assert(!spin_yield(&spin, 0));
    while (spin_turn(&spin, 0))
        ck_assert_uint_lt(spin.turns, 16);
}
END_TEST

SUITE(spin)
{
    tcase_add_test(tests, a_short_yield_brings_no_respite);
    tcase_add_test(tests, respites_grow_while_the_core_stays_crowded_and_start_again_later);
    tcase_add_test(tests, a_wait_without_time_ends_at_its_first_look_at_the_clock);
}
