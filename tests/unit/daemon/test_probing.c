/* Turns at the caches: a busy lookup lane must not keep a prefetch or a write waiting. */
#include <unistd.h>

#include "daemon/store/device/caches.h"
#include "tests/support/suite.h"

static struct caches caches;
static int turns;

static void *take_a_turn(void *unused)
{
    caches_begin_probing(&caches);
    turns++;
    caches_end_probing(&caches);
    return unused;
}

START_TEST(a_sleeping_waiter_goes_before_the_last_holder)
{
    caches_init(&caches, NULL, NULL);
    caches_begin_probing(&caches);
    for (int round = 1; round <= 10; round++) {
        pthread_t waiter;
        ck_assert_int_eq(pthread_create(&waiter, NULL, take_a_turn, NULL), 0);
        for (; pthread_mutex_trylock(&caches.next_to_probe) == 0; usleep(100))
            pthread_mutex_unlock(&caches.next_to_probe);
        usleep(2000);
        caches_end_probing(&caches);
        caches_begin_probing(&caches);
        ck_assert_int_eq(turns, round);
        pthread_join(waiter, NULL);
    }
    caches_end_probing(&caches);
}
END_TEST

SUITE(probing)
{
    tcase_add_test(tests, a_sleeping_waiter_goes_before_the_last_holder);
}
