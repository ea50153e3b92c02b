/* Tables on disk: what they serve, and what they keep. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/memory/host_memory.h"
#include "daemon/engine/context.h"
#include "daemon/store/disk/disk_table.h"
#include "tests/support/engine/disk_fixture.h"
#include "tests/support/random.h"

/* A file system in memory lacks direct I/O, or its rules. */
static void move_to_real_disk(void)
{
    fixture_close();
    files_teardown();
    files_setup();
    oracle_restart(oracle_config("state"));
}

static struct table *find_table(void)
{
    struct status status;
    struct table *table;
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, "t",
                         (struct optional){0}, &table, &status),
              &status);
    return table;
}

static void use_at_random(struct model *model, uint64_t *seed)
{
    const struct tensor ids = disk_random_ids(model, 1 + random_below(seed, 90), seed);
    const struct lookup_args args = model_args(model, ids);
    const uint64_t choice = random_below(seed, 8);
    if (choice < 2)
        model_update(model, ids, choice ? UPDATE_SET : UPDATE_ADD);
    else if (choice == 2)
        model_delete(model, disk_random_ids(model, 20, seed));
    else if (choice > 3)
        model_lookup(args);
    if (choice != 3)
        return;
    const struct optional ticket = model_prefetch(args).ticket;
    model_update(model, disk_random_ids(model, 50, seed), UPDATE_SET);
    model_redeem(ticket, args);
}

START_TEST(every_row_type_and_width_is_served_and_kept)
{
    static const uint32_t dims[] = {1, 3, 100, 1025, 4100};
    uint64_t seed = (uint64_t)_i;
    struct table_options options = disk_options(_i % 3 == 0 ? 1 : 70);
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
            disk_checkpoint_and_restart();
        else
            oracle_restart(oracle_config("state"));
        model_lookup_ids(model, model_ids(model, 0, model->size));
    }
}
END_TEST

/* On the CPU backend, the held rows of such a table have a slot map. */
START_TEST(a_dense_table_of_which_much_is_held_serves_through_evictions)
{
    uint64_t seed = 5;
    struct table_options options = disk_options(64);
    options.cache_rows = (struct optional){_i, 32};
    struct model *model = model_filled((struct model){"t", 250, 16, .options = options});
    struct table *table = find_table();
    ck_assert_int_eq(host_tier_slots(&table->held->host) != NULL,
                     suite_backend()->shares_host_memory);
    table_release(table);
    for (int i = 0; i < 120; i++) {
        use_at_random(model, &seed);
        model_lookup_ids(model, model_ids(model, 0, 30));
    }
    oracle_restart(oracle_config("state"));
    model_lookup_ids(model, model_ids(model, 0, 250));
}
END_TEST

