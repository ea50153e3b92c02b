/* Readers beside a merge: they see all of a delta or none, and do not wait for a large one. */
#include <pthread.h>
#include <unistd.h>

#include "daemon/engine/lane.h"
#include "daemon/store/write/overlay.h"
#include "tests/support/engine/merged.h"
#include "tests/support/engine/watch.h"
#include "tests/support/kernels/device.h"

struct reader {
    struct engine *engine;
    const struct merged *plains;
    struct feature_args features[2];
    _Atomic bool stops;
    _Atomic unsigned reads;
    unsigned faults;
    pthread_t thread;
};

static void *look_up(void *context)
{
    struct reader *reader = context;
    for (; !reader->stops; reader->reads++) {
        struct request lookup = {.kind = REQUEST_LOOKUP,
                                 .args.lookup = {.features = reader->features, .feature_count = 2}};
        const struct lookup_result *result = &lookup.result.lookup;
        bool right = engine_run(reader->engine, &lookup) == STATUS_OK;
        for (int i = 0; i < 2 && right; i++)
            right = result->versions[i] == result->versions[0] &&
                    merged_has_rows(result->outputs[i].data, reader->features[i].ids.shape[0],
                                    (unsigned)result->versions[0] - 1);
        reader->faults += !right;
        arena_clear(&lookup.arena);
    }
    return NULL;
}

static void *search(void *context)
{
    struct reader *reader = context;
    for (; !reader->stops; reader->reads++) {
        const struct merged *plain = &reader->plains[reader->reads % 2];
        struct request request = merged_search(plain);
        reader->faults +=
            engine_run(reader->engine, &request) != STATUS_OK ||
            !merged_is_best(plain, &request, (unsigned)request.result.topk.version - 1);
        arena_clear(&request.arena);
    }
    return NULL;
}

/* The snapshot is taken beside a merge, and so has the round that its version tells. */
static void merge_beside_snapshot(struct merged plains[2])
{
    struct request *merge = merged_plan_next(plains, 2);
    struct request snapshot = {
        .kind = REQUEST_SNAPSHOT,
        .args.snapshot = {.table.name = plains[1].name, .path = "snapshot", .replace = true}};
    fixture_submit(&snapshot);
    FIXTURE_OK(merge);
    ASSERT_OK(fixture_await(&snapshot), &snapshot.status);
    merged_advance(plains, 2);
    const struct merged copy = {"copy", MERGED_LARGE, true,
                                (unsigned)snapshot.result.write.version - 1};
    struct request load = {
        .kind = REQUEST_LOAD,
        .args.load = {.table = "copy", .file.path = "snapshot", .replace = true}};
    FIXTURE_OK(&load);
    merged_check(&copy);
}

START_TEST(readers_see_all_of_a_models_delta_or_none)
{
    struct merged plains[] = {{"m/a", .size = MERGED_LARGE}, {"m/b", MERGED_LARGE, .sparse = true}};
    struct engine_config config = merged_config(_i >= 3 ? "state" : NULL);
    struct reader readers[2];
    config.route = _i % 3 == 2 ? ROUTE_CPU : ROUTE_GPU;
    oracle_restart(config);
    merged_create(&plains[0], (struct table_options){.cache_rows = {_i % 3 == 1, 500},
                                                     .host_rows = {_i == 4, 100}});
    merged_create(&plains[1], merged_on_disk_if(_i >= 3));
    merged_run_next(plains, 2);
    for (int i = 0; i < 2; i++) {
        readers[i] = (struct reader){.engine = fixture_engine(), .plains = plains};
        for (int j = 0; j < 2; j++) {
            readers[i].features[j] =
                (struct feature_args){.table.name = plains[j].name, .ids = merged_ids(&plains[j])};
            readers[i].features[j].ids.shape[0] = 300;
        }
        ck_assert(!pthread_create(&readers[i].thread, NULL, i ? search : look_up, &readers[i]));
    }
    while (plains->round < (suite_is_small() ? 3 : 5) || readers[0].reads < 20 ||
           readers[1].reads < 4)
        merge_beside_snapshot(plains);
    for (int i = 0; i < 2; i++) {
        readers[i].stops = true;
        pthread_join(readers[i].thread, NULL);
        ck_assert_uint_eq(readers[i].faults, 0);
    }
}
END_TEST

