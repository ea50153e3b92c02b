/* Which lookups take the CPU route. That its values are the same is engine_model's to check. */
#include <unistd.h>

#include "daemon/engine/dispatch.h"
#include "tests/support/engine/watch.h"
#include "tests/support/kernels/device.h"

static struct model *open_items(enum route route)
{
    struct engine_config config = fixture_config();
    config.route = route;
    watch_open(config);
    watch_calls(WATCH_GATHER);
    return model_filled((struct model){"items", 3000, 64, .options = model_placed(4096)});
}

static uint64_t routed(void)
{
    return fixture_count("items", COUNTER_CPU_ROUTED);
}

START_TEST(a_setting_pins_the_route)
{
    const struct model *model = open_items(_i ? ROUTE_CPU : ROUTE_GPU);
    for (int i = 0; i < 30; i++)
        model_lookup_ids(model, INTEGERS(1, 2, -1));
    ck_assert_uint_eq(routed(), _i ? 60 : 0);
    ck_assert_uint_eq(fixture_count("items", COUNTER_HITS), _i ? 0 : 58);
    ck_assert_int_eq(watch_calls(WATCH_GATHER) == 0, _i);
}
END_TEST

START_TEST(gpu_memory_and_tickets_keep_a_lookup_on_the_gpu)
{
    const struct model *model = open_items(ROUTE_CPU);
    const struct out_range on_gpu = {device_alloc(MEMORY_DEVICE, 512), 512, MEMORY_DEVICE};
    struct feature_args feature = {.table.name = "items", .ids = model_ids(model, 7, 2)};
    struct lookup_args args = {.features = &feature, .feature_count = 1};
    model_redeem(model_prefetch(args).ticket, args);
    model_lookup((struct lookup_args){.features = &feature, .feature_count = 1, .out = on_gpu});
    feature.out = on_gpu;
    model_lookup(args);
    feature.out = (struct out_range){device_alloc(MEMORY_PINNED, 512), 512, MEMORY_PINNED};
    ck_assert_uint_eq(routed(), 0);
    model_lookup(args);
    ck_assert_uint_eq(routed(), 2);
    feature.ids.data = device_upload(feature.ids.data, tensor_bytes(&feature.ids));
    feature.ids.memory = MEMORY_DEVICE;
    model_lookup(args);
    ck_assert_uint_eq(routed(), 2);
}
END_TEST

START_TEST(the_cpu_route_waits_for_no_write_that_waits_for_the_gpu)
{
    struct model *model = open_items(ROUTE_CPU);
    struct request *delete = model_request(REQUEST_DELETE, (struct lookup_args){0});
    delete->args.write = (struct write_args){.table.name = "items", .ids = model_ids(model, 5, 2)};
    struct request *lookup =
        model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 0, 9)));
    watch_stop_at(WATCH_PATCH, delete);
    FIXTURE_OK(lookup);
    watch_release();
    ck_assert_int_eq(fixture_await(delete), STATUS_OK);
    ck_assert_uint_eq(lookup->result.lookup.versions[0], delete->result.write.version);
    ck_assert_uint_eq(lookup->result.lookup.missing[0], 2);
}
END_TEST

/* On a backend that is the CPU there is nothing to choose, and nothing counts as routed. */
START_TEST(a_gpu_that_takes_turns_gets_no_small_lookup)
{
    const struct model *model = open_items(ROUTE_AUTO);
    const bool one_route = suite_backend()->shares_host_memory;
    struct request *request =
        model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 0, 2048)));
    watch_delay(one_route ? 0 : 300000);
    watch_calls(WATCH_WAIT);
    for (int i = 0; i < 40; i++) {
        FIXTURE_OK(request);
        if (i == 20 && !one_route) /* The rest come after the ping's answer. */
            usleep(350000);
    }
    ck_assert_uint_gt(watch_calls(WATCH_WAIT), 0);
    ck_assert_uint_eq(routed(), one_route ? 0 : 40 * UINT64_C(2048));
}
END_TEST

/* Other processes may be using the real one. */
START_TEST(an_idle_gpu_is_tried)
{
    watch_round_trip(1000);
    const struct model *model = open_items(ROUTE_AUTO);
    const struct lookup_args args = model_args(model, model_ids(model, 0, 3000));
    struct request request = {.kind = REQUEST_LOOKUP, .args.lookup = args};
    for (int tries = 0; tries < 5000 && watch_calls(WATCH_GATHER) == 0; tries++) {
        arena_clear(&request.arena);
        ck_assert_int_eq(engine_run(fixture_engine(), &request), STATUS_OK);
        usleep(1000);
    }
    model_check(&args, &request.result.lookup);
    arena_clear(&request.arena);
    ck_assert_uint_eq(fixture_count("items", COUNTER_FETCHED), 3000);
}
END_TEST

START_TEST(refused_lookups_leave_nothing_in_the_routers_queues)
{
    const struct model *model = open_items(ROUTE_AUTO);
    const struct router *router = &engine_context(fixture_engine())->loads[0].router;
    const struct feature_args unknown = {.table.name = "absent", .ids = INTEGERS(1)};
    fixture_refused(model_request(REQUEST_LOOKUP,
                                  (struct lookup_args){.features = &unknown, .feature_count = 1}),
                    STATUS_NOT_FOUND, "absent");
    fixture_refused(model_request(REQUEST_LOOKUP, model_args(model, INTEGERS(3000))),
                    STATUS_OUT_OF_BOUNDS, "3000");
    model_lookup_ids(model, INTEGERS(1));
    ck_assert_uint_eq(router->cpu.served, router->cpu.given);
    ck_assert_uint_eq(router->gpu.served, router->gpu.given);
}
END_TEST

SUITE(engine_routes)
{
    watch_add_fixture(tests);
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, a_setting_pins_the_route, 0, 2);
    tcase_add_test(tests, gpu_memory_and_tickets_keep_a_lookup_on_the_gpu);
    tcase_add_test(tests, the_cpu_route_waits_for_no_write_that_waits_for_the_gpu);
    tcase_add_test(tests, a_gpu_that_takes_turns_gets_no_small_lookup);
    tcase_add_test(tests, an_idle_gpu_is_tried);
    tcase_add_test(tests, refused_lookups_leave_nothing_in_the_routers_queues);
}
