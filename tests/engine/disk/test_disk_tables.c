/* Tables on disk: what they serve, what they keep, and what they do when their file fails. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/memory/host_memory.h"
#include "daemon/engine/context.h"
#include "daemon/store/disk/disk_table.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/inspect.h"
#include "tests/support/engine/json_request.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/random.h"

enum {
    WIDE_DIM = 1024, /* A thousand such rows are more than may be dirty. */
    WIDE_BYTES = WIDE_DIM * sizeof(float),
};

static struct table_options on_disk(uint64_t host_rows)
{
    return (struct table_options){.host_rows = given(host_rows)};
}

static void setup(void)
{
    fixture_setup();
    files_setup_in_memory();
    oracle_restart(oracle_config("state"));
}

/* A file system in memory lacks direct I/O, or its rules. */
static void move_to_real_disk(void)
{
    fixture_close();
    files_teardown();
    files_setup();
    oracle_restart(oracle_config("state"));
}

static void teardown(void)
{
    log_set_level(LOG_LEVEL_INFO);
    model_free_all();
    fixture_teardown();
    files_teardown();
}

/* How many match, and the path of the first. */
static size_t find_files(const char *suffix, char path[PATH_MAX])
{
    glob_t found = {0};
    snprintf(path, PATH_MAX, "%s/state/checkpoints/*%s", files_folder(), suffix);
    glob(path, 0, NULL, &found);
    const size_t count = found.gl_pathc;
    snprintf(path, PATH_MAX, "%s", count > 0 ? found.gl_pathv[0] : "");
    globfree(&found);
    return count;
}

static void await_files(const char *suffix, size_t count)
{
    char path[PATH_MAX];
    for (int naps = 0; find_files(suffix, path) != count; naps++) {
        ck_assert_int_lt(naps, 10000);
        usleep(1000);
    }
}

static void restart_cold(struct engine_config config)
{
    char path[PATH_MAX];
    fixture_close();
    while (find_files(".hot", path) > 0)
        ck_assert_int_eq(unlink(path), 0);
    oracle_restart(config);
}

/* Afterwards no row is dirty or in memory, and the log is empty. */
static void checkpoint_and_restart(void)
{
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = 1;
    restart_cold(config);
    for (size_t i = 0; i < fixture_stats().table_count; i++)
        while (fixture_stats().tables[i].log_bytes > 0)
            usleep(1000);
    oracle_restart(oracle_config("state"));
}

static struct tensor random_ids(const struct model *model, uint64_t count, uint64_t *seed)
{
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = model_id(model, random_below(seed, model->size));
    return vector_of(DTYPE_INT64, ids, count);
}

static void run_json(enum request_kind kind, const char *arguments)
{
    struct request *request = json_request(kind, arguments);
    ASSERT_OK(request->status.code, &request->status);
    FIXTURE_OK(request);
}

static void use_at_random(struct model *model, uint64_t *seed)
{
    const struct tensor ids = random_ids(model, 1 + random_below(seed, 90), seed);
    const struct lookup_args args = model_args(model, ids);
    const uint64_t choice = random_below(seed, 8);
    if (choice < 2)
        model_update(model, ids, choice ? UPDATE_SET : UPDATE_ADD);
    else if (choice == 2)
        model_delete(model, random_ids(model, 20, seed));
    else if (choice > 3)
        model_lookup(args);
    if (choice != 3)
        return;
    const struct optional ticket = model_prefetch(args).ticket;
    model_update(model, random_ids(model, 50, seed), UPDATE_SET);
    model_redeem(ticket, args);
}

