/* Sparse tables that grow and shrink while they serve. */
#include <string.h>

#include "tests/support/engine/watch.h"

#define MIB (UINT64_C(1) << 20)

enum {
    DIM = 16,
    KEPT_ONE_IN = 100,
    SAMPLE = 64,
};

enum kind {
    KIND_RESIDENT,
    KIND_PRIVATE,
    KIND_SHARED,
    KIND_COUNT,
};

static struct model shape_of(enum kind kind, uint64_t rows)
{
    const struct table_options options[KIND_COUNT] = {model_placed(0), model_placed(32),
                                                      MODEL_SHARED};
    return (struct model){"keys", rows, DIM, true, .options = options[kind]};
}

static bool is_kept(uint64_t number)
{
    return mix_u64(number) % KEPT_ONE_IN == 0;
}

/* The ids among [first, end) that are kept, or the others. */
static struct tensor ids_of(const struct model *model, uint64_t first, uint64_t end, bool kept)
{
    int64_t *ids = fixture_alloc(end - first, sizeof *ids);
    uint64_t count = 0;
    for (uint64_t number = first; number < end; number++)
        if (is_kept(number) == kept)
            ids[count++] = model_id(model, number);
    return vector_of(DTYPE_INT64, ids, count);
}

static void check_all(const struct model *model)
{
    model_lookup_ids(model, model_ids(model, 0, model->size));
}

START_TEST(deleting_most_rows_gives_their_memory_back)
{
    const uint64_t rows = 40000;
    watch_open(fixture_config());
    const uint64_t empty = watch_memory().device_bytes;
    const uint64_t charged = fixture_stats().gpu_bytes;
    struct model *model = model_filled(shape_of(_i, rows));
    check_all(model);
    const struct engine_stats full = fixture_stats();
    const uint64_t peak = watch_memory().device_bytes - empty;
    for (uint64_t first = 0; first < rows; first += rows / 20) {
        const uint64_t version = model->version;
        model_delete(model, ids_of(model, first, first + rows / 20, false));
        ck_assert_uint_eq(fixture_table("keys").version, version + 1);
        model_lookup_ids(model, ids_of(model, 0, rows, true));
    }
    check_all(model);
    ck_assert_uint_le(fixture_stats().host_bytes, full.host_bytes / 10);
    if (_i != KIND_PRIVATE) { /* That has the lines that it asked for. */
        ck_assert_uint_le(fixture_stats().gpu_bytes - charged, (full.gpu_bytes - charged) / 10);
        ck_assert_uint_le(watch_memory().device_bytes - empty, peak / 10);
    }
    model_update(model, model_ids(model, 0, rows / 2), UPDATE_SET);
    check_all(model);
}
END_TEST

START_TEST(a_table_can_be_emptied_and_filled_again)
{
    watch_open(fixture_config());
    struct model shape = shape_of(_i, 6000);
    shape.options.fallback_id = given((uint64_t)model_id(&shape, 5999));
    struct model *model = model_filled(shape);
    for (uint64_t kept = 0; kept < 3; kept++) {
        model_delete(model, model_ids(model, 0, model->size - kept));
        ck_assert_uint_lt(fixture_table("keys").host_bytes, 64 << 10);
        check_all(model);
        model_update(model, model_ids(model, 0, model->size), UPDATE_SET);
        check_all(model);
    }
}
END_TEST

static struct request *submit_stopped(enum watched operation, enum request_kind kind,
                                      struct tensor ids)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    *request = (struct request){.kind = kind, .args.write = {.table.name = "keys", .ids = ids}};
    if (kind == REQUEST_UPDATE)
        request->args.write.values = matrix_of(
            DTYPE_FLOAT32, fixture_alloc(ids.shape[0] * DIM, sizeof(float)), ids.shape[0], DIM);
    watch_stop_at(operation, request);
    return request;
}

/* The model does not know the write's version, so this compares only the rows. */
static void check_kept(const struct model *model, struct request *lookup, uint64_t first)
{
    FIXTURE_OK(lookup);
    const uint8_t *out = lookup->result.lookup.outputs[0].data;
    for (uint64_t number = first; number < model->size; number++) {
        if (!is_kept(number))
            continue;
        ck_assert_mem_eq(out, model->rows + number * model->format.stride, model->format.stride);
        out += model->format.stride;
    }
}

