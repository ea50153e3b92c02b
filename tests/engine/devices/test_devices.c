/* An engine with four devices, none of which reaches another's memory. On a GPU they are one card,
 * named four times. */
#include <unistd.h>

#include "daemon/engine/context.h"
#include "tests/support/engine/replacement.h"
#include "tests/support/files.h"
#include "tests/support/stand_in/stand_in.h"

enum {
    DEVICES = 4,
    DIM = 48,
    ROWS = 3000,
    MIB = 1 << 20,
};

static struct backend *first;

static void open_engine(uint64_t budget, const char *state)
{
    struct engine_config config = fixture_config();
    config.backend = first;
    config.gpu_memory = budget;
    config.state.directory = state;
    fixture_reopen(config);
}

static void setup(void)
{
    fixture_setup();
    first = suite_open_devices(DEVICES);
    open_engine(UINT64_C(64) * MIB, NULL);
}

static void teardown(void)
{
    fixture_teardown();
    ck_assert_uint_eq(first->is_gpu ? 0 : stand_in_pieces(first), 0);
    backend_close_devices(first);
}

static struct request *request_on(uint32_t device, enum request_kind kind, struct lookup_args args)
{
    struct request *request = model_request(kind, args);
    request->device = given(device);
    return request;
}

static void check_on(uint32_t device, const struct model *model, struct tensor ids)
{
    const uint64_t before = fixture_stats().devices[device].requests;
    struct request *request = request_on(device, REQUEST_LOOKUP, model_args(model, ids));
    fixture_submit(request);
    model_await(request);
    ck_assert_uint_eq(fixture_stats().devices[device].requests, before + 1);
}

static void check_everywhere(const struct model *model)
{
    for (uint32_t device = 0; device < DEVICES; device++)
        check_on(device, model, model_ids(model, 0, model->size));
}

/* A sparse table grows, and then closes its gaps. Each check fills the caches for the next write.
 */
START_TEST(a_write_is_on_every_device_before_its_reply)
{
    const struct table_options options[] = {model_placed(0), model_placed(ROWS / 2), MODEL_SHARED};
    struct model shape = {"items", ROWS, DIM, .sparse = _i % 2, .options = options[_i / 2]};
    shape.options.fallback_id = given((uint64_t)model_id(&shape, 7));
    struct model *model = model_create(shape);
    model_update(model, model_ids(model, 0, 100), UPDATE_SET);
    check_everywhere(model);
    model_update(model, model_ids(model, 0, ROWS), UPDATE_ADD);
    check_everywhere(model);
    model_update(model, model_ids(model, 20, 9), UPDATE_SET);
    model_delete(model, model_ids(model, 40, 5));
    model_update(model, model_ids(model, 7, 1), UPDATE_SET);
    check_everywhere(model);
    model_delete(model, model_ids(model, 10, ROWS * 3 / 4));
    check_everywhere(model);
    check_everywhere(replacement_swap(shape));
}
END_TEST

static void fill_up(uint32_t device, uint64_t spare)
{
    const struct device_stats stats = fixture_stats().devices[device];
    struct status status;
    ASSERT_OK(engine_charge_gpu(fixture_engine(), device,
                                stats.gpu_budget - stats.gpu_bytes - spare, &status),
              &status);
}

/* The sparse table is resident until it grows. */
START_TEST(a_table_that_one_device_has_no_room_for_is_cached_on_all)
{
    fill_up(2, MIB / 4);
    struct model *model = model_create((struct model){"items", ROWS, DIM, .sparse = _i});
    ck_assert_int_eq(fixture_table("items").placement, _i ? PLACEMENT_RESIDENT : PLACEMENT_CACHED);
    model_update(model, model_ids(model, 0, ROWS), UPDATE_SET);
    ck_assert_int_eq(fixture_table("items").placement, PLACEMENT_CACHED);
    ck_assert_uint_lt(fixture_table("items").cache_rows, ROWS);
    check_everywhere(model);
}
END_TEST

START_TEST(a_refusal_by_one_device_leaves_nothing_on_the_others)
{
    fill_up(2, MIB / 4);
    const uint64_t before = fixture_stats().gpu_bytes;
    struct request create = {
        .kind = REQUEST_CREATE,
        .args.create = {"items", DIM, given(ROWS), .options = model_placed(_i ? ROWS : 0)}};
    fixture_refused(&create, STATUS_OUT_OF_MEMORY, "--gpu-memory");
    ck_assert_uint_eq(fixture_stats().gpu_bytes, before);
}
END_TEST

static const struct backend_ops *sound_ops;
static atomic_int waits_to_failure;