START_TEST(every_row_type_and_width_is_served_and_kept)
{
    static const uint32_t dims[] = {1, 3, 100, 1025, 4100};
    uint64_t seed = (uint64_t)_i;
    struct table_options options = on_disk(_i % 3 == 0 ? 1 : 70);
    if (_i % 4 == 1)
        move_to_real_disk();
    options.row_type = given(_i % ROW_TYPE_COUNT);
    options.cache_rows = (struct optional){_i % 4 >= 2, 32};
    options.fallback_id = (struct optional){_i % 3 == 1, 0};
    struct model *model =
        model_filled((struct model){"t", 300, dims[_i % 5], .sparse = _i % 2, .options = options});
    for (int run = 0; run < 2; run++) {
        for (int i = 0; i < 30; i++)
            use_at_random(model, &seed);
        ck_assert_uint_le(fixture_table("t").remote[REMOTE_HELD], options.host_rows.value);
        if (run == 0)
            checkpoint_and_restart();
        else
            oracle_restart(oracle_config("state"));
        model_lookup_ids(model, model_ids(model, 0, model->size));
    }
}
END_TEST

START_TEST(ids_outside_the_table_are_invalid_and_a_new_one_has_zeros)
{
    struct model *model = model_create((struct model){"t", 5000, 3, .options = on_disk(8)});
    struct lookup_args args = model_args(model, INTEGERS(4999, 5000, -1, 0, -7));
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_OUT_OF_BOUNDS, "ids 0 to 4999");
    args.bounds = BOUNDS_IGNORE;
    ck_assert_uint_eq(model_lookup(args).invalid[0], 2);
    const struct table_info info = fixture_table("t");
    ck_assert(info.on_disk && !info.sparse && !info.is_remote);
    ck_assert_uint_eq(info.rows, 5000);
    ck_assert_uint_eq(info.disk_bytes, round_up(UINT64_C(5000) * (12 + 4), 4096));
}
END_TEST

static const struct backend_ops *real_ops;
static _Atomic uint64_t gathered_features;

static void count_gather(struct stream *stream, const struct gather_feature *features,
                         uint32_t count)
{
    gathered_features += count;
    real_ops->gather(stream, features, count);
}

/* How often it gathers, and how many of its ids count as misses. */
static void expect_lookup(const struct model *model, struct tensor ids, uint64_t gathers,
                          uint64_t misses)
{
    const uint64_t ids_before = fixture_count(model->name, COUNTER_IDS);
    const uint64_t misses_before = fixture_count(model->name, COUNTER_MISSES);
    const uint64_t hits_before = fixture_count(model->name, COUNTER_HITS);
    gathered_features = 0;
    model_lookup_ids(model, ids);
    ck_assert_uint_eq(gathered_features, gathers);
    ck_assert_uint_eq(fixture_count(model->name, COUNTER_IDS) - ids_before, ids.shape[0]);
    ck_assert_uint_eq(fixture_count(model->name, COUNTER_MISSES) - misses_before, misses);
    ck_assert_uint_eq(fixture_count(model->name, COUNTER_HITS) - hits_before,
                      ids.shape[0] - misses);
}

START_TEST(lookups_that_keep_missing_are_gathered_once_and_judged_as_ever)
{
    static struct backend_ops ops;
    struct table_options options = on_disk(500);
    options.placement = given(PLACEMENT_RESIDENT);
    const struct model *model = model_filled((struct model){"items", 1000, 8, .options = options});
    real_ops = suite_backend()->ops;
    ops = *real_ops;
    ops.gather = count_gather;
    suite_backend()->ops = &ops;
    checkpoint_and_restart();
    for (uint64_t round = 0; round < 6; round++)
        expect_lookup(model, model_ids(model, 10 * round, 10), round < 4 ? 2 : 1, 10);
    expect_lookup(model, INTEGERS(0, 1, 60, 60, 1), 1, 2);

    struct feature_args feature = {.table.name = "items", .ids = INTEGERS(61, 1000, 2)};
    struct lookup_args args = {.features = &feature, .feature_count = 1};
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_OUT_OF_BOUNDS, "ids[1] is 1000");
    feature.ids = INTEGERS(62, 63, 2);
    feature.offsets = INTEGERS(0, 2, 5);
    feature.pooling = POOLING_SUM;
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_OUT_OF_BOUNDS, "offsets[2] is 5");
    feature.ids = INTEGERS(64, 1000, -1, 65);
    args.bounds = BOUNDS_IGNORE;
    model_lookup(args);

    expect_lookup(model, model_ids(model, 0, 10), 1, 0);
    expect_lookup(model, model_ids(model, 70, 10), 2, 10);
    fixture_close();
    suite_backend()->ops = real_ops;
}
END_TEST

