/* load with replace: what the new table keeps, what is refused, and requests that are under way. */
#include <unistd.h>

#include "tests/support/engine/replacement.h"
#include "tests/support/engine/watch.h"
#include "tests/support/files.h"

enum {
    ROWS = 2000,
    DIM = 24,
    LINES = 512,
    KINDS = 6,
};

/* Dense or sparse; resident, with a cache of its own, or in the shared one. */
static struct model shape_of(int kind)
{
    const struct table_options options[] = {model_placed(0), model_placed(LINES), MODEL_SHARED};
    return (struct model){"items", ROWS, DIM, kind % 2, .options = options[kind / 2]};
}

static struct model *open_table(struct model shape)
{
    watch_open(fixture_config());
    return model_filled(shape);
}

static void check_all(const struct model *model)
{
    model_lookup_ids(model, model_ids(model, 0, model->size));
}

START_TEST(the_name_gets_the_files_rows_and_keeps_its_options_and_counters)
{
    struct model shape = shape_of(_i);
    shape.options.row_type = given(ROW_INT8);
    shape.options.policy = given(POLICY_LFU);
    shape.options.fallback_id = given((uint64_t)model_id(&shape, 7));
    check_all(open_table(shape));
    const struct table_info before = fixture_table("items");
    shape.size += 100;
    struct replacement *next = replacement_of(shape, NULL, false);
    FIXTURE_OK(&next->load);
    const struct table_info after = fixture_table("items");
    ck_assert_uint_eq(after.version, before.version + 1);
    ck_assert_uint_gt(after.generation, before.generation);
    ck_assert_uint_eq(next->load.result.write.generation, after.generation);
    ck_assert(after.rows == ROWS + 100 && after.row_type == ROW_INT8);
    ck_assert(after.placement == before.placement && after.policy == POLICY_LFU);
    ck_assert(_i / 2 != 1 || after.cache_rows == LINES);
    ck_assert_uint_eq(after.counters[COUNTER_IDS], ROWS);
    ck_assert_uint_eq(after.counters[COUNTER_UNIQUE], 0);

    struct model *model = replacement_adopt(next);
    model_delete(model, model_ids(model, 20, 5)); /* These read as the fallback row. */
    model_update(model, model_ids(model, ROWS, 50), UPDATE_ADD);
    check_all(model);
    fixture_drop("items");
    ck_assert_uint_eq(fixture_stats().gpu_bookkeeping_bytes, 0);
}
END_TEST

START_TEST(options_that_are_given_take_the_place_of_the_old_ones)
{
    struct model shape = shape_of(2);
    struct model *model = open_table(shape);
    const struct table_options changes[] = {model_placed(0), MODEL_SHARED, model_placed(64)};
    const uint64_t lines[] = {0, ROWS, 64};
    for (int i = 0; i < 3; i++) {
        const struct lookup_args args = model_args(model, model_ids(model, 0, 50));
        const struct optional ticket = model_prefetch(args).ticket;
        shape.options = changes[i];
        shape.options.row_type = given(i == 0 ? ROW_FLOAT16 : ROW_INT4);
        struct replacement *next = replacement_of(shape, NULL, false);
        next->load.args.load.options = shape.options;
        FIXTURE_OK(&next->load);
        model = replacement_adopt(next);
        model_redeem(ticket, args);
        ck_assert_uint_eq(fixture_table("items").cache_rows, lines[i]);
    }
}
END_TEST

START_TEST(the_ids_that_were_hot_do_not_miss)
{
    const struct model *model = open_table(shape_of(_i));
    const struct tensor hot = model_ids(model, 1500, 200);
    model_lookup_ids(model, hot);
    model = replacement_swap(shape_of(_i));
    const uint64_t misses = fixture_count("items", COUNTER_MISSES);
    model_lookup_ids(model, hot);
    ck_assert_uint_eq(fixture_count("items", COUNTER_MISSES), misses);
    model_lookup_ids(model, model_ids(model, 0, 10));
    ck_assert_uint_eq(fixture_count("items", COUNTER_MISSES), misses + 10);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
}
END_TEST

/* The new table also lacks some of the ids that were in the cache. */
START_TEST(a_smaller_cache_gets_the_hottest)
{
    struct model shape = shape_of(_i);
    const struct model *model = open_table(shape);
    const struct tensor hottest = model_ids(model, 170, 30);
    model_lookup_ids(model, model_ids(model, 0, 400));
    model_lookup_ids(model, hottest);
    shape.size = 250;
    struct replacement *next = replacement_of(shape, NULL, false);
    next->load.args.load.options = model_placed(64);
    FIXTURE_OK(&next->load);
    model_lookup_ids(replacement_adopt(next), hottest);
    ck_assert_uint_eq(fixture_count("items", COUNTER_MISSES), 400);
}
END_TEST

