/* The load generator's verifier must pass each right reply, and no wrong one. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/cli/load_spy.h"

enum {
    ROWS = 50,
    DIM = 20,
    K = 3
};

static struct verifier verifier;
static struct load_table *table;

static void open_plan(struct load_plan plan)
{
    plan.rows = ROWS;
    plan.dim = DIM;
    plan.k = K;
    plan.verify = true;
    verify_close(&verifier);
    spy_open(plan);
    table = spy.load->tables;
    ck_assert(verify_open(&verifier, spy.load, &spy.result));
}

static void teardown(void)
{
    verify_close(&verifier);
    spy_close();
}

/* Since the last call, there was a fault with these words; or none, for NULL. */
static void expect_fault(const char *words)
{
    ck_assert_msg(words ? spy.result.wrong && strstr(spy.result.first_wrong, words)
                        : !spy.result.wrong,
                  "expected %s, but got \"%s\"", words ? words : "none", spy.result.first_wrong);
    spy.result.wrong = 0;
    spy.result.first_wrong[0] = '\0';
}

static void check_edition(int64_t id, uint8_t edition, uint64_t version, bool right)
{
    float row[DIM];
    truth_read(&table->truth, id, edition, row);
    verify_row(&verifier, table, &id, 1, version, row);
    expect_fault(right ? NULL : "column");
}

START_TEST(one_wrong_bit_is_caught_in_each_type)
{
    open_plan((struct load_plan){.dtype = (const char *[]){"float32", "float16", "bfloat16"}[_i]});
    float row[DIM];
    _Alignas(float) uint8_t given[sizeof row];
    truth_read(&table->truth, 7, 0, row);
    load_narrow(row, DIM, spy.load->dtype, given);
    verify_row(&verifier, table, &(int64_t){7}, 1, 0, given);
    expect_fault(NULL);
    verify_row(&verifier, table, &(int64_t){8}, 1, 0, given);
    expect_fault("of id 8 is");
    given[spy.load->row_bytes / DIM * 19] ^= 1;
    verify_row(&verifier, table, &(int64_t){7}, 1, 0, given);
    expect_fault("column 19 of id 7 is");
    ck_assert_uint_eq(spy.result.checked, 3);
}
END_TEST

START_TEST(a_bag_is_the_sum_of_all_its_rows)
{
    open_plan((struct load_plan){.bag = 2, .options.row_type = _i ? "int8" : "float32"});
    float sum[DIM];
    float row[DIM];
    truth_read(&table->truth, 4, 0, sum);
    verify_row(&verifier, table, (int64_t[]){4, 9}, 2, 0, sum);
    expect_fault("the bag that starts with id 4");
    truth_read(&table->truth, 9, 0, row);
    for (int i = 0; i < DIM; i++)
        sum[i] += row[i];
    verify_row(&verifier, table, (int64_t[]){4, 9}, 2, 0, sum);
    expect_fault(NULL);
    sum[3] = _i ? sum[3] + 0.007F : NAN; /* That is one step of an int8 code. */
    verify_row(&verifier, table, (int64_t[]){4, 9}, 2, 0, sum);
    expect_fault("column 3");
}
END_TEST

START_TEST(a_stale_or_torn_row_is_caught)
{
    open_plan((struct load_plan){.mix = {1, 0, 1, 0}, .dtype = "float32"});
    const int64_t id = 5;
    check_edition(id, 1, 10, false);
    ck_assert_uint_eq(truth_begin_write(&table->truth, id), 1);
    check_edition(id, 0, 10, true);
    check_edition(id, 1, 11, true);

    float torn[2 * DIM];
    truth_read(&table->truth, id, 0, torn);
    truth_read(&table->truth, id, 1, torn + DIM);
    memcpy(torn, torn + DIM, sizeof torn / 4);
    verify_row(&verifier, table, &id, 1, 11, torn);
    expect_fault("of id 5");

    truth_end_write(&table->truth, &id, 1, 11);
    check_edition(id, 0, 10, true);
    check_edition(id, 0, 11, false);
    check_edition(id, 1, 11, true);
    verify_version(&verifier, 11, table->truth.version);
    expect_fault(NULL);
    verify_version(&verifier, 10, table->truth.version);
    expect_fault("version 11 was confirmed");
}
END_TEST