/* The fallback row is written last, so nothing has brought it into memory. */
START_TEST(held_rows_need_no_fallback_row_even_after_many_misses)
{
    struct table_options options = on_disk(10);
    options.fallback_id = given(999);
    struct model *model = model_filled((struct model){"items", 1000, 8, .options = options});
    checkpoint_and_restart();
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
    struct model *model = model_filled((struct model){"t", 900, 8, _i, .options = on_disk(200)});
    checkpoint_and_restart();
    for (int i = 0; i < 6; i++) {
        const struct lookup_args args = model_args(model, random_ids(model, 60, &seed));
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
    struct model *model = model_filled((struct model){"t", 900, 8, _i, .options = on_disk(500)});
    struct request *misses[4];
    checkpoint_and_restart();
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

/* The lookup must give the version that it met, and leave none of that in memory. */
START_TEST(a_write_that_overtakes_a_miss_wins_afterwards)
{
    struct model *model = model_filled((struct model){"t", 900, 8, _i, .options = on_disk(500)});
    checkpoint_and_restart();
    struct request *misses[2];
    const uint64_t version = model->version;
    const float *before = model_lookup_ids(model, model_ids(model, 100, 200)).outputs[0].data;
    restart_cold(oracle_config("state"));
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
    struct table_options options = on_disk(100);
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
    struct model *model = model_filled((struct model){"t", 50, 2, .options = on_disk(10)});
    checkpoint_and_restart();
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
    await_files(".rows", 0);
}
END_TEST

START_TEST(a_temporary_table_is_kept_only_once_it_is_renamed)
{
    char path[PATH_MAX];
    struct table_options options = on_disk(10);
    struct model *model = model_create((struct model){"t", 500, 4, _i, .options = options});
    fixture_drop("t"); /* A model can only begin with a table that is listed. */
    await_files(".rows", 0);
    options.temporary = true;
    fixture_create("t", _i ? 0 : 500, 4, options);
    fixture_create("left", 5, 4, options);
    model->version = 0;
    model_update(model, model_ids(model, 0, 500), UPDATE_SET);
    model_delete(model, model_ids(model, 20, 100));
    ck_assert_uint_eq(find_files(".rows", path), 0);
    struct request rename = {.kind = REQUEST_RENAME,
                             .args.rename.tables = {&(struct renaming){"t", "t"}, 1}};
    FIXTURE_OK(&rename);
    model->version = fixture_table("t").version;
    model_update(model, model_ids(model, 110, 30), UPDATE_ADD);
    fixture_close();
    ck_assert_uint_eq(find_files(".rows.new", path), 0);
    files_write("state/checkpoints/00000000000000ab.rows.new", "left by a crash", 15);
    oracle_restart(oracle_config("state"));
    ck_assert_uint_eq(find_files(".rows.new", path), 0);
    model_lookup_ids(model, model_ids(model, 0, 500));
    fixture_drop("t");
    await_files(".rows", 0);
}
END_TEST

START_TEST(a_snapshot_is_that_of_the_same_table_in_memory)
{
    const char *shape = _i ? "'keys':'sparse'" : "'rows':9";
    void *files[2];
    size_t bytes[2];
    for (int i = 0; i < 2; i++) {
        char text[256];
        snprintf(text, sizeof text,
                 "{'table':'t','dim':2,%s,'attributes':{'n':'int','s':'string_set'}%s}", shape,
                 i ? ",'host_rows':2" : "");
        oracle_restart(oracle_config(i ? "state" : "other"));
        run_json(REQUEST_CREATE, text);
        run_json(REQUEST_UPDATE, "{'table':'t','ids':[5,1,7],'values':[[1,2],[3,4],[5,6]],"
                                 "'tags':[1,2,3],'attributes':{'n':[7,8,null]}}");
        run_json(REQUEST_DELETE, "{'table':'t','ids':[1]}");
        if (i)
            checkpoint_and_restart();
        run_json(REQUEST_UPDATE, "{'table':'t','ids':[7,1],'attributes':{'s':[['a','b'],['c']]},"
                                 "'source':'feed','position':4}");
        struct request snapshot = {.kind = REQUEST_SNAPSHOT,
                                   .args.snapshot = {{"t"}, i ? "disk" : "memory"}};
        FIXTURE_OK(&snapshot);
        files[i] = files_read(files_path(snapshot.args.snapshot.path), &bytes[i]);
    }
    ck_assert_uint_eq(bytes[0], bytes[1]);
    ck_assert_mem_eq(files[0], files[1], bytes[0]);
    struct request *scan = json_request(REQUEST_SCAN, "{'table':'t','where':{'s':'b'}}");
    FIXTURE_OK(scan);
    ck_assert_uint_eq(scan->result.scan.ids.shape[0], 1);
    ck_assert_int_eq(tensor_integer(&scan->result.scan.ids, 0), 7);
}
END_TEST

START_TEST(checkpoints_and_starts_touch_only_the_rows_that_were_written)
{
    struct model *model = model_create((struct model){"t", 2000, WIDE_DIM, .options = on_disk(9)});
    const uint64_t before = disk_spy_transferred_bytes();
    model_update(model, INTEGERS(3, 1500), UPDATE_SET);
    checkpoint_and_restart();
    ck_assert_uint_eq(disk_spy_transferred_bytes() - before, UINT64_C(2) * 2 * 2 * 4096);
    char path[PATH_MAX];
    struct stat checkpoint;
    await_files(".safetensors", 1);
    find_files(".safetensors", path);
    ck_assert_int_eq(stat(path, &checkpoint), 0);
    ck_assert_int_eq(checkpoint.st_size, 1024);
    model_lookup_ids(model, INTEGERS(2, 3, 4, 1500));
}
END_TEST

static void damage(uint64_t offset, const void *data, size_t bytes)
{
    char path[PATH_MAX];
    ck_assert_uint_eq(find_files(".rows", path), 1);
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    ck_assert_int_eq(
        data ? pwrite(file, data, bytes, (off_t)offset) : ftruncate(file, (off_t)offset), bytes);
    ck_assert_int_eq(fsync(file), 0);
    close(file);
}

/* A changed byte, a block of zeros, another row's bytes, and a file that has lost its end. */
START_TEST(a_damaged_row_is_never_served_and_a_write_repairs_it)
{
    enum {
        RECORD = WIDE_BYTES + 4
    };
    char path[PATH_MAX];
    size_t bytes;
    struct model *model = model_filled((struct model){"t", 40, WIDE_DIM, .options = on_disk(8)});
    checkpoint_and_restart();
    log_set_level(LOG_LEVEL_ERROR);
    find_files(".rows", path);
    const uint8_t *stored = files_read(path, &bytes);
    const void *const damages[] = {&(uint8_t){stored[(size_t)39 * RECORD] ^ 1},
                                   fixture_alloc(RECORD, 1), stored, NULL};
    const size_t lengths[] = {1, RECORD, RECORD, 0};
    damage(UINT64_C(39) * RECORD, damages[_i], lengths[_i]);
    struct request *lookup = model_request(REQUEST_LOOKUP, model_args(model, INTEGERS(1, 39)));
    struct request snapshot = {.kind = REQUEST_SNAPSHOT, .args.snapshot = {{"t"}, "snapshot"}};
    struct status status;
    for (int i = 0; i < 3; i++)
        fixture_refused(lookup, STATUS_UNAVAILABLE,
                        "the row of id 39, at byte 159900, fails its checksum");
    fixture_refused(&snapshot, STATUS_UNAVAILABLE, "is damaged");
    ck_assert_int_eq(model_try_update(model, INTEGERS(39), UPDATE_ADD, &status),
                     STATUS_UNAVAILABLE);
    ck_assert_uint_eq(fixture_table("t").remote[REMOTE_FAILURES], 5);
    model_lookup_ids(model, model_ids(model, 0, 39));
    model_update(model, INTEGERS(39), UPDATE_SET);
    model_lookup_ids(model, model_ids(model, 0, 40));
    FIXTURE_OK(&snapshot);
}
END_TEST

START_TEST(a_start_refuses_a_file_that_is_missing_or_cut_short)
{
    char path[PATH_MAX];
    struct status status;
    model_filled((struct model){"t", 40, WIDE_DIM, .options = on_disk(8)});
    fixture_close();
    find_files(".rows", path);
    ck_assert_int_eq(_i ? unlink(path) : truncate(path, 8192), 0);
    fixture_reopen(oracle_config("state"));
    ck_assert_int_ne(engine_recover(fixture_engine(), &status), STATUS_OK);
    ck_assert_ptr_nonnull(strstr(status.message, _i ? "No such file" : "is cut short"));
    ck_assert_ptr_nonnull(strstr(status.message, "--set-aside"));
}
END_TEST

/* Its file is ahead of a log that has been put back, and has another id's row under that number. */
START_TEST(a_row_is_sound_only_for_its_own_id)
{
    char path[PATH_MAX];
    size_t bytes;
    struct model *model = model_create((struct model){"t", 9, 4, true, .options = on_disk(8)});
    model_update(model, model_ids(model, 1, 1), UPDATE_SET);
    checkpoint_and_restart();
    fixture_close();
    files_copy(files_path("state"), "backup");
    oracle_restart(oracle_config("state"));
    model_delete(model, model_ids(model, 1, 1));
    model_update(model, model_ids(model, 2, 1), UPDATE_SET);
    checkpoint_and_restart();
    fixture_close();
    find_files(".rows", path);
    const void *ahead = files_read(path, &bytes);
    files_remove("state");
    files_copy(files_path("backup"), "state");
    damage(0, ahead, bytes);
    oracle_restart(oracle_config("state"));
    log_set_level(LOG_LEVEL_ERROR);
    fixture_refused(model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 1, 1))),
                    STATUS_UNAVAILABLE, "the row of id 0, at byte 0, fails");
}
END_TEST

