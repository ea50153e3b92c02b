/* Long files beside small commits. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "tests/support/files.h"

#define FILE_BYTES (UINT64_C(20) << 20)

enum holder {
    HOLDER_NONE,
    HOLDER_READER,
    HOLDER_LINK,
    HOLDER_COUNT,
};

/* The commit never ends, and the file is written all the same. */
static void write_long_file(const char *path)
{
    struct status status;
    struct disk_stream stream = {.descriptor = open(path, O_WRONLY | O_CREAT, 0600)};
    void *zeros = calloc(1, FILE_BYTES);
    disk_begin_small_commit();
    ASSERT_OK(disk_stream_write(&stream, 0, zeros, FILE_BYTES, &status), &status);
    disk_end_small_commit();
    close(stream.descriptor);
    free(zeros);
}

/* A descriptor that is only a path shows the size, and does not count as having the file open. */
START_TEST(removal_shortens_only_a_file_that_nobody_else_holds)
{
    const char *path = files_path("long");
    struct stat file;
    write_long_file(path);
    const int watched = open(path, _i == HOLDER_READER ? O_RDONLY : O_PATH);
    if (_i == HOLDER_LINK)
        ck_assert_int_eq(link(path, files_path("kept")), 0);
    disk_begin_small_commit();
    disk_end_small_commit();
    ck_assert(disk_remove(AT_FDCWD, path));
    ck_assert(!disk_remove(AT_FDCWD, path));
    ck_assert_int_eq(fstat(watched, &file), 0);
    ck_assert_int_eq((uint64_t)file.st_size == FILE_BYTES, _i != HOLDER_NONE);
    close(watched);
}
END_TEST

SUITE(disk_steps)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_loop_test(tests, removal_shortens_only_a_file_that_nobody_else_holds, 0,
                        HOLDER_COUNT);
}
