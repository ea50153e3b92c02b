/* The work of creating, dropping and stopping with many cached tables grows with their number. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/support/watch.h"

enum {
    DIM = 4,
    ROWS = 256,
    FEW = 60,
    FACTOR = 8,
};

struct work {
    uint64_t creating;
    uint64_t ending;
};

static const char *name_of(int number)
{
    char *name = fixture_alloc(16, 1);
    snprintf(name, 16, "t%d", number);
    return name;
}

static struct work work_of(int tables, bool sparse, bool stops)
{
    struct work work;
    watch_open(fixture_config());
    watch_work();
    for (int i = 0; i < tables; i++)
        fixture_create(name_of(i), sparse ? 0 : ROWS, DIM, MODEL_SHARED);
    work.creating = watch_work();
    for (int i = 0; i < tables; i++) {
        fixture_set(name_of(i), (int64_t[]){i % ROWS}, 1, (float[DIM]){1}, DIM);
        const struct feature_args feature = {.table.name = name_of(i), .ids = INTEGERS(i % ROWS)};
        struct request lookup = {.kind = REQUEST_LOOKUP,
                                 .args.lookup = {.features = &feature, .feature_count = 1}};
        FIXTURE_OK(&lookup);
    }
    watch_work();
    for (int i = 0; !stops && i < tables; i++)
        fixture_drop(name_of(i));
    fixture_close();
    work.ending = watch_work();
    return work;
}

/* Work that grew with the square would be 64 times as much. */
static void assert_linear(const char *what, uint64_t few, uint64_t many)
{
    ck_assert_msg(many <= few * 2 * FACTOR, "%s: %" PRIu64 " against %" PRIu64, what, many, few);
}

START_TEST(eight_times_the_tables_take_about_eight_times_the_work)
{
    const struct work few = work_of(FEW, _i % 2, _i / 2);
    const struct work many = work_of(FACTOR * FEW, _i % 2, _i / 2);
    assert_linear("creating", few.creating, many.creating);
    assert_linear("ending", few.ending, many.ending);
}
END_TEST

SUITE(many_tables)
{
    watch_add_fixture(tests);
    tcase_add_loop_test(tests, eight_times_the_tables_take_about_eight_times_the_work, 0, 4);
}
