/* The GPU's budget: where tables go, how caches share what is left, and what the policies keep. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/engine/inspect.h"
#include "tests/support/engine/watch.h"

#define MIB (UINT64_C(1) << 20)

static const struct table_options automatic;

static void assert_within_budget(void)
{
    const struct engine_stats stats = fixture_stats();
    ck_assert_uint_le(stats.gpu_bytes, stats.gpu_budget);
    ck_assert_uint_le(watch_memory().device_bytes, stats.gpu_bytes);
    /* A smaller budget sets too little aside for an array that is there twice while it moves. */
    if (stats.gpu_budget >= 16 * MIB)
        ck_assert_uint_le(watch_memory().most_device_bytes, stats.gpu_budget);
}

/* A table of zeros, but for its first and last rows. */
static struct model *table_of(const char *name, uint64_t rows, uint32_t dim,
                              struct table_options options)
{
    struct model *model = model_create((struct model){name, rows, dim, .options = options});
    model_update(model, model_ids(model, 0, 100), UPDATE_SET);
    model_update(model, model_ids(model, rows - 100, 100), UPDATE_SET);
    return model;
}

/* Returns how many rows it fetched. */
static uint64_t read_range(const struct model *model, uint64_t first, uint64_t count)
{
    const uint64_t before = fixture_count(model->name, COUNTER_FETCHED);
    model_lookup_ids(model, model_ids(model, first, count));
    return fixture_count(model->name, COUNTER_FETCHED) - before;
}

static void read_ends(const struct model *model)
{
    read_range(model, 0, 150);
    read_range(model, model->size - 150, 150);
}

START_TEST(auto_is_resident_while_the_budget_allows)
{
    watch_open_within(32 * MIB);
    const uint64_t empty = fixture_stats().gpu_bytes;
    const struct model *first = table_of("first", 48 << 10, 64, automatic);
    const struct model *second = table_of("second", 48 << 10, 64, automatic);
    const struct model *small = table_of("small", 1000, 64, automatic);
    ck_assert_int_eq(fixture_table("first").placement, PLACEMENT_RESIDENT);
    ck_assert_int_eq(fixture_table("second").placement, PLACEMENT_CACHED);
    ck_assert_int_eq(fixture_table("small").placement, PLACEMENT_RESIDENT);
    ck_assert_uint_eq(fixture_table("first").gpu_bytes, 12 * MIB);
    ck_assert_uint_lt(fixture_table("second").gpu_bytes, MIB / 4);
    read_ends(first);
    read_ends(second);
    read_ends(small);
    assert_within_budget();

    fixture_drop("first");
    ck_assert_uint_eq(fixture_table("second").cache_rows, second->size);
    ck_assert_uint_eq(read_range(second, 0, 150), 0);
    fixture_drop("second");
    fixture_drop("small");
    ck_assert_uint_eq(fixture_stats().gpu_bytes, empty);
}
END_TEST

START_TEST(a_table_that_cannot_fit_says_what_it_needs)
{
    watch_open_within(16 * MIB);
    const struct model *serving = table_of("serving", 100000, 16, MODEL_SHARED);
    read_ends(serving);
    const struct table_info before = fixture_table("serving");
    struct request request = {
        .kind = REQUEST_CREATE,
        .args.create = {"large", 64, given(1 << 16), .options = model_placed(_i ? 1 << 16 : 0)}};
    fixture_refused(&request, STATUS_OUT_OF_MEMORY, "of the budget of 16777216");
    const uint64_t needed = strtoull(strstr(request.status.message, "needs ") + 6, NULL, 10);
    ck_assert(needed >= 16 * MIB && needed < 18 * MIB);
    ck_assert_uint_eq(fixture_stats().table_count, 1);
    ck_assert_uint_eq(fixture_table("serving").cache_rows, before.cache_rows);
    ck_assert_uint_eq(read_range(serving, 0, 150), 0);
    assert_within_budget();
}
END_TEST

/* With rows padded to the widest, the narrow table alone would take 400 MB. */
START_TEST(narrow_rows_are_not_padded)
{
    watch_open_within(16 * MIB);
    const struct model *narrow = table_of("narrow", 100000, 2, MODEL_SHARED);
    const struct model *wide = table_of("wide", 400, 1024, MODEL_SHARED);
    ck_assert_uint_eq(fixture_table("narrow").cache_rows, narrow->size);
    ck_assert_uint_eq(fixture_table("wide").cache_rows, wide->size);
    read_ends(narrow);
    read_ends(wide);
    assert_within_budget();
}
END_TEST

