/* The load generator's schedule, requests and sweep, without a server. */
#include <math.h>
#include <sys/param.h>

#include "clients/cli/loadtest/generator/sweep.h"
#include "tests/support/cli/load_spy.h"

#define MILLISECOND UINT64_C(1000000)
#define EXPECT_NEAR(value, right, slack) ck_assert_double_eq_tol((double)(value), right, slack)

static double gap_ns(size_t request)
{
    return (double)(spy.requests[request].due_ns - spy.requests[request - 1].due_ns);
}

static double quantile_us(double share)
{
    return histogram_quantile_us(&spy.result.all.latency, share);
}

START_TEST(a_fixed_rate_is_even_and_the_warm_up_is_not_counted)
{
    spy_open((struct load_plan){.ids = 1});
    spy_run((struct load_pace){.rate = 2000, .warmup_seconds = 0.025, .seconds = 0.05});
    ck_assert_uint_eq(spy.request_count, 150);
    ck_assert_uint_eq(spy.result.all.latency.count, 100);
    ck_assert_uint_eq(spy.result.lag.count, 100);
    for (size_t i = 1; i < spy.request_count; i++)
        ck_assert_double_eq(gap_ns(i), 500000);
}
END_TEST

START_TEST(connections_take_turns_at_a_rate)
{
    spy_open((struct load_plan){.ids = 1});
    spy_run((struct load_pace){.rate = 2000, .connections = 4, .seconds = 0.05});
    ck_assert_uint_eq(spy.connections, 4);
    ck_assert_uint_eq(spy.request_count, 100);
    uint64_t start_ns = UINT64_MAX;
    for (size_t i = 0; i < 100; i++)
        start_ns = MIN(start_ns, spy.requests[i].due_ns);
    const struct link *turns[100] = {0};
    for (size_t i = 0; i < 100; i++)
        turns[(spy.requests[i].due_ns - start_ns) / 500000 % 100] = spy.requests[i].link;
    for (size_t i = 1; i < 100; i++)
        ck_assert(turns[i] && turns[i] != turns[i - 1] && turns[i] == turns[i % 4]);
}
END_TEST

START_TEST(poisson_gaps_are_exponential)
{
    spy_open((struct load_plan){.ids = 1});
    spy_run((struct load_pace){.rate = 40000, .poisson = true, .seconds = 0.1});
    EXPECT_NEAR(spy.request_count, 4000, 250);
    for (int means = 1; means <= 3; means++) {
        double longer = 0;
        for (size_t i = 1; i < spy.request_count; i++)
            longer += gap_ns(i) > means * 25000;
        EXPECT_NEAR(longer / (double)spy.request_count, exp(-means), 0.03);
    }
}
END_TEST

START_TEST(a_closed_loop_keeps_its_depth_open)
{
    spy_open((struct load_plan){.ids = 1});
    spy.service_ns = 100 * MILLISECOND;
    spy_run((struct load_pace){.connections = 3, .depth = 5, .seconds = 0.25});
    ck_assert_uint_eq(spy.connections, 3);
    ck_assert_uint_eq(spy.most_open, 5);
    ck_assert_uint_le(spy.result.all.latency.count, 45);
    ck_assert_double_ge(quantile_us(0), 99000);
    ck_assert_double_le(spy.result.throughput, 30 / 0.25);
}
END_TEST

/* Request i is due at i ms, and is answered no sooner than at 10 (i + 1) ms, if it is sent. */
START_TEST(an_overload_counts_from_the_scheduled_time)
{
    spy_open((struct load_plan){.ids = 1});
    spy.service_ns = 10 * MILLISECOND;
    spy_run((struct load_pace){.rate = 1000, .depth = 1, .seconds = 0.1});
    ck_assert_uint_eq(spy.result.all.latency.count, 100);
    ck_assert_uint_eq(spy.result.unsent, 100 - spy.request_count);
    ck_assert_uint_ge(spy.result.unsent, 64);
    ck_assert_double_ge(quantile_us(0.5), 245000);
    ck_assert(!sweep_is_met(1e9, &spy.result));
}
END_TEST

START_TEST(refusals_are_counted_and_have_no_latency)
{
    spy_open((struct load_plan){.ids = 1});
    spy.refuses = true;
    spy_run((struct load_pace){.rate = 1000, .seconds = 0.02});
    ck_assert_uint_eq(spy.result.all.errors, 20);
    ck_assert_uint_eq(spy.result.all.latency.count, 0);
    ck_assert_double_eq(spy.result.throughput, 0);
    ck_assert_str_eq(spy.result.first_error, "busy: not now");
}
END_TEST

START_TEST(the_mix_has_its_weights_and_each_ticket_is_used)
{
    spy_open((struct load_plan){.ids = 1, .dim = 1, .mix = {4, 3, 2, 1}});
    spy_run((struct load_pace){.rate = 40000, .seconds = 0.1});
    const struct load_totals *kinds = spy.result.kinds;
    for (enum load_kind kind = 0; kind < LOAD_TICKET; kind++)
        EXPECT_NEAR(kinds[kind].latency.count, 400 * (4 - kind), 100);
    ck_assert_uint_eq(kinds[LOAD_TICKET].latency.count, kinds[LOAD_PREFETCH].latency.count);
    ck_assert_uint_eq(spy.result.all.latency.count, 4000);
}
END_TEST