static enum status_code wait_or_fail(struct stream *stream, struct status *status)
{
    TRY(sound_ops->wait(stream, status));
    return --waits_to_failure == 0 ? status_fail(status, STATUS_INTERNAL, "the device broke")
                                   : STATUS_OK;
}

/* Each wait on the first device fails in turn. The row holds the version that it was written for.
 */
START_TEST(a_write_that_fails_on_one_device_is_whole_on_the_others)
{
    static struct backend_ops ops;
    sound_ops = first->ops;
    ops = *sound_ops;
    ops.wait = wait_or_fail;
    first->ops = &ops;
    fixture_create("items", 64, 2, model_placed(_i ? 32 : 0));
    const struct feature_args feature = {.table.name = "items", .ids = INTEGERS(3)};
    const struct lookup_args args = {.features = &feature, .feature_count = 1};
    const uint64_t created = fixture_table("items").version;
    for (int failing = 1, done = false; !done; failing++) {
        FIXTURE_OK(request_on(2, REQUEST_LOOKUP, args));
        const float next = (float)(fixture_table("items").version + 1 - created);
        struct request update = {
            .kind = REQUEST_UPDATE,
            .args.write = {.table.name = "items",
                           .ids = INTEGERS(3),
                           .values = matrix_of(DTYPE_FLOAT32, (float[]){next, next}, 1, 2)}};
        waits_to_failure = failing;
        done = fixture_run(&update) == STATUS_OK;
        waits_to_failure = 0;
        ck_assert(failing > 1 || !done);
        struct request *lookup = request_on(2, REQUEST_LOOKUP, args);
        FIXTURE_OK(lookup);
        ck_assert_double_eq(tensor_real(lookup->result.lookup.outputs, 0),
                            (double)(lookup->result.lookup.versions[0] - created));
    }
}
END_TEST

static struct optional prefetch_on(uint32_t device, struct lookup_args args)
{
    struct request *request = request_on(device, REQUEST_PREFETCH, args);
    FIXTURE_OK(request);
    return request->result.prefetch.ticket;
}

START_TEST(a_ticket_stays_with_its_device)
{
    struct model *model =
        model_filled((struct model){"items", ROWS, DIM, .options = model_placed(200)});
    const struct lookup_args args = model_args(model, model_ids(model, 5, 50));
    struct optional tickets[DEVICES];
    for (uint32_t device = 0; device < DEVICES; device++)
        tickets[device] = prefetch_on(device, args);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), UINT64_C(50) * DEVICES);

    fixture_refused(request_on(1, REQUEST_LOOKUP, (struct lookup_args){.ticket = tickets[3]}),
                    STATUS_BAD_REQUEST, "prefetched on device 3, but this lookup is for device 1");
    model_update(model, model_ids(model, 0, 20), UPDATE_SET);
    model_redeem(tickets[3], args);
    FIXTURE_OK(model_request(REQUEST_RELEASE, (struct lookup_args){.ticket = tickets[2]}));
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), UINT64_C(50) * 2);

    struct request *request = request_on(3, REQUEST_PREFETCH, args);
    request->session = engine_session_open(fixture_engine());
    FIXTURE_OK(request);
    engine_session_close(fixture_engine(), request->session);
    while (fixture_stats().tickets > 2)
        usleep(100);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), UINT64_C(50) * 2);
}
END_TEST

START_TEST(sessions_are_dealt_to_the_devices_in_turn)
{
    const struct model *model = model_filled((struct model){"items", 10, .dim = DIM});
    for (uint32_t i = 0; i < DEVICES; i++) {
        struct request *request = model_request(REQUEST_LOOKUP, model_args(model, INTEGERS(3)));
        request->session = engine_session_open(fixture_engine());
        FIXTURE_OK(request);
        FIXTURE_OK(request);
        engine_session_close(fixture_engine(), request->session);
    }
    for (uint32_t device = 0; device < DEVICES; device++)
        ck_assert_uint_eq(fixture_stats().devices[device].requests, 2);
    fixture_refused(request_on(DEVICES, REQUEST_LOOKUP, model_args(model, INTEGERS(3))),
                    STATUS_BAD_REQUEST, "device is 4, but the daemon has 4 devices");
}
END_TEST

