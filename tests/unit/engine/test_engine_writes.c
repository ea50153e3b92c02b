/* Updates and deletes: what they refuse, and what readers see while they go on. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/model.h"

static struct request *update_of(struct tensor ids, struct tensor values, enum update_op op)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    *request = (struct request){
        .kind = REQUEST_UPDATE,
        .args.write = {.table.name = "items", .ids = ids, .values = values, .op = op}};
    return request;
}

START_TEST(a_refused_batch_changes_nothing)
{
    struct model shape = {"items", 10, 2, .options = model_placed(_i ? 4 : 0)};
    shape.options.row_type = given(ROW_FLOAT16);
    const struct model *model = model_filled(shape);
    const struct tensor fine = matrix_of(DTYPE_FLOAT32, (const float[]){1, 2, 3, 40000}, 2, 2);
    const struct tensor huge = matrix_of(DTYPE_FLOAT32, (const float[]){1, 2, 70000, 4}, 2, 2);
    const struct tensor twice = matrix_of(DTYPE_FLOAT32, (const float[]){4e4F, 0, 4e4F, 0}, 2, 2);
    model_lookup_ids(model, model_ids(model, 0, 4));
    fixture_refused(update_of(INTEGERS(1, 10), fine, UPDATE_SET), STATUS_OUT_OF_BOUNDS,
                    "ids[1] is 10, but table \"items\" has ids 0 to 9");
    fixture_refused(update_of(INTEGERS(1, -1), fine, UPDATE_SET), STATUS_OUT_OF_BOUNDS, "padding");
    fixture_refused(update_of(INTEGERS(1, 2), huge, UPDATE_SET), STATUS_BAD_REQUEST,
                    "values[1][0] is 70000, which the float16 rows");
    fixture_refused(update_of(INTEGERS(1, 1), twice, UPDATE_ADD), STATUS_BAD_REQUEST, "a sum that");
    fixture_refused(update_of(INTEGERS(1, 2, 3), fine, UPDATE_SET), STATUS_BAD_REQUEST,
                    "values has shape [2, 2], but must have [3, 2]");
    struct request *other = update_of(INTEGERS(1, 10), (struct tensor){0}, UPDATE_SET);
    other->kind = REQUEST_DELETE;
    fixture_refused(other, STATUS_OUT_OF_BOUNDS, "ids[1] is 10");
    other = update_of(INTEGERS(1, 2), fine, UPDATE_SET);
    other->args.write.table.if_generation = given(fixture_table("items").generation + 1);
    fixture_refused(other, STATUS_CONFLICT, "if_generation");
    model_lookup_ids(model, model_ids(model, 0, 10));
}
END_TEST

/* The model encodes rows as the engine does, so this holds them against the values themselves. */
START_TEST(quantised_rows_are_within_half_a_step)
{
    enum {
        DIM = 37
    };
    struct model shape = {"items", 3, DIM, .options = model_placed(_i % 2)};
    shape.options.row_type = given(_i / 2 ? ROW_INT4 : ROW_INT8);
    const struct model *model = model_create(shape);
    float values[DIM];
    for (int i = 0; i < DIM; i++)
        values[i] = -3 + 9 * (float)(i * i) / ((DIM - 1) * (DIM - 1));
    struct request *lookup = model_request(REQUEST_LOOKUP, model_args(model, INTEGERS(2)));
    FIXTURE_OK(lookup);
    fixture_set("items", (const int64_t[]){2}, 1, values, DIM);
    FIXTURE_OK(lookup);
    const float *row = lookup->result.lookup.outputs[0].data;
    for (int i = 0; i < DIM; i++)
        ck_assert_float_eq_tol(row[i], values[i], 0.51F * 9 / (_i / 2 ? 15 : 255));
    values[5] = INFINITY;
    fixture_refused(update_of(INTEGERS(2), vector_of(DTYPE_FLOAT32, values, DIM), UPDATE_SET),
                    STATUS_BAD_REQUEST, "values[0][5] is inf");
}
END_TEST

START_TEST(a_name_keeps_its_versions_rising_and_gets_new_generations)
{
    struct model *model = model_filled((struct model){"items", 5, 2, .sparse = true});
    model_delete(model, model_ids(model, 1, 2));
    const struct table_info before = fixture_table("items");
    ck_assert_uint_eq(before.rows, 3);
    fixture_drop("items");
    fixture_create("items", 5, 2, (struct table_options){0});
    const struct table_info after = fixture_table("items");
    ck_assert(after.version > before.version && after.generation != before.generation);
}
END_TEST

START_TEST(a_sparse_table_grows_and_reuses_deleted_rows)
{
    const struct table_options options[] = {model_placed(0), model_placed(100), MODEL_SHARED};
    struct model *model =
        model_create((struct model){"items", 60000, 3, true, .options = options[_i]});
    uint64_t rows = 0;
    for (uint64_t more = 1; rows < 30000; rows += more, more += more / 2 + 1) {
        model_update(model, model_ids(model, rows, more), UPDATE_SET);
        model_lookup_ids(model, model_ids(model, rows - rows / 8, more));
    }
    model_delete(model, model_ids(model, 0, 9000));
    const uint64_t bytes = fixture_table("items").host_bytes;
    model_update(model, model_ids(model, rows, 9000), UPDATE_SET);
    ck_assert_uint_eq(fixture_table("items").host_bytes, bytes);
    ck_assert_uint_eq(fixture_table("items").rows, rows);
    ck_assert_uint_eq(model_lookup_ids(model, model_ids(model, 0, rows + 9000)).missing[0], 9000);
}
END_TEST