struct found {
    int64_t ids[K + 1];
    float scores[K + 1];
};

static struct found search(const float *query)
{
    struct found found = {.scores = {-INFINITY, -INFINITY, -INFINITY, -INFINITY}};
    for (int64_t id = 0; id < ROWS; id++) {
        float row[DIM];
        float score = 0;
        truth_read(&table->truth, id, 0, row);
        for (int i = 0; i < DIM; i++)
            score += query[i] * row[i];
        for (int place = K; place >= 0 && score > found.scores[place]; place--) {
            if (place < K) {
                found.ids[place + 1] = found.ids[place];
                found.scores[place + 1] = found.scores[place];
            }
            found.ids[place] = id;
            found.scores[place] = score;
        }
    }
    return found;
}

START_TEST(each_fault_of_a_search_is_caught)
{
    static const struct {
        int ranks[K];
        int32_t count;
        const char *fault;
    } cases[] = {{{0, 1, 2}, K, NULL},
                 {{1, 0, 2}, K, "out of order"},
                 {{0, 1, 3}, K, "missed id"},
                 {{0, 1, 1}, K, "an id twice"},
                 {{0, 1, 2}, K - 1, "for 3 rows found 2"}};
    open_plan((struct load_plan){.mix = {0, 0, 0, 1}});
    float query[DIM];
    for (int i = 0; i < DIM; i++)
        query[i] = sinf((float)i);
    struct found best = search(query);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct found given;
        for (int place = 0; place < K; place++) {
            given.ids[place] = best.ids[cases[i].ranks[place]];
            given.scores[place] = best.scores[cases[i].ranks[place]];
        }
        verify_search(&verifier, query, given.ids, given.scores, cases[i].count, 0);
        expect_fault(cases[i].fault);
    }
    best.scores[0] += 0.001F;
    verify_search(&verifier, query, best.ids, best.scores, K, 0);
    expect_fault("the score of id");
    best.ids[0] = ROWS;
    verify_search(&verifier, query, best.ids, best.scores, K, 0);
    expect_fault("id 50, which has no row");
}
END_TEST

START_TEST(a_copy_holds_for_its_rows_and_its_version)
{
    static const float rows[2 * DIM] = {[DIM] = 1};
    open_plan((struct load_plan){.table = "items", .dtype = "float32"});
    table->truth.copied_ids = (int64_t[]){3, 8};
    table->truth.copied_rows = rows;
    table->truth.copied_count = 2;
    table->truth.version = 6;
    verify_row(&verifier, table, &(int64_t){8}, 1, 6, rows);
    expect_fault("table \"items\": column 0 of id 8 is 0, not 1");
    verify_row(&verifier, table, &(int64_t){3}, 1, 6, rows);
    verify_row(&verifier, table, &(int64_t){8}, 1, 7, rows);
    verify_row(&verifier, table, &(int64_t){4}, 1, 6, rows);
    expect_fault(NULL);
    ck_assert(spy.result.checked == 2 && spy.result.unchecked == 2);
}
END_TEST

SUITE(load_verify)
{
    tcase_add_checked_fixture(tests, NULL, teardown);
    tcase_add_loop_test(tests, one_wrong_bit_is_caught_in_each_type, 0, 3);
    tcase_add_loop_test(tests, a_bag_is_the_sum_of_all_its_rows, 0, 2);
    tcase_add_test(tests, a_stale_or_torn_row_is_caught);
    tcase_add_test(tests, each_fault_of_a_search_is_caught);
    tcase_add_test(tests, a_copy_holds_for_its_rows_and_its_version);
}