START_TEST(a_write_reads_its_values_from_the_device_that_has_them)
{
    static const float values[] = {1.5F, -2};
    struct backend *third = first->next->next;
    struct status status;
    struct stream *stream;
    void *there;
    ASSERT_OK(third->ops->alloc(third, MEMORY_DEVICE, sizeof values, &there, &status), &status);
    ASSERT_OK(third->ops->stream_open(third, false, &stream, &status), &status);
    third->ops->copy(stream, there, values, sizeof values);
    ASSERT_OK(third->ops->wait(stream, &status), &status);
    third->ops->stream_close(stream);

    fixture_create("items", 4, 2, model_placed(0));
    struct request update = {.kind = REQUEST_UPDATE,
                             .device = given(2),
                             .args.write = {.table.name = "items",
                                            .ids = INTEGERS(3),
                                            .values = matrix_of(DTYPE_FLOAT32, there, 1, 2)}};
    update.args.write.values.memory = MEMORY_DEVICE;
    FIXTURE_OK(&update);
    third->ops->free(third, MEMORY_DEVICE, there);
    const struct feature_args feature = {.table.name = "items", .ids = INTEGERS(3)};
    struct request *lookup = request_on(
        1, REQUEST_LOOKUP, (struct lookup_args){.features = &feature, .feature_count = 1});
    FIXTURE_OK(lookup);
    for (uint64_t at = 0; at < 2; at++)
        ck_assert_double_eq(tensor_real(lookup->result.lookup.outputs, at), values[at]);
}
END_TEST

/* While the table is locked, none of them ends. Device 1 has two to begin with. */
START_TEST(a_search_goes_to_the_least_busy_device)
{
    enum {
        SEARCHES = 2 * DEVICES
    };
    static const float query[] = {1};
    struct request searches[SEARCHES];
    struct table *table;
    struct status status;
    fixture_create("items", 4, 1, model_placed(_i ? 2 : 0));
    fixture_set("items", (const int64_t[]){1, 2}, 2, (const float[]){5, 7}, 1);
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, "items",
                         (struct optional){0}, &table, &status),
              &status);
    table_write_lock(table);
    for (int i = 0; i < SEARCHES; i++) {
        searches[i] = (struct request){
            .kind = REQUEST_TOPK,
            .device = {i < 2, 1},
            .args.topk = {
                .table.name = "items", .k = 1, .queries = vector_of(DTYPE_FLOAT32, query, 1)}};
        fixture_submit(&searches[i]);
    }
    const struct engine_stats waiting = fixture_stats();
    table_write_unlock(table);
    table_release(table);
    for (int i = 0; i < SEARCHES; i++) {
        ASSERT_OK(fixture_await(&searches[i]), &searches[i].status);
        ck_assert_int_eq(tensor_integer(&searches[i].result.topk.ids, 0), 2);
    }
    for (uint32_t device = 0; device < DEVICES; device++) {
        ck_assert_uint_eq(waiting.devices[device].searches, 2);
        ck_assert_uint_eq(fixture_stats().devices[device].searches, 0);
    }
}
END_TEST

static void read_own_ids(const struct model *model, uint32_t from_device)
{
    for (uint32_t device = from_device; device < DEVICES; device++)
        check_on(device, model, model_ids(model, UINT64_C(100) * device, 60));
}

START_TEST(a_swap_warms_each_cache_with_its_own_ids)
{
    const struct model shape = {"items", ROWS, DIM, .sparse = _i, .options = model_placed(100)};
    read_own_ids(model_filled(shape), 0);
    read_own_ids(replacement_swap(shape), 0);
    ck_assert_uint_eq(fixture_count("items", COUNTER_MISSES), UINT64_C(60) * DEVICES);
}
END_TEST

/* The first device has served nothing. */
START_TEST(a_restart_warms_the_caches_with_the_ids_of_all)
{
    struct status status;
    open_engine(UINT64_C(64) * MIB, files_path("state"));
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    const struct model *model =
        model_filled((struct model){"items", ROWS, DIM, .options = model_placed(200)});
    read_own_ids(model, 1);
    open_engine(UINT64_C(64) * MIB, files_path("state"));
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    read_own_ids(model, 1);
    ck_assert_uint_eq(fixture_count("items", COUNTER_MISSES), 0);
    check_everywhere(model);
}
END_TEST

SUITE(devices)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, a_write_is_on_every_device_before_its_reply, 0, 6);
    tcase_add_loop_test(tests, a_table_that_one_device_has_no_room_for_is_cached_on_all, 0, 2);
    tcase_add_loop_test(tests, a_refusal_by_one_device_leaves_nothing_on_the_others, 0, 2);
    tcase_add_loop_test(tests, a_write_that_fails_on_one_device_is_whole_on_the_others, 0, 2);
    tcase_add_test(tests, a_ticket_stays_with_its_device);
    tcase_add_test(tests, sessions_are_dealt_to_the_devices_in_turn);
    tcase_add_test(tests, a_write_reads_its_values_from_the_device_that_has_them);
    tcase_add_loop_test(tests, a_search_goes_to_the_least_busy_device, 0, 2);
    tcase_add_loop_test(tests, a_swap_warms_each_cache_with_its_own_ids, 0, 2);
    tcase_add_test(tests, a_restart_warms_the_caches_with_the_ids_of_all);
}
