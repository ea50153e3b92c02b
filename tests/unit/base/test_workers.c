#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/support/suite.h"

enum {
    ITEMS = 1000,
    CALLERS = 20, /* more than there are posts */
    THREADS = 4,
};

struct coverage {
    int visits[ITEMS];
    atomic_int in_slot[THREADS];
    atomic_int clashes;
};

static void visit(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct coverage *coverage = context;
    coverage->clashes += coverage->in_slot[slot]++;
    for (uint64_t i = begin; i < end; i++)
        coverage->visits[i]++;
    coverage->in_slot[slot]--;
}

static void *call_repeatedly(void *workers)
{
    for (uint64_t grain = 1; grain < 2 * (uint64_t)ITEMS; grain += 37) {
        struct coverage coverage = {0};
        workers_run(workers, ITEMS, grain, visit, &coverage);
        for (int i = 0; i < ITEMS; i++)
            if (coverage.visits[i] != 1 || coverage.clashes != 0)
                return NULL;
    }
    return workers;
}

START_TEST(concurrent_jobs_cover_each_item_once)
{
    struct workers *workers = workers_open(THREADS);
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        ck_assert_int_eq(pthread_create(&callers[i], NULL, call_repeatedly, workers), 0);
    for (int i = 0; i < CALLERS; i++) {
        void *sound;
        pthread_join(callers[i], &sound);
        ck_assert_ptr_nonnull(sound);
    }
    workers_close(workers);
}
END_TEST

static void meet(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)begin;
    (void)end;
    atomic_uint *present = context;
    *present |= 1U << slot;
    for (int naps = 0; *present != (1U << THREADS) - 1 && naps < 10000; naps++)
        usleep(1000);
}

START_TEST(sleeping_workers_all_wake)
{
    struct workers *workers = workers_open(THREADS);
    usleep(50000);
    atomic_uint present = 0;
    workers_run(workers, THREADS, 1, meet, &present);
    ck_assert_uint_eq(present, (1U << THREADS) - 1);
    workers_close(workers);
}
END_TEST

/* The lowest piece that fails is the last to do so. */
static enum status_code fail_from(void *context, uint64_t begin, uint64_t end,
                                  struct status *status)
{
    (void)end;
    const uint64_t lowest = *(const uint64_t *)context;
    if (begin == lowest)
        usleep(20000);
    return begin < lowest ? STATUS_OK
                          : status_fail(status, STATUS_BAD_FILE, "piece %d", (int)begin);
}

START_TEST(the_lowest_piece_that_fails_gives_the_error)
{
    struct workers *workers = workers_open(THREADS);
    struct status status;
    ck_assert_int_eq(workers_try(workers, ITEMS, 1, fail_from, &(uint64_t){ITEMS}, &status),
                     STATUS_OK);
    ck_assert_int_eq(workers_try(workers, ITEMS, 1, fail_from, &(uint64_t){7}, &status),
                     STATUS_BAD_FILE);
    ck_assert_str_eq(status.message, "piece 7");
    workers_close(workers);
}
END_TEST

SUITE(workers)
{
    tcase_add_test(tests, concurrent_jobs_cover_each_item_once);
    tcase_add_test(tests, sleeping_workers_all_wake);
    tcase_add_test(tests, the_lowest_piece_that_fails_gives_the_error);
}
