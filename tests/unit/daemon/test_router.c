/* The router's choices for a client in a closed loop, on a simulated clock. */
#include "daemon/engine/lookup/router.h"
#include "tests/support/suite.h"

enum {
    SMALL = 150000,
    LARGE = 4000000,
    LAUNCH_NS = 10000,
    SLICE_NS = 2500000,
    MANY = 20000,
};

struct world {
    uint64_t bytes;
    uint64_t cpu_ns;
    uint64_t gpu_ns;
    uint64_t slice_ns; /* that each use of the GPU waits for a neighbour */
};

static struct router router;
static uint64_t now_ns = 1;
static uint64_t probes;

/* Returns how many of the batches went to the GPU. */
static int run(struct world world, int batches)
{
    int on_gpu = 0;
    for (int i = 0; i < batches; i++) {
        const enum route route = router_choose(&router, world.bytes, now_ns);
        const uint64_t took_ns = route == ROUTE_CPU ? world.cpu_ns : world.gpu_ns + world.slice_ns;
        router_note(&router, route, world.bytes, took_ns);
        now_ns += took_ns + 10000;
        on_gpu += route == ROUTE_GPU;
        probes += router.ping_due;
        if (router.ping_due)
            router_note_ping(&router, LAUNCH_NS + world.slice_ns, now_ns);
    }
    return on_gpu;
}

START_TEST(each_size_takes_its_faster_route)
{
    for (int round = 0; round < 2; round++) {
        ck_assert_int_lt(run((struct world){SMALL, 12000, 16000, 0}, MANY), MANY / 100);
        ck_assert_int_gt(run((struct world){LARGE, 300000, 60000, 0}, MANY), MANY - MANY / 100);
    }
}
END_TEST

START_TEST(trials_notice_when_the_other_route_has_become_faster)
{
    run((struct world){SMALL, 20000, 90000, 0}, MANY);
    ck_assert_int_gt(run((struct world){SMALL, 20000, 14000, 0}, MANY), MANY * 8 / 10);
    ck_assert_int_lt(run((struct world){SMALL, 11000, 14000, 0}, MANY), MANY * 2 / 10);
}
END_TEST

START_TEST(a_neighbour_costs_one_batch_and_its_leaving_is_noticed)
{
    const struct world alone = {SMALL, 40000, 15000, 0};
    const struct world beside = {SMALL, 40000, 15000, SLICE_NS};
    run(alone, 1000);
    const uint64_t start_ns = now_ns;
    probes = 0;
    ck_assert_int_eq(run(beside, 5 * MANY), 1);
    ck_assert_uint_le(probes, (now_ns - start_ns) / 100000000);
    run(alone, MANY);
    ck_assert_int_gt(run(alone, MANY), MANY - MANY / 100);
}
END_TEST

START_TEST(one_slow_batch_on_the_cpu_changes_no_choice)
{
    const struct world usual = {SMALL, 12000, 16000, 0};
    run(usual, 3000);
    run((struct world){SMALL, 5000000, 16000, 0}, 1);
    ck_assert_int_eq(run(usual, 500), 0);
}
END_TEST

START_TEST(small_lookups_pass_a_long_one_on_the_gpu)
{
    const struct world world = {SMALL, 40000, 15000, 0};
    run(world, 1000);
    router.gpu_busy_since_ns = now_ns - 100000;
    ck_assert_int_eq(run(world, 100), 0);
    router.gpu_busy_since_ns = 0;
    ck_assert_int_eq(run(world, 100), 100);
}
END_TEST

/* Lookups come all at once, and each route then serves its share. Returns the GPU's. */
static int burst(struct world world, int lookups)
{
    int on_gpu = 0;
    for (int i = 0; i < lookups; i++)
        on_gpu += router_choose(&router, world.bytes, now_ns) == ROUTE_GPU;
    for (int i = 0; i < lookups; i++)
        router_note(&router, i < on_gpu ? ROUTE_GPU : ROUTE_CPU, world.bytes,
                    i < on_gpu ? world.gpu_ns + world.slice_ns : world.cpu_ns);
    return on_gpu;
}

START_TEST(the_routes_share_a_queue_so_that_they_end_together)
{
    const struct world world = {SMALL, 20000, 30000, 0};
    run(world, 3000);
    ck_assert_int_eq(burst(world, 1), 0);
    const int on_gpu = burst(world, 100);
    ck_assert_msg(on_gpu >= 39 && on_gpu <= 41, "%d", on_gpu);
    ck_assert_int_eq(run(world, 100), 0);
    router_note_ping(&router, SLICE_NS, now_ns);
    ck_assert_int_eq(burst((struct world){SMALL, 20000, 30000, SLICE_NS}, 100), 0);
}
END_TEST

START_TEST(a_lone_stall_is_forgotten_at_the_next_ping_and_a_second_is_not)
{
    const struct world usual = {SMALL, 40000, 15000, 0};
    const struct world stalled = {SMALL, 40000, 2000000, 0};
    run(usual, 1000);
    ck_assert_int_eq(run(stalled, 1), 1);
    ck_assert_int_eq(run(usual, 100), 99);
    ck_assert_int_eq(run(stalled, 1), 1);
    ck_assert_int_eq(run(usual, 100), 0);
}
END_TEST

static void forget(void)
{
    router = (struct router){0};
}

SUITE(router)
{
    tcase_add_checked_fixture(tests, forget, NULL);
    tcase_add_test(tests, each_size_takes_its_faster_route);
    tcase_add_test(tests, trials_notice_when_the_other_route_has_become_faster);
    tcase_add_test(tests, a_neighbour_costs_one_batch_and_its_leaving_is_noticed);
    tcase_add_test(tests, one_slow_batch_on_the_cpu_changes_no_choice);
    tcase_add_test(tests, small_lookups_pass_a_long_one_on_the_gpu);
    tcase_add_test(tests, the_routes_share_a_queue_so_that_they_end_together);
    tcase_add_test(tests, a_lone_stall_is_forgotten_at_the_next_ping_and_a_second_is_not);
}