START_TEST(shared_lines_go_to_the_busy_table_and_private_ones_stay)
{
    watch_open_within(MIB);
    const struct model *own = table_of("own", 5000, 16, model_placed(128));
    const struct model *quiet = table_of("quiet", 30000, 16, MODEL_SHARED);
    const struct model *busy = table_of("busy", 30000, 16, MODEL_SHARED);
    const uint64_t lines = fixture_table("busy").cache_rows;
    ck_assert_uint_eq(fixture_table("quiet").cache_rows, lines);
    ck_assert_uint_eq(fixture_table("own").cache_rows, 128);
    ck_assert(read_range(own, 0, 128) == 128 && read_range(quiet, 0, 128) == 128);
    ck_assert_uint_eq(read_range(busy, 0, lines), lines);
    ck_assert_uint_eq(read_range(busy, 0, lines), 0);
    ck_assert(read_range(own, 0, 128) == 0 && read_range(quiet, 0, 128) == 128);
    assert_within_budget();
}
END_TEST

START_TEST(the_shared_cache_gives_way_and_takes_back)
{
    watch_open_within(40 * MIB);
    const struct model *cached = table_of("cached", 200000, 64, MODEL_SHARED);
    const uint64_t lines = fixture_table("cached").cache_rows;
    ck_assert_uint_gt(fixture_stats().gpu_bytes, 36 * MIB);
    read_ends(cached);
    read_ends(table_of("resident", 32 << 10, 64, model_placed(0)));
    struct status status;
    ASSERT_OK(engine_charge_gpu(fixture_engine(), 0, 6 * MIB, &status), &status);
    ck_assert_uint_lt(fixture_table("cached").cache_rows, lines / 2);
    ck_assert_int_eq(engine_charge_gpu(fixture_engine(), 0, 6 * MIB, &status),
                     STATUS_OUT_OF_MEMORY);
    read_ends(cached);
    assert_within_budget();
    engine_refund_gpu(fixture_engine(), 0, 6 * MIB);
    fixture_drop("resident");
    ck_assert_uint_eq(fixture_table("cached").cache_rows, lines);
    read_ends(cached);
    assert_within_budget();
}
END_TEST

START_TEST(a_small_buffer_that_comes_and_goes_resizes_the_cache_once)
{
    struct status status;
    watch_open_within(MIB);
    const struct model *model = table_of("cached", 30000, 16, MODEL_SHARED);
    ASSERT_OK(engine_charge_gpu(fixture_engine(), 0, MIB / 128, &status), &status);
    model_prefetch(model_args(model, model_ids(model, 0, 10)));
    engine_refund_gpu(fixture_engine(), 0, MIB / 128);
    ASSERT_OK(engine_charge_gpu(fixture_engine(), 0, MIB / 128, &status), &status);
    ck_assert_uint_eq(fixture_count("cached", COUNTER_LOCKED), 10);
}
END_TEST

START_TEST(bookkeeping_and_page_tables_are_small_and_charged)
{
    const uint64_t rows = 1 << 16;
    const uint64_t lines = 1024;
    watch_open(fixture_config());
    const uint64_t empty = fixture_stats().gpu_bytes;
    fixture_create("dense", rows, 64, model_placed(lines));
    const struct engine_stats dense = fixture_stats();
    ck_assert_uint_le(dense.gpu_bookkeeping_bytes, 5 * rows + 16 * lines);
    ck_assert_uint_eq(dense.gpu_bytes - empty - dense.gpu_bookkeeping_bytes - lines * 256,
                      suite_backend()->shares_host_memory ? 0 : rows * 256 / 512);
    ck_assert_uint_eq(fixture_table("dense").gpu_bytes, dense.gpu_bytes - empty);
    fixture_create("sparse", 0, 64, model_placed(lines));
    ck_assert_uint_le(fixture_stats().gpu_bookkeeping_bytes - dense.gpu_bookkeeping_bytes,
                      40 * lines);
}
END_TEST

enum {
    GROWTH = 3000,
    GROWN = 20 * GROWTH,
};

/* Adds rows until the model is full, or an update is refused. Returns how many it has then. */
static uint64_t grow(struct model *model, struct status *status)
{
    uint64_t rows = 0;
    while (rows < model->size && model_try_update(model, model_ids(model, rows, GROWTH), UPDATE_SET,
                                                  status) == STATUS_OK) {
        rows += GROWTH;
        read_range(model, 0, 50);
        read_range(model, rows - 50, 50);
        assert_within_budget();
        fixture_forget();
    }
    ck_assert_uint_eq(fixture_table(model->name).rows, rows);
    return rows;
}

START_TEST(a_sparse_table_that_outgrows_the_budget_becomes_cached)
{
    struct status status;
    watch_open_within(_i ? 24 * MIB : MIB);
    struct model *model = model_create((struct model){"keys", GROWN, _i ? 64 : 4, .sparse = true});
    ck_assert_int_eq(fixture_table("keys").placement, PLACEMENT_RESIDENT);
    model_update(model, model_ids(model, 0, 9), UPDATE_SET);
    const struct optional ticket =
        model_prefetch(model_args(model, model_ids(model, 0, 20))).ticket;
    ck_assert_msg(grow(model, &status) == model->size, "%s", status.message);
    ck_assert_int_eq(fixture_table("keys").placement, PLACEMENT_CACHED);
    model_redeem(ticket, model_args(model, model_ids(model, 0, 20)));
    read_range(model, model->size / 2, 5000);
    ck_assert(inspect_rows_in_pieces(fixture_engine(), "keys") ==
              (_i && suite_backend()->host_pieces));
}
END_TEST