static struct table *table_of(const struct merged *plain)
{
    struct table *table;
    struct status status;
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, plain->name,
                         (struct optional){0}, &table, &status),
              &status);
    table_release(table);
    return table;
}

static struct request *lookup_of(const struct merged *plain, struct tensor ids)
{
    struct feature_args *feature = fixture_alloc(1, sizeof *feature);
    struct request *lookup = fixture_alloc(1, sizeof *lookup);
    *feature = (struct feature_args){.table.name = plain->name, .ids = ids};
    lookup->kind = REQUEST_LOOKUP;
    lookup->args.lookup = (struct lookup_args){.features = feature, .feature_count = 1};
    return lookup;
}

static void check_first_rows(const struct merged *plain, const struct request *lookup,
                             uint64_t count, float fallback)
{
    ck_assert_uint_eq(lookup->result.lookup.versions[0], plain->round + 1);
    const float *rows = lookup->result.lookup.outputs[0].data;
    for (uint64_t i = 0; i < count * MERGED_DIM; i++) {
        const unsigned writer = merged_writer(i / MERGED_DIM, plain->round);
        if (rows[i] != (writer ? merged_value(i / MERGED_DIM, writer) : fallback))
            ck_abort_msg("number %d has %g", (int)(i / MERGED_DIM), rows[i]);
    }
}

/* Each id becomes a bag of its own. */
static void pool_alone(struct feature_args *feature)
{
    int32_t *lengths = fixture_alloc(feature->ids.shape[0], sizeof *lengths);
    for (uint64_t i = 0; i < feature->ids.shape[0]; i++)
        lengths[i] = 1;
    feature->lengths = vector_of(DTYPE_INT32, lengths, feature->ids.shape[0]);
    feature->pooling = POOLING_SUM;
}

/* Plain and pooled, and on every device unless the ids lie on one. */
static void expect_first_rows(const struct merged *plain, struct tensor ids, float fallback)
{
    const uint32_t devices = engine_context(fixture_engine())->store->device_count;
    for (uint32_t i = 0; i < 2 * (ids.memory == MEMORY_DEVICE ? 1 : devices); i++) {
        struct request *lookup = lookup_of(plain, ids);
        lookup->device = (struct optional){ids.memory != MEMORY_DEVICE, i / 2};
        if (i % 2)
            pool_alone((struct feature_args *)lookup->args.lookup.features);
        FIXTURE_OK(lookup);
        check_first_rows(plain, lookup, ids.shape[0], fallback);
    }
}

enum room {
    ROOM_FOR_ALL,
    ROOM_FOR_THE_INDEX,
    ROOM_FOR_NOTHING,
};

/* Takes so much of the first device's scratch that only this of a large delta's overlay fits. */
static struct lease leave_room(enum room room)
{
    struct lease lease = {.scratch = engine_context(fixture_engine())->store->scratch};
    const uint64_t left = room == ROOM_FOR_THE_INDEX ? 1 << 20 : 0;
    if (room != ROOM_FOR_ALL && !suite_backend()->shares_host_memory)
        ck_assert(lease_take_if_spare(&lease, lease.scratch->device_bytes / 4 * 3 - left));
    return lease;
}

static void expect_copies(const struct table_overlay *overlay, enum room room)
{
    ck_assert_int_eq(overlay->entries[0] != NULL, room != ROOM_FOR_NOTHING);
    ck_assert_int_eq(overlay->rows[0] != NULL, room == ROOM_FOR_ALL);
}

/* True during a short step in which it changes the GPU's index or bitmap. */
static bool excludes_lookups(struct table *table)
{
    pthread_rwlock_t *lock = &table->locks.each[TABLE_BRIEF];
    return pthread_rwlock_tryrdlock(lock) != 0 || pthread_rwlock_unlock(lock) != 0;
}

/* The merge is stopped before each of its copies to the GPU, where there is one. The fallback row
 * is one that it writes, deletes, or leaves alone. */
