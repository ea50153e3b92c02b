/* What a delta file does: it is one write, to one table or to several, and it stays. */
#include <stdio.h>
#include <string.h>

#include "daemon/engine/lane.h"
#include "tests/support/engine/merged.h"
#include "tests/support/engine/watch.h"

START_TEST(each_delta_is_one_version_and_stays)
{
    struct merged plain = {"m/items", _i & 1 ? MERGED_LARGE : MERGED_SMALL, .sparse = _i & 2};
    oracle_restart(merged_config("state"));
    merged_create(&plain, _i & 8 ? merged_on_disk_if(true)
                          : _i & 4
                              ? (struct table_options){.cache_rows = given(40),
                                                       .row_type = given(ROW_FLOAT16)}
                              : (struct table_options){.search_copy = given(SEARCH_COPY_INT8)});
    while (plain.round < 3) {
        struct request *merge = merged_plan_next(&plain, 1);
        FIXTURE_OK(merge);
        ck_assert_uint_eq(merge->result.write.version, ++plain.round + 1);
        merged_check(&plain);
    }
    files_remove("delta");
    oracle_restart(merged_config("state"));
    ck_assert_uint_eq(fixture_table(plain.name).version, 4);
    merged_check(&plain);
}
END_TEST

static struct request *keyed_merge(struct keyed *model, struct key_numbers written, float value,
                                   struct key_numbers deleted)
{
    merged_add_keyed_delta(model, "", written, value, deleted);
    return merged_request(model->name);
}

START_TEST(string_keys_come_and_go_even_if_they_collide)
{
    static struct keyed model = {"words", .count = 20};
    oracle_restart(merged_config("state"));
    keyed_create(&model, (struct table_options){0});
    keyed_run(keyed_merge(&model, KEYS(0, 1, 2, 6, 7, 8, 12), 1, KEYS(3, 13)));
    keyed_run(keyed_merge(&model, KEYS(4, 1, 3, 14), 2, KEYS(0, 6, 0, 5)));
    keyed_check(&model);
    keyed_run(keyed_merge(&model, keyed_range(0, 0), 0, KEYS(7, 1)));
    struct request snapshot = {.kind = REQUEST_SNAPSHOT,
                               .args.snapshot = {.table.name = "words", .path = "snapshot"}};
    FIXTURE_OK(&snapshot);
    keyed_run(keyed_delete(&model, KEYS(2, 4, 12)));
    struct request back = {.kind = REQUEST_LOAD,
                           .args.load = {.table = "words", .file.path = "snapshot", .merge = true}};
    FIXTURE_OK(&back);
    keyed_set(&model, KEYS(2, 12), 1);
    keyed_set(&model, KEYS(4), 2);
    keyed_check(&model);
    oracle_restart(merged_config("state"));
    keyed_check(&model);
    struct keyed spoilt = model;
    fixture_refused(keyed_merge(&spoilt, KEYS(12), 5, KEYS(12)), STATUS_BAD_FILE, "both deletes");
    merged_add_tensor("", "deleted", "I64", 1, 0, &(int64_t){1});
    fixture_refused(merged_request("words"), STATUS_BAD_FILE, "is U8");
    keyed_check(&model);
}
END_TEST

static struct request *at(struct request *merge, uint64_t position)
{
    merge->args.load.source = "trainer";
    merge->args.load.position = given(position);
    return merge;
}

START_TEST(each_table_takes_a_position_once)
{
    struct merged plains[] = {{"m/a", .size = MERGED_SMALL}, {"m/b", MERGED_SMALL, .sparse = true}};
    oracle_restart(merged_config("state"));
    for (int i = 0; i < 2; i++)
        merged_create(&plains[i], (struct table_options){0});
    struct request *first = at(merged_plan_next(plains, 1), 5);
    FIXTURE_OK(first);
    ck_assert(!first->result.write.repeated);
    plains[0].round++;
    oracle_restart(merged_config("state"));
    files_remove("delta");
    first->session = NULL;
    FIXTURE_OK(first);
    ck_assert(first->result.write.repeated);
    struct request *both = at(merged_plan_next(plains, 2), 5);
    both->args.load.if_position = given(4);
    fixture_refused(both, STATUS_CONFLICT, "m/b");
    both->args.load.if_position.given = false;
    FIXTURE_OK(both);
    ck_assert(!both->result.write.repeated);
    for (int i = 0; i < 2; i++) {
        const struct write_result *result = &both->result.write;
        ck_assert_int_eq(result->repeats[i], strcmp(result->tables[i].name, "m/a") == 0);
        ck_assert_uint_eq(result->tables[i].version, 2);
    }
    plains[1].round++;
    FIXTURE_OK(both);
    ck_assert(both->result.write.repeated);
    for (int i = 0; i < 2; i++)
        merged_check(&plains[i]);
}
END_TEST

