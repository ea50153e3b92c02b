/* snapshot, and reading its files back. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"

#define SNAPSHOT(name, ...)                                                                        \
    (&(struct request){.kind = REQUEST_SNAPSHOT, .args.snapshot = {{name}, __VA_ARGS__}})
#define LOAD(name, ...) (&(struct request){.kind = REQUEST_LOAD, .args.load = {name, __VA_ARGS__}})

static void run(struct request *request)
{
    FIXTURE_OK(request);
}

static void check_copy(struct oracle oracle, const char *path)
{
    oracle.name = "copy";
    oracle.version = oracle.generation = 0;
    oracle.unstamped = true;
    run(LOAD("copy", .file.path = path, .options = oracle.options));
    oracle_check(&oracle);
    fixture_drop("copy");
}

START_TEST(ids_tags_and_deletions_are_read_back)
{
    struct oracle oracle = {"items", _i % 2, .options = model_placed(_i < 2 ? 0 : 20)};
    uint64_t seed = 3;
    oracle_restart(oracle_config(NULL));
    for (int i = 0; i < 12; i++) {
        oracle_run(&oracle,
                   i == 0  ? REQUEST_CREATE
                   : i % 3 ? REQUEST_UPDATE
                           : REQUEST_DELETE,
                   &seed);
        struct request *snapshot = SNAPSHOT("items", "out", .replace = true);
        run(snapshot);
        ck_assert_uint_eq(snapshot->result.write.version, oracle.version);
        check_copy(oracle, "out");
    }
}
END_TEST

static const void *rows_of(const char *table, struct tensor ids)
{
    const struct feature_args feature = {.table.name = table, .ids = ids};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    run(&lookup);
    return lookup.result.lookup.outputs[0].data;
}

START_TEST(every_row_type_is_read_back_bit_for_bit)
{
    static const uint32_t dims[] = {1, 3, 100, 4100, LIMIT_DIM};
    oracle_restart(oracle_config(NULL));
    for (int i = 0; i < 5; i++) {
        const struct model *model = model_filled(
            (struct model){"items", 20, dims[i], i % 2, .options = {.row_type = given(_i)}});
        const struct tensor ids = model_ids(model, 0, 20);
        run(SNAPSHOT("items", "out", .replace = true));
        run(LOAD("same", .file.path = "out"));
        run(LOAD("wide", .file.path = "out", .options.row_type = given(ROW_FLOAT32)));
        ck_assert_int_eq(fixture_table("same").row_type, _i);
        const size_t bytes = sizeof(float) * 20 * dims[i];
        ck_assert(memcmp(rows_of("same", ids), rows_of("items", ids), bytes) == 0);
        ck_assert(memcmp(rows_of("wide", ids), rows_of("items", ids), bytes) == 0);
        fixture_drop("items");
        fixture_drop("same");
        fixture_drop("wide");
    }
}
END_TEST

static struct request *hold_snapshot(struct request *snapshot)
{
    disk_spy_hold("snapshot");
    fixture_submit(snapshot);
    while (disk_spy_held() == 0)
        usleep(100);
    return snapshot;
}

/* It is held at its first block of 1 MiB, with three more to go, while every row changes. */
START_TEST(writes_go_on_and_the_file_has_one_version)
{
    oracle_restart(oracle_config(NULL));
    struct model *model = model_create((struct model){"items", 6000, 256, .sparse = _i});
    model_update(model, model_ids(model, 0, 4000), UPDATE_SET);
    model_delete(model, model_ids(model, 3000, 100));
    const struct tensor all = model_ids(model, 0, 6000);
    const void *before = rows_of("items", all);
    const uint64_t version = model->version;
    struct request *snapshot = hold_snapshot(SNAPSHOT("items", .path = "out"));
    model_delete(model, model_ids(model, 2000, 500));
    model_update(model, model_ids(model, 2400, 3600), UPDATE_SET);
    model_update(model, model_ids(model, 0, 3500), UPDATE_ADD);
    ck_assert_int_ne(access(files_path("out"), F_OK), 0);
    disk_spy_hold(NULL);
    ASSERT_OK(fixture_await(snapshot), &snapshot->status);
    ck_assert_uint_eq(snapshot->result.write.version, version);
    run(LOAD("copy", .file.path = "out"));
    ck_assert(memcmp(rows_of("copy", all), before, sizeof(float) * 6000 * 256) == 0);
    model_lookup_ids(model, all);
}
END_TEST

