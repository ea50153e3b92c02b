/* Each allocation and pinning of a request fails in turn: once, and in the odd loops from then on.
 * The request is `out_of_memory` and changes nothing, or finds a slower way. Other tables serve. */
#include <limits.h>
#include <string.h>

#include "tests/support/engine/watch.h"

#define BUDGET (UINT64_C(16) << 20)

enum kind {
    KIND_RESIDENT,
    KIND_AUTO,
    KIND_SHARED,
    KIND_PRIVATE,
    KIND_COUNT,
};

static struct model *serving[2];

static struct table_options options_of(enum kind kind)
{
    const struct table_options options[KIND_COUNT] = {[KIND_RESIDENT] = model_placed(0),
                                                      [KIND_SHARED] = MODEL_SHARED,
                                                      [KIND_PRIVATE] = model_placed(300)};
    return options[kind];
}

/* Their shared cache fills the budget, so it shrinks and grows with every other table. */
static void open_serving(void)
{
    watch_open_within(BUDGET);
    for (int i = 0; i < 2; i++) {
        serving[i] = model_create(
            (struct model){i ? "sparse" : "dense", 50000, 64, i, .options = MODEL_SHARED});
        model_update(serving[i], model_ids(serving[i], 0, 300), UPDATE_SET);
    }
}

static void assert_serving(void)
{
    for (int i = 0; i < 2; i++)
        model_lookup_ids(serving[i], model_ids(serving[i], 250, 70));
    ck_assert_uint_le(fixture_stats().gpu_bytes, BUDGET);
    ck_assert_uint_le(watch_memory().most_device_bytes, BUDGET);
}

static void assert_lacked_memory(const struct status *status)
{
    ck_assert_msg(status->code == STATUS_OUT_OF_MEMORY && strstr(status->message, " bytes"), "%s",
                  status->message);
}

/* The failures of a loop. */
static void fail_after(int successes, int loop)
{
    watch_fail_after(successes, loop % 2 ? INT_MAX : 1);
}

START_TEST(creating_a_table)
{
    struct request create = {
        .kind = REQUEST_CREATE,
        .args.create = {"new", 64, given(6000), .options = options_of(_i / 2)}};
    create.args.create.options.fallback_id = given(3);
    open_serving();
    int refusals = 0;
    int successes = 0;
    for (bool failed = true; failed; successes++) {
        fail_after(successes, _i);
        const bool created = fixture_run(&create) == STATUS_OK;
        failed = watch_stop_failing();
        ck_assert_uint_eq(fixture_stats().table_count, 2 + created);
        assert_serving();
        if (!created) {
            assert_lacked_memory(&create.status);
            refusals++;
            continue;
        }
        struct model *model = model_adopt((struct model){"new", 6000, .dim = 64});
        model_update(model, model_ids(model, 5990, 10), UPDATE_SET);
        model_lookup_ids(model, model_ids(model, 5980, 20));
        fixture_drop("new");
    }
    ck_assert_int_gt(refusals, 0);
}
END_TEST

START_TEST(dropping_a_table)
{
    open_serving();
    const uint64_t lines = fixture_table("dense").cache_rows;
    int successes = 0;
    for (bool failed = true; failed; successes++) {
        fixture_create("old", 6000, 64, model_placed(0));
        assert_serving();
        fail_after(successes, _i);
        fixture_drop("old");
        failed = watch_stop_failing();
        assert_serving();
    }
    ck_assert_int_gt(successes, 1);
    ck_assert_uint_eq(fixture_table("dense").cache_rows, lines);
}
END_TEST

