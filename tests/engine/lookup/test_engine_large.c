/* Large fetches, and rows past 2^32 bytes. A table that size takes seconds to make, so the CPU has
 * it resident, the CPU that poses as a GPU has it cached, and only a GPU has it both ways. */
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "tests/support/engine/model.h"

#define TABLE_BYTES (UINT64_C(1) << 32)

enum {
    DIM = 256,
};

static void check_both_sides(struct table_options options)
{
    const int64_t edge = TABLE_BYTES / (DIM * sizeof(float));
    struct engine_config config = fixture_config();
    config.gpu_memory = TABLE_BYTES + TABLE_BYTES / 2;
    fixture_reopen(config);
    struct model *model =
        model_create((struct model){"huge", (uint64_t)edge + 9, DIM, .options = options});
    model_update(model, INTEGERS(0, 8, edge - 1, edge, edge + 8), UPDATE_SET);
    model_lookup_ids(model, INTEGERS(edge + 8, 8, edge, 0, edge - 1, edge + 1));
    model_update(model, model_ids(model, (uint64_t)edge - 9, 18), UPDATE_ADD);
    model_lookup_ids(model, model_ids(model, (uint64_t)edge - 20, 29));
    model_lookup_ids(model, model_ids(model, 0, 9));
}

START_TEST(rows_past_4_gibibytes)
{
    const bool cached = !suite_backend()->shares_host_memory;
    if (cached)
        check_both_sides((struct table_options){.cache_rows = given(8)});
    if (!cached || strcmp(suite_backend_name(), "cuda") == 0)
        check_both_sides((struct table_options){.placement = given(PLACEMENT_RESIDENT)});
}
END_TEST

/* The misses' rows take several rounds, which share one staging area. */
START_TEST(a_fetch_larger_than_its_staging)
{
    const uint64_t rows = 10000;
    struct model *model =
        model_filled((struct model){"wide", rows, 4096, .options = model_placed(rows)});
    model_lookup_ids(model, model_ids(model, 0, rows));
    ck_assert_uint_eq(fixture_count("wide", COUNTER_FETCHED), rows);
    ck_assert_uint_eq(fixture_count("wide", COUNTER_CONFLICTS), 0);
}
END_TEST

static const char *skip_reason(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    const bool slowed = true;
#else
    const bool slowed = suite_is_small();
#endif
    struct status status;
    if (slowed)
        return "a table of 4 GiB is too slow under a sanitizer";
    return host_memory_check(2 * TABLE_BYTES, &status) == STATUS_OK ? NULL
                                                                    : "it needs 8 GiB of memory";
}

SUITE_WITH(engine_large, .skip_reason = skip_reason)
{
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_test(tests, a_fetch_larger_than_its_staging);
    tcase_add_test(tests, rows_past_4_gibibytes);
}
