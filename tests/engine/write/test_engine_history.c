/* What lookups, tickets and searches see while a table is updated and swapped: no torn row, nothing
 * older than a reply that has been given to anyone, and no failure. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "tests/support/engine/oracle.h"
#include "tests/support/engine/replacement.h"

enum {
    WATCHED = 48,
    WIDE = 200,
    ADDED = 16,
    WRITES = 60,
    ROWS = 1200,
    READERS = 4,
};

/* Every write sets all the watched rows to the version that it makes. */
struct reader {
    pthread_t thread;
    struct engine *engine;
    bool prefetches;
    bool searches;
    uint64_t lookups;
    char fault[1024];
};

static int64_t watched[WATCHED + ADDED];
static _Atomic uint64_t answered_version;
static atomic_bool writing;

static void note_answer(uint64_t version)
{
    uint64_t known = answered_version;
    while (known < version && !atomic_compare_exchange_weak(&answered_version, &known, version))
        ;
}

static void check_version(struct reader *reader, const struct tensor *values, uint64_t version,
                          uint64_t least)
{
    for (uint64_t at = 0; at < tensor_count(values); at++)
        if (tensor_real(values, at) != (double)version || version < least)
            snprintf(reader->fault, sizeof reader->fault,
                     "version %d, after %d was answered, has the value %g", (int)version,
                     (int)least, tensor_real(values, at));
    note_answer(version);
}

static void check_one_version(struct reader *reader, const struct request *request, uint64_t least)
{
    const struct lookup_result *result = &request->result.lookup;
    for (uint32_t i = 0; i < result->output_count; i++)
        check_version(reader, &result->outputs[i], result->versions[0], least);
}

/* The best rows are those of the latest write. */
static void search_once(struct reader *reader, struct session *session)
{
    static const float query[WIDE] = {[0] = 0.5F, [WIDE - 1] = 0.5F};
    struct request request = {.kind = REQUEST_TOPK,
                              .session = session,
                              .args.topk = {.table.name = "items",
                                            .k = WATCHED,
                                            .queries = vector_of(DTYPE_FLOAT32, query, WIDE)}};
    const uint64_t least = answered_version;
    if (engine_run(reader->engine, &request) == STATUS_OK)
        check_version(reader, &request.result.topk.scores, request.result.topk.version, least);
    else
        snprintf(reader->fault, sizeof reader->fault, "%s", request.status.message);
    arena_clear(&request.arena);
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
        (reader->searches ? search_once : read_once)(reader, session);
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
    note_answer(fixture_set("items", ids, WATCHED + ADDED, values, WIDE));
}

static void swap_version(struct model shape, uint64_t version)
{
    float *values = fixture_alloc(shape.size, WIDE * sizeof *values);
    for (uint64_t i = 0; i < shape.size * WIDE; i++)
        values[i] = (float)version;
    struct request *load = &replacement_of(shape, values, false)->load;
    FIXTURE_OK(load);
    note_answer(load->result.write.version);
}

/* The neighbour that comes and goes resizes the shared cache. The last six have a state directory.
 */
START_TEST(no_reply_mixes_versions_or_goes_back)
{
    const struct table_options options[] = {model_placed(0), model_placed(20), MODEL_SHARED};
    struct reader readers[READERS] = {0};
    struct engine_config config = fixture_config();
    config.route = _i / 6 == 1 ? ROUTE_CPU : ROUTE_GPU;
    if (_i / 6 == 2)
        config.state = (struct state_config){files_path("state"), .checkpoint_after = 1};
    oracle_restart(config);
    const struct model shape = {"items", _i % 2 ? WATCHED : ROWS, WIDE, .sparse = _i % 2};
    fixture_create("items", shape.sparse ? 0 : ROWS, WIDE, options[_i / 2 % 3]);
    answered_version = 0;
    for (int i = 0; i < WATCHED; i++)
        watched[i] = model_id(&shape, (uint64_t)i);
    write_version(fixture_table("items").version + 1);
    writing = true;
    for (int i = 0; i < READERS; i++) {
        const bool searches = i == 1 || (i == 2 && suite_device_count() > 1);
        readers[i] =
            (struct reader){.engine = fixture_engine(), .prefetches = i == 0, .searches = searches};
        ck_assert_int_eq(pthread_create(&readers[i].thread, NULL, read_on, &readers[i]), 0);
    }
    for (int i = 0; i < (suite_is_small() ? WRITES / 3 : WRITES); i++) {
        if (i % 6 == 3)
            swap_version(shape, answered_version + 1);
        else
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

SUITE(engine_history)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, no_reply_mixes_versions_or_goes_back, 0, 18);
}
