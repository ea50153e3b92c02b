/* Updates and deletes: what they refuse, and what they leave. */
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/engine/inspect.h"
#include "tests/support/engine/model.h"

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

static void *guarded_rows;
static atomic_bool writer_is_held;

static void hold_writer(int signal_number)
{
    (void)signal_number;
    writer_is_held = true;
    usleep(30000);
    mprotect(guarded_rows, 1, PROT_READ | PROT_WRITE);
}

/* The writer is stopped at its first store to the host tier, when the GPU has the new version. */
START_TEST(a_miss_waits_for_the_hosts_copy_of_an_update)
{
    fixture_create("items", 10, 2, model_placed(4));
    struct request *update =
        update_of(INTEGERS(7), vector_of(DTYPE_FLOAT32, (const float[]){5, 6}, 2), UPDATE_SET);
    const struct feature_args feature = {.table.name = "items", .ids = INTEGERS(7)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .session = engine_session_open(fixture_engine()),
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    struct sigaction before;
    guarded_rows = (void *)inspect_host_rows(fixture_engine(), "items");
    writer_is_held = false;
    ck_assert_int_eq(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = hold_writer}, &before),
                     0);
    ck_assert_int_eq(mprotect(guarded_rows, 1, PROT_READ), 0);
    fixture_submit(update);
    while (!writer_is_held)
        usleep(100);
    FIXTURE_OK(&lookup);
    ASSERT_OK(fixture_await(update), &update->status);
    sigaction(SIGSEGV, &before, NULL);
    ck_assert_uint_eq(lookup.result.lookup.versions[0], update->result.write.version);
    ck_assert_double_eq(tensor_real(&lookup.result.lookup.outputs[0], 0), 5);
    engine_session_close(fixture_engine(), lookup.session);
}
END_TEST

SUITE(engine_writes)
{
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, a_refused_batch_changes_nothing, 0, 2);
    tcase_add_loop_test(tests, quantised_rows_are_within_half_a_step, 0, 4);
    tcase_add_test(tests, a_miss_waits_for_the_hosts_copy_of_an_update);
    tcase_add_test(tests, a_name_keeps_its_versions_rising_and_gets_new_generations);
    tcase_add_loop_test(tests, a_sparse_table_grows_and_reuses_deleted_rows, 0, 3);
}
