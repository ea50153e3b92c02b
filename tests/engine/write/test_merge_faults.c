/* Delta files that are refused, or whose merge fails: every table gets its delta, or none does. */
#include <errno.h>

#include "common/base/log.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/merged.h"

static const struct misfit {
    int64_t ids[2];
    int64_t deleted;
    uint64_t dim;
    float value;
    const char *ids_name;
    const char *extra;
    enum status_code code;
    const char *words;
} misfits[] = {
    {{1, MERGED_SMALL}, 0, MERGED_DIM, 1, "ids", NULL, STATUS_OUT_OF_BOUNDS, "ids[1] is 60"},
    {{1, -1}, 0, MERGED_DIM, 1, "ids", NULL, STATUS_OUT_OF_BOUNDS, "padding"},
    {{1, 2}, -7, MERGED_DIM, 1, "ids", NULL, STATUS_OUT_OF_BOUNDS, "deleted[0] is -7"},
    {{2, 2}, 0, MERGED_DIM, 1, "ids", NULL, STATUS_BAD_FILE, "rows 0 and 1 both have id 2"},
    {{1, 2}, 2, MERGED_DIM, 1, "ids", NULL, STATUS_BAD_FILE, "in row 1, writes id 2"},
    {{1, 2}, 0, MERGED_DIM - 1, 1, "ids", NULL, STATUS_BAD_REQUEST, "have 15 values"},
    {{1, 2}, 0, MERGED_DIM, 1e9F, "ids", NULL, STATUS_BAD_REQUEST, "rows[1][3] is 1e+09"},
    {{1, 2}, 0, MERGED_DIM, 1, "tags", NULL, STATUS_BAD_FILE, "needs an id for each row"},
    {{1, 2}, 0, MERGED_DIM, 1, "ids", "prize", STATUS_BAD_REQUEST, "tensor \"prize\" is none of"},
    {{1, 2}, 0, MERGED_DIM, 1, "ids", "brand", STATUS_BAD_FILE, "attribute \"brand\""},
};

START_TEST(a_delta_that_does_not_fit_changes_no_table)
{
    struct merged plains[] = {{"m/a", MERGED_SMALL, .sparse = true}, {"m/b", .size = MERGED_SMALL}};
    oracle_restart(merged_config(_i ? "state" : NULL));
    for (int i = 0; i < 2; i++)
        merged_create(&plains[i], (struct table_options){.row_type = given(ROW_FLOAT16)});
    merged_run_next(plains, 2);
    for (size_t i = 0; i < 2 * sizeof misfits / sizeof *misfits; i++) {
        const struct misfit *misfit = &misfits[i / 2];
        const char *stem = i % 2 ? "b" : "";
        const float rows[2 * MERGED_DIM] = {[MERGED_DIM + 3] = misfit->value};
        if (i % 2)
            merged_add_delta(&plains[0], "a", 2);
        merged_add_tensor(stem, misfit->ids_name, "I64", 2, 0, misfit->ids);
        merged_add_tensor(stem, "rows", "F32", 2, misfit->dim, rows);
        merged_add_tensor(stem, "deleted", "I64", 1, 0, &misfit->deleted);
        if (misfit->extra)
            merged_add_tensor(stem, misfit->extra, "I64", 2, 0, misfit->ids);
        fixture_refused(merged_request(i % 2 ? "m" : "m/b"), misfit->code, misfit->words);
    }
    merged_add_delta(&plains[0], "a", 2);
    merged_add_delta(&plains[1], "c", 2);
    fixture_refused(merged_request("m"), STATUS_NOT_FOUND, "m/c");
    merged_add_delta(&plains[0], "a", 2);
    merged_add_tensor("b", "rows", "F32", 1, MERGED_DIM, (float[MERGED_DIM]){0});
    fixture_refused(merged_request("m"), STATUS_BAD_FILE, "\"b.rows\" belongs to no table's delta");
    for (int i = 0; i < 2; i++) {
        ck_assert_uint_eq(fixture_table(plains[i].name).version, 2);
        merged_check(&plains[i]);
    }
    merged_run_next(plains, 2);
    merged_check(&plains[0]);
}
END_TEST