/* The table that is left to choose grows past the budget. */
START_TEST(growing_a_sparse_table)
{
    const uint64_t rows = _i / 2 == KIND_AUTO ? 6000 : 1500;
    open_serving();
    fixture_create("ballast", 24000, 64, model_placed(0));
    int refusals = 0;
    int successes = 0;
    for (bool failed = true; failed; successes++) {
        struct status status;
        struct model *model =
            model_create((struct model){"new", rows, 64, true, .options = options_of(_i / 2)});
        model_update(model, model_ids(model, 0, 40), UPDATE_SET);
        model_delete(model, model_ids(model, 5, 5));
        model_lookup_ids(model, model_ids(model, 0, 60));
        fail_after(successes, _i);
        model_try_update(model, model_ids(model, 20, rows - 20), UPDATE_SET, &status);
        failed = watch_stop_failing();
        if (status.code != STATUS_OK) {
            assert_lacked_memory(&status);
            refusals++;
        }
        model_lookup_ids(model, model_ids(model, 0, 60));
        model_update(model, model_ids(model, 50, 400), UPDATE_SET);
        model_lookup_ids(model, model_ids(model, 400, 60));
        assert_serving();
        if (!failed)
            ck_assert_int_eq(fixture_table("new").placement == PLACEMENT_RESIDENT,
                             _i / 2 == KIND_RESIDENT);
        fixture_drop("new");
        fixture_forget();
    }
    ck_assert_int_gt(refusals, 0);
}
END_TEST

/* Its first tags, and its first deletion, each need another column. */
START_TEST(giving_a_dense_table_a_column)
{
    struct request write = {.kind = _i / 2 ? REQUEST_DELETE : REQUEST_UPDATE,
                            .args.write = {.table.name = "new", .ids = INTEGERS(7)}};
    const struct tensor tags = INTEGERS(1);
    if (write.kind == REQUEST_UPDATE)
        write.args.write.tags = tags;
    open_serving();
    int refusals = 0;
    int successes = 0;
    for (bool failed = true; failed; successes++) {
        fixture_create("new", 6000, 64, model_placed(0));
        const uint64_t version = fixture_table("new").version;
        fail_after(successes, _i);
        const bool written = fixture_run(&write) == STATUS_OK;
        failed = watch_stop_failing();
        if (!written) {
            assert_lacked_memory(&write.status);
            refusals++;
        }
        ck_assert_uint_eq(fixture_table("new").version, version + written);
        assert_serving();
        fixture_drop("new");
    }
    ck_assert_int_gt(refusals, 0);
}
END_TEST

/* Only the CPU backend allocates for these. A GPU's scratch is there from the start. */
START_TEST(looking_up_and_prefetching)
{
    open_serving();
    const struct model *own =
        model_filled((struct model){"own", 99, 3, .options = model_placed(9)});
    uint64_t successes = 0;
    for (bool failed = true; failed; successes++) {
        const struct feature_args features[] = {
            {.table.name = "own", .ids = model_ids(own, successes % 2 * 50, 20)},
            {.table.name = "dense",
             .ids = model_ids(serving[0], 5 * successes, 5),
             .lengths = INTEGERS(2, 3),
             .pooling = POOLING_SUM}};
        const struct lookup_args args = {.features = features, .feature_count = 2};
        struct request *request = model_request(_i / 2 ? REQUEST_PREFETCH : REQUEST_LOOKUP, args);
        fail_after((int)successes, _i);
        fixture_run(request);
        failed = watch_stop_failing();
        if (request->status.code != STATUS_OK)
            assert_lacked_memory(&request->status);
        else if (request->kind == REQUEST_LOOKUP)
            model_check(&args, &request->result.lookup);
        else
            model_redeem(request->result.prefetch.ticket, args);
        ck_assert_uint_eq(fixture_stats().tickets + fixture_count("own", COUNTER_LOCKED) +
                              fixture_count("dense", COUNTER_LOCKED),
                          0);
    }
    ck_assert_int_eq(successes > 1, suite_backend()->shares_host_memory);
    assert_serving();
}
END_TEST

SUITE(engine_faults)
{
    watch_add_fixture(tests);
    tcase_add_loop_test(tests, creating_a_table, 0, 2 * KIND_COUNT);
    tcase_add_loop_test(tests, dropping_a_table, 0, 2);
    tcase_add_loop_test(tests, growing_a_sparse_table, 0, 2 * KIND_COUNT);
    tcase_add_loop_test(tests, giving_a_dense_table_a_column, 0, 4);
    tcase_add_loop_test(tests, looking_up_and_prefetching, 0, 4);
}
