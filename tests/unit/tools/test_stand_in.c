/* The stand-in GPU notices each kind of fault. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/stand_in/stand_in.h"
#include "tests/support/suite.h"

enum {
    PAGE = 4096,
    COUNT = PAGE / sizeof(uint64_t),
};

#define HIDDEN "touched hidden memory"

static struct status status;
static struct workers *workers;
static struct backend *backend;
static const struct backend_ops *ops;
static struct stream *stream;
static uint64_t *on_device;
static uint64_t *pinned;
static _Alignas(PAGE) uint64_t pageable[2 * COUNT];

static void *take(struct backend *from, enum memory_kind kind)
{
    void *memory;
    ASSERT_OK(from->ops->alloc(from, kind, PAGE, &memory, &status), &status);
    return memory;
}

static void await(void)
{
    ASSERT_OK(ops->wait(stream, &status), &status);
}

static void setup(void)
{
    workers = workers_open(1);
    ASSERT_OK(stand_in_open(workers, &backend, &status), &status);
    ops = backend->ops;
    ASSERT_OK(ops->stream_open(backend, false, &stream, &status), &status);
    on_device = take(backend, MEMORY_DEVICE);
    pinned = take(backend, MEMORY_PINNED);
}

static void teardown(void)
{
    ops->stream_close(stream);
    ops->free(backend, MEMORY_DEVICE, on_device);
    ck_assert_uint_eq(stand_in_pieces(backend), 1);
    ops->free(backend, MEMORY_PINNED, pinned);
    ck_assert_uint_eq(stand_in_pieces(backend), 0);
    ops->close(backend);
    workers_close(workers);
}

static void copy_words(uint64_t *to, const uint64_t *from, uint64_t count)
{
    const struct row_copy copy = {to, NULL, count, from, NULL, count, count, sizeof *to};
    ops->copy_rows(stream, &copy);
}

START_TEST(results_come_only_with_the_wait)
{
    pinned[0] = 1;
    pinned[1] = 2;
    copy_words(on_device, pinned, 1);
    ops->copy(stream, pinned + 1, on_device, sizeof *pinned);
    ck_assert_uint_eq(pinned[1], 2);
    pinned[0] = 3; /* An input that is reused too soon spoils the result. */
    await();
    ck_assert_uint_eq(pinned[1], 3);
}
END_TEST

START_TEST(a_stream_does_not_wait_for_another)
{
    struct stream *other;
    ASSERT_OK(ops->stream_open(backend, false, &other, &status), &status);
    pageable[0] = 7;
    ops->copy(other, on_device, pageable, sizeof *pageable);
    pageable[0] = 0;
    ops->copy(stream, pageable + 1, on_device, sizeof *pageable);
    ck_assert_uint_eq(pageable[1], UINT64_C(0xa5a5a5a5a5a5a5a5));
    ASSERT_OK(ops->wait(other, &status), &status);
    ops->copy(stream, pageable + 1, on_device, sizeof *pageable);
    ck_assert_uint_eq(pageable[1], 7);
    ops->stream_close(other);
}
END_TEST

START_TEST(a_kernel_reads_across_pinned_ranges)
{
    ASSERT_OK(ops->pin(backend, pageable, PAGE, &status), &status);
    ASSERT_OK(ops->pin(backend, pageable + COUNT, PAGE, &status), &status);
    pageable[COUNT] = 5;
    copy_words(pinned, pageable + COUNT - 1, 2);
    await();
    ck_assert_uint_eq(pinned[1], 5);
    ops->unpin(backend, pageable);
    ops->unpin(backend, pageable + COUNT);
}
END_TEST

static void give_a_kernel_pageable_memory(void)
{
    copy_words(on_device, pageable, 1);
}

static void gather_by_pageable_ids(void)
{
    const struct gather_feature feature = {.ids = {pageable, 1, sizeof *pageable}};
    ops->gather(stream, &feature, 1);
}

static void patch_from_pageable_rows(void)
{
    const struct patch_job job = {
        .table.format.stride = 16, .ids = pinned, .rows = (uint8_t *)pageable, .count = 1};
    ops->cache->patch(stream, &job);
}

static void pin_too_little(void)
{
    ASSERT_OK(ops->pin(backend, pageable, PAGE, &status), &status);
    copy_words(on_device, pageable + COUNT - 1, 2);
}

static void unpin_before_the_wait(void)
{
    ASSERT_OK(ops->pin(backend, pageable, PAGE, &status), &status);
    copy_words(on_device, pageable, 1);
    ops->unpin(backend, pageable);
}