START_TEST(arguments_that_do_not_go_with_it_are_refused)
{
    struct merged plain = {"m/a", .size = MERGED_SMALL};
    oracle_restart(merged_config(NULL));
    merged_create(&plain, (struct table_options){0});
    struct request *merge = merged_plan_next(&plain, 1);
    struct load_args *args = &merge->args.load;
    const struct load_args sound = *args;
#define REFUSED(change, code, words)                                                               \
    (*args = sound, args->change, fixture_refused(merge, code, words))
    REFUSED(replace = true, STATUS_BAD_REQUEST, "neither replace");
    REFUSED(options.row_type = given(ROW_FLOAT32), STATUS_BAD_REQUEST, "neither replace");
    REFUSED(options.remote = true, STATUS_BAD_REQUEST, "remote tables");
    REFUSED(if_generation = given(99), STATUS_CONFLICT, "if_generation");
    REFUSED(table = "other", STATUS_NOT_FOUND, "other");
    REFUSED(source = "s", STATUS_BAD_REQUEST, "position");
    REFUSED(file.path = "..", STATUS_DENIED, "data root");
    REFUSED(file.attributes = "price:float", STATUS_BAD_REQUEST, "\"price\" (float)");
    ck_assert_uint_eq(fixture_table("m/a").version, 1);
}
END_TEST

/* Returns the round that both have got to. */
static unsigned check_together(struct merged plains[2])
{
    const uint64_t version = fixture_table(plains[0].name).version;
    ck_assert_uint_eq(fixture_table(plains[1].name).version, version);
    for (int i = 0; i < 2; i++) {
        plains[i].round = (unsigned)version - 1;
        merged_check(&plains[i]);
    }
    return plains->round;
}

START_TEST(a_model_gets_all_its_deltas_or_none_whichever_call_fails)
{
    const int error = _i % 3 == 2 ? ENOMEM : EIO;
    const int step = (error == ENOMEM ? 3 : 1) * (suite_is_small() ? 7 : 1);
    int after = 0;
    log_set_level(LOG_LEVEL_ERROR);
    for (bool failed = true; failed; after += step) {
        struct merged plains[] = {{"m/a", .size = error == EIO ? MERGED_LARGE : MERGED_SMALL},
                                  {"m/b", MERGED_SMALL, .sparse = true}};
        disk_spy_start(files_make_folder("disk"));
        oracle_restart(merged_config("disk/state"));
        for (int i = 0; i < 2; i++)
            merged_create(&plains[i], merged_on_disk_if(_i >= 3 && (i == 1 || _i != 4)));
        merged_run_next(plains, 2);
        struct request *merge = merged_plan_next(plains, 2);
        disk_spy_fail((struct fault){after, error, .lasting = true, .late = _i % 3 == 1});
        const enum status_code code = fixture_run(merge);
        failed = disk_spy_heal() && code != STATUS_OK;
        ck_assert_msg(!failed || code == (error == EIO ? STATUS_UNAVAILABLE : STATUS_OUT_OF_MEMORY),
                      "%s", merge->status.message);
        ck_assert_uint_eq(check_together(plains), failed ? 1 : 2);
        disk_spy_cut_power(files_path("cut"));
        fixture_close();
        disk_spy_stop();
        oracle_restart(merged_config("cut/state"));
        ck_assert(check_together(plains) == 2 || failed);
        fixture_close();
        fixture_forget();
        files_remove("disk");
        files_remove("cut");
    }
    ck_assert_int_gt(after, 8);
}
END_TEST

SUITE(merge_faults)
{
    merged_add_fixtures(tests);
    tcase_add_loop_test(tests, a_delta_that_does_not_fit_changes_no_table, 0, 2);
    tcase_add_test(tests, arguments_that_do_not_go_with_it_are_refused);
    tcase_add_loop_test(tests, a_model_gets_all_its_deltas_or_none_whichever_call_fails, 0,
                        suite_is_small() ? 3 : 6);
}
