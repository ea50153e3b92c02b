/* The device's copies of attributes and ids: they follow every change, and yield their memory. */
#include <stdio.h>
#include <string.h>

#include "tests/support/engine/json_request.h"
#include "tests/support/engine/topk_model.h"

enum {
    DIM = 64,
    IDS = 6000,
    K = 40,
    ABSENT = -1,
};

/* Id i has n = numbers[i] and ns = {n, IDS + i}, which no other row has. */
static struct {
    bool exists[IDS];
    int numbers[IDS];
} model;

static void open_table(bool cached)
{
    memset(&model, 0, sizeof model);
    FIXTURE_OK(json_request_of(REQUEST_CREATE,
                               json_pack("{ss si ss ss ss s{ss ss}}", "table", "t", "dim", DIM,
                                         "keys", "sparse", "placement",
                                         cached ? "cached" : "resident", "search_copy", "none",
                                         "attributes", "n", "int", "ns", "int_set")));
}

/* Later rows get lower ids, so ties by row would come out wrong. */
static void write_rows(int first, int end, int step, int salt)
{
    int64_t *added = fixture_alloc(IDS, sizeof *added);
    uint64_t count = 0;
    json_t *ids = json_array();
    json_t *numbers = json_array();
    json_t *sets = json_array();
    for (int id = end - 1; id >= first; id -= step) {
        const int number = model.numbers[id] =
            (int)(mix_u64((uint64_t)id + (uint64_t)salt * IDS) % 8) - 1;
        if (!model.exists[id])
            added[count++] = id;
        model.exists[id] = true;
        json_array_append_new(ids, json_integer(id));
        json_array_append_new(numbers, number == ABSENT ? json_null() : json_integer(number));
        json_array_append_new(sets, json_pack("[ii]", number, IDS + id));
    }
    if (count > 0)
        fixture_set("t", added, count, fixture_alloc(count * DIM, sizeof(float)), DIM);
    FIXTURE_OK(
        json_request_of(REQUEST_UPDATE, json_pack("{ss so s{so so}}", "table", "t", "ids", ids,
                                                  "attributes", "n", numbers, "ns", sets)));
}

static void delete_rows(int first, int end)
{
    json_t *ids = json_array();
    for (int id = first; id < end; id++) {
        json_array_append_new(ids, json_integer(id));
        model.exists[id] = false;
    }
    FIXTURE_OK(json_request_of(REQUEST_DELETE, json_pack("{ss so}", "table", "t", "ids", ids)));
}

/* All scores tie, so the answer is the lowest ids that pass. */
static void expect(json_t *condition, int number)
{
    json_t *zeros = json_array();
    for (int i = 0; i < DIM; i++)
        json_array_append_new(zeros, json_integer(0));
    struct request *search =
        json_request_of(REQUEST_TOPK, json_pack("{ss si so so}", "table", "t", "k", K, "queries",
                                                zeros, "where", condition));
    FIXTURE_OK(search);
    uint64_t place = 0;
    for (int id = 0; id < IDS && place < K; id++)
        if (model.exists[id] && model.numbers[id] == number)
            ck_assert_int_eq(topk_id_at(search->result.topk, place++), id);
    ck_assert_int_eq(topk_count_at(search->result.topk, 0), place);
}

static void check(void)
{
    expect(json_pack("{si}", "n", 0), 0);
    expect(json_pack("{s{sb}}", "n", "$exists", false), ABSENT);
    expect(json_pack("{si}", "ns", 3), 3);
}

START_TEST(searches_see_every_kind_of_change)
{
    open_table(_i);
    write_rows(IDS - 101, IDS, 1, 0);
    check();
    write_rows(IDS - 300, IDS, 3, 1); /* a few rows, and some new */
    check();
    write_rows(0, IDS, 1, 2); /* more than the list of stale rows holds; the table grows */
    check();
    for (int salt = 3; salt < 6; salt++) {
        write_rows(salt, 200 + salt, 2, salt);
        delete_rows(10 * salt, 10 * salt + 15);
        check();
    }
    const uint64_t before = fixture_table("t").host_bytes;
    delete_rows(500, IDS); /* the lowest ids move to the first rows */
    ck_assert_uint_lt(fixture_table("t").host_bytes, before);
    check();
    write_rows(0, 700, 1, 6);
    check();
}
END_TEST

/* Fills the budget with resident tables. */
static void fill_budget(void)
{
    for (uint64_t rows = 1 << 20, number = 0; rows > 0; number++) {
        char name[32];
        snprintf(name, sizeof name, "filler%d", (int)number);
        struct request *create = json_request_of(
            REQUEST_CREATE, json_pack("{ss si sI ss}", "table", name, "dim", DIM, "rows",
                                      (json_int_t)rows, "placement", "resident"));
        if (fixture_run(create) != STATUS_OK)
            rows /= 2;
    }
}

START_TEST(the_copies_are_charged_and_give_way_to_tables)
{
    fixture_reopen((struct engine_config){.gpu_memory = 32 << 20, .limits = limits_default()});
    const uint64_t empty = fixture_stats().gpu_bytes;
    open_table(false);
    write_rows(0, IDS, 1, 0);
    const uint64_t unsearched = fixture_stats().gpu_bytes;
    check();
    if (suite_backend()->shares_host_memory)
        ck_assert_uint_eq(fixture_stats().gpu_bytes, unsearched);
    else
        ck_assert_uint_ge(fixture_stats().gpu_bytes, unsearched + (uint64_t)IDS * (8 + 9 + 4));
    if (_i) {
        fixture_drop("t");
        ck_assert_uint_eq(fixture_stats().gpu_bytes, empty);
        return;
    }
    fill_budget();
    const struct engine_stats full = fixture_stats();
    uint64_t in_tables = 0;
    for (size_t i = 0; i < full.table_count; i++)
        in_tables += full.tables[i].gpu_bytes;
    ck_assert_uint_eq(full.gpu_bytes, empty + in_tables);
    check();
    write_rows(0, 200, 2, 1);
    check();
    ck_assert_uint_eq(fixture_stats().gpu_bytes, full.gpu_bytes);
}
END_TEST

SUITE(topk_mirror)
{
    topk_add_fixtures(tests);
    json_request_add_fixture(tests);
    tcase_add_loop_test(tests, searches_see_every_kind_of_change, 0, 2);
    tcase_add_loop_test(tests, the_copies_are_charged_and_give_way_to_tables, 0, 2);
}
