#include "tests/support/s3fifo.h"
#include "tests/support/suite.h"
#include "tests/support/trace.h"

static const struct {
    const char *file;
    unsigned id_bytes;
    size_t count;
    size_t distinct;
} traces[] = {
    {TRACE_WEB12, TRACE_WEB12_ID_BYTES, 95607, 13756},
    {TRACE_SCARAB, TRACE_SCARAB_ID_BYTES, 1245184, 258368},
};

START_TEST(traces_have_their_known_sizes)
{
    struct status status;
    struct trace trace;
    size_t distinct;
    ASSERT_OK(trace_read(suite_data_path(traces[_i].file), traces[_i].id_bytes, &trace, &status),
              &status);
    ASSERT_OK(trace_make_dense(&trace, &distinct, &status), &status);
    ck_assert_uint_eq(trace.count, traces[_i].count);
    ck_assert_uint_eq(distinct, traces[_i].distinct);
    trace_free(&trace);
}

START_TEST(other_files_are_refused)
{
    struct status status;
    struct trace trace;
    ck_assert_int_eq(trace_read(suite_data_path("absent"), 4, &trace, &status), STATUS_BAD_FILE);
    ck_assert_int_eq(trace_read("/dev/null", 4, &trace, &status), STATUS_BAD_FILE);
    ck_assert_int_eq(trace_read(suite_data_path(TRACE_WEB12), 8, &trace, &status), STATUS_BAD_FILE);
}

/* Rows fetched for 1,000 ids, as a separate simulator gave them. */
START_TEST(the_simulator_fetches_what_s3fifo_does)
{
    static const size_t cache_rows[][2] = {{1024, 2048}, {8192, 32768}};
    static const uint64_t expected[][2] = {{305, 241}, {480, 342}};
    struct status status;
    struct trace trace;
    ASSERT_OK(trace_read(suite_data_path(traces[_i].file), traces[_i].id_bytes, &trace, &status),
              &status);
    for (int size = 0; size < 2; size++) {
        uint64_t fetched;
        ASSERT_OK(
            s3fifo_fetched(trace.ids, trace.count, 256, cache_rows[_i][size], &fetched, &status),
            &status);
        ck_assert_uint_eq((1000 * fetched + trace.count / 2) / trace.count, expected[_i][size]);
    }
    trace_free(&trace);
}

SUITE_WITH(trace, .data = TRACE_SCARAB)
{
    tcase_add_loop_test(tests, traces_have_their_known_sizes, 0, 2);
    tcase_add_test(tests, other_files_are_refused);
    tcase_add_loop_test(tests, the_simulator_fetches_what_s3fifo_does, 0, 2);
}