enum {
    WATCHED = 48,
    WIDE = 200,
    ADDED = 16,
    WRITES = 60,
    READERS = 3,
};

/* Every write sets all the watched rows to the version that it makes. */
struct reader {
    pthread_t thread;
    struct engine *engine;
    bool prefetches;
    uint64_t lookups;
    char fault[1024];
};

static int64_t watched[WATCHED + ADDED];
static _Atomic uint64_t answered_version;
static atomic_bool writing;

static void check_one_version(struct reader *reader, const struct request *request, uint64_t least)
{
    const struct lookup_result *result = &request->result.lookup;
    const uint64_t version = result->versions[0];
    for (uint32_t i = 0; i < result->output_count; i++) {
        const float *values = result->outputs[i].data;
        for (uint64_t at = 0; at < tensor_count(&result->outputs[i]); at++)
            if (values[at] != (float)version || version < least)
                snprintf(reader->fault, sizeof reader->fault,
                         "version %d, after %d was answered, has the value %g", (int)version,
                         (int)least, values[at]);
    }
}

static void read_once(struct reader *reader, struct session *session)
{
    const uint64_t first = reader->lookups++ % (WATCHED / 2);
    const struct feature_args features[] = {
        {.table.name = "items", .ids = vector_of(DTYPE_INT64, watched + first, WATCHED / 2)},
        {.table.name = "items",
         .ids = vector_of(DTYPE_INT64, watched, 32),
         .lengths = INTEGERS(16, 16),
         .pooling = POOLING_MEAN}};
    struct request request = {.kind = REQUEST_PREFETCH,
                              .session = session,
                              .args.lookup = {.features = features, .feature_count = 2}};
    if (reader->prefetches && engine_run(reader->engine, &request) == STATUS_OK)
        request.args.lookup = (struct lookup_args){.ticket = request.result.prefetch.ticket};
    const uint64_t least = answered_version;
    request.kind = REQUEST_LOOKUP;
    if (request.status.code == STATUS_OK && engine_run(reader->engine, &request) == STATUS_OK)
        check_one_version(reader, &request, least);
    else
        snprintf(reader->fault, sizeof reader->fault, "%s", request.status.message);
    arena_clear(&request.arena);
}

static void *read_on(void *argument)
{
    struct reader *reader = argument;
    struct session *session = engine_session_open(reader->engine);
    do
        read_once(reader, session);
    while (writing && !reader->fault[0]);
    engine_session_close(reader->engine, session);
    return NULL;
}

/* It also writes rows that are new to a sparse table, which so grows. */
static void write_version(uint64_t version)
{
    static float values[(WATCHED + ADDED) * WIDE];
    int64_t ids[WATCHED + ADDED];
    for (int i = 0; i < (WATCHED + ADDED) * WIDE; i++)
        values[i] = (float)version;
    for (int i = 0; i < WATCHED + ADDED; i++)
        ids[i] = i < WATCHED ? watched[i] : i + (int64_t)version * ADDED;
    answered_version = fixture_set("items", ids, WATCHED + ADDED, values, WIDE);
}

/* The neighbour that comes and goes resizes the shared cache. */
START_TEST(no_reply_mixes_versions_or_goes_back)
{
    const struct table_options options[] = {model_placed(0), model_placed(20), MODEL_SHARED};
    struct reader readers[READERS] = {0};
    struct engine_config config = fixture_config();
    config.route = _i / 6 ? ROUTE_CPU : ROUTE_GPU;
    fixture_reopen(config);
    fixture_create("items", _i % 2 ? 0 : 2000, WIDE, options[_i / 2 % 3]);
    for (int i = 0; i < WATCHED; i++)
        watched[i] = i;
    write_version(fixture_table("items").version + 1);
    writing = true;
    for (int i = 0; i < READERS; i++) {
        readers[i] = (struct reader){.engine = fixture_engine(), .prefetches = i == 0};
        ck_assert_int_eq(pthread_create(&readers[i].thread, NULL, read_on, &readers[i]), 0);
    }
    for (int i = 0; i < WRITES; i++) {
        write_version(answered_version + 1);
        if (i % 20 == 5)
            fixture_create("neighbour", 500, WIDE, MODEL_SHARED);
        if (i % 20 == 15)
            fixture_drop("neighbour");
    }
    writing = false;
    for (int i = 0; i < READERS; i++)
        pthread_join(readers[i].thread, NULL);
    for (int i = 0; i < READERS; i++)
        ck_assert_msg(!readers[i].fault[0], "reader %d: %s", i, readers[i].fault);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
}
END_TEST

SUITE(engine_writes)
{
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, a_refused_batch_changes_nothing, 0, 2);
    tcase_add_loop_test(tests, quantised_rows_are_within_half_a_step, 0, 4);
    tcase_add_test(tests, a_name_keeps_its_versions_rising_and_gets_new_generations);
    tcase_add_loop_test(tests, a_sparse_table_grows_and_reuses_deleted_rows, 0, 3);
    tcase_add_loop_test(tests, no_reply_mixes_versions_or_goes_back, 0, 10);
}
