/* The checked build's report. A bad access ends its process, or its CUDA context, so each is
 * planted in a new run of this program, which the variable PLANT tells what to do. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/kernels/device.h"

#define PLANT "HOTROW_TEST_PLANT"

static const struct plant {
    uint64_t location;
    const char *report;
} plants[] = {
    {LOCATION_ROW | 12, "bad access in locate_row: span table->rows, index 12, extent 10"},
    {LOCATION_HOST | 3, "bad access in locate_row: span table->host_rows, index 3, extent 3"},
    {LOCATION_ROW | 9, NULL}, /* the last good row */
};

/* The rows past the extent exist, so nothing but the check can notice. */
START_TEST(gather_from_the_planted_location)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    uint8_t *rows = device_zeroed(1024);
    const struct gather_feature feature = {
        .table = {row_format_of(ROW_FLOAT32, 4), .id_count = 10, .rows = rows, .row_count = 10,
                  .host_rows = rows, .host_row_count = 3},
        .ids = {rows, 1, 8},
        .locations = device_upload(&plants[_i].location, sizeof(uint64_t)),
        .out = device_zeroed(16),
        .out_stride = 4};
    device_ops()->gather(device_stream(), &feature, 1);
    device_wait();
}

/* Returns the child's wait status. */
static int run_planted(int plant, char *output, size_t room)
{
    char *const arguments[] = {(char *)suite_program_path("hotrow-tests"), "--backend",
                               (char *)suite_backend_name(), "spans", NULL};
    int ends[2];
    pid_t child;
    posix_spawn_file_actions_t actions;
    ck_assert(pipe2(ends, O_CLOEXEC) == 0 && posix_spawn_file_actions_init(&actions) == 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    setenv(PLANT, (char[]){(char)('0' + plant), 0}, 1);
    const int error = posix_spawn(&child, arguments[0], &actions, NULL, arguments, environ);
    unsetenv(PLANT);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    ck_assert_int_eq(error, 0);
    size_t size = 0;
    for (ssize_t got; (got = read(ends[0], output + size, room - 1 - size)) > 0;)
        size += (size_t)got;
    output[size] = 0;
    close(ends[0]);
    int result;
    ck_assert_int_eq(waitpid(child, &result, 0), child);
    return result;
}

START_TEST(a_bad_access_is_reported_in_full)
{
    char output[3000];
    const int result = run_planted(_i, output, sizeof output);
    const char *report = plants[_i].report;
    ck_assert_msg(report ? result != 0 && strstr(output, report) : result == 0, "%s", output);
}

static const char *unless_checked(void)
{
    return HOTROW_CHECKED ? NULL : "this is not the checked build";
}

SUITE_WITH(spans, .skip_reason = unless_checked)
{
    /* Each start of CUDA takes a second or so. */
    const int count = strcmp(suite_backend_name(), "cpu") == 0 ? sizeof plants / sizeof *plants : 1;
    const char *plant = getenv(PLANT);
    if (plant) {
        tcase_add_checked_fixture(tests, device_setup, device_teardown);
        tcase_add_loop_test(tests, gather_from_the_planted_location, *plant - '0',
                            *plant - '0' + 1);
    } else {
        tcase_add_loop_test(tests, a_bad_access_is_reported_in_full, 0, count);
    }
}
