/* The benchmark harness, run on cases of its own. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/bench/harness/harness.h"
#include "tests/support/suite.h"

enum {
    NAP_US = 2000,
};

static int setups;
static int releases;
static int prepared;
static int calls;
static bool unprepared;

static void count_release(struct bench *bench, void *resource)
{
    (void)bench;
    ++*(int *)resource;
}

static enum status_code shared_setup(struct bench *bench)
{
    setups++;
    return bench_defer(bench, count_release, &releases);
}

static enum status_code prepare_slowly(struct bench *bench, void *context)
{
    (void)bench;
    prepared++;
    usleep(*(const useconds_t *)context);
    return STATUS_OK;
}

static enum status_code count_call(struct bench *bench, void *context)
{
    (void)bench;
    (void)context;
    unprepared |= prepared != ++calls;
    return STATUS_OK;
}

BENCH_CASE(timed, .name = "good/timed", .summary = "a time, a figure and targets",
           .setup = shared_setup)
{
    useconds_t nap_us = NAP_US;
    double median;
    const struct bench_call call = {
        .prepare = prepare_slowly, .run = count_call, .context = &nap_us};
    TRY(bench_time(bench, BENCH_OURS, "call", &call, &median));
    bench_figure(bench, "figure", 7, "rows");
    bench_at_most(bench, "at its bound", 2, 2, "x");
    bench_at_most(bench, "above", 3, 2, "x");
    bench_at_least(bench, "at its bound", 2, 2, "x");
    bench_at_least(bench, "below", 1, 2, "x");
    bench_at_least(bench, "without its peer",
                   bench_python(bench, "peer", "absent.peer", "{\"rows\": %d}", 1), 2, "x");
    return STATUS_OK;
}

BENCH_CASE(neighbour, .name = "good/timed-neighbour", .summary = "shares the set-up",
           .setup = shared_setup)
{
    return releases == 0 ? STATUS_OK : bench_fail(bench, "the set-up was released");
}

BENCH_CASE(later, .name = "good/later", .summary = "does not")
{
    return releases == setups ? STATUS_OK : bench_fail(bench, "the set-up is still held");
}

BENCH_CASE(wrong, .name = "wrong", .summary = "fails its check")
{
    TRY(bench_defer(bench, count_release, &releases));
    return bench_fail(bench, "row 3 is wrong");
}

BENCH_CASE(gpu, .name = "gpu", .summary = "needs a GPU", .gpu_only = true)
{
    return bench_fail(bench, "it ran without a GPU");
}

static struct bench_options default_options(void)
{
    return (struct bench_options){.backend = BACKEND_CPU, .quantiles = {{0.5, 0.2, 0.8}, 3}};
}

/* Runs what `pattern` selects, expects `exit_status`, and returns the JSON document. */
static json_t *run(struct bench_options options, char *pattern, int exit_status)
{
    char path[] = "/tmp/hotrow-perf-XXXXXX";
    ck_assert_int_eq(close(mkstemp(path)), 0);
    ck_assert_ptr_nonnull(freopen("/dev/null", "w", stdout));
    options.json_path = path;
    options.patterns = &pattern;
    options.pattern_count = 1;
    const int returned = harness_run(&options);
    json_t *document = json_load_file(path, 0, NULL);
    unlink(path);
    ck_assert_int_eq(returned, exit_status);
    ck_assert_ptr_nonnull(document);
    return document;
}

static json_t *first_case(const json_t *document, const char *key)
{
    return json_object_get(json_array_get(json_object_get(document, "cases"), 0), key);
}

static const char *text_at(const json_t *list, size_t index, const char *key)
{
    return json_string_value(json_object_get(json_array_get(list, index), key));
}

/* Adds the path of every key under `value` to `paths`, with the kind of what it holds. */
static void collect_paths(json_t *value, const char *path, json_t *paths)
{
    char longer[PATH_MAX];
    const char *key;
    size_t index;
    json_t *member;
    json_object_foreach(value, key, member)
    {
        snprintf(longer, sizeof longer, "%s.%s", path, key);
        collect_paths(member, longer, paths);
    }
    json_array_foreach(value, index, member)
    {
        snprintf(longer, sizeof longer, "%s[]", path);
        collect_paths(member, longer, paths);
    }
    const int kind = json_is_null(value)      ? JSON_REAL
                     : json_is_boolean(value) ? JSON_TRUE
                                              : (int)json_typeof(value);
    snprintf(longer, sizeof longer, "%s:%d", path, kind);
    json_object_set_new(paths, longer, json_null());
}

static json_t *shape_of(json_t *document)
{
    json_t *paths = json_object();
    collect_paths(document, "", paths);
    json_decref(document);
    return paths;
}

START_TEST(quantiles_interpolate)
{
    double times[] = {50, 10, 40, 20, 130};
    const struct quantiles quantiles = {{0.5, 0.2, 0.8, 0, 1}, 5};
    const double expected[] = {40, 18, 66, 10, 130};
    const struct summary summary = summary_of(times, 5, &quantiles);
    for (size_t i = 0; i < quantiles.count; i++)
        ck_assert_double_eq_tol(summary.quantiles[i], expected[i], 1e-9);
    ck_assert_double_eq(summary.median, 40);
    ck_assert_double_eq(summary.min, 10);
    ck_assert_double_eq(summary.mean, 50);
    ck_assert_double_eq(summary_of(times, 1, &quantiles).quantiles[4], 10);
    ck_assert(isnan(summary_of(NULL, 0, &quantiles).median));
}
END_TEST

