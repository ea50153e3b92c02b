/* Tickets: what they lock, what their lookups see, and every way in which they end. */
#include <string.h>
#include <unistd.h>

#include "tests/support/engine/watch.h"
#include "tests/support/kernels/device.h"

enum {
    LINES = 2048,
    ROWS = 20000,
    IN_FLIGHT = 100,
};

static struct model *items(bool sparse)
{
    return model_filled((struct model){"items", ROWS, 4, sparse, .options = model_placed(LINES)});
}

static struct lookup_args range(const struct model *model, uint64_t first, uint64_t count)
{
    return model_args(model, model_ids(model, first, count));
}

static struct request *naming(enum request_kind kind, struct optional ticket)
{
    return model_request(kind, (struct lookup_args){.ticket = ticket});
}

/* The counter could be wrong, so it also locks the whole cache: a line that is still locked would
 * not be counted again. */
static void assert_all_free(const struct model *model)
{
    for (int tries = 0; fixture_stats().tickets > 0 && tries < 20000; tries++)
        usleep(1000);
    ck_assert_uint_eq(fixture_stats().tickets, 0);
    ck_assert_uint_eq(fixture_count(model->name, COUNTER_LOCKED), 0);
    const struct optional all = model_prefetch(range(model, 0, model->size)).ticket;
    const struct table_info info = fixture_table(model->name);
    ck_assert_uint_eq(info.counters[COUNTER_LOCKED], info.cache_rows);
    FIXTURE_OK(naming(REQUEST_RELEASE, all));
}

START_TEST(a_hundred_batches_in_flight_keep_their_lines)
{
    struct lookup_args batches[IN_FLIGHT];
    struct optional tickets[IN_FLIGHT];
    watch_open(fixture_config());
    const struct model *model = items(_i);
    for (uint64_t i = 0; i < IN_FLIGHT; i++) {
        batches[i] = range(model, 10 * i, 30);
        const struct prefetch_result result = model_prefetch(batches[i]);
        ck_assert(result.unique == 30 && result.fetched == (i == 0 ? 30 : 10));
        tickets[i] = result.ticket;
    }
    ck_assert_uint_eq(fixture_stats().tickets, IN_FLIGHT);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 10 * IN_FLIGHT + 20);
    for (uint64_t i = 0; i < IN_FLIGHT; i++) {
        if (i % 20 == 0)
            model_lookup(range(model, 2000 + 150 * i, 3000));
        watch_calls(WATCH_PROBE);
        watch_calls(WATCH_GATHER);
        model_redeem(tickets[i * 37 % IN_FLIGHT], batches[i * 37 % IN_FLIGHT]);
        ck_assert(watch_calls(WATCH_PROBE) == 0 && watch_calls(WATCH_GATHER) == 1);
    }
    assert_all_free(model);
}
END_TEST

/* With one line, the second row stays in the host tier. Only a new probe would fetch it again. */
START_TEST(a_ticket_probes_again_only_after_its_table_changed)
{
    watch_open(fixture_config());
    struct model *model = model_filled((struct model){"one", 9, 4, _i, .options = model_placed(1)});
    struct model *other = items(_i);
    const struct lookup_args args = range(model, 3, 2);
    for (int changed = 0; changed < 2; changed++) {
        const struct optional ticket = model_prefetch(args).ticket;
        model_update(changed ? model : other, args.features->ids, UPDATE_ADD);
        watch_calls(WATCH_PROBE);
        model_redeem(ticket, args);
        ck_assert_uint_eq(watch_calls(WATCH_PROBE), changed);
    }
    assert_all_free(model);
}
END_TEST

START_TEST(a_ticket_sees_updates_deletes_and_new_rows)
{
    struct model *model = model_create(
        (struct model){"items", 4000, 4, _i % 2, .options = model_placed(_i / 2 ? 64 : 0)});
    model_update(model, model_ids(model, 0, 40), UPDATE_SET);
    model_delete(model, model_ids(model, 40, 10));
    const struct lookup_args args = range(model, 0, 50);
    const struct optional ticket = model_prefetch(args).ticket;
    model_update(model, model_ids(model, 0, 10), UPDATE_SET);
    model_delete(model, model_ids(model, 10, 10));
    /* In a sparse table, these take the row numbers of the deleted ones. */
    model_update(model, model_ids(model, 45, 3000), UPDATE_SET);
    model_lookup(range(model, 1000, 500));
    ck_assert_uint_eq(model_redeem(ticket, args).missing[0], 15);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
}
END_TEST

