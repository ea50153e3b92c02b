/* A table whose byte offsets pass 2^32. */
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "tests/support/engine/topk_model.h"

enum {
    DIM = 1024,
    ROWS = (1 << 20) + 3000,
};

static const char *why_not(void)
{
    static struct status status;
    if (strcmp(suite_backend_name(), "cpu") == 0)
        return "filling 4 GiB takes too long here; the search suite covers the CPU's offsets";
    if (suite_is_small())
        return "--small leaves out a table of 4 GiB";
    return host_memory_check(UINT64_C(12) << 30, &status) == STATUS_OK ? NULL : status.message;
}

static void expect_ids(struct topk_args args, const int64_t expected[4])
{
    struct request *request = topk_request_in(MEMORY_HOST, args);
    FIXTURE_OK(request);
    for (uint64_t i = 0; i < 4; i++)
        ck_assert_int_eq(topk_id_at(request->result.topk, i), expected[i]);
}

/* With 32-bit offsets, the first two rows would be read as rows 2,999 and 0. */
START_TEST(rows_past_4_gib_are_found)
{
    static const int64_t ids[] = {ROWS - 1, 1 << 20, 5};
    fixture_reopen(
        (struct engine_config){.gpu_memory = UINT64_C(6) << 30, .limits = limits_default()});
    fixture_create("t", ROWS, DIM, (struct table_options){.placement = given(_i)});
    float *values = fixture_alloc(3, DIM * sizeof *values);
    for (int i = 0; i < 3; i++)
        values[(i + 1) * DIM - 1] = (float)(3 - i);
    fixture_set("t", ids, 3, values, DIM);
    struct topk_args args = {.table = {"t"}, .k = 4, .query_ids = vector_of(DTYPE_INT64, ids, 1)};
    expect_ids(args, (int64_t[]){ROWS - 1, 1 << 20, 5, 0});
    args.candidates.ids = vector_of(DTYPE_INT64, (int64_t[]){2999, ROWS - 1, 0, 1 << 20}, 4);
    expect_ids(args, (int64_t[]){ROWS - 1, 1 << 20, 0, 2999});
}
END_TEST

SUITE_WITH(topk_large, .skip_reason = why_not)
{
    topk_add_fixtures(tests);
    tcase_add_loop_test(tests, rows_past_4_gib_are_found, PLACEMENT_RESIDENT, PLACEMENT_CACHED + 1);
}