START_TEST(no_other_folder_may_go_on_sharing_the_file)
{
    char path[PATH_MAX];
    char name[PATH_MAX];
    struct status status;
    model_filled((struct model){"t", 9, 4, .options = on_disk(8)});
    find_files(".rows", path);
    const int other = open(path, O_RDWR | O_CLOEXEC);
    ck_assert_int_ne(flock(other, LOCK_EX | LOCK_NB), 0);
    files_make_folder("state/set-aside");
    snprintf(name, sizeof name, "state/set-aside/%" PRIu64 "-1", fixture_table("t").generation);
    const char *aside = files_make_folder(name);
    snprintf(name, sizeof name, "%s/checkpoints", aside);
    ck_assert_int_eq(mkdir(name, 0700), 0);
    snprintf(name, sizeof name, "%s/checkpoints%s", aside, strrchr(path, '/'));
    ck_assert_int_eq(link(path, name), 0);
    fixture_reopen(oracle_config("state"));
    ck_assert_int_eq(flock(other, LOCK_EX | LOCK_NB), 0);
    ck_assert_int_ne(engine_recover(fixture_engine(), &status), STATUS_OK);
    ck_assert_ptr_nonnull(strstr(status.message, "in use by another daemon"));
    ck_assert_int_ne(access(aside, F_OK), 0);
    close(other);
}
END_TEST

