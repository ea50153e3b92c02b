/* Small requests finish while another table's heavy lookup or prefetch is under way. That steps
 * change no result is engine_model's to check. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/inspect.h"
#include "tests/support/engine/model.h"
#include "tests/support/files.h"

#define TIMEOUT_NS UINT64_C(20000000000)
#define TURN_NS UINT64_C(100000000) /* for a small request to come to the lock that it waits at */

enum {
    BULK_BYTES = 256 << 10,
    ROWS = 1 << 15,
    DIM = 32,
    POLL_US = 50,
    WRITERS = 16,
};

/* The backend's gathers and probes, at which the first thread to come is stopped. */
static const struct backend_ops *real;
static _Atomic(pthread_t) stopped_thread;
static _Atomic uint64_t arrivals;
static _Atomic uint64_t passes;
static atomic_bool stops_at_gather;

static void pass(void)
{
    if (passes == UINT64_MAX)
        return;
    atomic_compare_exchange_strong(&stopped_thread, &(pthread_t){0}, pthread_self());
    if (pthread_equal(stopped_thread, pthread_self()))
        for (const uint64_t arrival = ++arrivals; passes < arrival;)
            usleep(POLL_US);
}

static void gather(struct stream *stream, const struct gather_feature *features, uint32_t count)
{
    if (stops_at_gather && count > 0)
        pass();
    real->gather(stream, features, count);
}

static void probe(struct stream *stream, const struct probe_job *jobs, uint32_t count)
{
    if (!stops_at_gather)
        pass();
    real->cache->probe(stream, jobs, count);
}

static void release(void)
{
    passes = UINT64_MAX;
}

/* Lanes keep the table of operations that they started with. */
static void open_with(struct engine_config config)
{
    static struct backend_ops ops;
    static struct cache_ops cache_ops;
    real = suite_backend()->ops;
    cache_ops = *real->cache;
    cache_ops.probe = probe;
    ops = *real;
    ops.cache = &cache_ops;
    ops.gather = gather;
    suite_backend()->ops = &ops;
    fixture_reopen(config);
    suite_backend()->ops = real;
}

static void open_engine(enum route route, uint64_t bulk_bytes)
{
    struct engine_config config = fixture_config();
    config.route = route;
    open_with(config);
    inspect_set_bulk_bytes(fixture_engine(), bulk_bytes);
}

static bool ends_within(const struct request *request, uint64_t limit_ns)
{
    for (const uint64_t start_ns = clock_ns(); !fixture_place(request); usleep(POLL_US))
        if (clock_ns() - start_ns > limit_ns)
            return false;
    return true;
}

static void await_stop(const struct request *heavy)
{
    while (arrivals <= passes && !fixture_place(heavy))
        usleep(POLL_US);
    ck_assert_msg(!fixture_place(heavy), "the heavy request ended: %s", heavy->status.message);
}

static void start_and_stop(struct request *heavy, bool at_gather)
{
    stops_at_gather = at_gather;
    stopped_thread = 0;
    arrivals = 0;
    passes = 0;
    fixture_submit(heavy);
    await_stop(heavy);
}

/* While the heavy request stands still. */
static void overtake(struct request *small)
{
    fixture_submit(small);
    const bool ended = ends_within(small, TIMEOUT_NS);
    if (!ended)
        release();
    ASSERT_OK(fixture_await(small), &small->status);
    ck_assert_msg(ended, "a small request waited for the heavy one");
}

/* While the heavy request, which stops with the caches' lock, takes one step after another. */
static void overtake_between_steps(struct request *small, const struct request *heavy)
{
    for (fixture_submit(small); !ends_within(small, TURN_NS); await_stop(heavy))
        passes++;
    ASSERT_OK(fixture_await(small), &small->status);
}

static struct model *table_of(const char *name, uint64_t rows, struct table_options options)
{
    return model_filled((struct model){name, rows, DIM, .options = options});
}

static struct request *small_lookup(const struct model *model, enum request_kind kind)
{
    return model_request(kind, model_args(model, model_ids(model, 3, 8)));
}

/* An add of zeros, so that the model needs only its version. */
static struct request *small_update(const struct model *model)
{
    struct request *update = model_request(REQUEST_UPDATE, (struct lookup_args){0});
    update->args.write = (struct write_args){
        .table.name = model->name,
        .ids = model_ids(model, 5, 1),
        .values = matrix_of(DTYPE_FLOAT32, fixture_alloc(DIM, sizeof(float)), 1, DIM),
        .op = UPDATE_ADD};
    return update;
}