START_TEST(a_ticket_does_not_outlive_a_drop)
{
    const struct model shape = {"items", 300, 4, .options = _i ? MODEL_SHARED : model_placed(0)};
    const struct model *stays =
        model_filled((struct model){"stays", 9, 4, .options = MODEL_SHARED});
    const struct feature_args features[] = {
        {.table.name = "stays", .ids = model_ids(stays, 0, 9)},
        {.table.name = "items", .ids = model_ids(model_filled(shape), 0, 300)}};
    const struct optional both =
        model_prefetch((struct lookup_args){.features = features, .feature_count = 2}).ticket;
    const struct optional alone = model_prefetch(range(stays, 2, 5)).ticket;
    fixture_drop("items");
    model_lookup_ids(model_filled(shape), features[1].ids);
    fixture_refused(naming(REQUEST_LOOKUP, both), STATUS_NOT_FOUND, "there is no table \"items\"");
    model_redeem(alone, range(stays, 2, 5));
    fixture_drop("items");
    assert_all_free(stays);
}
END_TEST

START_TEST(a_ticket_outlives_the_lines_of_a_cache_that_shrinks)
{
    watch_open_within(1 << 20);
    const struct model *model =
        model_filled((struct model){"items", ROWS, 16, _i, .options = MODEL_SHARED});
    const uint64_t lines = fixture_table("items").cache_rows;
    const struct optional kept = model_prefetch(range(model, 0, lines)).ticket;
    const struct optional released = model_prefetch(range(model, 100, lines)).ticket;
    fixture_create("large", 7000, 16, model_placed(0));
    ck_assert_uint_lt(fixture_table("items").cache_rows, lines / 2);
    model_lookup(range(model, ROWS - 3000, 3000));
    model_redeem(kept, range(model, 0, lines));
    FIXTURE_OK(naming(REQUEST_RELEASE, released));
    assert_all_free(model);
}
END_TEST

START_TEST(an_ended_ticket_or_anothers_is_not_found)
{
    const struct model *model = items(false);
    struct session *stranger = engine_session_open(fixture_engine());
    const enum request_kind kinds[] = {REQUEST_LOOKUP, REQUEST_RELEASE};
    for (int i = 0; i < 4; i++) {
        const struct optional ticket = model_prefetch(range(model, 0, 70)).ticket;
        struct request *theirs = naming(kinds[i % 2], ticket);
        theirs->session = stranger;
        fixture_refused(theirs, STATUS_NOT_FOUND, "has no ticket");
        FIXTURE_OK(naming(kinds[i / 2], ticket));
        ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
        fixture_refused(naming(kinds[i % 2], ticket), STATUS_NOT_FOUND, "has no ticket");
    }
    engine_session_close(fixture_engine(), stranger);
    assert_all_free(model);
}
END_TEST

START_TEST(closing_a_session_ends_its_tickets_and_those_under_way)
{
    watch_open(fixture_config());
    const struct model *model = items(false);
    struct session *leaving = engine_session_open(fixture_engine());
    const struct optional mine = model_prefetch(range(model, 0, 50)).ticket;
    struct request *requests[4];
    for (uint64_t i = 0; i < 4; i++) {
        requests[i] = model_request(REQUEST_PREFETCH, range(model, 100 * i, 200));
        requests[i]->session = leaving;
    }
    FIXTURE_OK(requests[0]);
    FIXTURE_OK(requests[1]);
    watch_stop_at(WATCH_FILL, requests[2]);
    fixture_submit(requests[3]);
    engine_session_close(fixture_engine(), leaving);
    watch_release();
    ck_assert(fixture_await(requests[2]) == STATUS_OK && fixture_await(requests[3]) == STATUS_OK);
    model_redeem(mine, range(model, 0, 50));
    assert_all_free(model);
}
END_TEST

START_TEST(tickets_time_out_in_an_idle_engine)
{
    struct engine_config config = fixture_config();
    config.limits.ticket_timeout_ms = 30;
    fixture_reopen(config);
    const struct model *model = items(false);
    const struct optional first = model_prefetch(range(model, 0, 50)).ticket;
    usleep(10000);
    model_prefetch(range(model, 20, 50));
    for (int tries = 0; fixture_stats().tickets > 0 && tries < 20000; tries++)
        usleep(1000);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
    fixture_refused(naming(REQUEST_LOOKUP, first), STATUS_NOT_FOUND, "time-out");
}
END_TEST

START_TEST(refused_and_unlocked_prefetches_hold_nothing)
{
    const struct model *model = items(false);
    fixture_refused(model_request(REQUEST_PREFETCH, range(model, ROWS - 99, 100)),
                    STATUS_OUT_OF_BOUNDS, "ids[99]");
    struct lookup_args warming = range(model, 0, 100);
    warming.unlocked = true;
    const struct prefetch_result result = model_prefetch(warming);
    ck_assert(!result.ticket.given && result.fetched == 100);
    model_lookup(range(model, 0, 100));
    ck_assert_uint_eq(fixture_count("items", COUNTER_HITS), 100);
    assert_all_free(model);
}
END_TEST

