/* What a table on disk does when its file is damaged, or the disk fails. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "daemon/store/table.h"
#include "tests/support/engine/disk_fixture.h"
#include "tests/support/engine/inspect.h"

static void damage(uint64_t offset, const void *data, size_t bytes)
{
    char path[PATH_MAX];
    ck_assert_uint_eq(disk_find_files(".rows", path), 1);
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
    struct model *model =
        model_filled((struct model){"t", 40, WIDE_DIM, .options = disk_options(8)});
    disk_checkpoint_and_restart();
    log_set_level(LOG_LEVEL_ERROR);
    disk_find_files(".rows", path);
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
                        "a checksum fails, at byte 159900, in the row of id 39");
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
    model_filled((struct model){"t", 40, WIDE_DIM, .options = disk_options(8)});
    fixture_close();
    disk_find_files(".rows", path);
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
    struct model *model = model_create((struct model){"t", 9, 4, true, .options = disk_options(8)});
    model_update(model, model_ids(model, 1, 1), UPDATE_SET);
    disk_checkpoint_and_restart();
    fixture_close();
    files_copy(files_path("state"), "backup");
    oracle_restart(oracle_config("state"));
    model_delete(model, model_ids(model, 1, 1));
    model_update(model, model_ids(model, 2, 1), UPDATE_SET);
    disk_checkpoint_and_restart();
    fixture_close();
    disk_find_files(".rows", path);
    const void *ahead = files_read(path, &bytes);
    files_remove("state");
    files_copy(files_path("backup"), "state");
    damage(0, ahead, bytes);
    oracle_restart(oracle_config("state"));
    log_set_level(LOG_LEVEL_ERROR);
    fixture_refused(model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 1, 1))),
                    STATUS_UNAVAILABLE, "at byte 0, in the row of id 0");
}
END_TEST

START_TEST(no_other_folder_may_go_on_sharing_the_file)
{
    char path[PATH_MAX];
    char name[PATH_MAX];
    struct status status;
    model_filled((struct model){"t", 9, 4, .options = disk_options(8)});
    disk_find_files(".rows", path);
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
        model_filled((struct model){"t", 40, WIDE_DIM, _i, .options = disk_options(8)});
    disk_checkpoint_and_restart();
    model_update(model, model_ids(model, 0, 3), UPDATE_ADD);
    fixture_close();
    damage(100, fixture_alloc(8192, 1), 8192);
    disk_checkpoint_and_restart();
    model_lookup_ids(model, model_ids(model, 0, 40));
}
END_TEST

START_TEST(rows_in_memory_serve_on_while_the_disk_fails)
{
    struct status status;
    struct model *model =
        model_create((struct model){"t", 2000, WIDE_DIM, .options = disk_options(8)});
    model_update(model, INTEGERS(1999), UPDATE_SET);
    disk_checkpoint_and_restart();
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
    disk_restart_cold(oracle_config("state"));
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
        model_create((struct model){"t", 1000, WIDE_DIM, true, .options = disk_options(8)});
    for (uint64_t first = 0; first < 800; first += 200)
        model_update(model, model_ids(model, first, 200), UPDATE_SET);
    disk_checkpoint_and_restart();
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

enum {
    NARROW_DIM = 63, /* A block has 16 such rows. */
    BAD_BLOCK = 5,
    FIRST_BAD_ROW = 16 * BAD_BLOCK,
};