static void draw(struct load_plan plan, unsigned requests)
{
    spy_open(plan);
    spy_run((struct load_pace){.rate = 1000, .seconds = requests / 1000.0});
    ck_assert_uint_eq(spy.request_count, requests);
}

START_TEST(uniform_ids_cover_the_table_and_follow_the_seed)
{
    unsigned counts[11] = {0};
    draw((struct load_plan){.rows = 10, .ids = 10000}, 1);
    for (size_t i = 0; i < spy.id_count; i++)
        counts[(uint64_t)spy.ids[i] < 10 ? spy.ids[i] : 10]++;
    for (size_t id = 0; id < 10; id++)
        EXPECT_NEAR(counts[id], 1000, 120);
    ck_assert_uint_eq(counts[10], 0);

    int64_t firsts[3];
    for (uint64_t i = 0; i < 3; i++) {
        draw((struct load_plan){.rows = UINT64_C(1) << 40, .seed = i / 2}, 1);
        firsts[i] = spy.ids[0];
    }
    ck_assert(firsts[0] == firsts[1] && firsts[1] != firsts[2]);
    spy_run((struct load_pace){.rate = 1, .seconds = 0.001});
    ck_assert_int_ne(spy.ids[0], firsts[2]);
}
END_TEST

START_TEST(zipf_ids_follow_the_law)
{
    enum {
        ROWS = 100000
    };
    static unsigned counts[ROWS];
    const double exponent = (double[]){0.6, 1.05, 2}[_i];
    draw((struct load_plan){.draw = LOAD_ZIPF, .exponent = exponent, .rows = ROWS, .ids = 1 << 17},
         2);
    memset(counts, 0, sizeof counts);
    for (size_t i = 0; i < spy.id_count; i++)
        counts[spy.ids[i]]++;
    double total = 0;
    for (int rank = 1; rank <= ROWS; rank++)
        total += pow(rank, -exponent);
    double gap = 0;
    double widest = 0; /* between the two cumulative distributions */
    for (int rank = 1; rank <= ROWS; rank++) {
        gap += counts[zipf_id(rank, ROWS)] / (double)spy.id_count - pow(rank, -exponent) / total;
        widest = fmax(widest, fabs(gap));
    }
    ck_assert_double_lt(widest, 0.004);
}
END_TEST

static const int64_t trace[] = {70, -5, 70, INT64_MAX, 9};
#define TRACE .draw = LOAD_TRACE, .trace = trace, .trace_count = 5

START_TEST(each_run_replays_a_trace_once)
{
    spy_open((struct load_plan){TRACE, .table = "items", .ids = 3});
    for (int run = 0; run < 3; run++) {
        spy_run((struct load_pace){.rate = run * 1000, .depth = 4, .seconds = LOAD_MOST_SECONDS});
        ck_assert_uint_eq(spy.request_count, 2);
        ck_assert_uint_eq(spy.id_count, 5);
        ck_assert_mem_eq(spy.ids, trace, sizeof trace);
        ck_assert_uint_eq(spy.result.all.latency.count, 2);
        ck_assert_uint_eq(spy.result.unsent, 0);
        EXPECT_NEAR(spy.result.ids_per_second * spy.result.seconds, 5, 1e-6);
    }
    spy_open((struct load_plan){TRACE, .ids = 6, .bag = 2});
    spy_run((struct load_pace){.connections = 3});
    ck_assert_uint_eq(spy.result.sent_ids, 4);
}
END_TEST

START_TEST(a_warm_up_and_a_duration_each_take_a_part_of_a_trace)
{
    spy_open((struct load_plan){TRACE, .ids = 1});
    spy_run((struct load_pace){.rate = 1000, .warmup_seconds = 0.002, .seconds = 1000});
    ck_assert_uint_eq(spy.result.all.latency.count, 3);
    spy_run((struct load_pace){.rate = 1000, .seconds = 0.002});
    ck_assert_uint_eq(spy.result.sent_ids, 2);

    struct status status;
    const struct load_pace pace = {.warmup_seconds = 1000};
    ck_assert_int_ne(load_run(spy.load, &pace, &spy.result, &status), STATUS_OK);
    ck_assert_ptr_nonnull(strstr(status.message, "the trace ended during the warm-up"));
}
END_TEST

START_TEST(an_overload_leaves_no_more_unsent_than_the_trace_has)
{
    spy_open((struct load_plan){TRACE, .ids = 1});
    spy.service_ns = 300 * MILLISECOND;
    spy_run((struct load_pace){.rate = 10000, .depth = 1, .seconds = 0.01});
    ck_assert_uint_gt(spy.result.unsent, 0);
    ck_assert_uint_eq(spy.result.sent_ids + spy.result.unsent, 5);
}
END_TEST

