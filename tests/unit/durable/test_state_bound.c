/* The bound on the state directory's size, on a disk with room to spare. */
#include <ftw.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "daemon/durable/catalogue.h"
#include "daemon/engine/context.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/oracle.h"

#define MIB (UINT64_C(1) << 20)
#define DIM 256
#define ROW_BYTES (DIM * sizeof(float))
#define MAX_ROWS 2000
#define ALLOWANCE (4 * MIB) /* `checkpoint_after`, which is more than the table with a write */
#define MOST_ROWS 1500      /* of a write */

static struct engine_config config;
static uint64_t found_bytes;
static int64_t next_id;

static int add_file(const char *path, const struct stat *file, int type, struct FTW *walk)
{
    (void)path, (void)walk;
    found_bytes += type == FTW_F ? (uint64_t)file->st_blocks * 512 : 0;
    return 0;
}

static uint64_t bytes_under(const char *name)
{
    found_bytes = 0;
    nftw(files_path(name), add_file, 8, FTW_PHYS);
    return found_bytes;
}

static uint64_t log_bytes(void)
{
    return bytes_under("state/log.mdb") + bytes_under("state/writes");
}

static void begin(void)
{
    config = oracle_config("state");
    config.state.checkpoint_after = ALLOWANCE;
    oracle_restart(config);
    fixture_create("t", 0, DIM, (struct table_options){.max_rows = given(MAX_ROWS)});
    next_id = 0;
}

static struct request *plan_new_keys(const char *table, uint64_t rows)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    int64_t *ids = fixture_alloc(rows, sizeof *ids);
    for (uint64_t i = 0; i < rows; i++)
        ids[i] = next_id++;
    request->kind = REQUEST_UPDATE;
    request->args.write = (struct write_args){
        .table.name = table,
        .ids = vector_of(DTYPE_INT64, ids, rows),
        .values = matrix_of(DTYPE_FLOAT32, fixture_alloc(rows, ROW_BYTES), rows, DIM)};
    return request;
}

static void write_new_keys(const char *table, uint64_t rows)
{
    struct request *request = plan_new_keys(table, rows);
    FIXTURE_OK(request);
    fixture_forget();
}

/* With the checkpointer held up: fills the log, and returns a write that waits. */
static struct request *write_until_held(uint64_t rows)
{
    const struct state *state = engine_context(fixture_engine())->state;
    disk_spy_hold("checkpointer");
    while (!state_log_is_at_bound(state)) {
        ck_assert_uint_le(log_bytes(), 2 * ALLOWANCE + MIB / 4);
        write_new_keys("t", rows);
    }
    ck_assert_uint_gt(log_bytes(), 2 * ALLOWANCE - MIB / 4);
    struct request *request = plan_new_keys("t", rows);
    ck_assert_uint_eq(state_log_wait_ms(state), 0);
    fixture_submit(request);
    while (state_log_wait_ms(state) < 50 && fixture_place(request) == 0)
        usleep(1000);
    ck_assert_uint_eq(fixture_place(request), 0);
    ck_assert_uint_le(log_bytes(), 2 * ALLOWANCE + MIB / 4 + rows * ROW_BYTES);
    return request;
}

static uint64_t temporary_rows(void)
{
    struct arena arena = {0};
    struct engine_stats stats;
    struct status status;
    uint64_t rows = 0;
    ASSERT_OK(engine_stats(fixture_engine(), fixture_session(), &arena, &stats, &status), &status);
    ck_assert_uint_eq(stats.table_count, 2);
    for (size_t i = 0; i < stats.table_count; i++)
        rows += strcmp(stats.tables[i].name, "scratch") == 0 ? stats.tables[i].rows : 0;
    arena_clear(&arena);
    return rows;
}

static void check_restart(void)
{
    const uint64_t version = fixture_table("t").version;
    oracle_restart(config);
    ck_assert_uint_eq(fixture_table("t").version, version);
    ck_assert_uint_eq(fixture_table("t").rows, MAX_ROWS);
}

/* The larger writes have files. */
START_TEST(writes_wait_for_a_slow_checkpoint)
{
    const uint64_t rows = _i ? MOST_ROWS : 100;
    begin();
    struct request *request = write_until_held(rows);
    fixture_create("scratch", 0, DIM, (struct table_options){.temporary = true, .ttl_s = {_i, 1}});
    struct request *unlogged = plan_new_keys("scratch", rows);
    fixture_submit(unlogged);
    ASSERT_OK(fixture_await(unlogged), &unlogged->status);
    while (_i && temporary_rows() > 0) /* The lane of bulk writes sweeps it. */
        usleep(10000);
    fixture_drop("scratch");
    ck_assert_uint_eq(fixture_place(request), 0);
    disk_spy_hold(NULL);
    ASSERT_OK(fixture_await(request), &request->status);
    while (next_id < INT64_C(10) * MAX_ROWS) {
        write_new_keys("t", rows);
        ck_assert_uint_le(bytes_under("state"), 4 * ALLOWANCE + MIB / 2 + rows * ROW_BYTES);
    }
    check_restart();
}
END_TEST

