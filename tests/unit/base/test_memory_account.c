/* The account of host memory, over a cgroup of 512 MiB that is only files. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/base/memory/memory_account.h"
#include "tests/support/files.h"

#define MIB (UINT64_C(1) << 20)
#define LIMIT (512 * MIB)
#define RESERVE (32 * MIB)

enum {
    ASKERS = 4,
};

static struct memory_account account;

static void put_number(const char *name, uint64_t number)
{
    FILE *file = fopen(files_path(name), "we");
    ck_assert_ptr_nonnull(file);
    fprintf(file, "%" PRIu64 "\n", number);
    ck_assert_int_eq(fclose(file), 0);
}

static void set_room(uint64_t bytes)
{
    put_number("sys/fs/cgroup/memory.current", LIMIT - bytes);
}

static void open_with_room(uint64_t bytes)
{
    const char *const folders[] = {"proc", "proc/self", "sys", "sys/fs", "sys/fs/cgroup"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        files_make_folder(folders[i]);
    files_write("proc/self/cgroup", "0::/\n", 5);
    put_number("sys/fs/cgroup/memory.max", LIMIT);
    set_room(bytes);
    memory_account_open(&account, files_folder());
}

static void teardown(void)
{
    memory_account_close(&account);
    files_teardown();
}

static bool take(uint64_t bytes, enum memory_priority priority)
{
    uint64_t most;
    return memory_account_take(&account, bytes, priority, &most);
}

static bool fits(uint64_t bytes, enum memory_priority priority)
{
    const bool granted = take(bytes, priority);
    if (granted)
        memory_account_settle(&account, bytes);
    return granted;
}

START_TEST(memory_that_no_cgroup_is_charged_for_counts_against_its_limit)
{
    open_with_room(RESERVE + 100 * MIB);
    account.gauge.uncharged = 60 * MIB;
    ck_assert(!fits(50 * MIB, PRIORITY_ORDINARY) && fits(30 * MIB, PRIORITY_ORDINARY));
    ck_assert_uint_eq(account.total, LIMIT);
    account.gauge.uncharged = 0;
    ck_assert(fits(90 * MIB, PRIORITY_ORDINARY));
}
END_TEST

static void give_up_spare(uint64_t bytes)
{
    ck_assert_uint_le(bytes, account.spare);
    account.spare -= bytes;
    set_room(account.room + bytes);
}

START_TEST(spare_memory_goes_before_a_refusal_and_no_sooner)
{
    open_with_room(RESERVE + 100 * MIB);
    account.give_up = give_up_spare;
    account.spare = 200 * MIB;
    ck_assert(fits(90 * MIB, PRIORITY_ORDINARY) && !fits(400 * MIB, PRIORITY_ORDINARY));
    ck_assert_uint_eq(account.spare, 200 * MIB);
    ck_assert(fits(250 * MIB, PRIORITY_ORDINARY));
    ck_assert(account.spare > 40 * MIB && account.spare < 50 * MIB);
    ck_assert_uint_eq(account.refusals, 1);
}
END_TEST

START_TEST(a_grant_counts_until_it_is_settled)
{
    open_with_room(RESERVE + 100 * MIB);
    ck_assert(take(60 * MIB, PRIORITY_ORDINARY));
    ck_assert(!take(60 * MIB, PRIORITY_ORDINARY));
    memory_account_settle(&account, 60 * MIB);
    ck_assert(fits(60 * MIB, PRIORITY_ORDINARY));
    ck_assert(!fits(UINT64_MAX, PRIORITY_START));
    const struct memory_figures figures = memory_account_figures(&account);
    ck_assert_uint_eq(figures.total, LIMIT);
    ck_assert_uint_eq(figures.available, 100 * MIB - 100 * MIB / 256);
    ck_assert_uint_eq(figures.refusals, 2);
}
END_TEST

START_TEST(low_figures_rest_after_a_hard_look)
{
    open_with_room(RESERVE + 10 * MIB);
    const uint64_t available = memory_account_figures(&account).available;
    ck_assert_uint_gt(account.shown_until_ns, account.read_ns);
    account.shown_until_ns = UINT64_MAX;
    memory_account_note_freed(&account, 8 * MIB);
    set_room(RESERVE + 20 * MIB);
    ck_assert_uint_eq(memory_account_figures(&account).available, available);
    ck_assert_uint_eq(account.freed, 8 * MIB);
    account.shown_until_ns = 0;
    ck_assert_uint_eq(memory_account_figures(&account).available, 2 * available);
    ck_assert_uint_eq(account.freed, 0);
}
END_TEST

START_TEST(small_grants_add_up)
{
    uint64_t room = RESERVE + 8 * MIB;
    open_with_room(room);
    for (; room > 0 && fits(MIB / 16, PRIORITY_ORDINARY); room -= MIB / 16)
        set_room(room - MIB / 16);
    ck_assert_uint_eq(room, RESERVE + MIB / 16);
}
END_TEST

static void *ask(void *granted)
{
    for (int i = 0; i < 1000 && take(MIB / 4, PRIORITY_ORDINARY); i++)
        *(uint64_t *)granted += MIB / 4;
    return NULL;
}

START_TEST(threads_share_one_room)
{
    pthread_t threads[ASKERS];
    uint64_t granted[ASKERS] = {0};
    uint64_t sum = 0;
    open_with_room(RESERVE + 200 * MIB);
    for (int i = 0; i < ASKERS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, ask, &granted[i]), 0);
    for (int i = 0; i < ASKERS; i++) {
        pthread_join(threads[i], NULL);
        sum += granted[i];
    }
    ck_assert_uint_le(sum, 200 * MIB);
    ck_assert_uint_ge(sum, 198 * MIB);
}
END_TEST

START_TEST(each_priority_leaves_its_share_of_the_reserve)
{
    const struct {
        enum memory_priority priority;
        uint64_t mebibytes;
    } cases[] = {{PRIORITY_ORDINARY, 4},
                 {PRIORITY_PREFERRED, 12},
                 {PRIORITY_ESSENTIAL, 20},
                 {PRIORITY_SMALL, 20},
                 {PRIORITY_START, 28}};
    open_with_room(RESERVE + 4 * MIB);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ck_assert(fits((cases[i].mebibytes - 1) * MIB, cases[i].priority));
        ck_assert(!fits(cases[i].mebibytes * MIB, cases[i].priority));
    }
}
END_TEST

START_TEST(small_blocks_come_and_go_when_others_have_taken_everything)
{
    open_with_room(0);
    ck_assert(!fits(1, PRIORITY_PREFERRED));
    ck_assert(fits(RESERVE / 16, PRIORITY_ESSENTIAL) && !fits(1, PRIORITY_ESSENTIAL));
    memory_account_note_freed(&account, RESERVE / 16);
    for (int i = 0; i < 100; i++) {
        ck_assert(fits(MIB / 8, PRIORITY_SMALL));
        memory_account_note_freed(&account, MIB / 8);
    }
    uint64_t kept = 0;
    while (kept < RESERVE && fits(MIB / 8, PRIORITY_SMALL))
        kept += MIB / 8;
    ck_assert_uint_eq(kept, RESERVE / 8);
}
END_TEST

START_TEST(a_block_counts_before_it_is_written_and_not_twice_after)
{
    open_with_room(RESERVE + 20 * MIB);
    char *pages = mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(pages, MAP_FAILED);
    const struct watched_block block = {(uintptr_t)pages, 16 * MIB};
    ck_assert(memory_account_watch(&account, block));
    ck_assert(!fits(7 * MIB, PRIORITY_ORDINARY));
    memset(pages, 1, 8 * MIB);
    set_room(RESERVE + 12 * MIB);
    ck_assert(fits(3 * MIB, PRIORITY_ORDINARY));
    ck_assert(!fits(7 * MIB, PRIORITY_ORDINARY));
    memory_account_forget(&account, block);
    ck_assert(fits(11 * MIB, PRIORITY_ORDINARY));
    munmap(pages, 16 * MIB);
}
END_TEST

START_TEST(a_shortage_begins_with_what_the_kernel_takes_and_ends_by_itself)
{
    open_with_room(RESERVE + MIB);
    ck_assert(!memory_account_is_short(&account));
    set_room(RESERVE - MIB);
    memory_account_note_taken(&account, 2 * MIB);
    ck_assert(memory_account_is_short(&account));
    set_room(2 * RESERVE);
    account.read_ns = 0;
    ck_assert(!memory_account_is_short(&account));
}
END_TEST

START_TEST(it_needs_no_free_descriptor)
{
    struct rlimit usual;
    open_with_room(RESERVE + 10 * MIB);
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &usual), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, usual.rlim_max}), 0);
    const bool small = fits(9 * MIB, PRIORITY_ORDINARY);
    const bool large = fits(11 * MIB, PRIORITY_ORDINARY);
    setrlimit(RLIMIT_NOFILE, &usual);
    ck_assert(small && !large);
}
END_TEST

SUITE(memory_account)
{
    tcase_add_checked_fixture(tests, files_setup, teardown);
    tcase_add_test(tests, memory_that_no_cgroup_is_charged_for_counts_against_its_limit);
    tcase_add_test(tests, spare_memory_goes_before_a_refusal_and_no_sooner);
    tcase_add_test(tests, a_grant_counts_until_it_is_settled);
    tcase_add_test(tests, low_figures_rest_after_a_hard_look);
    tcase_add_test(tests, small_grants_add_up);
    tcase_add_test(tests, threads_share_one_room);
    tcase_add_test(tests, each_priority_leaves_its_share_of_the_reserve);
    tcase_add_test(tests, small_blocks_come_and_go_when_others_have_taken_everything);
    tcase_add_test(tests, a_block_counts_before_it_is_written_and_not_twice_after);
    tcase_add_test(tests, a_shortage_begins_with_what_the_kernel_takes_and_ends_by_itself);
    tcase_add_test(tests, it_needs_no_free_descriptor);
}