START_TEST(a_lookup_with_bad_arguments_leaves_its_ticket)
{
    const struct model *model = items(false);
    const struct lookup_args args = range(model, 0, 50);
    const struct optional ticket = model_prefetch(args).ticket;
    struct request *wrong = naming(REQUEST_LOOKUP, ticket);
    wrong->args.lookup.batch = given(49);
    fixture_refused(wrong, STATUS_BAD_REQUEST, "batch is 49");
    wrong->args.lookup = args;
    wrong->args.lookup.ticket = ticket;
    fixture_refused(wrong, STATUS_BAD_REQUEST, "features and ticket exclude each other");
    model_redeem(ticket, args);
    assert_all_free(model);
}
END_TEST

START_TEST(one_ticket_too_many_is_busy)
{
    struct engine_config config = fixture_config();
    config.limits.tickets = 2;
    fixture_reopen(config);
    struct request *request = model_request(REQUEST_PREFETCH, range(items(false), 0, 5));
    FIXTURE_OK(request);
    FIXTURE_OK(request);
    const struct optional ticket = request->result.prefetch.ticket;
    fixture_refused(request, STATUS_BUSY, "holds 2 tickets");
    FIXTURE_OK(naming(REQUEST_RELEASE, ticket));
    FIXTURE_OK(request);
}
END_TEST

static struct tensor copied(struct tensor tensor, enum memory_kind kind)
{
    const void *original = tensor.data;
    tensor.memory = kind;
    tensor.data = device_alloc(kind, tensor_bytes(&tensor));
    device_ops()->copy(device_stream(), tensor.data, original, tensor_bytes(&tensor));
    device_wait();
    return tensor;
}

START_TEST(a_ticket_keeps_its_own_copy_of_the_inputs)
{
    struct model *model =
        model_filled((struct model){"items", 50, 4, .options = model_placed(_i / 3 ? 8 : 0)});
    const struct feature_args feature = {
        .table.name = "items",
        .ids = vector_of(DTYPE_INT32, (const int32_t[]){7, -1, 9, 30, 7}, 5),
        .offsets = vector_of(DTYPE_INT32, (const int32_t[]){0, 3, 3, 5}, 4),
        .weights = vector_of(DTYPE_FLOAT32, (const float[]){2, 3, 4, 5, 6}, 5),
        .pooling = POOLING_SUM};
    for (int changed = 0; changed < 2; changed++) {
        struct feature_args lent = feature;
        struct tensor *inputs[] = {&lent.ids, &lent.offsets, &lent.weights};
        for (int i = 0; i < 3; i++)
            *inputs[i] = copied(*inputs[i], _i % 3);
        const struct optional ticket =
            model_prefetch((struct lookup_args){.features = &lent, .feature_count = 1}).ticket;
        for (int i = 0; i < 3; i++)
            device_ops()->copy(device_stream(), inputs[i]->data, (const int32_t[5]){1, 1, 1, 1, 1},
                               tensor_bytes(inputs[i]));
        device_wait();
        if (changed)
            model_update(model, INTEGERS(9), UPDATE_SET);
        model_redeem(ticket, (struct lookup_args){.features = &feature, .feature_count = 1});
    }
}
END_TEST

START_TEST(lookups_go_on_while_a_prefetch_fetches)
{
    watch_open(fixture_config());
    const struct model *model = items(_i);
    model_lookup(range(model, 0, 100));
    const struct optional earlier = model_prefetch(range(model, 200, 100)).ticket;
    struct request *slow = model_request(REQUEST_PREFETCH, range(model, 500, 100));
    watch_stop_at(WATCH_FILL, slow);
    model_lookup(range(model, 0, 100));
    model_redeem(earlier, range(model, 200, 100));
    watch_release();
    ASSERT_OK(fixture_await(slow), &slow->status);
    model_redeem(slow->result.prefetch.ticket, slow->args.lookup);
}
END_TEST

SUITE(engine_tickets)
{
    watch_add_fixture(tests);
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, a_hundred_batches_in_flight_keep_their_lines, 0, 2);
    tcase_add_loop_test(tests, a_ticket_probes_again_only_after_its_table_changed, 0, 2);
    tcase_add_loop_test(tests, a_ticket_sees_updates_deletes_and_new_rows, 0, 4);
    tcase_add_loop_test(tests, a_ticket_does_not_outlive_a_drop, 0, 2);
    tcase_add_loop_test(tests, a_ticket_outlives_the_lines_of_a_cache_that_shrinks, 0, 2);
    tcase_add_test(tests, an_ended_ticket_or_anothers_is_not_found);
    tcase_add_test(tests, closing_a_session_ends_its_tickets_and_those_under_way);
    tcase_add_test(tests, tickets_time_out_in_an_idle_engine);
    tcase_add_test(tests, refused_and_unlocked_prefetches_hold_nothing);
    tcase_add_test(tests, a_lookup_with_bad_arguments_leaves_its_ticket);
    tcase_add_test(tests, one_ticket_too_many_is_busy);
    tcase_add_loop_test(tests, a_ticket_keeps_its_own_copy_of_the_inputs, 0, 6);
    tcase_add_loop_test(tests, lookups_go_on_while_a_prefetch_fetches, 0, 2);
}
