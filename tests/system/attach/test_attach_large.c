/* A table that starts large lies in shared memory already, so a view of it needs no copy. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/c/attach/view.h"
#include "common/base/memory/shared_file.h"
#include "tests/support/daemon/attached.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/files.h"

#define TABLE_BYTES (UINT64_C(64) << 20)

enum {
    DIM = 1024,
    ROWS = TABLE_BYTES / (DIM * sizeof(float)),
    STEP = ROWS / 16,
};

static struct daemon hotrowd;
static struct hotrow_view *view;

static void start(void)
{
    files_setup_in_memory();
    hotrowd = (struct daemon){0};
    view = NULL;
    daemon_start(&hotrowd, DAEMON_FLAGS("--backend", "cpu", "--data-root", files_folder()));
    client_open(hotrowd.socket);
}

static void stop(void)
{
    hotrow_detach(view);
    client_close();
    daemon_stop(&hotrowd);
    files_teardown();
}

static struct hotrow_tensor step_from(int64_t first)
{
    static int64_t ids[STEP];
    for (int i = 0; i < STEP; i++)
        ids[i] = first + i;
    return hotrow_vector(HOTROW_INT64, ids, STEP);
}

/* Each row holds the step's number, from 1. */
static void make_table(bool sparse)
{
    CLIENT_CALL(create, .table = "t", .dim = DIM, .rows = sparse ? 0 : ROWS, .sparse = sparse);
    for (int step = 0; step < ROWS / STEP; step++)
        attached_set("t", step_from((int64_t)step * STEP), DIM, (float)(step + 1));
    if (!sparse)
        return;
    const char *path = files_path("t.safetensors");
    CLIENT_CALL(snapshot, .table = "t", .path = path);
    CLIENT_CALL(load, .table = "t", .path = path, .replace = true);
}

static void expect_row(int64_t id, float value)
{
    float row[DIM];
    ck_assert_int_eq(attached_rows(view, "t", CLIENT_IDS(id), DIM, row), HOTROW_OK);
    ck_assert(row[0] == value && row[DIM - 1] == value);
}

/* The daemon's file of rows, before any view has added others. */
static struct stat only_file(void)
{
    char pattern[64];
    glob_t descriptors;
    struct stat found = {0};
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", hotrowd.pid);
    ck_assert_int_eq(glob(pattern, 0, NULL, &descriptors), 0);
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        char target[64] = "";
        if (readlink(descriptors.gl_pathv[i], target, sizeof target - 1) > 0 &&
            strstr(target, "hotrow-attached"))
            ck_assert(found.st_ino == 0 && stat(descriptors.gl_pathv[i], &found) == 0);
    }
    globfree(&descriptors);
    ck_assert_uint_ne(found.st_ino, 0);
    return found;
}

START_TEST(a_view_maps_the_rows_where_they_lie_and_cannot_write_them)
{
    make_table(_i);
    const ino_t inode = only_file().st_ino;
    view = attached_open(NAMES("t"));
    struct held_layout held;
    ck_assert_int_eq(view_enter(view, &held), HOTROW_OK);
    const struct mapping *rows = held.layout->tables[0].mappings[ATTACHED_ROWS];
    ck_assert_uint_eq(rows->identity, inode);
    ck_assert_uint_le(rows->bytes, 2 * TABLE_BYTES);
    ck_assert_int_eq(mprotect(rows->data, rows->bytes, PROT_READ | PROT_WRITE), -1);
    ck_assert_int_eq(view_leave(view, held, HOTROW_OK), HOTROW_OK);

    const int64_t written = _i ? ROWS : 0;
    attached_set("t", step_from(written), DIM, -1);
    CLIENT_CALL(delete, .table = "t", .ids = step_from(STEP));
    expect_row(written, -1);
    expect_row(STEP, 0);
    expect_row(ROWS - STEP, 16);
}
END_TEST

START_TEST(until_then_a_sparse_table_grows_and_shrinks_in_place)
{
    make_table(true);
    const ino_t inode = only_file().st_ino;
    for (int64_t first = ROWS; first < INT64_C(2) * ROWS + STEP; first += STEP)
        attached_set("t", step_from(first), DIM, -1);
    for (int64_t first = STEP; first < INT64_C(2) * ROWS; first += STEP)
        CLIENT_CALL(delete, .table = "t", .ids = step_from(first));
    const struct stat file = only_file();
    ck_assert_uint_eq(file.st_ino, inode);
    ck_assert_uint_lt((uint64_t)file.st_blocks * 512, TABLE_BYTES / 2);
    view = attached_open(NAMES("t"));
    expect_row(0, 1);
    expect_row(STEP, 0);
    expect_row(INT64_C(2) * ROWS, -1);
}
END_TEST

static const char *lacks_huge_pages(void)
{
    return shared_files_get_huge_pages() ? NULL : "this system gives shared memory no huge pages";
}

SUITE_WITH(attach_large, .skip_reason = lacks_huge_pages)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, a_view_maps_the_rows_where_they_lie_and_cannot_write_them, 0, 2);
    tcase_add_test(tests, until_then_a_sparse_table_grows_and_shrinks_in_place);
}