static void look_up_at_each_stop(const struct model *model, struct request *write)
{
    struct request *lookup =
        model_request(REQUEST_LOOKUP, model_args(model, ids_of(model, 0, model->size, true)));
    do {
        check_kept(model, lookup, 0);
    } while (watch_step(write));
    ASSERT_OK(fixture_await(write), &write->status);
    check_kept(model, lookup, 0);
}

START_TEST(lookups_pass_while_memory_is_mapped_pinned_and_freed)
{
    const uint64_t added = 140000; /* for an index that is too large to copy under the lock */
    watch_open(fixture_config());
    if (_i == KIND_SHARED) /* Small arrays of a cache move, and lookups wait for that. */
        fixture_create("ballast", 1100000, DIM, MODEL_SHARED);
    /* On the CPU nothing is mapped for a resident table. */
    const bool is_mapped = _i != KIND_RESIDENT || !suite_backend()->shares_host_memory;
    const struct model *model = model_filled(shape_of(is_mapped ? _i : KIND_PRIVATE, 2000));
    const struct tensor ids = model_ids(model, model->size, added);
    look_up_at_each_stop(model, submit_stopped(WATCH_MAPPING, REQUEST_UPDATE, ids));
    ck_assert_uint_eq(fixture_table("keys").rows, model->size + added);
    look_up_at_each_stop(model, submit_stopped(WATCH_MAPPING, REQUEST_DELETE, ids));
    ck_assert_uint_lt(fixture_table("keys").host_bytes, MIB / 2);
}
END_TEST

/* A ticket that is issued between two steps has the version that the table will keep. */
START_TEST(a_ticket_follows_rows_that_move)
{
    const uint64_t rows = 40000;
    const uint64_t first = rows / 2 + 100;
    watch_open(fixture_config());
    const struct model *model = model_filled(shape_of(_i, rows));
    const struct lookup_args args = model_args(model, ids_of(model, first, rows, true));
    struct request deletion = {
        .kind = REQUEST_DELETE,
        .args.write = {.table.name = "keys", .ids = model_ids(model, 0, first)}};
    struct optional tickets[SAMPLE];
    int count = 0;
    watch_delay(1000);
    fixture_submit(&deletion);
    while (fixture_table("keys").version == model->version)
        ;
    do {
        struct request *prefetch = model_request(REQUEST_PREFETCH, args);
        FIXTURE_OK(prefetch);
        tickets[count++] = prefetch->result.prefetch.ticket;
    } while (count < SAMPLE && !fixture_place(&deletion));
    watch_delay(0);
    ASSERT_OK(fixture_await(&deletion), &deletion.status);
    while (count > 0)
        check_kept(model,
                   model_request(REQUEST_LOOKUP, (struct lookup_args){.ticket = tickets[--count]}),
                   first);
    ck_assert_uint_eq(fixture_count("keys", COUNTER_LOCKED), 0);
}
END_TEST

/* In the second loop the budget has no room for two indexes. */
START_TEST(rows_stay_cached_and_current_while_the_shared_index_is_replaced)
{
    watch_open_within(_i ? 8 * MIB : FIXTURE_BUDGET);
    struct model shape = shape_of(KIND_SHARED, 30000);
    shape.name = "busy";
    struct model *busy = model_filled(shape);
    check_all(busy);
    model_create(shape_of(KIND_SHARED, 1));
    const uint64_t lines = fixture_table("busy").cache_rows;
    struct request *growth =
        submit_stopped(WATCH_WAIT, REQUEST_UPDATE, model_ids(busy, 0, busy->size));
    watch_delay(500);
    watch_release();
    for (uint64_t turn = 0; !fixture_place(growth); turn++) {
        const uint64_t first = mix_u64(turn) % (busy->size - SAMPLE);
        model_update(busy, model_ids(busy, first, SAMPLE / 2), UPDATE_SET);
        if (turn % 4 == 0)
            model_lookup_ids(busy, model_ids(busy, first + SAMPLE / 4, SAMPLE / 2));
    }
    watch_delay(0);
    ASSERT_OK(fixture_await(growth), &growth->status);
    ck_assert_uint_gt(fixture_table("busy").cache_rows, lines);
    const uint64_t fetched = fixture_count("busy", COUNTER_FETCHED);
    check_all(busy);
    ck_assert_uint_lt(fixture_count("busy", COUNTER_FETCHED) - fetched, busy->size / 100);
    model_update(busy, model_ids(busy, 0, busy->size), UPDATE_SET);
    check_all(busy);
}
END_TEST