START_TEST(only_a_large_cached_table_takes_host_pieces)
{
    watch_open_within(64 * MIB);
    struct model *large = model_create((struct model){"large", GROWN, 64, .options = MODEL_SHARED});
    model_create((struct model){"small", GROWN, 4, .options = MODEL_SHARED});
    model_create((struct model){"resident", GROWN, 64, .options = model_placed(0)});
    ck_assert(inspect_rows_in_pieces(fixture_engine(), "large") ==
              (suite_backend()->host_pieces != NULL));
    ck_assert(!inspect_rows_in_pieces(fixture_engine(), "small"));
    ck_assert(!inspect_rows_in_pieces(fixture_engine(), "resident"));
    model_update(large, model_ids(large, GROWN - 50, 50), UPDATE_SET);
    read_range(large, GROWN - 100, 100);
}
END_TEST

START_TEST(it_does_so_when_nothing_of_the_budget_is_left)
{
    struct status status;
    watch_open_within(24 * MIB);
    struct model *model = model_create((struct model){"keys", GROWN / 5, 64, .sparse = true});
    model_update(model, model_ids(model, 0, GROWTH), UPDATE_SET);
    const uint64_t rest = 24 * MIB - fixture_stats().gpu_bytes;
    ASSERT_OK(engine_charge_gpu(fixture_engine(), 0, rest, &status), &status);
    ck_assert_msg(grow(model, &status) == model->size, "%s", status.message);
    ck_assert_int_eq(fixture_table("keys").placement, PLACEMENT_CACHED);
    read_range(model, 0, model->size);
    engine_refund_gpu(fixture_engine(), 0, rest);
}
END_TEST

START_TEST(one_that_must_be_resident_is_refused_and_serves_on)
{
    struct status status = {0};
    watch_open_within(MIB);
    struct model *model =
        model_create((struct model){"keys", GROWN, 4, true, .options = model_placed(0)});
    const uint64_t rows = grow(model, &status);
    ck_assert(status.code == STATUS_OUT_OF_MEMORY && strstr(status.message, "needs "));
    ck_assert_uint_eq(model_lookup_ids(model, model_ids(model, 0, rows + 7)).missing[0], 7);
    model_delete(model, model_ids(model, 0, GROWTH));
    model_update(model, model_ids(model, rows, GROWTH), UPDATE_SET);
    read_range(model, 0, rows + GROWTH);
}
END_TEST

static const struct model *with_policy(enum policy policy)
{
    struct table_options options = model_placed(256);
    options.policy = given(policy);
    const struct model *model = table_of("items", 30000, 2, options);
    ck_assert_int_eq(fixture_table("items").policy, policy);
    return model;
}

static void scan(const struct model *model, uint64_t first, uint64_t count)
{
    for (uint64_t at = first; at < first + count; at += 32)
        read_range(model, at, 32);
}

/* The first 64 rows are read often, and then not at all while a scan passes. */
START_TEST(a_scan_flushes_lru_alone_and_old_favourites_fade_under_each_policy)
{
    const struct model *model = with_policy(_i);
    for (uint64_t round = 0; round < 12; round++) {
        ck_assert_uint_eq(read_range(model, 0, 64), round == 0 ? 64 : 0);
        scan(model, 1000 + 32 * round, 32);
    }
    scan(model, 2000, 512);
    ck_assert_uint_eq(read_range(model, 0, 64), _i == POLICY_LRU ? 64 : 0);
    scan(model, 3000, 8192);
    ck_assert_uint_eq(read_range(model, 0, 64), 64);
}
END_TEST

SUITE(engine_placement)
{
    watch_add_fixture(tests);
    tcase_add_test(tests, auto_is_resident_while_the_budget_allows);
    tcase_add_loop_test(tests, a_table_that_cannot_fit_says_what_it_needs, 0, 2);
    tcase_add_test(tests, narrow_rows_are_not_padded);
    tcase_add_test(tests, shared_lines_go_to_the_busy_table_and_private_ones_stay);
    tcase_add_test(tests, the_shared_cache_gives_way_and_takes_back);
    tcase_add_test(tests, a_small_buffer_that_comes_and_goes_resizes_the_cache_once);
    tcase_add_test(tests, bookkeeping_and_page_tables_are_small_and_charged);
    tcase_add_loop_test(tests, a_sparse_table_that_outgrows_the_budget_becomes_cached, 0, 2);
    tcase_add_test(tests, only_a_large_cached_table_takes_host_pieces);
    tcase_add_test(tests, it_does_so_when_nothing_of_the_budget_is_left);
    tcase_add_test(tests, one_that_must_be_resident_is_refused_and_serves_on);
    tcase_add_loop_test(tests, a_scan_flushes_lru_alone_and_old_favourites_fade_under_each_policy,
                        0, 3);
}