START_TEST(budgets_become_counts)
{
    ck_assert_uint_eq(summary_calls(100, 250, 5), 400);
    ck_assert_uint_eq(summary_calls(100, 1e6, 5), 5);
    ck_assert_uint_eq(summary_calls(0, 250, 0), 0);
    ck_assert_uint_eq(summary_calls(100, 0, 5), SUMMARY_MOST_CALLS);
}
END_TEST

START_TEST(bad_quantiles_are_refused)
{
    static const char *const bad[] = {
        "", "1.5", "-0.1", "nan", "0.5,", "0.5;0.2", "x", "0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0"};
    struct quantiles quantiles;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        ck_assert_msg(!summary_parse_quantiles(bad[i], &quantiles), "\"%s\" passed", bad[i]);
    ck_assert(summary_parse_quantiles("0.99,0,1", &quantiles));
    ck_assert_uint_eq(quantiles.count, 3);
    ck_assert_double_eq(quantiles.levels[0], 0.99);
}
END_TEST

START_TEST(shape_does_not_depend_on_options)
{
    struct bench_options other = {.backend = BACKEND_CPU,
                                  .warmup_ms = 5,
                                  .repeat_ms = 20,
                                  .quantiles = {{0.99}, 1},
                                  .small = true,
                                  .peers = true};
    setenv("HOTROW_PYTHON", "/nonexistent/python", 1);
    json_t *usual = shape_of(run(default_options(), "good/timed", EXIT_SUCCESS));
    json_t *unusual = shape_of(run(other, "good/timed", EXIT_SUCCESS));
    ck_assert(json_equal(usual, unusual));
    ck_assert_ptr_nonnull(json_object_get(usual, ".cases[].timings[].time_us.quantiles[].value:4"));
    ck_assert_ptr_nonnull(json_object_get(usual, ".version:3"));
    json_decref(usual);
    json_decref(unusual);
}
END_TEST

START_TEST(preparing_is_fresh_and_not_timed)
{
    struct bench_options options = default_options();
    options.repeat_ms = 40;
    json_t *document = run(options, "good/timed", EXIT_SUCCESS);
    const json_t *times =
        json_object_get(json_array_get(first_case(document, "timings"), 0), "time_us");
    const json_int_t repeats = json_integer_value(json_object_get(times, "calls"));
    ck_assert(!unprepared);
    ck_assert_int_ge(repeats, SUMMARY_LEAST_REPEATS);
    ck_assert_int_le(repeats, 40 * 1000 / NAP_US);
    ck_assert_int_gt(calls, repeats);
    ck_assert_double_lt(json_number_value(json_object_get(times, "min")), NAP_US);
    json_decref(document);
}
END_TEST

START_TEST(targets_are_judged_unless_small)
{
    static const char *const verdicts[] = {"met", "missed", "met", "missed", "not_judged"};
    struct bench_options options = default_options();
    options.small = _i;
    json_t *document = run(options, "good/timed", EXIT_SUCCESS);
    for (size_t i = 0; i < sizeof verdicts / sizeof *verdicts; i++)
        ck_assert_str_eq(text_at(first_case(document, "targets"), i, "verdict"),
                         options.small ? "not_judged" : verdicts[i]);
    json_decref(document);
}
END_TEST

START_TEST(an_absent_peer_says_why)
{
    static const struct {
        const char *python;
        const char *why;
    } peers[] = {{NULL, "--no-peers"},
                 {"/nonexistent/python", "cannot start /nonexistent/python"},
                 {"false", "stopped answering"}};
    struct bench_options options = default_options();
    options.peers = peers[_i].python != NULL;
    if (options.peers)
        setenv("HOTROW_PYTHON", peers[_i].python, 1);
    json_t *document = run(options, "good/timed", EXIT_SUCCESS);
    ck_assert_str_eq(text_at(first_case(document, "timings"), 0, "absent"), "");
    const char *why = text_at(first_case(document, "timings"), 1, "absent");
    ck_assert_msg(strstr(why, peers[_i].why), "the reason is \"%s\"", why);
    json_decref(document);
}
END_TEST

START_TEST(neighbours_share_a_setup)
{
    json_t *document = run(default_options(), "good/", EXIT_SUCCESS);
    ck_assert_uint_eq(json_array_size(json_object_get(document, "cases")), 3);
    ck_assert_int_eq(setups, 1);
    ck_assert_int_eq(releases, 1);
    json_decref(document);
}
END_TEST

START_TEST(a_wrong_result_fails_the_run)
{
    json_t *document = run(default_options(), "wrong", EXIT_FAILURE);
    ck_assert_str_eq(json_string_value(first_case(document, "outcome")), "failed");
    ck_assert_str_eq(json_string_value(first_case(document, "message")), "row 3 is wrong");
    ck_assert_int_eq(releases, 1);
    json_decref(document);
}
END_TEST

START_TEST(a_skipped_case_has_not_passed)
{
    json_t *document = run(default_options(), "gpu", 77);
    ck_assert_str_eq(json_string_value(first_case(document, "outcome")), "skipped");
    json_decref(document);
}
END_TEST

SUITE(bench)
{
    tcase_add_test(tests, quantiles_interpolate);
    tcase_add_test(tests, budgets_become_counts);
    tcase_add_test(tests, bad_quantiles_are_refused);
    tcase_add_test(tests, shape_does_not_depend_on_options);
    tcase_add_test(tests, preparing_is_fresh_and_not_timed);
    tcase_add_loop_test(tests, targets_are_judged_unless_small, 0, 2);
    tcase_add_loop_test(tests, an_absent_peer_says_why, 0, 3);
    tcase_add_test(tests, neighbours_share_a_setup);
    tcase_add_test(tests, a_wrong_result_fails_the_run);
    tcase_add_test(tests, a_skipped_case_has_not_passed);
}
