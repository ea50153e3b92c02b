/* Tables from files, and the options and limits that refuse a table or a request. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/engine/model.h"
#include "tests/support/files.h"
#include "tests/support/random.h"

enum {
    ROWS = 3000,
    DIM = 33,
};

static struct request *load_of(const char *path, struct table_options options)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    *request = (struct request){
        .kind = REQUEST_LOAD,
        .args.load = {
            .table = "items", .file.path = path, .file.trusted = true, .options = options}};
    return request;
}

static struct request *load_keyed(const int64_t *ids, uint64_t rows, const float *values,
                                  struct table_options options)
{
    const struct files_tensor tensors[] = {{"rows", "F32", 2, {rows, DIM}, values, false},
                                           {"keys", "I64", 1, {rows}, ids, false}};
    struct request *request =
        load_of(files_write_safetensors("t.safetensors", tensors, 2), options);
    request->args.load.file.ids_tensor = "keys";
    return request;
}

START_TEST(a_load_encodes_rows_as_an_update_does)
{
    struct model shape = {"items", ROWS, DIM, _i % 2, .options = model_placed(_i / 2 % 2 ? 50 : 0)};
    shape.options.row_type = given(_i % ROW_TYPE_COUNT);
    float *values = fixture_alloc(ROWS, DIM * sizeof *values);
    uint64_t seed = (uint64_t)_i;
    for (int i = 0; i < ROWS * DIM; i++)
        values[i] = random_float(&seed);
    const struct tensor ids = model_ids(&shape, 0, ROWS);
    struct request *load =
        shape.sparse ? load_keyed(ids.data, ROWS, values, shape.options)
                     : load_of(files_write_table("t.npy", ROWS, DIM, values), shape.options);
    FIXTURE_OK(load);
    ck_assert_int_eq(truncate(load->args.load.file.path, 0), 0);
    struct model *model = model_adopt(shape);
    for (uint64_t row = 0; row < ROWS; row++) {
        row_encode(model->format, values + row * DIM, model->rows + row * model->format.stride);
        model->present[row] = true;
    }
    model_lookup_ids(model, ids);
}
END_TEST

START_TEST(a_file_with_a_repeated_id_or_padding_loads_nothing)
{
    static const float values[3 * DIM];
    fixture_refused(load_keyed((const int64_t[]){7, 8, 7}, 3, values, MODEL_SHARED),
                    STATUS_BAD_FILE, "rows 0 and 2 both have id 7");
    fixture_refused(load_keyed((const int64_t[]){7, -1, 9}, 3, values, model_placed(0)),
                    STATUS_BAD_FILE, "row 1 has id -1");
    ck_assert_uint_eq(fixture_stats().table_count + fixture_stats().gpu_bookkeeping_bytes, 0);
}
END_TEST

static void create_refused(uint64_t rows, struct table_options options, enum status_code code,
                           const char *words)
{
    fixture_refused(&(struct request){.kind = REQUEST_CREATE,
                                      .args.create = {"new", 4, given(rows), .options = options}},
                    code, words);
}

START_TEST(wrong_options_and_impossible_sizes_are_refused)
{
    create_refused(5, (struct table_options){.cache_rows = given(0)}, STATUS_BAD_REQUEST,
                   "cache_rows is 0");
    create_refused(
        5, (struct table_options){.cache_rows = given(2), .placement = given(PLACEMENT_RESIDENT)},
        STATUS_BAD_REQUEST, "cache_rows implies placement cached");
    create_refused(5, (struct table_options){.fallback_id = given(5)}, STATUS_OUT_OF_BOUNDS,
                   "fallback_id is 5, but the ids are 0 to 4");
    create_refused(5, (struct table_options){.fallback_id = given(UINT64_MAX)}, STATUS_BAD_REQUEST,
                   "fallback_id is -1");
    create_refused(INT64_MAX, MODEL_SHARED, STATUS_TOO_LARGE, "rows is 9223372036854775807");
    create_refused(UINT64_C(1) << 44, MODEL_SHARED, STATUS_OUT_OF_MEMORY,
                   "needs 281474976710656 bytes of host memory");
    fixture_create("new", 5, 4, model_placed(INT64_MAX));
    ck_assert_uint_eq(fixture_table("new").cache_rows, 5);
}
END_TEST

START_TEST(one_table_or_id_past_the_limit_is_too_large)
{
    struct engine_config config = fixture_config();
    config.limits.tables = 1;
    config.limits.ids = 10;
    fixture_reopen(config);
    struct model *model = model_filled((struct model){"items", 10, .dim = 2});
    create_refused(5, MODEL_SHARED, STATUS_TOO_LARGE, "there are 1 tables");
    const struct feature_args features[] = {{.table.name = "items", .ids = model_ids(model, 0, 10)},
                                            {.table.name = "items", .ids = INTEGERS(1)}};
    model_lookup((struct lookup_args){.features = features, .feature_count = 1});
    for (enum request_kind kind = REQUEST_LOOKUP; kind <= REQUEST_PREFETCH; kind++)
        fixture_refused(
            model_request(kind, (struct lookup_args){.features = features, .feature_count = 2}),
            STATUS_TOO_LARGE, "has 11 ids, but the limit is 10");
    struct status status;
    ck_assert_int_eq(model_try_update(model, model_ids(model, 0, 11), UPDATE_SET, &status),
                     STATUS_TOO_LARGE);
}
END_TEST

START_TEST(a_reply_that_the_host_cannot_hold_is_refused)
{
    struct engine_config config = fixture_config();
    config.limits.reply_bytes = UINT64_MAX;
    fixture_reopen(config);
    model_filled((struct model){"items", 10, .dim = 2});
    const struct feature_args feature = {.table.name = "items", .ids = INTEGERS(1), .tile = true};
    struct lookup_args args = {
        .features = &feature, .feature_count = 1, .batch = given(UINT64_C(1) << 45)};
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_OUT_OF_MEMORY,
                    "the request needs 281474976710656 bytes of host memory, but only");
    args.batch = given(3);
    model_lookup(args);
}
END_TEST

/* Returns what twenty lookups with a bad id wrote to the log. */
static const char *log_of_lookups(const struct model *model, enum bounds bounds)
{
    struct request *request = model_request(REQUEST_LOOKUP, model_args(model, INTEGERS(1, 77, 78)));
    const char *path = files_write("log", "", 0);
    const int original = dup(STDERR_FILENO);
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    request->args.lookup.bounds = bounds;
    dup2(file, STDERR_FILENO);
    for (int i = 0; i < 20; i++)
        fixture_run(request);
    dup2(original, STDERR_FILENO);
    close(original);
    close(file);
    ASSERT_OK(request->status.code, &request->status);
    return files_read(path, &(size_t){0});
}

START_TEST(warn_logs_the_first_fault_at_a_limited_rate_and_ignore_nothing)
{
    const struct model *model = model_filled((struct model){"items", 10, .dim = 2});
    ck_assert_str_eq(log_of_lookups(model, BOUNDS_IGNORE), "");
    const char *log = log_of_lookups(model, BOUNDS_WARN);
    ck_assert_ptr_nonnull(strstr(log, "features[0].ids[1] is 77"));
    ck_assert_uint_lt(strlen(log), 5 * strcspn(log, "\n"));
}
END_TEST

SUITE(engine_tables)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, a_load_encodes_rows_as_an_update_does, 0, 2 * ROW_TYPE_COUNT);
    tcase_add_test(tests, a_file_with_a_repeated_id_or_padding_loads_nothing);
    tcase_add_test(tests, wrong_options_and_impossible_sizes_are_refused);
    tcase_add_test(tests, one_table_or_id_past_the_limit_is_too_large);
    tcase_add_test(tests, a_reply_that_the_host_cannot_hold_is_refused);
    tcase_add_test(tests, warn_logs_the_first_fault_at_a_limited_rate_and_ignore_nothing);
}