START_TEST(a_looped_trace_is_replayed_in_order_and_starts_again)
{
    struct load_plan plan = {TRACE, .loop = true, .ids = 3};
    draw(plan, 3);
    ck_assert_mem_eq(spy.ids, ((int64_t[]){2, 0, 2, 3, 1, 2, 0, 2, 3}), 9 * sizeof(int64_t));
    ck_assert_uint_eq(spy.load->plan.rows, 4);
    plan.table = "items";
    plan.ids = 12;
    draw(plan, 1);
    for (size_t i = 0; i < 12; i++)
        ck_assert_int_eq(spy.ids[i], trace[i % 5]);
}
END_TEST

START_TEST(dlrm_samples_have_its_shape)
{
    enum {
        SAMPLES = 64
    };
    draw((struct load_plan){.draw = LOAD_DLRM, .rows = 40000000, .ids = SAMPLES}, 1);
    ck_assert_uint_eq(spy.load->table_count, 26);
    ck_assert_uint_eq(spy.id_count, SAMPLES * UINT64_C(214));
    uint64_t rows = 0;
    unsigned repeats = 0;
    for (const struct load_table *table = spy.load->tables; table < spy.load->tables + 26;
         table++) {
        const int64_t *ids = spy.ids + table->first_id;
        rows += table->rows;
        for (uint64_t i = 0; i < table->id_count; i++)
            if ((uint64_t)ids[i] >= table->rows)
                ck_abort_msg("an id lies outside its table");
        for (uint64_t i = table->bag; i < table->id_count; i += table->bag) {
            if (ids[i] != ids[0] || table->bag == 1)
                continue;
            ck_assert_mem_eq(ids + i, ids, table->bag * sizeof *ids);
            repeats++;
        }
    }
    ck_assert_uint_eq(rows, 204184588);
    ck_assert_uint_gt(repeats, 0);
}
END_TEST

/* What a sweep finds on a server that meets the limit up to `knee`. */
static double sweep_to(double knee, double capacity)
{
    struct sweep sweep = sweep_begin(100, capacity);
    for (double rate; (rate = sweep_next_rate(&sweep)) > 0;)
        sweep_record(&sweep, rate, rate <= knee);
    ck_assert_uint_le(sweep.steps, SWEEP_MOST_STEPS);
    return sweep.met;
}

START_TEST(a_sweep_finds_the_knee)
{
    for (int knee = 2000; knee <= 115000; knee += 1000)
        EXPECT_NEAR(sweep_to(knee, 100000) / knee, 0.985, 0.0151);
    ck_assert_double_eq(sweep_to(0, 100000), 0);
    ck_assert_double_eq(sweep_to(1000, 0), 0);
}
END_TEST

START_TEST(a_step_meets_the_limit_only_if_all_is_well)
{
    struct load_result *result = &spy.result;
    ck_assert(!sweep_is_met(101, result));
    for (int i = 0; i < 100; i++)
        histogram_add(&result->all.latency, i == 0 ? 50 * MILLISECOND : 100000);
    ck_assert(sweep_is_met(101, result) && !sweep_is_met(98, result));
    uint64_t *const faults[] = {&result->all.errors, &result->unsent, &result->wrong};
    for (size_t i = 0; i < 3; i++) {
        *faults[i] = 1;
        ck_assert(!sweep_is_met(101, result));
        *faults[i] = 0;
    }
    histogram_add(&result->all.latency, 50 * MILLISECOND);
    ck_assert(!sweep_is_met(101, result));
}
END_TEST

SUITE(load)
{
    tcase_add_checked_fixture(tests, NULL, spy_close);
    tcase_add_test(tests, a_fixed_rate_is_even_and_the_warm_up_is_not_counted);
    tcase_add_test(tests, connections_take_turns_at_a_rate);
    tcase_add_test(tests, poisson_gaps_are_exponential);
    tcase_add_test(tests, a_closed_loop_keeps_its_depth_open);
    tcase_add_test(tests, an_overload_counts_from_the_scheduled_time);
    tcase_add_test(tests, refusals_are_counted_and_have_no_latency);
    tcase_add_test(tests, the_mix_has_its_weights_and_each_ticket_is_used);
    tcase_add_test(tests, uniform_ids_cover_the_table_and_follow_the_seed);
    tcase_add_loop_test(tests, zipf_ids_follow_the_law, 0, 3);
    tcase_add_test(tests, each_run_replays_a_trace_once);
    tcase_add_test(tests, a_warm_up_and_a_duration_each_take_a_part_of_a_trace);
    tcase_add_test(tests, an_overload_leaves_no_more_unsent_than_the_trace_has);
    tcase_add_test(tests, a_looped_trace_is_replayed_in_order_and_starts_again);
    tcase_add_test(tests, dlrm_samples_have_its_shape);
    tcase_add_test(tests, a_sweep_finds_the_knee);
    tcase_add_test(tests, a_step_meets_the_limit_only_if_all_is_well);
}
