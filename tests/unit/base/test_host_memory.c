/* The memory that a machine and its cgroups leave, read from a tree like /proc and /sys. */
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "tests/support/files.h"

static void put(const char *name, const char *text)
{
    files_write(name, text, strlen(text));
}

static struct memory_reading reading(void)
{
    struct memory_gauge gauge;
    memory_gauge_open(&gauge, files_folder());
    const struct memory_reading read = memory_gauge_read(&gauge);
    memory_gauge_close(&gauge);
    return read;
}

static uint64_t available(void)
{
    return reading().available;
}

static void make_machine(void)
{
    const char *const folders[] = {"proc", "proc/self", "sys", "sys/fs", "sys/fs/cgroup"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        files_make_folder(folders[i]);
    put("proc/meminfo", "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:  1000 kB\n");
}

START_TEST(without_a_limit_the_machine_decides)
{
    ck_assert_uint_eq(available(), UINT64_MAX);
    make_machine();
    ck_assert_uint_eq(available(), 1024000);
    ck_assert_uint_eq(reading().total, 9216000);
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/memory.max", "max\n");
    ck_assert_uint_eq(available(), 1024000);
    put("sys/fs/cgroup/memory.max", "9000000\n");
    ck_assert_uint_eq(available(), 1024000);
}
END_TEST

START_TEST(a_container_has_its_limit_less_what_cannot_be_reclaimed)
{
    make_machine();
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/memory.max", "5000\n");
    put("sys/fs/cgroup/memory.current", "4900\n");
    put("sys/fs/cgroup/memory.stat", "anon 4000\nfile 900\ninactive_file 500\nactive_file 300\n");
    ck_assert_uint_eq(available(), 900);
    put("sys/fs/cgroup/memory.current", "6000\n");
    ck_assert_uint_eq(available(), 0);
}
END_TEST

START_TEST(the_tightest_of_the_cgroups_above_decides)
{
    make_machine();
    put("proc/self/cgroup", "0::/pod/sidecar\n");
    files_make_folder("sys/fs/cgroup/pod");
    files_make_folder("sys/fs/cgroup/pod/sidecar");
    put("sys/fs/cgroup/pod/sidecar/memory.max", "5000\n");
    ck_assert_uint_eq(available(), 5000);
    put("sys/fs/cgroup/pod/memory.max", "8000\n");
    put("sys/fs/cgroup/pod/memory.current", "7000\n");
    ck_assert_uint_eq(available(), 1000);
    ck_assert_uint_eq(reading().total, 5000);
}
END_TEST

START_TEST(a_version_1_container_finds_its_cgroup_at_the_mount)
{
    make_machine();
    put("proc/self/cgroup", "5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n0::/\n");
    files_make_folder("sys/fs/cgroup/memory");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
    put("sys/fs/cgroup/memory/memory.stat",
        "active_file 1\ntotal_inactive_file 200\ntotal_active_file 100\n");
    ck_assert_uint_eq(available(), 2300);
    ck_assert_uint_eq(reading().total, 5000);
}
END_TEST

SUITE(host_memory)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_test(tests, without_a_limit_the_machine_decides);
    tcase_add_test(tests, a_container_has_its_limit_less_what_cannot_be_reclaimed);
    tcase_add_test(tests, the_tightest_of_the_cgroups_above_decides);
    tcase_add_test(tests, a_version_1_container_finds_its_cgroup_at_the_mount);
}
