/* What a restart brings back from a state directory. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/engine/inspect.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"

START_TEST(writes_of_every_kind_come_back)
{
    struct oracle oracles[] = {
        {.name = "a/dense"},
        {.name = "../sparse", .sparse = true},
        {.name = "dense.cached", .options = {.cache_rows = given(32), .policy = given(POLICY_LFU)}},
        {"sparse-cached", true, .options = {.placement = given(PLACEMENT_CACHED)}},
        {"bounded", true, .options.max_rows = given(90)},
        {"on-disk", .options.host_rows = given(40)},
        {"sparse-on-disk", true, .options = {.host_rows = given(40), .cache_rows = given(32)}},
        {"bounded-on-disk", true, .options = {.host_rows = given(40), .max_rows = given(90)}}};
    const int count = sizeof oracles / sizeof *oracles;
    struct engine_config config = oracle_config("state");
    uint64_t seed = 5;
    config.state.checkpoint_after = _i ? 30000 : 0;
    oracle_restart(config);
    for (int run = 0; run < 3; run++) {
        for (int i = 0; i < 60 * count; i++) {
            struct oracle_write write;
            oracle_plan_any(&oracles[i % count], &seed, &write);
            FIXTURE_OK(&write.request);
            ck_assert(oracle_enter(&oracles[i % count], &write, &write.request.result.write));
        }
        while (_i && inspect_checkpoint_count(fixture_engine()) == 0)
            usleep(1000);
        oracle_restart(config);
        for (int i = 0; i < count; i++)
            oracle_check(&oracles[i]);
    }
}
END_TEST

/* One table comes from its checkpoint and its log, and the other from its log alone. */
START_TEST(every_row_type_and_option_comes_back)
{
    static char names[ROW_TYPE_COUNT][2][24];
    struct model *models[ROW_TYPE_COUNT][2];
    struct engine_config config = oracle_config("state");
    for (int logged = 0; logged < 2; logged++) {
        config.state.checkpoint_after = logged ? 0 : 1;
        oracle_restart(config);
        for (int type = 0; type < ROW_TYPE_COUNT; type++) {
            const struct table_options options = {.row_type = given(type),
                                                  .cache_rows = {type % 2, type % 2 ? 9 : 0},
                                                  .fallback_id = given(logged ? 0 : -2),
                                                  .search_copy = given(type % 4)};
            const uint64_t checkpoints = inspect_checkpoint_count(fixture_engine());
            snprintf(names[type][logged], sizeof names[type][logged], "t%d%d", type, logged);
            models[type][logged] = model_filled(
                (struct model){names[type][logged], 50, 7, !logged, .options = options});
            while (!logged && inspect_checkpoint_count(fixture_engine()) == checkpoints)
                usleep(1000);
        }
    }
    for (int i = 0; i < 2 * ROW_TYPE_COUNT; i++)
        model_delete(models[i / 2][i % 2], model_ids(models[i / 2][i % 2], 10, 5));
    oracle_restart(config);
    for (int i = 0; i < 2 * ROW_TYPE_COUNT; i++) {
        const struct model *model = models[i / 2][i % 2];
        model_lookup_ids(model, model_ids(model, 0, 50));
        ck_assert_int_eq(fixture_table(model->name).row_type, i / 2);
        ck_assert_uint_eq(fixture_table(model->name).cache_rows, i / 2 % 2 ? 9 : 0);
        ck_assert_uint_eq(fixture_table(model->name).options.search_copy.value, i / 2 % 4);
    }
}
END_TEST

START_TEST(a_version_rises_across_a_drop_and_a_restart)
{
    struct oracle oracle = {.name = "dense"};
    uint64_t seed = 1;
    oracle_restart(oracle_config("state"));
    oracle_run(&oracle, REQUEST_CREATE, &seed);
    for (int i = 0; i < 5; i++)
        oracle_run(&oracle, REQUEST_UPDATE, &seed);
    oracle_run(&oracle, REQUEST_DROP, &seed);
    oracle_restart(oracle_config("state"));
    oracle_check(&oracle);
    oracle_run(&oracle, REQUEST_LOAD, &seed);
    ck_assert_uint_eq(oracle.version, 7);
    files_remove("dense");
    oracle_restart(oracle_config("state"));
    oracle_check(&oracle);
}
END_TEST