static int begin_noting_log(void)
{
    const int kept = dup(STDERR_FILENO);
    const int log = open(files_path("log"), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    ck_assert_int_eq(dup2(log, STDERR_FILENO), STDERR_FILENO);
    close(log);
    return kept;
}

static const char *end_noting_log(int kept)
{
    size_t bytes;
    ck_assert_int_eq(dup2(kept, STDERR_FILENO), STDERR_FILENO);
    close(kept);
    const char *text = files_read(files_path("log"), &bytes);
    return memcpy(fixture_alloc(bytes + 1, 1), text, bytes);
}

/* These two expect it to fail, and give what the daemon logs meanwhile. */
static const char *refused_snapshot(const char *words)
{
    struct request snapshot = {.kind = REQUEST_SNAPSHOT, .args.snapshot = {{"t"}, "snapshot"}};
    const int kept = begin_noting_log();
    fixture_refused(&snapshot, STATUS_UNAVAILABLE, words);
    ck_assert_int_ne(access(files_path("snapshot"), F_OK), 0);
    return end_noting_log(kept);
}

static const char *failed_flush(void)
{
    const struct table *table = inspect_table(fixture_engine(), "t");
    const _Atomic bool gives_up = true;
    struct status status;
    const int kept = begin_noting_log();
    ck_assert_int_eq(table->home->storing->sync(table, &gives_up, &status), STATUS_UNAVAILABLE);
    ck_assert_ptr_nonnull(strstr(status.message, "Input/output error"));
    return end_noting_log(kept);
}

static void expect_snapshot_of(const struct model *model)
{
    struct request snapshot = {.kind = REQUEST_SNAPSHOT, .args.snapshot = {{"t"}, "snapshot"}};
    FIXTURE_OK(&snapshot);
    ck_assert_uint_eq(snapshot.result.write.version, model->version);
    model_lookup_ids(model, model_ids(model, 0, model->size));
}

START_TEST(an_unreadable_block_is_repaired_once_its_rows_are_set_or_deleted)
{
    char words[80];
    struct model *model =
        model_filled((struct model){"t", 3000, NARROW_DIM, _i, .options = disk_options(8)});
    disk_checkpoint_and_restart();
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_spoil_blocks(BAD_BLOCK, 1, BAD_BLOCK_UNTIL_WRITTEN);
    snprintf(words, sizeof words, "Input/output error, in the row of id %" PRId64,
             model_id(model, FIRST_BAD_ROW));
    fixture_refused(model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 0, 200))),
                    STATUS_UNAVAILABLE, words);
    const char *log = refused_snapshot("Rows that cannot be read: 16.");
    for (uint64_t row = 0; row < model->size; row++) {
        snprintf(words, sizeof words, "id %" PRId64 " cannot be read", model_id(model, row));
        if ((row / 16 == BAD_BLOCK) != (strstr(log, words) != NULL))
            ck_abort_msg("row %d: %s", (int)row, log);
    }

    model_update(model, model_ids(model, FIRST_BAD_ROW - 1, 8), UPDATE_SET);
    model_delete(model, model_ids(model, FIRST_BAD_ROW + 8, 7));
    snprintf(words, sizeof words, "only there (2): %" PRId64 ", %" PRId64 "\n",
             model_id(model, FIRST_BAD_ROW + 7), model_id(model, FIRST_BAD_ROW + 15));
    ck_assert_ptr_nonnull(strstr(failed_flush(), words));
    model_update(model, model_ids(model, FIRST_BAD_ROW + 7, 1), UPDATE_SET);
    failed_flush();
    model_delete(model, model_ids(model, FIRST_BAD_ROW + 15, 1));
    disk_checkpoint_and_restart();
    expect_snapshot_of(model);
}
END_TEST

/* The block keeps every checkpoint from ending, so the log reaches its bound. */
START_TEST(a_greater_bound_lets_the_repairing_writes_in)
{
    struct status status;
    struct engine_config config = oracle_config("state");
    struct model *model =
        model_filled((struct model){"t", 3000, NARROW_DIM, .options = disk_options(8)});
    disk_checkpoint_and_restart();
    config.state.checkpoint_after = 1 << 20;
    oracle_restart(config);
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_spoil_blocks(BAD_BLOCK, 1, BAD_BLOCK_UNTIL_WRITTEN);
    model_update(model, model_ids(model, FIRST_BAD_ROW, 1), UPDATE_SET);
    const struct tensor others = model_ids(model, 1000, 2000);
    for (int writes = 0; model_try_update(model, others, UPDATE_SET, &status) == STATUS_OK;)
        ck_assert_int_lt(++writes, 100);
    ck_assert_msg(strstr(status.message, "the log has reached its bound"), "%s", status.message);

    config.state.checkpoint_after = 64 << 20;
    oracle_restart(config);
    model_update(model, model_ids(model, FIRST_BAD_ROW, 16), UPDATE_SET);
    disk_checkpoint_and_restart();
    expect_snapshot_of(model);
}
END_TEST

