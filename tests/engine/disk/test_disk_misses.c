/* Lookups that miss the held rows of a table on disk, and what goes on while the disk is read. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "daemon/store/disk/disk_table.h"
#include "tests/support/engine/disk_fixture.h"
#include "tests/support/engine/inspect.h"
#include "tests/support/random.h"

/* The fallback row is written last, so nothing has brought it into memory. */
START_TEST(held_rows_need_no_fallback_row_even_after_many_misses)
{
    struct table_options options = disk_options(10);
    options.fallback_id = given(999);
    struct model *model = model_filled((struct model){"items", 1000, 8, .options = options});
    disk_checkpoint_and_restart();
    model_delete(model, INTEGERS(999));
    model_lookup_ids(model, model_ids(model, 0, 10));
    while (fixture_table("items").remote[REMOTE_HELD] < 10)
        usleep(100);
    for (uint64_t round = 0; round < 6; round++)
        model_lookup_ids(model, model_ids(model, 100 + round, 1));
    model_update(model, INTEGERS(999), UPDATE_SET);
    disk_spy_fail_transfers(EIO);
    const uint64_t fetched = fixture_table("items").remote[REMOTE_FETCHED];
    model_lookup_ids(model, model_ids(model, 0, 10));
    disk_spy_fail_transfers(0);
    ck_assert_uint_eq(fixture_table("items").remote[REMOTE_FETCHED], fetched);
}
END_TEST

START_TEST(a_prefetch_spares_its_lookup_the_disk)
{
    uint64_t seed = 1;
    struct model *model =
        model_filled((struct model){"t", 900, 8, _i, .options = disk_options(200)});
    disk_checkpoint_and_restart();
    for (int i = 0; i < 6; i++) {
        const struct lookup_args args = model_args(model, disk_random_ids(model, 60, &seed));
        const struct optional ticket = model_prefetch(args).ticket;
        const uint64_t fetched = fixture_table("t").remote[REMOTE_FETCHED];
        model_redeem(ticket, args);
        ck_assert(fixture_table("t").remote[REMOTE_FETCHED] == fetched || i >= 3);
    }
    ck_assert_uint_eq(fixture_table("t").remote[REMOTE_HELD], 200);
}
END_TEST

START_TEST(misses_wait_together_while_hits_go_on)
{
    struct model *model =
        model_filled((struct model){"t", 900, 8, _i, .options = disk_options(500)});
    struct request *misses[4];
    disk_checkpoint_and_restart();
    model_lookup_ids(model, model_ids(model, 0, 10));
    while (fixture_table("t").remote[REMOTE_HELD] < 10)
        usleep(100);
    /* The disk's thread is held at another miss, so that it finds all four waiting. */
    struct request *first =
        model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 600, 1)));
    disk_spy_hold_transfers(true);
    fixture_submit(first);
    while (disk_spy_held() == 0)
        usleep(100);
    for (int i = 0; i < 4; i++) {
        misses[i] = model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 700, 100)));
        fixture_submit(misses[i]);
    }
    while (inspect_disk_pins(fixture_engine(), "t") < 5)
        usleep(100);
    model_lookup_ids(model, model_ids(model, 0, 10));
    ck_assert_uint_eq(fixture_place(misses[0]), 0);
    disk_spy_hold_transfers(false);
    for (int i = 0; i < 4; i++)
        model_await(misses[i]);
    model_await(first);
    ck_assert_uint_eq(fixture_table("t").remote[REMOTE_FETCHED], 10 + 1 + 100);
}
END_TEST

/* A writer holds that mutex while it makes room for millions of dirty rows. */
START_TEST(hits_pass_a_miss_while_the_dirty_rows_are_locked)
{
    struct model *model = model_filled((struct model){"t", 900, 8, .options = disk_options(500)});
    disk_checkpoint_and_restart();
    model_lookup_ids(model, model_ids(model, 0, 10));
    while (fixture_table("t").remote[REMOTE_HELD] < 10)
        usleep(100);
    struct request *miss = model_request(REQUEST_LOOKUP, model_args(model, INTEGERS(600)));
    pthread_mutex_t *mutex = &inspect_table(fixture_engine(), "t")->disk->dirty.mutex;
    pthread_mutex_lock(mutex);
    fixture_submit(miss);
    while (inspect_disk_pins(fixture_engine(), "t") == 0)
        usleep(100);
    model_lookup_ids(model, model_ids(model, 0, 10));
    ck_assert_uint_eq(fixture_place(miss), 0);
    pthread_mutex_unlock(mutex);
    model_await(miss);
}
END_TEST