START_TEST(a_ticket_gives_the_rows_of_the_latest_table)
{
    const struct model *model = open_table(shape_of(_i));
    struct lookup_args args = model_args(model, model_ids(model, 100, 300));
    const struct optional tickets[] = {model_prefetch(args).ticket, model_prefetch(args).ticket,
                                       model_prefetch(args).ticket};
    replacement_swap(shape_of(_i));
    model_redeem(tickets[0], args);
    replacement_swap(shape_of(_i));
    model_redeem(tickets[1], args);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
    fixture_drop("items");
    model_filled(shape_of(_i));
    fixture_refused(model_request(REQUEST_LOOKUP, (struct lookup_args){.ticket = tickets[2]}),
                    STATUS_NOT_FOUND, "no table \"items\"");
}
END_TEST

START_TEST(a_ticket_is_judged_against_the_new_table)
{
    struct model shape = shape_of(2 * _i);
    const struct model *model = open_table(shape);
    struct lookup_args args = model_args(model, model_ids(model, 5, 10));
    const struct lookup_args beyond = {.ticket = model_prefetch(args).ticket};
    struct feature_args bound = args.features[0];
    bound.table.if_generation = given(fixture_table("items").generation);
    args.features = &bound;
    const struct lookup_args outdated = {.ticket = model_prefetch(args).ticket};
    shape.size = 8;
    replacement_swap(shape);
    fixture_refused(model_request(REQUEST_LOOKUP, beyond), STATUS_OUT_OF_BOUNDS,
                    "ids[3] is 8, but table \"items\" has ids 0 to 7");
    fixture_refused(model_request(REQUEST_LOOKUP, outdated), STATUS_CONFLICT, "if_generation");
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_CONFLICT, "if_generation");
}
END_TEST

static struct request *tagging(void)
{
    static const int64_t zero = 0;
    static const int64_t one = 1;
    struct request *request = fixture_alloc(1, sizeof *request);
    request->kind = REQUEST_UPDATE;
    request->args.write = (struct write_args){.table.name = "items",
                                              .ids = vector_of(DTYPE_INT64, &zero, 1),
                                              .tags = vector_of(DTYPE_INT64, &one, 1)};
    return request;
}

static void refuse(struct model shape, enum status_code code, const char *words)
{
    fixture_refused(&replacement_of(shape, NULL, false)->load, code, words);
}

START_TEST(a_refused_file_leaves_the_old_table_serving)
{
    struct model shape = shape_of(_i);
    shape.options.row_type = given(ROW_FLOAT16);
    struct model *model = open_table(shape);
    const uint64_t generation = fixture_table("items").generation;
    refuse((struct model){"items", 5, DIM + 1, .sparse = shape.sparse}, STATUS_BAD_FILE,
           "table \"items\": the file has dim 25, but a replacement must have dim 24");
    refuse((struct model){"items", 5, DIM, .sparse = !shape.sparse}, STATUS_BAD_FILE, "its keys");
    float *values = fixture_alloc(ROWS, DIM * sizeof *values);
    values[ROWS * DIM - 1] = 1e6F;
    struct request *load = &replacement_of(shape, values, false)->load;
    fixture_refused(load, STATUS_BAD_FILE, "float16 cannot hold");
    load->args.load.if_generation = given(generation + 1);
    fixture_refused(load, STATUS_CONFLICT, "if_generation");
    load->args.load.replace = false;
    fixture_refused(load, STATUS_BAD_REQUEST, "if_generation goes only with replace");
    FIXTURE_OK(tagging());
    model->version++;
    refuse(shape, STATUS_BAD_FILE, "it has tags, but the file has none");
    check_all(model);

    struct replacement *tagged = replacement_of(shape, NULL, true);
    tagged->load.args.load.if_generation = given(generation);
    FIXTURE_OK(&tagged->load);
    check_all(replacement_adopt(tagged));
}
END_TEST

START_TEST(a_free_name_is_simply_loaded_and_a_used_one_needs_no_free_place)
{
    struct engine_config config = fixture_config();
    config.limits.tables = 1;
    watch_open(config);
    struct request *load = &replacement_of(shape_of(0), NULL, false)->load;
    load->args.load.if_generation = given(1);
    fixture_refused(load, STATUS_NOT_FOUND, "no table \"items\"");
    replacement_swap(shape_of(0));
    check_all(replacement_swap(shape_of(0)));
    refuse((struct model){"other", 5, .dim = DIM}, STATUS_TOO_LARGE, "the limit");
}
END_TEST

START_TEST(a_resident_table_is_never_swapped_for_a_cached_one)
{
    const struct model shape = {"items", 24000, .dim = 64};
    watch_open_within(UINT64_C(16) << 20);
    const struct model *model = model_create(shape);
    ck_assert_int_eq(fixture_table("items").placement, PLACEMENT_RESIDENT);
    refuse(shape, STATUS_OUT_OF_MEMORY, "bytes of GPU memory");
    model_lookup_ids(model, model_ids(model, 0, 10));
}
END_TEST