START_TEST(lookups_do_not_wait_for_a_large_delta_to_reach_the_gpu)
{
    struct merged plain = {"m/a", MERGED_LARGE, .sparse = _i % 2};
    const uint64_t fallback = (const uint64_t[]){3, 1, 10}[_i / 2];
    const enum room room = (enum room)(_i % 3);
    unsigned stops = 0;
    watch_open(merged_config(NULL));
    merged_create(&plain, (struct table_options){.fallback_id =
                                                     given((uint64_t)merged_id(&plain, fallback))});
    merged_run_next(&plain, 1);
    struct table *table = table_of(&plain);
    struct lease taken = leave_room(room);
    struct tensor ids[2] = {merged_ids(&plain)};
    ids[0].shape[0] = 300;
    ids[1] = ids[0];
    ids[1].memory = MEMORY_DEVICE;
    ids[1].data = device_upload(ids[0].data, tensor_bytes(ids));
    struct request *merge = merged_plan_next(&plain, 1);
    const float value = merged_value(fallback, merged_writer(fallback, ++plain.round));
    const bool has_gpu = !suite_backend()->shares_host_memory;
    merge->session = engine_session_open(fixture_engine());
    has_gpu ? watch_stop_at(WATCH_COPY_ROWS, merge) : fixture_submit(merge);
    for (bool stopped = has_gpu; stopped; stopped = watch_step(merge))
        for (int i = 0; i < 2 && table->overlay && !excludes_lookups(table); i++, stops++) {
            expect_copies(table->overlay, room);
            expect_first_rows(&plain, ids[i], value);
        }
    ASSERT_OK(fixture_await(merge), &merge->status);
    engine_session_close(fixture_engine(), merge->session);
    lease_end(&taken);
    ck_assert_int_eq(stops >= 4, has_gpu);
    for (int i = 0; i < 2; i++)
        expect_first_rows(&plain, ids[i], value);
    device_release();
}
END_TEST

/* The other table's delta makes the write large. The first six keys have the same hash. */
START_TEST(lookups_by_string_keys_do_not_wait_for_a_large_delta)
{
    static struct keyed model;
    struct merged plains[] = {{"m/a", .size = MERGED_LARGE}, {.name = "m/words"}};
    const bool has_gpu = !suite_backend()->shares_host_memory;
    unsigned stops = 0;
    model = (struct keyed){"m/words", .count = 20};
    watch_open(merged_config(NULL));
    merged_create(&plains[0], (struct table_options){0});
    keyed_create(&model, (struct table_options){0});
    keyed_run(keyed_set(&model, KEYS(0, 1, 2, 3, 7, 12, 13, 15), 1));
    keyed_run(keyed_delete(&model, KEYS(15)));
    merged_add_delta(&plains[0], "a", 1);
    merged_add_keyed_delta(&model, "words", KEYS(1, 4, 6, 8, 12, 14), 2, KEYS(0, 3, 5, 13));
    struct request *merge = merged_request("m");
    struct table *table = table_of(&plains[1]);
    merge->session = engine_session_open(fixture_engine());
    has_gpu ? watch_stop_at(WATCH_COPY_ROWS, merge) : fixture_submit(merge);
    for (bool stopped = has_gpu; stopped; stopped = watch_step(merge)) {
        if (!table->overlay || excludes_lookups(table))
            continue;
        struct request *lookup = keyed_lookup(&model, REQUEST_LOOKUP);
        FIXTURE_OK(lookup);
        keyed_check_lookup(&model, lookup);
        stops++;
    }
    ASSERT_OK(fixture_await(merge), &merge->status);
    engine_session_close(fixture_engine(), merge->session);
    ck_assert_int_eq(stops > 0, has_gpu);
    keyed_check(&model);
}
END_TEST

/* Lets the merge take a step each time that the lookup waits for its turn at the caches. One that
 * waits for anything else makes the watch fail. */
static void run_between_patches(struct request *lookup, const struct request *merge)
{
    pthread_mutex_t *turnstile =
        &engine_context(fixture_engine())->store->devices->caches.next_to_probe;
    bool stopped = true;
    fixture_submit(lookup);
    while (stopped && fixture_place(lookup) == 0) {
        if (pthread_mutex_trylock(turnstile) == 0)
            pthread_mutex_unlock(turnstile);
        else
            stopped = watch_step(merge);
        usleep(200);
    }
    if (stopped)
        watch_release();
    ASSERT_OK(fixture_await(lookup), &lookup->status);
}

