/* Each call to the disk, and each allocation, of a whole life of a state directory fails in turn:
 * its making, a configured table, writes of every kind, checkpoints, a snapshot and a changed
 * source. A refused write must have changed nothing, and reads go on. Afterwards the directory must
 * hold what was acknowledged, both as it stands and as a power cut would have left it. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/oracle.h"

static const struct fault faults[] = {
    {.error = EIO},
    {.error = EIO, .late = true},
    {.error = ENOSPC, .lasting = true},
    {.error = EIO, .lasting = true, .late = true},
    {.error = ENOMEM},
};

enum {
    FAULT_COUNT = sizeof faults / sizeof *faults
};

struct life {
    struct fault fault;
    struct engine *engine;
    struct oracle oracles[2];
    /* The first write that was refused since the last that was not, which the disk may hold. */
    struct oracle_write doubtful;
    int doubtful_table;
    int refusals;
};

static void check_refusal(struct life *life, const struct status *status)
{
    const bool memory = life->fault.error == ENOMEM;
    ck_assert_msg(memory ? status->code == STATUS_OUT_OF_MEMORY
                         : status->code == STATUS_UNAVAILABLE &&
                               strstr(status->message, strerror(life->fault.error)),
                  "%s: %s", status_name(status->code), status->message);
    life->refusals++;
}

static void attempt(struct life *life, int table, enum request_kind kind, uint64_t seed,
                    bool configured)
{
    struct oracle *oracle = &life->oracles[table];
    struct oracle_write write;
    if (kind != REQUEST_LOAD && oracle->exists == (kind == REQUEST_CREATE))
        return;
    oracle_plan(oracle, kind, &(uint64_t){seed}, &write);
    if (configured) {
        write.request.args.load.file.trusted = true;
        write.request.args.load.replace = false;
        write.request.args.load.file.path = "dense";
    }
    if (engine_run(life->engine, &write.request) == STATUS_OK) {
        ck_assert(oracle_enter(oracle, &write, &write.request.result.write));
        life->doubtful_table = -1;
    } else {
        check_refusal(life, &write.request.status);
        if (life->doubtful_table < 0 && life->fault.error != ENOMEM) {
            life->doubtful_table = table;
            oracle_plan(oracle, kind, &seed, &life->doubtful);
        }
    }
    arena_clear(&write.request.arena);
}

static void take_snapshot(struct life *life)
{
    struct request request = {.kind = REQUEST_SNAPSHOT,
                              .args.snapshot = {.table.name = "dense", .path = "disk/snapshot"}};
    if (life->oracles[0].exists && engine_run(life->engine, &request) != STATUS_OK)
        check_refusal(life, &request.status);
}

static void write_all_kinds(struct life *life)
{
    static const struct {
        int table;
        enum request_kind kind;
    } script[] = {{1, REQUEST_CREATE}, {1, REQUEST_UPDATE}, {0, REQUEST_UPDATE},
                  {0, REQUEST_DELETE}, {1, REQUEST_UPDATE}, {1, REQUEST_LOAD},
                  {1, REQUEST_DELETE}, {1, REQUEST_DROP},   {1, REQUEST_CREATE},
                  {0, REQUEST_UPDATE}};
    for (uint64_t i = 0; i < sizeof script / sizeof *script; i++)
        attempt(life, script[i].table, script[i].kind, 77 + i, false);
    take_snapshot(life);
}

/* False if the daemon would not have started. */
static bool start(struct life *life)
{
    struct engine_config config = oracle_config(NULL);
    struct status status;
    config.backend = suite_backend();
    config.state = (struct state_config){.directory = "disk/state", .checkpoint_after = 8000};
    life->engine = NULL;
    disk_spy_spare_me(false);
    const enum status_code code = engine_open(&config, &life->engine, &status);
    disk_spy_spare_me(true);
    if (code != STATUS_OK) {
        check_refusal(life, &status);
        return false;
    }
    const int refusals = life->refusals;
    attempt(life, 0, REQUEST_LOAD, 0, true);
    if (life->refusals == refusals && engine_recover(life->engine, &status) != STATUS_OK)
        check_refusal(life, &status);
    return life->refusals == refusals;
}

static void stop(struct life *life)
{
    if (life->engine)
        engine_close(life->engine);
    life->engine = NULL;
}

/* The second start reads the configured file as another row type, which sets the table aside. */
static void live(struct life *life)
{
    if (start(life))
        write_all_kinds(life);
    stop(life);
    if (life->refusals > 0)
        return;
    life->oracles[0].options.row_type = given(ROW_FLOAT16);
    if (start(life))
        attempt(life, 1, REQUEST_UPDATE, 5, false);
    stop(life);
}

static void check_directory(const struct life *life, const char *directory)
{
    oracle_restart(oracle_config(directory));
    for (int table = 0; table < 2; table++) {
        struct oracle oracle = life->oracles[table];
        oracle_check_either(&oracle, table == life->doubtful_table ? &life->doubtful : NULL);
    }
    fixture_close();
    fixture_forget();
}