/* The lookup must give the version that it met, and leave none of that in memory. */
START_TEST(a_write_that_overtakes_a_miss_wins_afterwards)
{
    struct model *model =
        model_filled((struct model){"t", 900, 8, _i, .options = disk_options(500)});
    disk_checkpoint_and_restart();
    struct request *misses[2];
    const uint64_t version = model->version;
    const float *before = model_lookup_ids(model, model_ids(model, 100, 200)).outputs[0].data;
    disk_restart_cold(oracle_config("state"));
    disk_spy_hold_transfers(true);
    for (uint64_t i = 0; i < 2; i++) { /* The first is in flight, and the second in the queue. */
        misses[i] =
            model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 100 + 100 * i, 100)));
        fixture_submit(misses[i]);
        while (inspect_disk_pins(fixture_engine(), "t") <= i || disk_spy_held() == 0)
            usleep(100);
    }
    model_delete(model, model_ids(model, 190, 20));
    model_update(model, model_ids(model, 150, 45), UPDATE_SET);
    model_update(model, model_ids(model, 250, 100), UPDATE_SET);
    disk_spy_hold_transfers(false);
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(fixture_await(misses[i]), &misses[i]->status);
        ck_assert_uint_eq(misses[i]->result.lookup.versions[0], version);
        ck_assert_mem_eq(misses[i]->result.lookup.outputs[0].data, before + (size_t)i * 100 * 8,
                         sizeof(float) * 100 * 8);
    }
    model_lookup_ids(model, model_ids(model, 0, 400));
}
END_TEST

enum {
    SAME_ROWS = 400,
    SAME_DIM = 1000,
};

static atomic_bool writing;

/* Gives every value of every row the version that this makes. */
static void *write_versions(void *engine)
{
    float *values = malloc(sizeof(float) * SAME_ROWS * SAME_DIM);
    int64_t ids[SAME_ROWS];
    for (int64_t i = 0; i < SAME_ROWS; i++)
        ids[i] = i;
    for (uint64_t version = 3; writing; version++) {
        for (size_t i = 0; i < (size_t)SAME_ROWS * SAME_DIM; i++)
            values[i] = (float)version;
        struct request update = {
            .kind = REQUEST_UPDATE,
            .args.write = {.table.name = "t",
                           .ids = vector_of(DTYPE_INT64, ids, SAME_ROWS),
                           .values = matrix_of(DTYPE_FLOAT32, values, SAME_ROWS, SAME_DIM)}};
        writing = engine_run(engine, &update) == STATUS_OK && version < 14;
        arena_clear(&update.arena);
    }
    free(values);
    return NULL;
}