START_TEST(a_start_repairs_the_rows_that_a_crash_has_torn)
{
    struct model *model =
        model_filled((struct model){"t", 40, WIDE_DIM, _i, .options = on_disk(8)});
    checkpoint_and_restart();
    model_update(model, model_ids(model, 0, 3), UPDATE_ADD);
    fixture_close();
    damage(100, fixture_alloc(8192, 1), 8192);
    checkpoint_and_restart();
    model_lookup_ids(model, model_ids(model, 0, 40));
}
END_TEST

START_TEST(rows_in_memory_serve_on_while_the_disk_fails)
{
    struct status status;
    struct model *model = model_create((struct model){"t", 2000, WIDE_DIM, .options = on_disk(8)});
    model_update(model, INTEGERS(1999), UPDATE_SET);
    checkpoint_and_restart();
    model_redeem(model_prefetch(model_args(model, INTEGERS(1999))).ticket,
                 model_args(model, INTEGERS(1999)));
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_fail_transfers(EIO);
    fixture_refused(model_request(REQUEST_LOOKUP, model_args(model, INTEGERS(1999, 5))),
                    STATUS_UNAVAILABLE,
                    "table \"t\": cannot read its rows from the disk: Input/output error");
    model_update(model, model_ids(model, 0, 1100), UPDATE_SET);
    ck_assert_int_eq(model_try_update(model, INTEGERS(1500), UPDATE_SET, &status),
                     STATUS_UNAVAILABLE);
    ck_assert_ptr_nonnull(
        strstr(status.message, "cannot write its rows to the disk: Input/output"));
    model_lookup_ids(model, INTEGERS(1999, 0, 1099));
    restart_cold(oracle_config("state"));
    model_lookup_ids(model, INTEGERS(0, 1099));
    disk_spy_fail_transfers(0);
    model_update(model, INTEGERS(1501), UPDATE_SET);
    ck_assert_uint_lt(fixture_table("t").host_bytes, UINT64_C(8) << 20);
    model_lookup_ids(model, model_ids(model, 1000, 600));
}
END_TEST