/* The second time round, the tables are on disk. */
START_TEST(each_call_fails)
{
    const struct optional host_rows = {_i >= FAULT_COUNT, 40};
    int refusals = 0;
    int after = 0;
    log_set_level(LOG_LEVEL_ERROR);
    ck_assert_int_eq(chdir(files_folder()), 0);
    const bool skips = host_rows.given && !getenv("HOTROW_TEST_EVERY_FAULT");
    const int step = (suite_is_small() ? 7 : 1) * (skips ? 17 : 1);
    for (bool failed = true; failed; after += step) {
        struct life life = {
            .fault = faults[_i % FAULT_COUNT],
            .oracles = {{"dense", .options.host_rows = host_rows},
                        {"sparse", true, {.cache_rows = given(8), .host_rows = host_rows}}},
            .doubtful_table = -1};
        life.fault.after = after;
        disk_spy_start(files_make_folder("disk"));
        suite_backend();
        disk_spy_fail(life.fault);
        live(&life);
        failed = disk_spy_heal();
        refusals += life.refusals > 0;
        disk_spy_cut_power("cut");
        check_directory(&life, "disk/state");
        if (life.fault.error != ENOMEM)
            check_directory(&life, "cut/state");
        disk_spy_stop();
        files_remove("disk");
        files_remove("cut");
    }
    ck_assert_int_gt(refusals, 50 / step);
}
END_TEST

START_TEST(a_full_disk_refuses_writes_until_there_is_room)
{
    static const enum request_kind kinds[] = {REQUEST_UPDATE, REQUEST_DELETE, REQUEST_LOAD,
                                              REQUEST_DROP};
    struct oracle oracle = {"sparse", .sparse = true};
    uint64_t seed = 1;
    disk_spy_start(files_make_folder("disk"));
    oracle_restart(oracle_config("disk/state"));
    oracle_run(&oracle, REQUEST_LOAD, &seed);
    disk_spy_fail((struct fault){.error = ENOSPC, .lasting = true});
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        struct oracle_write write;
        oracle_plan(&oracle, kinds[i], &seed, &write);
        fixture_refused(&write.request, STATUS_UNAVAILABLE, "No space left on device");
        oracle_check(&oracle);
    }
    disk_spy_heal();
    oracle_run(&oracle, REQUEST_UPDATE, &seed);
    disk_spy_cut_power(files_path("cut"));
    oracle_restart(oracle_config("cut/state"));
    oracle_check(&oracle);
    fixture_close();
    disk_spy_stop();
}
END_TEST

START_TEST(refused_tags_leave_a_table_untagged)
{
    struct oracle oracle = {.name = "dense"};
    struct oracle_write write;
    uint64_t seed = 1;
    disk_spy_start(files_make_folder("disk"));
    oracle_restart(oracle_config("disk/state"));
    oracle_run(&oracle, REQUEST_CREATE, &seed);
    do
        oracle_plan(&oracle, REQUEST_UPDATE, &seed, &write);
    while (!tensor_given(&write.request.args.write.tags) ||
           write.request.args.write.ids.shape[0] == 0);
    disk_spy_fail((struct fault){.error = ENOSPC, .lasting = true});
    fixture_refused(&write.request, STATUS_UNAVAILABLE, "No space left on device");
    disk_spy_heal();
    oracle_plan(&oracle, REQUEST_LOAD, &seed, &write);
    write.request.args.load.file.tags_tensor = NULL;
    write.request.args.load.file.tensor = "rows";
    FIXTURE_OK(&write.request);
    fixture_close();
    disk_spy_stop();
}
END_TEST

/* While one commit is held up, the next writes queue. They build on each other in one commit. */
START_TEST(waiting_writes_share_one_sync)
{
    enum {
        WRITES = 40
    };
    struct oracle oracles[] = {{.name = "dense"}, {"sparse", .sparse = true}};
    struct oracle_write *writes = fixture_alloc(WRITES, sizeof *writes);
    uint64_t seed = (uint64_t)_i;
    disk_spy_start(files_make_folder("disk"));
    oracle_restart(oracle_config("disk/state"));
    for (int table = 0; table < 2; table++)
        oracle_run(&oracles[table], REQUEST_CREATE, &seed);
    const int syncs = disk_spy_syncs();
    disk_spy_hold("write");
    for (int i = 0; i < WRITES; i++) {
        oracle_plan(&oracles[i % 3 > 0], i % 5 == 4 ? REQUEST_DELETE : REQUEST_UPDATE, &seed,
                    &writes[i]);
        fixture_submit(&writes[i].request);
        while (disk_spy_held() == 0)
            usleep(100);
    }
    for (int table = 0; table < 2; table++)
        oracle_check(&oracles[table]); /* Nothing shows before it is on disk. */
    disk_spy_hold(NULL);
    for (int i = 0; i < WRITES; i++) {
        ASSERT_OK(fixture_await(&writes[i].request), &writes[i].request.status);
        ck_assert(oracle_enter(&oracles[i % 3 > 0], &writes[i], &writes[i].request.result.write));
    }
    ck_assert_int_eq(disk_spy_syncs() - syncs, 2);
    disk_spy_cut_power(files_path("cut"));
    for (int run = 0; run < 2; run++) {
        for (int table = 0; table < 2; table++)
            oracle_check(&oracles[table]);
        oracle_restart(oracle_config("cut/state"));
    }
    fixture_close();
    disk_spy_stop();
}
END_TEST

SUITE(state_faults)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, each_call_fails, 0, 2 * FAULT_COUNT);
    tcase_add_test(tests, a_full_disk_refuses_writes_until_there_is_room);
    tcase_add_test(tests, refused_tags_leave_a_table_untagged);
    tcase_add_loop_test(tests, waiting_writes_share_one_sync, 0, 10);
}