START_TEST(a_snapshot_names_the_unreadable_rows_of_all_its_pieces)
{
    struct model *model =
        model_filled((struct model){"t", 3000, NARROW_DIM, .options = disk_options(8)});
    disk_checkpoint_and_restart();
    log_set_level(LOG_LEVEL_ERROR);
    damage(0, "damage", 6);
    disk_spy_spoil_blocks(2992 / 16, 1, BAD_BLOCK_UNTIL_WRITTEN);
    const char *log = refused_snapshot("Rows that cannot be read: 9.");
    ck_assert(strstr(log, "id 0 cannot be read") && strstr(log, "id 2999 cannot be read"));
    model_update(model, INTEGERS(0, 2992), UPDATE_SET);
    model_delete(model, model_ids(model, 2993, 7));
    disk_checkpoint_and_restart(); /* The rest of that block lies beyond the last row. */
    expect_snapshot_of(model);
}
END_TEST

START_TEST(unreadable_rows_are_named_by_their_keys)
{
    disk_run_json(REQUEST_CREATE, "{'table':'t','dim':1,'keys':'string','host_rows':1}");
    disk_run_json(REQUEST_UPDATE, "{'table':'t','ids':['ant','bee'],'values':[[1],[2]]}");
    disk_checkpoint_and_restart();
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_spoil_blocks(0, 1, BAD_BLOCK_UNTIL_WRITTEN);
    disk_run_json(REQUEST_UPDATE, "{'table':'t','ids':['ant'],'values':[[3]]}");
    ck_assert_ptr_nonnull(strstr(failed_flush(), "only there (1): \"bee\"\n"));
    ck_assert_ptr_nonnull(strstr(refused_snapshot("Rows that cannot be read: 1."),
                                 "the row of key \"bee\" cannot be read"));
}
END_TEST

START_TEST(a_request_that_meets_a_damaged_row_is_told_its_key)
{
    static const char words[] = "a checksum fails, at byte 8, in the row of key \"bee\"";
    disk_run_json(REQUEST_CREATE, "{'table':'t','dim':1,'keys':'string','host_rows':1}");
    disk_run_json(REQUEST_UPDATE, "{'table':'t','ids':['ant','bee'],'values':[[1],[2]]}");
    disk_checkpoint_and_restart();
    log_set_level(LOG_LEVEL_ERROR);
    damage(8, "damage", 6);
    const struct request *named = json_request(REQUEST_DELETE, "{'table':'t','ids':['ant','bee']}");
    const struct feature_args feature = {.table.name = "t", .ids = named->args.write.ids};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    fixture_refused(&lookup, STATUS_UNAVAILABLE, words);

    fixture_refused(json_request(REQUEST_TOPK, "{'table':'t','k':2,'queries':[[1]]}"),
                    STATUS_UNAVAILABLE, words);
    fixture_refused(
        json_request(REQUEST_UPDATE, "{'table':'t','ids':['bee'],'values':[[1]],'op':'add'}"),
        STATUS_UNAVAILABLE, words);
}
END_TEST

/* One block, or half of the file, cannot be read for a time, though it could be written. */
START_TEST(a_passing_failure_costs_no_row)
{
    struct model *model =
        model_filled((struct model){"t", 3000, NARROW_DIM, .options = disk_options(8)});
    disk_checkpoint_and_restart();
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_spoil_blocks(BAD_BLOCK, _i ? 90 : 1, BAD_BLOCK_FOR_READS);
    for (uint64_t row = 3; row < 2000; row += 40)
        model_update(model, model_ids(model, row, 1), UPDATE_SET);
    for (int i = 0; i < 10; i++)
        failed_flush();
    disk_spy_spoil_blocks(0, 0, BAD_BLOCK_NONE);
    disk_checkpoint_and_restart();
    expect_snapshot_of(model);
}
END_TEST

START_TEST(a_block_is_kept_for_a_reader_of_an_older_version)
{
    float row[NARROW_DIM];
    struct row_pin pin;
    struct status status;
    struct model *model =
        model_filled((struct model){"t", 300, NARROW_DIM, .options = disk_options(8)});
    disk_checkpoint_and_restart();
    log_set_level(LOG_LEVEL_ERROR);
    const struct table *table = inspect_table(fixture_engine(), "t");
    const struct row_reading_ops *reading = table->home->reading;
    struct row_place place = {FIRST_BAD_ROW + 1, FIRST_BAD_ROW + 1, (uint8_t *)row};
    disk_spy_spoil_blocks(BAD_BLOCK, 1, BAD_BLOCK_FOR_READS);
    model_update(model, INTEGERS(FIRST_BAD_ROW), UPDATE_SET);
    reading->pin(table, &pin, true);
    model_delete(model, model_ids(model, FIRST_BAD_ROW + 1, 15));
    failed_flush();
    disk_spy_spoil_blocks(0, 0, BAD_BLOCK_NONE);
    ASSERT_OK(reading->read(table, &pin, &place, 1, &status), &status);
    reading->unpin(table, &pin);
}
END_TEST