/* Half of the lookup's ids are in the cache, and are the last that the merge patches there. Or all
 * are, since it has a ticket from before the merge. */
START_TEST(lookups_of_a_cached_table_do_not_wait_for_a_large_delta)
{
    struct merged plain = {"m/a", MERGED_LARGE, .sparse = _i % 2};
    watch_open(merged_config(NULL));
    merged_create(&plain, (struct table_options){.cache_rows = given(1000)});
    merged_run_next(&plain, 1);
    struct tensor ids = merged_ids(&plain);
    ids.shape[0] = 150;
    expect_first_rows(&plain, ids, 0);
    ids.shape[0] = 300;
    const bool has_ticket = _i > 2;
    struct lease taken = leave_room((enum room)(_i % 3));
    struct request *merge = merged_plan_next(&plain, 1);
    struct request *lookup = lookup_of(&plain, ids);
    lookup->device = given(0);
    struct request prefetch = {.kind = REQUEST_PREFETCH, .args = lookup->args, .device = given(0)};
    if (has_ticket) {
        FIXTURE_OK(&prefetch);
        *lookup = (struct request){.kind = REQUEST_LOOKUP,
                                   .args.lookup.ticket = prefetch.result.prefetch.ticket,
                                   .device = given(0)};
    }
    const uint64_t fetched = fixture_count(plain.name, COUNTER_FETCHED);
    plain.round++;
    merge->session = engine_session_open(fixture_engine());
    watch_stop_at(WATCH_PATCH, merge);
    run_between_patches(lookup, merge);
    check_first_rows(&plain, lookup, ids.shape[0], 0);
    ASSERT_OK(fixture_await(merge), &merge->status);
    /* Of the other half, those that the delta leaves alone and that have a row. */
    ck_assert_uint_eq(fixture_count(plain.name, COUNTER_FETCHED) - fetched, has_ticket ? 0 : 10);
    engine_session_close(fixture_engine(), merge->session);
    lease_end(&taken);
    expect_first_rows(&plain, ids, 0);
}
END_TEST

START_TEST(the_disk_is_not_kept_waiting_while_another_tables_delta_is_uploaded)
{
    struct merged plains[] = {{"m/a", .size = MERGED_LARGE}, {"m/b", .size = MERGED_SMALL}};
    struct status status;
    watch_open(merged_config("state"));
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    merged_create(&plains[0], (struct table_options){0});
    merged_create(&plains[1], (struct table_options){.host_rows = given(8)});
    merged_run_next(plains, 2);
    struct request *merge = merged_plan_next(plains, 2);
    struct request *lookup = lookup_of(&plains[1], merged_ids(&plains[1]));
    merge->session = engine_session_open(fixture_engine());
    if (suite_backend()->shares_host_memory) {
        fixture_submit(merge);
    } else {
        watch_stop_at(WATCH_LARGE_COPY, merge);
        FIXTURE_OK(lookup);
        check_first_rows(&plains[1], lookup, MERGED_SMALL, 0);
        watch_release();
    }
    ASSERT_OK(fixture_await(merge), &merge->status);
    engine_session_close(fixture_engine(), merge->session);
    merged_advance(plains, 2);
    merged_check(&plains[1]);
}
END_TEST

SUITE(merge_readers)
{
    merged_add_fixtures(tests);
    tcase_add_loop_test(tests, readers_see_all_of_a_models_delta_or_none, 0, 6);
    tcase_add_loop_test(tests, lookups_do_not_wait_for_a_large_delta_to_reach_the_gpu, 0, 6);
    tcase_add_loop_test(tests, lookups_of_a_cached_table_do_not_wait_for_a_large_delta, 0, 5);
    tcase_add_test(tests, lookups_by_string_keys_do_not_wait_for_a_large_delta);
    tcase_add_test(tests, the_disk_is_not_kept_waiting_while_another_tables_delta_is_uploaded);
}