START_TEST(a_table_that_no_longer_fits_the_gpu_is_cached)
{
    struct engine_config config = oracle_config("state");
    oracle_restart(config);
    struct model *model =
        model_create((struct model){"big", 80000, 64, .options = model_placed(0)});
    model_update(model, model_ids(model, 79990, 10), UPDATE_SET);
    for (int run = 0; run < 2; run++) {
        config.gpu_memory = run == 0 ? UINT64_C(16) << 20 : FIXTURE_BUDGET;
        oracle_restart(config);
        ck_assert_int_eq(fixture_table("big").placement,
                         run ? PLACEMENT_RESIDENT : PLACEMENT_CACHED);
        model_lookup_ids(model, model_ids(model, 79980, 20));
    }
}
END_TEST

START_TEST(hot_rows_are_fetched_before_the_first_request)
{
    const struct engine_config config = oracle_config("state");
    oracle_restart(config);
    struct model *model = model_filled((struct model){
        "items", 2000, 8, _i % 2, .options = _i / 2 ? MODEL_SHARED : model_placed(400)});
    model_lookup_ids(model, model_ids(model, 1000, 150));
    for (int run = 0; run < 2; run++) {
        oracle_restart(config);
        ck_assert_uint_eq(fixture_count("items", COUNTER_FETCHED), 150);
        model_lookup_ids(model, model_ids(model, 1000, 150));
        ck_assert_uint_eq(fixture_count("items", COUNTER_HITS), 150);
    }
    char name[64];
    snprintf(name, sizeof name, "state/checkpoints/%016llx.hot",
             (unsigned long long)fixture_table("items").generation);
    fixture_close();
    ck_assert_int_eq(truncate(files_path(name), 100), 0);
    oracle_restart(config);
    model_lookup_ids(model, model_ids(model, 1000, 150));
    ck_assert_uint_eq(fixture_count("items", COUNTER_HITS), 0);
}
END_TEST

/* Batches of many sizes write 60 times what calls for a checkpoint. */
START_TEST(the_disk_use_levels_off)
{
    struct engine_config config = oracle_config("state");
    struct stat log;
    config.state.checkpoint_after = 256 << 10;
    oracle_restart(config);
    struct model *model = model_create((struct model){"items", 400, .dim = 64});
    uint64_t written = 0;
    for (int round = 0; round < 60; round++) {
        const uint64_t checkpoints = inspect_checkpoint_count(fixture_engine());
        for (const uint64_t end = written + config.state.checkpoint_after; written < end;) {
            const uint64_t rows = 1 + mix_u64(written) % 400;
            model_update(model, model_ids(model, 0, rows), UPDATE_SET);
            written += rows * 256;
        }
        while (inspect_checkpoint_count(fixture_engine()) == checkpoints)
            usleep(1000);
    }
    ck_assert_int_eq(stat(files_path("state/log.mdb"), &log), 0);
    ck_assert_uint_le((uint64_t)log.st_size, written / 3);
    fixture_drop("items");
    while (oracle_count_checkpoints("state") > 0)
        usleep(1000);
}
END_TEST

SUITE(state)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, writes_of_every_kind_come_back, 0, 2);
    tcase_add_test(tests, every_row_type_and_option_comes_back);
    tcase_add_test(tests, a_version_rises_across_a_drop_and_a_restart);
    tcase_add_test(tests, a_table_that_no_longer_fits_the_gpu_is_cached);
    tcase_add_loop_test(tests, hot_rows_are_fetched_before_the_first_request, 0, 4);
    tcase_add_test(tests, the_disk_use_levels_off);
}