START_TEST(a_file_that_cannot_grow_refuses_only_new_rows)
{
    struct status status;
    struct rlimit limit;
    struct model *model =
        model_create((struct model){"t", 1000, WIDE_DIM, true, .options = on_disk(8)});
    for (uint64_t first = 0; first < 800; first += 200)
        model_update(model, model_ids(model, first, 200), UPDATE_SET);
    checkpoint_and_restart();
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){fixture_table("t").disk_bytes, limit.rlim_max});
    const enum status_code code =
        model_try_update(model, model_ids(model, 790, 210), UPDATE_SET, &status);
    setrlimit(RLIMIT_FSIZE, &limit);
    ck_assert_int_eq(code, STATUS_UNAVAILABLE);
    ck_assert_ptr_nonnull(strstr(status.message, "File too large"));
    model_lookup_ids(model, model_ids(model, 780, 40));
    model_update(model, model_ids(model, 790, 210), UPDATE_SET);
    model_lookup_ids(model, model_ids(model, 780, 220));
}
END_TEST

/* A snapshot or a search holds such a pin. */
START_TEST(a_reader_keeps_rows_dirty_until_its_pin_is_revoked)
{
    struct status status;
    struct table *table;
    struct row_pin pin;
    struct model *model = model_create((struct model){"t", 5000, WIDE_DIM, .options = on_disk(8)});
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, "t",
                         (struct optional){0}, &table, &status),
              &status);
    disk_table_pin(table, &pin, true);
    model_update(model, model_ids(model, 0, 5000), UPDATE_SET);
    uint8_t *row = memset(fixture_alloc(WIDE_BYTES, 1), 1, WIDE_BYTES);
    ASSERT_OK(disk_home.reading->read(table, &pin, &(struct row_place){7, 7, row}, 1, &status),
              &status);
    ck_assert_mem_eq(row, fixture_alloc(WIDE_BYTES, 1), WIDE_BYTES);
    ck_assert(disk_table_is_nearly_full(table, 0));
    model_update(model, INTEGERS(9), UPDATE_SET);
    ck_assert(!pin.revoked);
    const uint64_t taken = host_memory_figures().total;
    host_memory_account()->granted += taken;
    const enum status_code code = disk_table_make_room(table, 0, &status);
    host_memory_account()->granted -= taken;
    ASSERT_OK(code, &status);
    ck_assert(disk_table_is_nearly_full(table, 0)); /* A backlog goes bit by bit. */
    model_update(model, INTEGERS(9), UPDATE_SET);
    ck_assert(!disk_table_is_nearly_full(table, 0));
    ck_assert_int_eq(
        disk_home.reading->read(table, &pin, &(struct row_place){7, 7, row}, 1, &status),
        STATUS_OUT_OF_MEMORY);
    disk_table_unpin(table, &pin);
    table_release(table);
    model_lookup_ids(model, model_ids(model, 0, 20));
}
END_TEST