static struct request *small_search(const struct model *model)
{
    struct request *search = model_request(REQUEST_TOPK, (struct lookup_args){0});
    search->args.topk =
        (struct topk_args){.table.name = model->name, .k = 3, .query_ids = model_ids(model, 1, 1)};
    return search;
}

static void overtake_with_each_kind(struct model *model)
{
    struct request *lookup = small_lookup(model, REQUEST_LOOKUP);
    overtake(lookup);
    model_check(&lookup->args.lookup, &lookup->result.lookup);
    overtake(small_lookup(model, REQUEST_PREFETCH));
    overtake(small_search(model));
    overtake(small_update(model));
}

enum shape {
    SHAPE_PLAIN,
    SHAPE_BAGS,
    SHAPE_ONE_BAG,
    SHAPE_JAGGED,
    SHAPE_TILED,
    SHAPE_COUNT,
};

/* Of every row, but for the tiled one. */
static struct lookup_args heavy_args(const struct model *model, enum shape shape)
{
    const struct tensor ids = model_ids(model, 0, shape == SHAPE_TILED ? 1 : model->size);
    const uint64_t bags = shape == SHAPE_ONE_BAG ? 1 : model->size / 16;
    struct lookup_args args = model_args(model, ids);
    struct feature_args *feature = (struct feature_args *)args.features;
    int64_t *lengths = fixture_alloc(bags, sizeof *lengths);
    for (uint64_t bag = 0; bag < bags; bag++)
        lengths[bag] = (int64_t)(model->size / bags);
    feature->tile = shape == SHAPE_TILED;
    args.batch = (struct optional){feature->tile, model->size};
    if (shape == SHAPE_PLAIN || shape == SHAPE_TILED)
        return args;
    feature->pooling = POOLING_MEAN;
    feature->lengths = vector_of(DTYPE_INT64, lengths, bags);
    if (shape == SHAPE_JAGGED) {
        args.jagged = (struct jagged_args){.ids = ids, .lengths = feature->lengths};
        feature->ids = feature->lengths = (struct tensor){0};
    }
    return args;
}

static void finish_and_check(struct request *heavy, const struct model *model, enum shape shape)
{
    const struct lookup_args args = heavy_args(model, shape == SHAPE_JAGGED ? SHAPE_BAGS : shape);
    release();
    ASSERT_OK(fixture_await(heavy), &heavy->status);
    model_check(&args, &heavy->result.lookup);
}

START_TEST(small_requests_pass_a_heavy_lookup)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, model_placed(0));
    struct model *small = table_of("small", 64, model_placed(_i % 2 ? 16 : 0));
    struct request *heavy = model_request(REQUEST_LOOKUP, heavy_args(large, _i));
    start_and_stop(heavy, true);
    overtake_with_each_kind(small);
    finish_and_check(heavy, large, _i);
}
END_TEST

START_TEST(they_do_by_default)
{
    const uint64_t count =
        suite_backend()->is_gpu ? 1 << 17 : 1024 * workers_count(suite_backend()->workers);
    open_engine(ROUTE_AUTO, 0);
    const struct model *wide =
        model_filled((struct model){"wide", 1, 4096, .options = model_placed(0)});
    struct model *small = table_of("small", 64, model_placed(0));
    const struct feature_args feature = {
        .table.name = wide->name,
        .ids = vector_of(DTYPE_INT32, fixture_alloc(count, sizeof(int32_t)), count),
        .offsets = INTEGERS(0, (int64_t)count),
        .pooling = POOLING_MAX};
    struct request *heavy = model_request(
        REQUEST_LOOKUP, (struct lookup_args){.features = &feature, .feature_count = 1});
    start_and_stop(heavy, true);
    overtake_with_each_kind(small);
    release();
    ASSERT_OK(fixture_await(heavy), &heavy->status);
    ck_assert_mem_eq(heavy->result.lookup.outputs[0].data, wide->rows, wide->format.stride);
}
END_TEST

START_TEST(they_pass_a_heavy_ticket)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, _i ? MODEL_SHARED : model_placed(0));
    struct model *small = table_of("small", 64, MODEL_SHARED);
    const struct optional ticket = model_prefetch(heavy_args(large, SHAPE_BAGS)).ticket;
    struct request *heavy = model_request(REQUEST_LOOKUP, (struct lookup_args){.ticket = ticket});
    start_and_stop(heavy, true);
    overtake_with_each_kind(small);
    finish_and_check(heavy, large, SHAPE_BAGS);
    ck_assert_uint_eq(fixture_count("large", COUNTER_LOCKED), 0);
}
END_TEST

