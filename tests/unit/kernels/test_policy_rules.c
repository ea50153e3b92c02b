/* What the cache stages rely on in kernels/policy.h. */
#include "kernels/policy.h"
#include "tests/support/kernels/image.h"

static const uint32_t clocks[] = {0, 1, 0x7fff, 0x3fffffff, 0x40000000, 0x7fffffff, UINT32_MAX};

START_TEST(scores_fall_with_age_and_stay_in_range)
{
    const enum policy policy = (enum policy)_i;
    for (uint32_t score = 1; score <= POLICY_TOP; score++) {
        for (uint32_t ticks = 1; ticks <= POLICY_GROUP; ticks++) {
            const uint32_t idle = policy_visit(policy, score, false, ticks);
            const uint32_t hit = policy_visit(policy, score, true, ticks);
            REQUIRE(idle >= 1 && (idle < score || score == 1) && hit >= idle && hit <= POLICY_TOP,
                    "%u becomes %u, or with a hit %u, in %u ticks", score, idle, hit, ticks);
        }
    }
}

START_TEST(ghosts_fade_and_outlast_the_wrap_of_the_clock)
{
    const uint32_t clock = clocks[_i];
    const uint32_t ghost = policy_ghost(POLICY_AUTO, 100, clock);
    const uint32_t fresh = policy_admit(POLICY_AUTO, 0, clock);
    ck_assert(ghost != 0 && !(ghost & WORD_PRESENT));
    ck_assert_uint_gt(policy_admit(POLICY_AUTO, ghost, clock + 2), fresh + 1000);
    ck_assert_uint_le(policy_admit(POLICY_AUTO, ghost, clock + 100000), fresh + 1);
    ck_assert_uint_gt(policy_ghost_worth(ghost, clock + 2), policy_ghost_worth(ghost, clock + 3));
    ck_assert_uint_gt(policy_ghost_worth(ghost, clock - 1), policy_ghost_worth(0, clock));
    ck_assert_uint_eq(policy_ghost(POLICY_LRU, 100, clock), 0);
    ck_assert_uint_eq(policy_ghost(POLICY_LFU, 100, clock), 0);
}

SUITE(policy_rules)
{
    tcase_add_loop_test(tests, scores_fall_with_age_and_stay_in_range, 0, POLICY_LFU + 1);
    tcase_add_loop_test(tests, ghosts_fade_and_outlast_the_wrap_of_the_clock, 0,
                        sizeof clocks / sizeof *clocks);
}