START_TEST(more_tables_than_a_group_has_writes_apply_together)
{
    struct merged plains[70];
    const int count = suite_is_small() ? 16 : 70; /* ThreadSanitizer follows only 64 held locks. */
    oracle_restart(merged_config("state"));
    for (int i = 0; i < count; i++) {
        plains[i] = (struct merged){.size = MERGED_SMALL, .sparse = i % 2};
        snprintf(plains[i].name, sizeof plains[i].name, i % 2 ? "m/%d.x" : "m/%d", i / 2);
        merged_create(&plains[i], merged_on_disk_if(i % 7 == 3));
    }
    merged_run_next(plains, (size_t)count);
    oracle_restart(merged_config("state"));
    for (int i = 0; i < count; i++)
        merged_check(&plains[i]);
}
END_TEST

START_TEST(many_small_deltas_do_not_overfill_the_gpus_scratch)
{
    struct merged plains[12];
    struct engine_config config = merged_config(NULL);
    config.gpu_memory = UINT64_C(4) << 20;
    oracle_restart(config);
    for (int i = 0; i < 12; i++) {
        plains[i] = (struct merged){.size = 3000, .sparse = i % 2};
        snprintf(plains[i].name, sizeof plains[i].name, "m/%d", i);
        merged_create(&plains[i], (struct table_options){.cache_rows = given(128)});
    }
    const struct scratch *scratch = engine_context(fixture_engine())->store->scratch;
    ck_assert_uint_lt(scratch->device_bytes, sizeof(float) * MERGED_DIM * 12 * 2000);
    merged_run_next(plains, 12);
    ck_assert_uint_eq(scratch->spill_limit.next_ns, 0);
    for (int i = 0; i < 12; i++)
        merged_check(&plains[i]);
}
END_TEST

START_TEST(a_fallback_row_follows_a_large_delta)
{
    struct merged plain = {"m/a", MERGED_LARGE, .sparse = true};
    const struct feature_args feature = {.table.name = "m/a",
                                         .ids = vector_of(DTYPE_INT64, &(int64_t){5}, 1)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    oracle_restart(merged_config(NULL));
    merged_create(&plain,
                  (struct table_options){.fallback_id = given((uint64_t)merged_id(&plain, 1))});
    while (plain.round < 3) {
        merged_run_next(&plain, 1);
        FIXTURE_OK(&lookup);
        ck_assert_float_eq(*(const float *)lookup.result.lookup.outputs[0].data,
                           merged_value(1, merged_writer(1, plain.round)));
    }
}
END_TEST

/* The old table's rows are too coarse for the deltas' values, which the new one must get whole. */
START_TEST(a_swap_carries_deltas_to_a_table_of_another_type)
{
    struct merged plain = {"m/a", MERGED_SMALL, .sparse = _i};
    struct request snapshot = {.kind = REQUEST_SNAPSHOT,
                               .args.snapshot = {.table.name = "m/a", .path = "snapshot"}};
    struct request swap = {.kind = REQUEST_LOAD,
                           .args.load = {.table = "m/a",
                                         .file.path = "snapshot",
                                         .replace = true,
                                         .options.row_type = given(ROW_FLOAT32)}};
    struct status status;
    watch_open(merged_config("state"));
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    merged_create(
        &plain, (struct table_options){.cache_rows = given(128), .row_type = given(ROW_BFLOAT16)});
    merged_run_next(&plain, 1);
    merged_check(&plain);
    FIXTURE_OK(&snapshot);
    watch_stop_at(WATCH_FILL, &swap);
    for (plain.round = 40; plain.round < 43;)
        merged_run_next(&plain, 1);
    files_remove("delta");
    watch_release();
    ASSERT_OK(fixture_await(&swap), &swap.status);
    merged_check(&plain);
    oracle_restart(merged_config("state"));
    merged_check(&plain);
}
END_TEST

SUITE(merge)
{
    merged_add_fixtures(tests);
    tcase_add_loop_test(tests, each_delta_is_one_version_and_stays, 0, suite_is_small() ? 9 : 12);
    tcase_add_test(tests, string_keys_come_and_go_even_if_they_collide);
    tcase_add_test(tests, each_table_takes_a_position_once);
    tcase_add_test(tests, more_tables_than_a_group_has_writes_apply_together);
    tcase_add_test(tests, many_small_deltas_do_not_overfill_the_gpus_scratch);
    tcase_add_test(tests, a_fallback_row_follows_a_large_delta);
    tcase_add_loop_test(tests, a_swap_carries_deltas_to_a_table_of_another_type, 0, 2);
}