START_TEST(they_pass_between_the_steps_of_a_lookup_that_hits)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, model_placed(ROWS));
    const struct model *small = table_of("small", 64, MODEL_SHARED);
    struct lookup_args warming = heavy_args(large, SHAPE_PLAIN);
    warming.unlocked = true;
    model_prefetch(warming);
    struct request *heavy = model_request(REQUEST_LOOKUP, heavy_args(large, _i));
    struct request *lookup = small_lookup(small, REQUEST_LOOKUP);
    start_and_stop(heavy, true);
    overtake_between_steps(lookup, heavy);
    model_check(&lookup->args.lookup, &lookup->result.lookup);
    overtake_between_steps(small_update(small), heavy);
    finish_and_check(heavy, large, _i);
    ck_assert_uint_eq(fixture_count("large", COUNTER_HITS), ROWS);
}
END_TEST

START_TEST(they_pass_between_the_steps_of_a_batch_that_misses)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, model_placed(ROWS / 4));
    const struct model *small = table_of("small", 64, MODEL_SHARED);
    const struct lookup_args args = heavy_args(large, SHAPE_ONE_BAG);
    struct request *heavy = model_request(_i ? REQUEST_PREFETCH : REQUEST_LOOKUP, args);
    start_and_stop(heavy, false);
    overtake_between_steps(small_lookup(small, REQUEST_LOOKUP), heavy);
    overtake_between_steps(small_lookup(small, REQUEST_PREFETCH), heavy);
    overtake_between_steps(small_update(small), heavy);
    release();
    ASSERT_OK(fixture_await(heavy), &heavy->status);
    if (_i) {
        ck_assert_uint_eq(heavy->result.prefetch.unique, ROWS);
        ck_assert_uint_eq(heavy->result.prefetch.fetched, ROWS);
        model_redeem(heavy->result.prefetch.ticket, args);
    } else {
        model_check(&args, &heavy->result.lookup);
    }
    ck_assert_uint_eq(fixture_count("large", COUNTER_CONFLICTS), ROWS - ROWS / 4);
    ck_assert_uint_eq(fixture_count("large", COUNTER_LOCKED), 0);
}
END_TEST

START_TEST(a_batch_evicts_none_of_its_own_rows)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, model_placed(ROWS / 4));
    model_lookup_ids(large, model_ids(large, ROWS - ROWS / 4, ROWS / 4));
    const struct prefetch_result all = model_prefetch(heavy_args(large, SHAPE_PLAIN));
    ck_assert_uint_eq(all.fetched, ROWS - ROWS / 4);
    ck_assert_uint_eq(fixture_count("large", COUNTER_EVICTIONS), 0);
}
END_TEST

/* The update waits for the heavy lookup, and nothing else waits for the update. */
START_TEST(a_write_to_its_table_holds_nobody_up)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, model_placed(0));
    struct model *small = table_of("small", 64, model_placed(0));
    struct request *heavy = model_request(REQUEST_LOOKUP, heavy_args(large, SHAPE_BAGS));
    struct request *update = small_update(large);
    start_and_stop(heavy, true);
    fixture_submit(update);
    ck_assert(!ends_within(update, TURN_NS));
    overtake(small_lookup(large, REQUEST_LOOKUP));
    overtake(small_search(large));
    overtake_with_each_kind(small);
    finish_and_check(heavy, large, SHAPE_BAGS);
    ASSERT_OK(fixture_await(update), &update->status);
    ck_assert_uint_eq(update->result.write.version, heavy->result.lookup.versions[0] + 1);
}
END_TEST

START_TEST(a_write_after_it_does_not_queue_behind_another_tables)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, model_placed(0));
    const struct model *earlier = table_of("earlier", ROWS / 8, model_placed(0));
    struct request *heavy = model_request(REQUEST_LOOKUP, heavy_args(large, SHAPE_BAGS));
    struct request *update = small_update(large);
    model_lookup(heavy_args(earlier, SHAPE_BAGS));
    start_and_stop(heavy, true);
    fixture_submit(update);
    ck_assert(!ends_within(update, 3 * TURN_NS));
    overtake(small_update(earlier));
    finish_and_check(heavy, large, SHAPE_BAGS);
    ASSERT_OK(fixture_await(update), &update->status);
}
END_TEST