static void assert_no_draft(void)
{
    DIR *folder = opendir(files_folder());
    ck_assert_ptr_nonnull(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        ck_assert_ptr_null(strstr(entry->d_name, "snapshot"));
    closedir(folder);
}

START_TEST(what_happens_meanwhile_is_respected)
{
    oracle_restart(oracle_config(NULL));
    fixture_create("items", 4000, 256, (struct table_options){0});
    struct request *snapshot = hold_snapshot(SNAPSHOT("items", .path = "out"));
    const int unnamed = open(files_folder(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);
    if (unnamed >= 0 && close(unnamed) == 0)
        assert_no_draft(); /* that a crash could leave behind */
    if (_i == 0)
        files_write("out", "mine", 4);
    else
        fixture_drop("items");
    disk_spy_hold(NULL);
    ck_assert_int_eq(fixture_await(snapshot), _i == 0 ? STATUS_EXISTS : STATUS_NOT_FOUND);
    if (_i == 0)
        ck_assert_str_eq(files_read(files_path("out"), &(size_t){0}), "mine");
    assert_no_draft();
}
END_TEST

/* Each allocation of a write fails in turn. If it was the snapshot's, that fails, and not the
 * write. */
START_TEST(a_snapshot_without_memory_gives_up)
{
    oracle_restart(oracle_config(NULL));
    fixture_create("items", 2000, 256, (struct table_options){0});
    int starved = 0;
    bool failed = true;
    for (int after = 0; failed; after++) {
        struct request update = {
            .kind = REQUEST_UPDATE,
            .args.write = {.table.name = "items", .ids = INTEGERS(1999), .tags = INTEGERS(1)}};
        struct request *snapshot = hold_snapshot(SNAPSHOT("items", "out", true));
        disk_spy_fail((struct fault){after, .error = ENOMEM});
        const enum status_code written = fixture_run(&update);
        failed = disk_spy_heal();
        disk_spy_hold(NULL);
        if (fixture_await(snapshot) != STATUS_OK) {
            ck_assert_int_eq(snapshot->status.code, STATUS_OUT_OF_MEMORY);
            ck_assert_int_eq(written, STATUS_OK);
            starved++;
        }
    }
    ck_assert_int_gt(starved, 0);
    assert_no_draft();
}
END_TEST

START_TEST(nothing_is_overwritten_unasked)
{
    oracle_restart(oracle_config("state"));
    fixture_create("items", 4, 2, (struct table_options){0});
    files_write("mine", "mine", 4);
    files_make_folder("folder");
    ck_assert_int_eq(symlink("mine", files_path("link")), 0);
    ck_assert_int_eq(symlink("../hotrow-test-outside", files_path("out")), 0);
    fixture_refused(SNAPSHOT("items", .path = "mine"), STATUS_EXISTS, "pass replace");
    fixture_refused(SNAPSHOT("items", .path = "link"), STATUS_EXISTS, "pass replace");
    fixture_refused(SNAPSHOT("items", "folder", true), STATUS_BAD_FILE, "no regular file");
    fixture_refused(SNAPSHOT("items", "absent/new", true), STATUS_NOT_FOUND, "absent/new");
    fixture_refused(SNAPSHOT("items", "", true), STATUS_BAD_REQUEST, "path is empty");
    fixture_refused(SNAPSHOT("other", "new", true), STATUS_NOT_FOUND, "no table");
    fixture_refused(SNAPSHOT("items", "out", true), STATUS_DENIED, "not under a data root");
    fixture_refused(SNAPSHOT("items", "../hotrow-test-outside", true), STATUS_DENIED, "data root");
    fixture_refused(SNAPSHOT("items", "state/log.mdb", true), STATUS_DENIED, "state directory");
    fixture_refused(SNAPSHOT("items", "state/checkpoints/new", true), STATUS_DENIED, "state dir");
    struct request *stale = SNAPSHOT("items", .path = "new");
    stale->args.snapshot.table.if_generation = given(1);
    fixture_refused(stale, STATUS_CONFLICT, "if_generation");
    fixture_refused(SNAPSHOT("items", "mine", true), STATUS_DENIED, "no safetensors file");
    ck_assert_str_eq(files_read(files_path("mine"), &(size_t){0}), "mine");
    files_write_table("mine", 1, 1, (const float[]){1});
    struct stat file;
    ck_assert_int_eq(chmod(files_path("mine"), 0600), 0);
    run(SNAPSHOT("items", "mine", true));
    ck_assert(stat(files_path("mine"), &file) == 0 && (file.st_mode & 0777) == 0600);
    run(LOAD("copy", .file.path = "mine"));
    assert_no_draft();
}
END_TEST

SUITE(snapshot)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, ids_tags_and_deletions_are_read_back, 0, 4);
    tcase_add_loop_test(tests, every_row_type_is_read_back_bit_for_bit, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, writes_go_on_and_the_file_has_one_version, 0, 2);
    tcase_add_loop_test(tests, what_happens_meanwhile_is_respected, 0, 2);
    tcase_add_test(tests, a_snapshot_without_memory_gives_up);
    tcase_add_test(tests, nothing_is_overwritten_unasked);
}