static void free_before_the_wait(void)
{
    ops->copy(stream, on_device, pinned, PAGE);
    ops->free(backend, MEMORY_PINNED, pinned);
}

static void clear_across_pinned_ranges(void)
{
    ASSERT_OK(ops->pin(backend, pageable, PAGE, &status), &status);
    ASSERT_OK(ops->pin(backend, pageable + COUNT, PAGE, &status), &status);
    ops->clear(stream, pageable, sizeof pageable);
}

static void close_without_a_wait(void)
{
    ops->clear(stream, on_device, PAGE);
    ops->stream_close(stream);
}

static void pin_twice(void)
{
    ops->pin(backend, pinned, PAGE, &status);
}

static void unpin_what_is_not_pinned(void)
{
    ops->unpin(backend, pageable);
}

static uint64_t *on_another_device(void)
{
    struct backend *other;
    ASSERT_OK(stand_in_open(workers, &other, &status), &status);
    return take(other, MEMORY_DEVICE);
}

static void give_a_kernel_another_devices_memory(void)
{
    copy_words(on_device, on_another_device(), 1);
}

static void copy_from_another_device(void)
{
    ops->copy(stream, pageable, on_another_device(), PAGE);
}

static void read_device_memory(void)
{
    ops->clear(stream, on_device, PAGE);
    await();
    pinned[0] = *(volatile uint64_t *)on_device;
}

static void write_a_region(void)
{
    struct region region;
    ASSERT_OK(ops->region_open(backend, &region, 2 * REGION_UNIT, &status), &status);
    ASSERT_OK(ops->region_resize(backend, &region, REGION_UNIT, &status), &status);
    *(volatile uint8_t *)region.base = 1;
}

struct mistake {
    void (*make)(void);
    const char *report;
};

static const struct mistake mistakes[] = {
    {give_a_kernel_pageable_memory, "check_row_copy: copy->from (8 bytes"},
    {gather_by_pageable_ids, "check_features: (feature->ids).data (8 bytes"},
    {patch_from_pageable_rows, "check_patch: job->rows (16 bytes"},
    {pin_too_little, "check_row_copy: copy->from (16 bytes"},
    {unpin_before_the_wait, "check_row_copy: copy->from (8 bytes"},
    {free_before_the_wait, "copy.from (4096 bytes"},
    {give_a_kernel_another_devices_memory, "check_row_copy: copy->from (8 bytes"},
    {clear_across_pinned_ranges, "8192 bytes to clear are not in one allocation"},
    {close_without_a_wait, "never waited for"},
    {pin_twice, "is pinned already"},
    {unpin_what_is_not_pinned, "no allocation, pinned range or region starts at"},
};

static const struct mistake touches[] = {
    {read_device_memory, HIDDEN},
    {write_a_region, HIDDEN},
    {copy_from_another_device, HIDDEN},
};

static void report_touch(int signal, siginfo_t *info, void *context)
{
    (void)context;
    if (info->si_code == SEGV_PKUERR && write(STDERR_FILENO, HIDDEN, strlen(HIDDEN)) > 0)
        _exit(signal);
    _exit(0);
}

/* The mistake must end a process of its own with that report. */
static void expect_report(struct mistake mistake)
{
    const int output = memfd_create("report", MFD_CLOEXEC);
    const pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        dup2(output, STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        sigaction(SIGSEGV,
                  &(struct sigaction){.sa_sigaction = report_touch, .sa_flags = SA_SIGINFO}, NULL);
        mistake.make();
        await();
        _exit(0);
    }
    int ending;
    char report[512] = "";
    ck_assert_int_eq(waitpid(child, &ending, 0), child);
    ck_assert_int_ge(pread(output, report, sizeof report - 1, 0), 0);
    close(output);
    ck_assert_msg(ending != 0 && strstr(report, mistake.report), "expected \"%s\", but got \"%s\"",
                  mistake.report, report);
}

START_TEST(a_mistake_is_reported)
{
    expect_report(mistakes[_i]);
}
END_TEST

START_TEST(only_the_device_can_touch_its_memory)
{
    expect_report(touches[_i]);
}
END_TEST

SUITE(stand_in)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, results_come_only_with_the_wait);
    tcase_add_test(tests, a_stream_does_not_wait_for_another);
    tcase_add_test(tests, a_kernel_reads_across_pinned_ranges);
    tcase_add_loop_test(tests, a_mistake_is_reported, 0, sizeof mistakes / sizeof *mistakes);
    if (stand_in_can_hide())
        tcase_add_loop_test(tests, only_the_device_can_touch_its_memory, 0,
                            sizeof touches / sizeof *touches);
    else
        puts("stand_in: hidden memory: skipped: this machine has no protection keys");
}
