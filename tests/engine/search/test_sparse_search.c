/* Searches of a sparse table that shrinks. */
#include "tests/support/engine/topk_spy.h"

enum {
    DIM = 16,
    ROWS = 12000,
};

static struct topk_model opened(int cached)
{
    struct topk_model model = {
        .dim = DIM, .rows = ROWS, .kind = TOPK_SPARSE | (cached ? TOPK_CACHED : 0), .seed = 5};
    spy_open_engine(SPY_TIGHT_BUDGET);
    topk_model_open(&model, NULL);
    return model;
}

static struct topk_args filtered_args(struct topk_model *model, uint64_t queries)
{
    return (struct topk_args){
        .table = {"t"},
        .k = 20,
        .queries = matrix_of(DTYPE_FLOAT32, topk_model_draw(model, queries), queries, DIM),
        .filter.none = 1};
}

/* All but one row in ten. */
static struct request *delete_most(struct topk_model *model)
{
    uint64_t *rows = fixture_alloc(ROWS, sizeof *rows);
    uint64_t count = 0;
    for (uint64_t row = 0; row < ROWS; row++)
        if (mix_u64(row) % 10 != 0)
            rows[count++] = row;
    return topk_model_delete(model, rows, count);
}

START_TEST(rows_keep_their_ids_and_tags_and_new_ones_inherit_none)
{
    struct topk_model model = opened(_i);
    const uint64_t full = fixture_table("t").host_bytes;
    topk_model_apply(&model, delete_most(&model));
    ck_assert_uint_lt(fixture_table("t").host_bytes, full / 5);
    topk_model_search(&model, MEMORY_HOST, filtered_args(&model, 4));

    int64_t ids[60]; /* They fit in the room that it has kept, where moved rows have been. */
    const uint64_t count = sizeof ids / sizeof *ids;
    for (uint64_t i = 0; i < count; i++)
        ids[i] = -7 - (int64_t)i;
    fixture_set("t", ids, count, topk_model_draw(&model, count), DIM);
    struct topk_args args = filtered_args(&model, 1);
    args.k = ROWS;
    args.filter.none = UINT64_MAX;
    struct request *untagged = topk_request_in(MEMORY_HOST, args);
    FIXTURE_OK(untagged);
    uint64_t found = 0;
    for (int64_t place = 0; place < topk_count_at(untagged->result.topk, 0); place++)
        found += (uint64_t)(ids[0] - topk_id_at(untagged->result.topk, (uint64_t)place)) < count;
    ck_assert_uint_eq(found, count);
}
END_TEST

START_TEST(a_search_keeps_its_version_while_the_table_shrinks)
{
    struct topk_model model = opened(_i);
    const uint64_t full = fixture_table("t").host_bytes;
    const struct topk_model pinned = topk_model_copy(&model);
    const struct topk_args args = filtered_args(&model, 24);
    struct request *search = topk_request_in(MEMORY_HOST, args);
    struct request *deletion = delete_most(&model);
    spy_limit_groups(1);
    spy_hold();
    fixture_submit(search);
    ck_assert(spy_await_job(search));
    fixture_submit(deletion);
    ck_assert(spy_await_writer(deletion));
    do {
        spy_await_writer(deletion);
        spy_pass_job();
    } while (spy_await_job(search));
    spy_release();
    spy_await(search);
    topk_model_check(&pinned, &args, &search->result.topk);
    ASSERT_OK(fixture_await(deletion), &deletion->status);
    ck_assert_uint_lt(fixture_table("t").host_bytes, full / 5);
    model.version = deletion->result.write.version;
    topk_model_search(&model, MEMORY_HOST, filtered_args(&model, 4));
}
END_TEST

/* The deletion is a small write to a small table. */
START_TEST(other_tables_are_written_while_a_shrinking_waits_for_a_search)
{
    struct topk_model model = opened(_i);
    struct request *search = topk_request_in(MEMORY_HOST, filtered_args(&model, 1));
    struct request *deletion = delete_most(&model);
    fixture_create("other", 1, DIM, (struct table_options){0});
    spy_hold();
    fixture_submit(search);
    ck_assert(spy_await_job(search));
    fixture_submit(deletion);
    ck_assert(spy_await_writer(deletion));
    fixture_set("other", (int64_t[]){0}, 1, topk_model_draw(&model, 1), DIM);
    ck_assert(!fixture_place(search) && !fixture_place(deletion));
    spy_release();
    spy_await(search);
    ASSERT_OK(fixture_await(deletion), &deletion->status);
}
END_TEST

SUITE(sparse_search)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    tcase_add_loop_test(tests, rows_keep_their_ids_and_tags_and_new_ones_inherit_none, 0, 2);
    tcase_add_loop_test(tests, a_search_keeps_its_version_while_the_table_shrinks, 0, 2);
    tcase_add_loop_test(tests, other_tables_are_written_while_a_shrinking_waits_for_a_search, 0, 2);
}