START_TEST(a_merge_waits_too)
{
    const int64_t id = 0;
    static const float row[DIM];
    const struct files_tensor tensors[] = {{"ids", "I64", 1, {1}, .data = &id},
                                           {"rows", "F32", 2, {1, DIM}, .data = row}};
    struct request merge = {REQUEST_LOAD,
                            .args.load = {"t", .file.path = "delta.safetensors", .merge = true}};
    files_write_safetensors("delta.safetensors", tensors, 2);
    begin();
    struct request *request = write_until_held(500);
    fixture_submit(&merge);
    usleep(50000);
    ck_assert_uint_eq(fixture_place(&merge), 0);
    disk_spy_hold(NULL);
    ASSERT_OK(fixture_await(request), &request->status);
    ASSERT_OK(fixture_await(&merge), &merge.status);
    arena_clear(&merge.arena);
}
END_TEST

static void *pause_once(void *had_turn)
{
    struct store *store = engine_context(fixture_engine())->store;
    store_pause_writes(store);
    *(bool *)had_turn = true;
    store_resume_writes(store);
    return NULL;
}

/* So a checkpoint, a snapshot or a swap begins between two bulk writes, however close they come. */
START_TEST(a_pause_of_the_writes_gets_its_turn)
{
    pthread_t thread;
    bool had_turn = false;
    begin();
    struct store *store = engine_context(fixture_engine())->store;
    store_pause_writes(store);
    ck_assert_int_eq(pthread_create(&thread, NULL, pause_once, &had_turn), 0);
    for (; pthread_mutex_trylock(&store->turnstile) == 0; usleep(100))
        pthread_mutex_unlock(&store->turnstile);
    store_resume_writes(store);
    store_pause_writes(store);
    ck_assert(had_turn);
    store_resume_writes(store);
    pthread_join(thread, NULL);
}
END_TEST

/* No checkpoint can be made in a folder that has been removed, but the log goes on working. */
START_TEST(writes_are_refused_while_checkpoints_fail)
{
    log_set_level(LOG_LEVEL_ERROR);
    begin();
    ck_assert_int_eq(rmdir(files_path("state/checkpoints")), 0);
    while (fixture_run(plan_new_keys("t", 100)) == STATUS_OK)
        ck_assert_uint_le(log_bytes(), 2 * ALLOWANCE + MIB / 2);
    const uint64_t version = fixture_table("t").version;
    fixture_refused(plan_new_keys("t", 1), STATUS_UNAVAILABLE, "the log has reached its bound");
    ck_assert_uint_eq(fixture_table("t").version, version);
    fixture_drop("t");
    fixture_create("t", 0, DIM, (struct table_options){0});
    while (fixture_run(plan_new_keys("t", 1)) != STATUS_OK)
        usleep(1000);
}
END_TEST

/* The round that fails began before the log was full, so the next may yet make it shorter. */
START_TEST(an_earlier_failure_refuses_no_write)
{
    log_set_level(LOG_LEVEL_ERROR);
    begin();
    struct state *state = engine_context(fixture_engine())->state;
    disk_spy_hold("checkpointer");
    while (log_bytes() < 3 * ALLOWANCE / 2)
        write_new_keys("t", 500);
    while (disk_spy_held() == 0)
        usleep(100);
    struct request *request = write_until_held(500);
    catalogue_lock(state);
    log_bound_end_round(state, false);
    pthread_mutex_unlock(&state->mutex);
    ck_assert(state_log_holds_writes(state));
    disk_spy_hold(NULL);
    ASSERT_OK(fixture_await(request), &request->status);
}
END_TEST

/* They are left from a run with a longer log, as they might be from writes of other sizes. */
START_TEST(free_pages_are_given_back_when_they_break_the_bound)
{
    const uint64_t bound = 3 * ALLOWANCE + 16 * MIB;
    begin();
    config.state.checkpoint_after = 2 * bound;
    oracle_restart(config);
    while (log_bytes() <= bound + MIB)
        write_new_keys("t", 900);
    config.state.checkpoint_after = ALLOWANCE;
    oracle_restart(config);
    write_new_keys("t", 1);
    write_new_keys("t", 1);
    ck_assert_uint_le(log_bytes(), bound);
    check_restart();
}
END_TEST

SUITE(state_bound)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, writes_wait_for_a_slow_checkpoint, 0, 2);
    tcase_add_test(tests, a_merge_waits_too);
    tcase_add_test(tests, a_pause_of_the_writes_gets_its_turn);
    tcase_add_test(tests, writes_are_refused_while_checkpoints_fail);
    tcase_add_test(tests, an_earlier_failure_refuses_no_write);
    tcase_add_test(tests, free_pages_are_given_back_when_they_break_the_bound);
}
