/* The work of creating, dropping and stopping with many cached tables grows with their number. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/support/engine/watch.h"
#include "tests/support/files.h"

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

/* With a state directory, a stop lists each table's hot ids. */
static void open_engine(const char *state)
{
    struct engine_config config = fixture_config();
    struct status status;
    config.state.directory = state ? files_path(state) : NULL;
    watch_open(config);
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
}

static struct work work_of(int tables, bool sparse, bool stops)
{
    struct work work;
    open_engine(stops ? name_of(tables) : NULL);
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

/* Beside the large table, the small one's lines are found by its ids. */
START_TEST(a_small_table_keeps_its_hot_ids_and_takes_its_lines_with_it)
{
    open_engine("state");
    const struct model *large =
        model_filled((struct model){"large", 5000, DIM, true, .options = MODEL_SHARED});
    struct model *small =
        model_filled((struct model){"small", ROWS, DIM, _i, .options = MODEL_SHARED});
    model_delete(small, model_ids(small, 0, 10));
    model_lookup_ids(small, model_ids(small, 0, 60));
    model_lookup_ids(large, model_ids(large, 0, 100));
    open_engine("state");
    ck_assert_uint_eq(fixture_count("small", COUNTER_FETCHED), 50);
    model_lookup_ids(small, model_ids(small, 10, 50));
    ck_assert_uint_eq(fixture_count("small", COUNTER_HITS), 50);

    /* Lines that the dropped table kept would have to be evicted for the other. */
    open_engine(NULL);
    large = model_filled((struct model){"large", 5000, DIM, true, .options = MODEL_SHARED});
    small = model_filled((struct model){"small", ROWS, DIM, _i, .options = MODEL_SHARED});
    model_lookup_ids(small, model_ids(small, 0, ROWS));
    fixture_drop("small");
    model_lookup_ids(large, model_ids(large, 0, large->size));
    ck_assert_uint_eq(fixture_count("large", COUNTER_EVICTIONS), 0);
}
END_TEST

SUITE(many_tables)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_loop_test(tests, a_small_table_keeps_its_hot_ids_and_takes_its_lines_with_it, 0, 2);
    watch_add_fixture(tests);
    tcase_add_loop_test(tests, eight_times_the_tables_take_about_eight_times_the_work, 0, 4);
}