static void expect_one_version(const char *table, uint64_t version, uint64_t *seed)
{
    int64_t ids[64];
    for (int i = 0; i < 64; i++)
        ids[i] = (int64_t)random_below(seed, i % 2 ? SAME_ROWS : 40);
    const struct feature_args feature = {.table.name = table,
                                         .ids = vector_of(DTYPE_INT64, ids, 64)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    FIXTURE_OK(&lookup);
    const float *rows = lookup.result.lookup.outputs[0].data;
    version = version ? version : lookup.result.lookup.versions[0];
    for (size_t i = 0; i < (size_t)64 * SAME_DIM; i += SAME_DIM / 2)
        if (rows[i] != (version > 2 ? (float)version : 0))
            ck_abort_msg("version %d has the value %g", (int)version, rows[i]);
    fixture_forget();
}

START_TEST(lookups_and_snapshots_see_one_version_beside_a_writer)
{
    pthread_t writer;
    uint64_t seed = 3;
    struct table_options options = disk_options(100);
    options.cache_rows = (struct optional){_i, 32};
    fixture_create("t", SAME_ROWS, SAME_DIM, options);
    fixture_set("t", (int64_t[]){0}, 1, fixture_alloc(SAME_DIM, sizeof(float)), SAME_DIM);
    writing = true;
    pthread_create(&writer, NULL, write_versions, fixture_engine());
    while (writing && fixture_table("t").version < 6)
        expect_one_version("t", 0, &seed);
    struct request snapshot = {.kind = REQUEST_SNAPSHOT,
                               .args.snapshot = {.table.name = "t", .path = "snapshot"}};
    FIXTURE_OK(&snapshot);
    const uint64_t version = snapshot.result.write.version;
    while (writing)
        expect_one_version("t", 0, &seed);
    pthread_join(writer, NULL);
    ck_assert_uint_eq(fixture_table("t").version, 14);
    struct request load = {.kind = REQUEST_LOAD,
                           .args.load = {.table = "copy", .file.path = "snapshot"}};
    FIXTURE_OK(&load);
    for (int i = 0; i < 20; i++)
        expect_one_version("copy", version, &seed);
}
END_TEST

START_TEST(a_lookup_that_waits_for_the_disk_ends_on_the_table_that_it_met)
{
    struct model *model = model_filled((struct model){"t", 50, 2, .options = disk_options(10)});
    disk_checkpoint_and_restart();
    fixture_create("other", 7, 5, (struct table_options){0});
    struct request *miss = model_request(REQUEST_LOOKUP, model_args(model, INTEGERS(3, 49)));
    struct request rename = {
        .kind = REQUEST_RENAME,
        .args.rename = {.tables = {&(struct renaming){"other", "t"}, 1}, .replace = true}};
    disk_spy_hold_transfers(true);
    fixture_submit(miss);
    while (disk_spy_held() == 0)
        usleep(100);
    fixture_submit(&rename);
    while (fixture_table("t").on_disk)
        usleep(100);
    disk_spy_hold_transfers(false);
    model_await(miss);
    ASSERT_OK(fixture_await(&rename), &rename.status);
    disk_await_files(".rows", 0);
}
END_TEST

/* A write that waited for the search's lock would keep later hits waiting too. */
START_TEST(no_write_waits_for_the_rows_that_a_search_reads_first)
{
    static const char *const searches[] = {
        "{'table':'t','k':1,'query_ids':[7],'metric':'cosine'}",
        "{'table':'other','k':1,'query_ids':[7],'query_table':'t','metric':'cosine'}",
        "{'table':'t','k':1,'queries':[[3,4]],'metric':'l2'}"};
    disk_run_json(REQUEST_CREATE, "{'table':'t','dim':2,'rows':99,'host_rows':2}");
    disk_run_json(REQUEST_CREATE, "{'table':'other','dim':2,'rows':99}");
    disk_run_json(REQUEST_UPDATE, "{'table':'t','ids':[7,8],'values':[[3,4],[4,-3]]}");
    disk_run_json(REQUEST_UPDATE, "{'table':'other','ids':[7,8],'values':[[3,4],[4,-3]]}");
    disk_checkpoint_and_restart();
    struct request *search = json_request(REQUEST_TOPK, searches[_i]);
    disk_spy_hold_transfers(true);
    fixture_submit(search);
    while (disk_spy_held() == 0)
        usleep(100);
    disk_run_json(REQUEST_UPDATE, "{'table':'t','ids':[7,8],'values':[[4,-3],[3,4]]}");
    disk_spy_hold_transfers(false);
    ASSERT_OK(fixture_await(search), &search->status);
    ck_assert_int_eq(tensor_integer(&search->result.topk.ids, 0), 7);
}
END_TEST

SUITE(disk_misses)
{
    disk_add_fixture(tests);
    tcase_add_test(tests, held_rows_need_no_fallback_row_even_after_many_misses);
    tcase_add_loop_test(tests, a_prefetch_spares_its_lookup_the_disk, 0, 2);
    tcase_add_loop_test(tests, misses_wait_together_while_hits_go_on, 0, 2);
    tcase_add_test(tests, hits_pass_a_miss_while_the_dirty_rows_are_locked);
    tcase_add_loop_test(tests, a_write_that_overtakes_a_miss_wins_afterwards, 0, 2);
    tcase_add_loop_test(tests, lookups_and_snapshots_see_one_version_beside_a_writer, 0, 2);
    tcase_add_test(tests, a_lookup_that_waits_for_the_disk_ends_on_the_table_that_it_met);
    tcase_add_loop_test(tests, no_write_waits_for_the_rows_that_a_search_reads_first, 0, 3);
}