/* The run that has that block has more of these rows than may be stuck. */
START_TEST(narrow_rows_pass_a_block_that_cannot_be_written)
{
    struct model *model = model_create((struct model){"t", 40000, 4, .options = disk_options(8)});
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_spoil_blocks(BAD_BLOCK, 1, _i ? BAD_BLOCK_FOR_WRITES : BAD_BLOCK_FOR_BOTH);
    model_update(model, model_ids(model, 0, 40000), UPDATE_SET);
    model_update(model, model_ids(model, 0, 10), UPDATE_SET);
    ck_assert_uint_gt(fixture_table("t").remote[REMOTE_FAILURES], 0);
    model_lookup_ids(model, model_ids(model, 0, 2000));
    disk_spy_spoil_blocks(0, 0, BAD_BLOCK_NONE);
    disk_checkpoint_and_restart();
    model_lookup_ids(model, model_ids(model, 0, 2000));
}
END_TEST

START_TEST(writes_pass_a_block_that_cannot_be_written_either)
{
    struct model *model =
        model_create((struct model){"t", 1200, WIDE_DIM, .options = disk_options(8)});
    log_set_level(LOG_LEVEL_ERROR);
    disk_spy_spoil_blocks(2, 1, BAD_BLOCK_FOR_BOTH); /* Rows 1 and 2 share it. */
    model_update(model, INTEGERS(1, 2), UPDATE_SET);
    for (uint64_t i = 0; i < 5; i++) {
        model_update(model, model_ids(model, 100 + i % 2 * 550, 550), UPDATE_SET);
        model_update(model, INTEGERS(2), UPDATE_ADD);
        model_lookup_ids(model, model_ids(model, 0, 4));
    }
    ck_assert_uint_lt(fixture_table("t").host_bytes, UINT64_C(6) << 20);
    oracle_restart(oracle_config("state"));
    model_update(model, model_ids(model, 100, 550), UPDATE_SET);
    expect_snapshot_of(model);
    disk_spy_spoil_blocks(0, 0, BAD_BLOCK_NONE);
    disk_checkpoint_and_restart();
    model_lookup_ids(model, model_ids(model, 0, 120));
}
END_TEST

SUITE(disk_faults)
{
    disk_add_fixture(tests);
    tcase_add_loop_test(tests, a_damaged_row_is_never_served_and_a_write_repairs_it, 0, 4);
    tcase_add_loop_test(tests, a_start_refuses_a_file_that_is_missing_or_cut_short, 0, 2);
    tcase_add_test(tests, a_row_is_sound_only_for_its_own_id);
    tcase_add_test(tests, no_other_folder_may_go_on_sharing_the_file);
    tcase_add_loop_test(tests, a_start_repairs_the_rows_that_a_crash_has_torn, 0, 2);
    tcase_add_test(tests, rows_in_memory_serve_on_while_the_disk_fails);
    tcase_add_test(tests, a_file_that_cannot_grow_refuses_only_new_rows);
    tcase_add_loop_test(tests, an_unreadable_block_is_repaired_once_its_rows_are_set_or_deleted, 0,
                        2);
    tcase_add_test(tests, a_greater_bound_lets_the_repairing_writes_in);
    tcase_add_test(tests, a_snapshot_names_the_unreadable_rows_of_all_its_pieces);
    tcase_add_test(tests, unreadable_rows_are_named_by_their_keys);
    tcase_add_test(tests, a_request_that_meets_a_damaged_row_is_told_its_key);
    tcase_add_test(tests, a_block_is_kept_for_a_reader_of_an_older_version);
    tcase_add_loop_test(tests, narrow_rows_pass_a_block_that_cannot_be_written, 0, 2);
    tcase_add_loop_test(tests, a_passing_failure_costs_no_row, 0, 2);
    tcase_add_test(tests, writes_pass_a_block_that_cannot_be_written_either);
}
