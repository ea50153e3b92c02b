/* scan: each row once, whatever happens between the pages. */
#include <string.h>

#include "daemon/engine/browse/browse.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"

enum {
    DIM = 8,
    STAYING = 500, /* Every 40th of the first ids is never deleted. */
    SPREAD = 40,
    IDS = STAYING * SPREAD,
};

static struct request page;
static char cursor[SCAN_CURSOR_BYTES + 1];

static struct request *next_page(uint64_t limit)
{
    page = (struct request){.kind = REQUEST_SCAN,
                            .args.scan = {.table.name = "items",
                                          .cursor = cursor[0] ? cursor : NULL,
                                          .limit = given(limit)}};
    return &page;
}

/* Gives the number of ids. */
static uint64_t take_page(uint64_t limit)
{
    FIXTURE_OK(next_page(limit));
    memcpy(cursor, page.result.scan.cursor, sizeof cursor);
    return page.result.scan.ids.shape[0];
}

static void open_items(uint64_t dense_rows, const char *state)
{
    cursor[0] = '\0';
    oracle_restart(oracle_config(state));
    fixture_create("items", dense_rows, DIM, (struct table_options){0});
}

/* Sets or deletes the ids below `end`, but for the multiples of `spared`. */
static void write_ids(enum request_kind kind, int64_t end, int64_t spared)
{
    int64_t *ids = fixture_alloc((size_t)end, sizeof *ids);
    uint64_t count = 0;
    for (int64_t id = 0; id < end; id++)
        if (spared == 0 || id % spared != 0)
            ids[count++] = id;
    struct request write = {
        .kind = kind,
        .args.write = {.table.name = "items", .ids = vector_of(DTYPE_INT64, ids, count)}};
    if (kind == REQUEST_UPDATE)
        write.args.write.values =
            matrix_of(DTYPE_FLOAT32, fixture_alloc(count, DIM * sizeof(float)), count, DIM);
    FIXTURE_OK(&write);
}

START_TEST(a_row_that_stays_comes_once_through_growth_and_compaction)
{
    open_items(_i ? IDS : 0, NULL);
    write_ids(REQUEST_UPDATE, IDS, 0);
    const uint64_t full = fixture_table("items").host_bytes;
    uint8_t *times = fixture_alloc(IDS, 1);
    for (int pages = 1; pages == 1 || cursor[0]; pages++) {
        const bool sparse_now = pages % 4 >= 2;
        const uint64_t limit = sparse_now ? 31 : 997;
        const uint64_t count = take_page(limit);
        ck_assert(count == limit || !cursor[0]);
        for (uint64_t i = 0; i < count; i++)
            times[tensor_integer(&page.result.scan.ids, i)]++;
        if (pages % 2 == 1)
            write_ids(sparse_now ? REQUEST_UPDATE : REQUEST_DELETE, IDS, SPREAD);
        if (!_i && pages % 4 == 1)
            ck_assert_uint_lt(fixture_table("items").host_bytes, full / 2);
    }
    for (int id = 0; id < IDS; id++)
        if (times[id] > 1 || (id % SPREAD == 0 && times[id] == 0))
            ck_abort_msg("id %d came %d times", id, times[id]);
}
END_TEST

START_TEST(any_sparse_id_can_end_a_page)
{
    static const int64_t ids[] = {-2, 0, INT64_MAX, INT64_MIN};
    open_items(0, NULL);
    ck_assert_uint_eq(take_page(1), 0);
    ck_assert_str_eq(cursor, "");
    fixture_set("items", ids, 4, (float[4 * DIM]){0}, DIM);
    unsigned seen = 0;
    for (int pages = 0; pages < 4; pages++) {
        ck_assert_uint_eq(take_page(1), 1);
        ck_assert_int_eq(cursor[0] != '\0', pages < 3);
        for (int i = 0; i < 4; i++)
            seen |= (unsigned)(tensor_integer(&page.result.scan.ids, 0) == ids[i]) << i;
    }
    ck_assert_uint_eq(seen, 15);
}
END_TEST

START_TEST(a_page_looks_at_a_bounded_number_of_rows)
{
    const int64_t deleted = 2 * BROWSE_LIGHT_ROWS + 5;
    open_items((uint64_t)deleted + 1, NULL);
    write_ids(REQUEST_DELETE, deleted, 0);
    ck_assert_uint_eq(take_page(10), 0);
    ck_assert_uint_eq(take_page(10), 0);
    ck_assert_uint_eq(take_page(10), 1);
    ck_assert_int_eq(tensor_integer(&page.result.scan.ids, 0), deleted);
    ck_assert_str_eq(cursor, "");
}
END_TEST

static void rename_table(const char *from, const char *to)
{
    FIXTURE_OK((&(struct request){.kind = REQUEST_RENAME,
                                  .args.rename.tables = {&(struct renaming){from, to}, 1}}));
}

START_TEST(a_cursor_is_refused_once_its_order_has_gone)
{
    const bool dense = _i;
    open_items(dense ? 100 : 0, "state");
    write_ids(REQUEST_UPDATE, 100, 0);
    take_page(10);
    rename_table("items", "away");
    rename_table("away", "items");
    FIXTURE_OK(next_page(10));
    oracle_restart(oracle_config("state"));
    if (dense)
        FIXTURE_OK(next_page(10));
    else
        fixture_refused(next_page(10), STATUS_CONFLICT, "start the scan anew");

    cursor[0] = '\0';
    take_page(10);
    FIXTURE_OK((&(struct request){.kind = REQUEST_SNAPSHOT,
                                  .args.snapshot = {.table.name = "items", .path = "out"}}));
    FIXTURE_OK(
        (&(struct request){.kind = REQUEST_LOAD,
                           .args.load = {.table = "items", .file.path = "out", .replace = true}}));
    fixture_refused(next_page(10), STATUS_CONFLICT, "start the scan anew");
}
END_TEST

SUITE(scan)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, a_row_that_stays_comes_once_through_growth_and_compaction, 0, 2);
    tcase_add_test(tests, any_sparse_id_can_end_a_page);
    tcase_add_test(tests, a_page_looks_at_a_bounded_number_of_rows);
    tcase_add_loop_test(tests, a_cursor_is_refused_once_its_order_has_gone, 0, 2);
}