START_TEST(ids_outside_the_table_are_invalid_and_a_new_one_has_zeros)
{
    struct model *model = model_create((struct model){"t", 5000, 3, .options = disk_options(8)});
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

START_TEST(a_temporary_table_is_kept_only_once_it_is_renamed)
{
    char path[PATH_MAX];
    struct table_options options = disk_options(10);
    struct model *model = model_create((struct model){"t", 500, 4, _i, .options = options});
    fixture_drop("t"); /* A model can only begin with a table that is listed. */
    disk_await_files(".rows", 0);
    options.temporary = true;
    fixture_create("t", _i ? 0 : 500, 4, options);
    fixture_create("left", 5, 4, options);
    model->version = 0;
    model_update(model, model_ids(model, 0, 500), UPDATE_SET);
    model_delete(model, model_ids(model, 20, 100));
    ck_assert_uint_eq(disk_find_files(".rows", path), 0);
    struct request rename = {.kind = REQUEST_RENAME,
                             .args.rename.tables = {&(struct renaming){"t", "t"}, 1}};
    FIXTURE_OK(&rename);
    model->version = fixture_table("t").version;
    model_update(model, model_ids(model, 110, 30), UPDATE_ADD);
    fixture_close();
    ck_assert_uint_eq(disk_find_files(".rows.new", path), 0);
    files_write("state/checkpoints/00000000000000ab.rows.new", "left by a crash", 15);
    oracle_restart(oracle_config("state"));
    ck_assert_uint_eq(disk_find_files(".rows.new", path), 0);
    model_lookup_ids(model, model_ids(model, 0, 500));
    fixture_drop("t");
    disk_await_files(".rows", 0);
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
        disk_run_json(REQUEST_CREATE, text);
        disk_run_json(REQUEST_UPDATE, "{'table':'t','ids':[5,1,7],'values':[[1,2],[3,4],[5,6]],"
                                      "'tags':[1,2,3],'attributes':{'n':[7,8,null]}}");
        disk_run_json(REQUEST_DELETE, "{'table':'t','ids':[1]}");
        if (i)
            disk_checkpoint_and_restart();
        disk_run_json(REQUEST_UPDATE,
                      "{'table':'t','ids':[7,1],'attributes':{'s':[['a','b'],['c']]},"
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
    struct model *model =
        model_create((struct model){"t", 2000, WIDE_DIM, .options = disk_options(9)});
    const uint64_t before = disk_spy_transferred_bytes();
    model_update(model, INTEGERS(3, 1500), UPDATE_SET);
    disk_checkpoint_and_restart();
    ck_assert_uint_eq(disk_spy_transferred_bytes() - before, UINT64_C(2) * 2 * 2 * 4096);
    char path[PATH_MAX];
    struct stat checkpoint;
    disk_await_files(".safetensors", 1);
    disk_find_files(".safetensors", path);
    ck_assert_int_eq(stat(path, &checkpoint), 0);
    ck_assert_int_eq(checkpoint.st_size, 1024);
    model_lookup_ids(model, INTEGERS(2, 3, 4, 1500));
}
END_TEST

/* A snapshot or a search holds such a pin. */
START_TEST(a_reader_keeps_rows_dirty_until_its_pin_is_revoked)
{
    struct status status;
    struct row_pin pin;
    struct model *model =
        model_create((struct model){"t", 5000, WIDE_DIM, .options = disk_options(8)});
    struct table *table = find_table();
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

START_TEST(deferred_writes_leave_the_file_alone)
{
    struct model *model =
        model_create((struct model){"t", 1100, WIDE_DIM, .options = disk_options(8)});
    struct table *table = find_table();
    const uint64_t before = disk_spy_transferred_bytes();
    disk_home.storing->defer(table, true);
    model_update(model, model_ids(model, 0, 1100), UPDATE_SET);
    model_update(model, INTEGERS(9), UPDATE_SET);
    ck_assert_uint_eq(disk_spy_transferred_bytes(), before);
    disk_home.storing->defer(table, false);
    model_update(model, INTEGERS(9), UPDATE_SET);
    ck_assert(!disk_table_is_nearly_full(table, 0));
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
    ck_assert_uint_eq(disk_find_files("", path), 0);
    fixture_reopen(oracle_config(NULL));
    fixture_refused(json_request(REQUEST_CREATE, "{'table':'t','dim':1,'rows':9,'host_rows':1}"),
                    STATUS_BAD_REQUEST, "--state-dir");
}
END_TEST

START_TEST(a_cache_is_no_larger_than_a_dense_table)
{
    disk_run_json(REQUEST_CREATE, "{'table':'memory','dim':8,'rows':1000,'cache_rows':100000}");
    disk_run_json(REQUEST_CREATE,
                  "{'table':'t','dim':8,'rows':1000,'cache_rows':100000,'host_rows':10}");
    ck_assert_uint_eq(fixture_table("t").cache_rows, fixture_table("memory").cache_rows);
}
END_TEST

SUITE(disk_tables)
{
    disk_add_fixture(tests);
    tcase_add_loop_test(tests, every_row_type_and_width_is_served_and_kept, 0, ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, a_dense_table_of_which_much_is_held_serves_through_evictions, 0, 2);
    tcase_add_test(tests, ids_outside_the_table_are_invalid_and_a_new_one_has_zeros);
    tcase_add_loop_test(tests, a_temporary_table_is_kept_only_once_it_is_renamed, 0, 2);
    tcase_add_loop_test(tests, a_snapshot_is_that_of_the_same_table_in_memory, 0, 2);
    tcase_add_test(tests, checkpoints_and_starts_touch_only_the_rows_that_were_written);
    tcase_add_test(tests, a_reader_keeps_rows_dirty_until_its_pin_is_revoked);
    tcase_add_test(tests, deferred_writes_leave_the_file_alone);
    tcase_add_test(tests, what_cannot_lie_on_disk_is_refused);
    tcase_add_test(tests, a_cache_is_no_larger_than_a_dense_table);
}
