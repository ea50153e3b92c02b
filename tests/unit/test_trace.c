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

SUITE_WITH(trace, .data = TRACE_SCARAB)
{
    tcase_add_loop_test(tests, traces_have_their_known_sizes, 0, 2);
    tcase_add_test(tests, other_files_are_refused);
}