START_TEST(what_cannot_lie_on_disk_is_refused)
{
    char path[PATH_MAX];
    fixture_refused(json_request(REQUEST_CREATE, "{'table':'t','dim':1,'rows':9,'host_rows':0}"),
                    STATUS_BAD_REQUEST, "host_rows is 0");
    fixture_refused(
        json_request(REQUEST_CREATE, "{'table':'t','dim':1024,'rows':200000000000,'host_rows':1}"),
        STATUS_UNAVAILABLE, "No space left on device");
    ck_assert_uint_eq(find_files("", path), 0);
    fixture_reopen(oracle_config(NULL));
    fixture_refused(json_request(REQUEST_CREATE, "{'table':'t','dim':1,'rows':9,'host_rows':1}"),
                    STATUS_BAD_REQUEST, "--state-dir");
}
END_TEST

SUITE(disk_tables)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    json_request_add_fixture(tests);
    tcase_add_loop_test(tests, every_row_type_and_width_is_served_and_kept, 0, ROW_TYPE_COUNT);
    tcase_add_test(tests, ids_outside_the_table_are_invalid_and_a_new_one_has_zeros);
    tcase_add_loop_test(tests, a_prefetch_spares_its_lookup_the_disk, 0, 2);
    tcase_add_test(tests, held_rows_need_no_fallback_row_even_after_many_misses);
    tcase_add_test(tests, lookups_that_keep_missing_are_gathered_once_and_judged_as_ever);
    tcase_add_loop_test(tests, misses_wait_together_while_hits_go_on, 0, 2);
    tcase_add_loop_test(tests, a_write_that_overtakes_a_miss_wins_afterwards, 0, 2);
    tcase_add_loop_test(tests, lookups_and_snapshots_see_one_version_beside_a_writer, 0, 2);
    tcase_add_test(tests, a_lookup_that_waits_for_the_disk_ends_on_the_table_that_it_met);
    tcase_add_loop_test(tests, a_temporary_table_is_kept_only_once_it_is_renamed, 0, 2);
    tcase_add_loop_test(tests, a_snapshot_is_that_of_the_same_table_in_memory, 0, 2);
    tcase_add_test(tests, checkpoints_and_starts_touch_only_the_rows_that_were_written);
    tcase_add_loop_test(tests, a_damaged_row_is_never_served_and_a_write_repairs_it, 0, 4);
    tcase_add_loop_test(tests, a_start_refuses_a_file_that_is_missing_or_cut_short, 0, 2);
    tcase_add_test(tests, a_row_is_sound_only_for_its_own_id);
    tcase_add_test(tests, no_other_folder_may_go_on_sharing_the_file);
    tcase_add_loop_test(tests, a_start_repairs_the_rows_that_a_crash_has_torn, 0, 2);
    tcase_add_test(tests, rows_in_memory_serve_on_while_the_disk_fails);
    tcase_add_test(tests, a_file_that_cannot_grow_refuses_only_new_rows);
    tcase_add_test(tests, a_reader_keeps_rows_dirty_until_its_pin_is_revoked);
    tcase_add_test(tests, what_cannot_lie_on_disk_is_refused);
}