START_TEST(each_failed_allocation_leaves_one_table_serving)
{
    const struct model *model = open_table(shape_of(_i));
    int successes = 0;
    for (bool failed = true; failed; successes++) {
        model_lookup_ids(model, model_ids(model, 0, 100));
        struct replacement *next = replacement_of(shape_of(_i), NULL, false);
        watch_fail_after(successes, 1);
        const enum status_code code = fixture_run(&next->load);
        failed = watch_stop_failing();
        ck_assert(code == STATUS_OK || (failed && code == STATUS_OUT_OF_MEMORY));
        if (code == STATUS_OK)
            model = replacement_adopt(next);
    }
    check_all(model);
    ck_assert_int_gt(successes, 1);
}
END_TEST

/* Stops it while it warms its cache. */
static struct replacement *start_load(struct model **model, bool bound)
{
    *model = open_table(shape_of(2));
    model_lookup_ids(*model, model_ids(*model, 0, 100));
    struct replacement *next = replacement_of(shape_of(2), NULL, false);
    next->load.args.load.if_generation =
        (struct optional){bound, fixture_table("items").generation};
    watch_stop_at(WATCH_FILL, &next->load);
    return next;
}

START_TEST(writes_during_the_load_are_carried_over)
{
    struct model *model;
    struct replacement *next = start_load(&model, true);
    model_update(model, model_ids(model, 0, 200), UPDATE_SET);
    model_lookup_ids(model, model_ids(model, 0, 100));
    const uint64_t version = model->version;
    const size_t bytes = (size_t)200 * model->format.stride;
    const void *written = memcpy(fixture_alloc(bytes, 1), model->rows, bytes);
    watch_release();
    ASSERT_OK(fixture_await(&next->load), &next->load.status);
    ck_assert_uint_eq(next->load.result.write.version, version + 1);
    model = replacement_adopt(next);
    memcpy(model->rows, written, bytes);
    check_all(model);
}
END_TEST

START_TEST(tags_that_end_with_the_old_table_refuse_a_file_without)
{
    struct model *model;
    struct replacement *next = start_load(&model, false);
    struct request *tags = tagging();
    tags->args.write.table.if_generation = given(fixture_table("items").generation);
    FIXTURE_OK(tags);
    model->version++;
    watch_release();
    ck_assert_int_eq(fixture_await(&next->load), STATUS_BAD_FILE);
    check_all(model);
}
END_TEST

START_TEST(a_drop_during_the_load_stops_only_one_with_if_generation)
{
    struct model *model;
    struct replacement *next = start_load(&model, _i);
    struct request drop = {.kind = REQUEST_DROP, .args.write.table.name = "items"};
    fixture_submit(&drop);
    while (fixture_stats().table_count > 0)
        usleep(100);
    watch_release();
    ASSERT_OK(fixture_await(&drop), &drop.status);
    ck_assert_int_eq(fixture_await(&next->load), _i ? STATUS_NOT_FOUND : STATUS_OK);
    ck_assert_uint_eq(fixture_stats().table_count, !_i);
    if (_i)
        return;
    ck_assert_uint_gt(next->load.result.write.version, model->version);
    check_all(replacement_adopt(next));
}
END_TEST

/* Rows of 400 bytes straddle the pieces in which a GPU's driver makes their memory. */
START_TEST(a_large_cached_table_is_read_whole_while_its_memory_is_made)
{
    const struct model shape = {"items", 25000, 100, _i, .options = model_placed(1000)};
    model_create(shape);
    const struct model *model = replacement_swap(shape);
    model_lookup_ids(model, model_ids(model, 0, model->size));
}
END_TEST

SUITE(engine_swap)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    watch_add_fixture(tests);
    tcase_add_loop_test(tests, the_name_gets_the_files_rows_and_keeps_its_options_and_counters, 0,
                        KINDS);
    tcase_add_test(tests, options_that_are_given_take_the_place_of_the_old_ones);
    tcase_add_loop_test(tests, the_ids_that_were_hot_do_not_miss, 2, KINDS);
    tcase_add_loop_test(tests, a_smaller_cache_gets_the_hottest, 2, KINDS);
    tcase_add_loop_test(tests, a_ticket_gives_the_rows_of_the_latest_table, 0, KINDS);
    tcase_add_loop_test(tests, a_ticket_is_judged_against_the_new_table, 0, 2);
    tcase_add_loop_test(tests, a_refused_file_leaves_the_old_table_serving, 1, 3);
    tcase_add_test(tests, a_free_name_is_simply_loaded_and_a_used_one_needs_no_free_place);
    tcase_add_test(tests, a_resident_table_is_never_swapped_for_a_cached_one);
    tcase_add_loop_test(tests, each_failed_allocation_leaves_one_table_serving, 2, KINDS);
    tcase_add_test(tests, writes_during_the_load_are_carried_over);
    tcase_add_test(tests, tags_that_end_with_the_old_table_refuse_a_file_without);
    tcase_add_loop_test(tests, a_drop_during_the_load_stops_only_one_with_if_generation, 0, 2);
    tcase_add_loop_test(tests, a_large_cached_table_is_read_whole_while_its_memory_is_made, 0, 2);
}