START_TEST(a_large_write_patches_the_cache_in_steps)
{
    watch_open(fixture_config());
    struct model *model = model_filled(shape_of(KIND_SHARED, 70000));
    check_all(model);
    watch_calls(WATCH_PATCH);
    model_update(model, model_ids(model, 0, model->size), UPDATE_SET);
    ck_assert_uint_ge(watch_calls(WATCH_PATCH), 3);
    check_all(model);
}
END_TEST

/* Rows of 4 KiB: the last 2 MiB of the budget are less than the table would like to spare. */
START_TEST(a_table_that_is_short_of_room_grows_by_what_it_needs)
{
    struct status status = {0};
    watch_open_within(32 * MIB);
    struct model *model =
        model_create((struct model){"keys", 8192, 1024, true, .options = model_placed(0)});
    for (uint64_t rows = 0; status.code == STATUS_OK; rows += 128, fixture_forget())
        model_try_update(model, model_ids(model, rows, 128), UPDATE_SET, &status);
    ck_assert_int_eq(status.code, STATUS_OUT_OF_MEMORY);
    const struct table_info info = fixture_table("keys");
    ck_assert_uint_le(32 * MIB - fixture_stats().gpu_bytes, 2 * MIB);
    ck_assert_uint_le(info.gpu_bytes, info.rows * 4096 + MIB);
    ck_assert_uint_le(info.host_bytes, info.rows * 4096 + MIB);
}
END_TEST

/* Each allocation and pinning of the shrinking fails in turn, and from then on. */
START_TEST(a_shrinking_that_lacks_memory_is_left_to_the_next_write)
{
    watch_open(fixture_config());
    int successes = 0;
    for (bool failed = true; failed; successes++, fixture_drop("keys"), fixture_forget()) {
        struct model *model = model_filled(shape_of(_i, 4000));
        struct request deletion = {
            .kind = REQUEST_DELETE,
            .args.write = {.table.name = "keys", .ids = ids_of(model, 0, model->size, false)}};
        watch_fail_after(successes, INT32_MAX);
        fixture_run(&deletion);
        failed = watch_stop_failing();
        const bool applied = fixture_table("keys").version > model->version;
        ck_assert_int_eq(deletion.status.code, applied ? STATUS_OK : STATUS_OUT_OF_MEMORY);
        model_delete(model, deletion.args.write.ids);
        check_all(model);
        /* A pinned piece stays whole if a smaller one could not be had. */
        const uint64_t piece =
            failed && _i != KIND_RESIDENT ? model->size * DIM * sizeof(float) : 0;
        ck_assert_uint_lt(fixture_table("keys").host_bytes, piece + (64 << 10));
    }
}
END_TEST

SUITE(sparse_growth)
{
    watch_add_fixture(tests);
    tcase_add_loop_test(tests, deleting_most_rows_gives_their_memory_back, 0, KIND_COUNT);
    tcase_add_loop_test(tests, a_table_can_be_emptied_and_filled_again, 0, KIND_COUNT);
    tcase_add_loop_test(tests, lookups_pass_while_memory_is_mapped_pinned_and_freed, 0, KIND_COUNT);
    tcase_add_loop_test(tests, a_ticket_follows_rows_that_move, 0, KIND_SHARED);
    tcase_add_loop_test(tests, rows_stay_cached_and_current_while_the_shared_index_is_replaced, 0,
                        2);
    tcase_add_test(tests, a_large_write_patches_the_cache_in_steps);
    tcase_add_test(tests, a_table_that_is_short_of_room_grows_by_what_it_needs);
    tcase_add_loop_test(tests, a_shrinking_that_lacks_memory_is_left_to_the_next_write, 0,
                        KIND_COUNT);
}