START_TEST(writes_that_wait_for_it_share_a_commit)
{
    struct engine_config config = fixture_config();
    struct status status;
    struct request *updates[WRITERS];
    files_setup_in_memory();
    disk_spy_start(files_folder());
    config.state.directory = files_path("state");
    open_with(config);
    inspect_set_bulk_bytes(fixture_engine(), BULK_BYTES / 16);
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    const struct model *large = table_of("large", ROWS / 16, model_placed(0));
    const struct model *small = table_of("small", 64, model_placed(0));
    struct request *heavy = model_request(REQUEST_LOOKUP, heavy_args(large, SHAPE_BAGS));
    start_and_stop(heavy, true);
    const int syncs = disk_spy_syncs();
    for (int i = 0; i < WRITERS; i++) {
        updates[i] = small_update(large);
        updates[i]->session = engine_session_open(fixture_engine());
        fixture_submit(updates[i]);
    }
    overtake(small_update(small)); /* So the write lane has passed them all on. */
    finish_and_check(heavy, large, SHAPE_BAGS);
    uint64_t versions = 0;
    for (int i = 0; i < WRITERS; i++) {
        ASSERT_OK(fixture_await(updates[i]), &updates[i]->status);
        versions |= UINT64_C(1) << (updates[i]->result.write.version - large->version - 1);
        engine_session_close(fixture_engine(), updates[i]->session);
    }
    ck_assert_uint_eq(versions, (1U << WRITERS) - 1);
    ck_assert_int_lt(disk_spy_syncs() - syncs, WRITERS);
    fixture_close();
    disk_spy_stop();
    files_teardown();
}
END_TEST

/* Its backend cannot be stopped, so the heavy lookup is held by a write to its table, which waits
 * in turn for a prefetch. */
START_TEST(the_cpu_route_has_a_lane_for_them_too)
{
    open_engine(ROUTE_CPU, BULK_BYTES);
    struct model *large = table_of("large", ROWS, model_placed(0));
    const struct model *small = table_of("small", 64, model_placed(0));
    struct request *prefetch = model_request(REQUEST_PREFETCH, heavy_args(large, SHAPE_BAGS));
    struct request *heavy = model_request(REQUEST_LOOKUP, heavy_args(large, SHAPE_BAGS));
    struct request *update = small_update(large);
    start_and_stop(prefetch, false);
    fixture_submit(update);
    ck_assert(!ends_within(update, TURN_NS));
    fixture_submit(heavy);
    overtake(small_lookup(small, REQUEST_LOOKUP));
    ck_assert_uint_eq(fixture_place(heavy), 0);
    release();
    ASSERT_OK(fixture_await(prefetch), &prefetch->status);
    ASSERT_OK(fixture_await(update), &update->status);
    ASSERT_OK(fixture_await(heavy), &heavy->status);
    ck_assert_uint_eq(fixture_count("large", COUNTER_CPU_ROUTED), ROWS);
}
END_TEST

START_TEST(a_fault_in_a_late_step_has_its_own_position)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, model_placed(ROWS));
    const struct lookup_args args = heavy_args(large, _i);
    model_lookup(args);
    ((int64_t *)args.features->ids.data)[30000] = ROWS;
    ((int64_t *)args.features->ids.data)[32000] = ROWS;
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_OUT_OF_BOUNDS,
                    "features[0].ids[30000] is 32768");
}
END_TEST

START_TEST(steps_check_the_ends_of_the_offsets)
{
    open_engine(ROUTE_GPU, BULK_BYTES);
    const struct model *large = table_of("large", ROWS, model_placed(ROWS));
    const struct lookup_args args = heavy_args(large, SHAPE_BAGS);
    model_lookup(args);
    ((int64_t *)args.features->lengths.data)[0]--;
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_OUT_OF_BOUNDS,
                    "lengths add up to 32767");
}
END_TEST

/* A test that failed may have left a thread stopped. */
SUITE(engine_bulk)
{
    tcase_add_checked_fixture(tests, release, NULL);
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, small_requests_pass_a_heavy_lookup, 0, SHAPE_COUNT);
    tcase_add_test(tests, they_do_by_default);
    tcase_add_loop_test(tests, they_pass_a_heavy_ticket, 0, 2);
    tcase_add_loop_test(tests, they_pass_between_the_steps_of_a_lookup_that_hits, 0, SHAPE_ONE_BAG);
    tcase_add_loop_test(tests, they_pass_between_the_steps_of_a_batch_that_misses, 0, 2);
    tcase_add_test(tests, a_batch_evicts_none_of_its_own_rows);
    tcase_add_test(tests, a_write_to_its_table_holds_nobody_up);
    tcase_add_test(tests, a_write_after_it_does_not_queue_behind_another_tables);
    tcase_add_test(tests, writes_that_wait_for_it_share_a_commit);
    tcase_add_test(tests, the_cpu_route_has_a_lane_for_them_too);
    tcase_add_loop_test(tests, a_fault_in_a_late_step_has_its_own_position, 0, SHAPE_ONE_BAG);
    tcase_add_test(tests, steps_check_the_ends_of_the_offsets);
}
