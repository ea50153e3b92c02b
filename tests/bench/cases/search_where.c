/* Search with conditions, boosts, groups and queries of several vectors, in a shop's table. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/bench/cases/search_clients.h"
#include "tests/bench/cases/search_rows.h"
#include "tests/bench/floors.h"

enum {
    PIECE_ROWS = 16384,
    MOST_TESTS = 7,
    MOST_CATEGORIES = 25,
    FEED_VECTORS = 12,
    FEED_CLIENTS = 256,
};

static const char *const *const names = search_rows_attribute_names;
static struct search_rows shop;

static enum status_code load_shop(struct bench *bench, uint64_t rows, bool clustered)
{
    TRY(bench_engine_open(bench, 0, &search_engine));
    shop = (struct search_rows){
        .search = search_describe(bench, "shop", bench->gpu || bench->small ? rows : 1000000, DIM,
                                  ROW_FLOAT16),
        .clustered = clustered,
        .has_attributes = true};
    TRY(bench_alloc(bench, MEMORY_HOST, shop.search.table.rows * sizeof(float),
                    &shop.search.probe_scores));
    return search_rows_load(bench, &shop);
}

/* Tests that must all hold. The first names some categories, and the others are bounds. */
struct conjunction {
    struct condition_test tests[MOST_TESTS];
    struct operand categories[MOST_CATEGORIES];
    struct operand bounds[MOST_TESTS];
    int attributes[MOST_TESTS];
};

struct bound {
    int attribute;
    enum comparison comparison; /* AT_LEAST or BELOW */
    double value;
};

struct shop_search {
    struct search_run run;
    uint32_t first; /* of its queries, among all that a case draws */
    uint32_t queries;
    uint32_t vectors; /* of each */
    struct conjunction *conjunctions;
    uint32_t test_count;
};

/* Given the search's `first`, `queries` and `vectors`. */
static enum status_code open_search(struct bench *bench, uint32_t k, struct shop_search *search)
{
    const uint32_t queries = search->queries;
    const uint32_t vectors = search->vectors;
    TRY(search_rows_open_run(bench, &shop, (uint64_t)search->first * vectors, queries * vectors, k,
                             &search->run));
    int64_t *offsets;
    TRY(bench_alloc(bench, MEMORY_HOST, (queries + 1) * sizeof *offsets, &offsets));
    for (uint32_t i = 0; i <= queries; i++)
        offsets[i] = (int64_t)i * vectors;
    if (vectors > 1)
        search->run.request.args.topk.query_offsets = (struct tensor){
            .dtype = DTYPE_INT64, .rank = 1, .shape = {queries + 1}, .data = offsets};
    search->run.queries = queries;
    return STATUS_OK;
}

static void set_test(struct conjunction *all, uint32_t nth, uint32_t count, int attribute,
                     struct condition_test test)
{
    const uint32_t at = count - 1 - nth;
    test.attribute = (struct slice){names[attribute], names[attribute] + strlen(names[attribute])};
    test.next = (struct where_jumps){.if_true = WHERE_FIRST_TEST + at - 1, .if_false = WHERE_FAIL};
    all->tests[at] = test;
    all->attributes[at] = attribute;
}

/* Each query gets categories of its own. */
static enum status_code add_conditions(struct bench *bench, struct shop_search *search,
                                       uint32_t categories, const struct bound *bounds,
                                       uint32_t bound_count)
{
    struct condition *conditions;
    const uint32_t count = search->test_count = 1 + bound_count;
    TRY(bench_alloc(bench, MEMORY_HOST, search->queries * sizeof *conditions, &conditions));
    TRY(bench_alloc(bench, MEMORY_HOST, search->queries * sizeof *search->conjunctions,
                    &search->conjunctions));
    for (uint32_t query = 0; query < search->queries; query++) {
        struct conjunction *all = &search->conjunctions[query];
        const uint32_t number = search->first + query;
        for (uint32_t i = 0; i < categories; i++)
            all->categories[i] =
                (struct operand){.integer = (number * 41 + i * (number % 2 ? 3 : 7)) % 100};
        set_test(all, 0, count, CATEGORY,
                 (struct condition_test){.operands = all->categories, .operand_count = categories});
        for (uint32_t i = 0; i < bound_count; i++) {
            all->bounds[i] = (struct operand){.kind = OPERAND_REAL, .real = bounds[i].value};
            set_test(all, 1 + i, count, bounds[i].attribute,
                     (struct condition_test){.comparison = bounds[i].comparison,
                                             .operands = &all->bounds[i],
                                             .operand_count = 1});
        }
        conditions[query] = (struct condition){all->tests, count, WHERE_FIRST_TEST + count - 1};
    }
    search->run.request.args.topk.where =
        (struct where_args){conditions, search->queries, true, (uint64_t)search->queries * count};
    return STATUS_OK;
}

static bool passes(const struct shop_search *search, uint32_t query, uint64_t row)
{
    bool all = true;
    for (uint32_t i = 0; all && i < search->test_count; i++) {
        const struct condition_test *test = &search->conjunctions[query].tests[i];
        const double value = search_rows_attribute(search->conjunctions[query].attributes[i], row);
        all = test->comparison != COMPARISON_IN &&
              (value < test->operands->real) == (test->comparison == COMPARISON_BELOW);
        for (uint32_t j = 0; test->comparison == COMPARISON_IN && j < test->operand_count; j++)
            all |= value == (double)test->operands[j].integer;
    }
    return all;
}

/* The last query's, or NaN for a row that fails its condition. */
static void score_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct shop_search *search = context;
    const float *vectors =
        search->run.vectors + (size_t)(search->queries - 1) * search->vectors * DIM;
    for (uint64_t row = begin; row < end; row++) {
        float values[DIM];
        double best = NAN;
        const uint32_t count = passes(search, search->queries - 1, row) ? search->vectors : 0;
        if (count > 0)
            search_rows_draw(&shop, row, values);
        for (size_t vector = 0; vector < count; vector++) {
            double sum = 0;
            for (size_t i = 0; i < DIM; i++)
                sum += (double)vectors[vector * DIM + i] * values[i];
            best = fmax(best, sum);
        }
        shop.search.probe_scores[row] = (float)(best + search->run.request.args.topk.boost.weight *
                                                           search_rows_attribute(RATING, row));
    }
}

/* The last query's rows have their scores, and no other row could have taken a place. */
static enum status_code check(struct bench *bench, const struct shop_search *search)
{
    const struct topk_args *args = &search->run.request.args.topk;
    const struct topk_result *result = &search->run.request.result.topk;
    const uint64_t query = search->queries - 1;
    const double tolerance = shop.clustered ? 0x1p-18 : DIM * 0x1p-20;
    const int64_t *ids;
    const float *scores;
    const int32_t *counts;
    TRY(bench_download(bench, result->ids.data, tensor_bytes(&result->ids), &ids));
    TRY(bench_download(bench, result->scores.data, tensor_bytes(&result->scores), &scores));
    TRY(bench_download(bench, result->counts.data, tensor_bytes(&result->counts), &counts));
    workers_run(bench->backend->workers, shop.search.table.rows, PIECE_ROWS, score_rows,
                (void *)search);
    double cuts[1000];
    int64_t taken[1000] = {0};
    for (size_t brand = 0; brand < 1000; brand++)
        cuts[brand] = counts[query] == args->k ? scores[(query + 1) * args->k - 1] : -INFINITY;
    for (uint64_t i = query * args->k; i < query * args->k + counts[query]; i++) {
        const size_t brand = (size_t)search_rows_attribute(BRAND, (uint64_t)ids[i]);
        if ((uint64_t)ids[i] >= shop.search.table.rows ||
            !(fabsf(shop.search.probe_scores[ids[i]] - scores[i]) <= tolerance) ||
            (args->group.attribute && taken[brand] == args->group.limit))
            return bench_fail(bench, "row %" PRId64 " is wrong, or its score", ids[i]);
        shop.search.probe_scores[ids[i]] = NAN;
        if (++taken[brand] == args->group.limit)
            cuts[brand] = scores[i];
    }
    for (uint64_t row = 0; row < shop.search.table.rows; row++)
        if (shop.search.probe_scores[row] >
            cuts[(size_t)search_rows_attribute(BRAND, row)] + tolerance)
            return bench_fail(bench, "row %" PRIu64 " is missing", row);
    return STATUS_OK;
}

static enum status_code time_search(struct bench *bench, struct shop_search *search,
                                    const char *note, double *time)
{
    char name[NAME_BYTES];
    struct table_info info;
    TRY(search_rows_settle(bench, &shop, &search->run));
    TRY(search_rows_describe(bench, &shop, &info));
    snprintf(name, sizeof name, ", %s, copy %s", note, search_copy_names[info.search_copy]);
    TRY(search_run_time(bench, &search->run, name, time));
    return check(bench, search);
}

/* These targets are for a GPU. */
static void judge(struct bench *bench, typeof(bench_at_most) *target, const char *name,
                  double value, double bound, const char *unit)
{
    if (bench->gpu)
        target(bench, name, value, bound, unit);
    else
        bench_figure(bench, name, value, unit);
}

static enum status_code time_conditions(struct bench *bench, bool clustered)
{
    struct shop_search search = {.queries = 16, .vectors = 1};
    double read;
    double time;
    void *memory;
    TRY(load_shop(bench, 15500000, clustered));
    TRY(bench_alloc(bench, MEMORY_DEVICE, shop.search.table.rows * DIM * 2, &memory));
    bench->ops->clear(bench->stream, memory, shop.search.table.rows * DIM * 2);
    TRY(floor_time_read(bench, memory, shop.search.table.rows * DIM * 2, &read));
    TRY(open_search(bench, 2000, &search));
    TRY(time_search(bench, &search, "no condition", &time));
    TRY(add_conditions(bench, &search, 25, &(struct bound){PRICE, COMPARISON_BELOW, 440}, 1));
    TRY(time_search(bench, &search, "11% pass", &time));
    judge(bench, bench_at_most, "11% pass, over one read", time / read, 1, "x");
    const double peer = bench_python(bench, "PyTorch, 11% pass", "search.masked_topk",
                                     "{\"gpu\": %s, \"rows\": %" PRIu64
                                     ", \"dim\": %d, \"queries\": 16, \"k\": 2000}",
                                     bench->gpu ? "true" : "false", shop.search.table.rows, DIM);
    judge(bench, bench_at_least, "11% pass, speed over PyTorch's", peer / time, 4, "x");
    TRY(add_conditions(bench, &search, 1, &(struct bound){PRICE, COMPARISON_BELOW, 50}, 1));
    TRY(time_search(bench, &search, "0.05% pass", &time));
    judge(bench, bench_at_most, "0.05% pass, over one read", time / read, 0.3, "x");
    return STATUS_OK;
}

BENCH_CASE(where, .name = "search/where", .python = true,
           .summary = "15.5M x 128 float16 (1M on the CPU): 16 queries, k 2,000, whose conditions "
                      "pass 11% and 0.05%")
{
    return time_conditions(bench, true);
}

BENCH_CASE(where_normal, .name = "search/where-normal", .python = true,
           .summary = "the same with normal rows")
{
    return time_conditions(bench, false);
}

static enum status_code open_feed(struct bench *bench, uint32_t first, uint32_t queries,
                                  struct shop_search *search)
{
    static const struct bound bounds[] = {
        {PRICE, COMPARISON_AT_LEAST, 100}, {PRICE, COMPARISON_BELOW, 800},
        {BRAND, COMPARISON_AT_LEAST, 50},  {BRAND, COMPARISON_BELOW, 950},
        {RATING, COMPARISON_AT_LEAST, 1},  {RATING, COMPARISON_BELOW, 4.5}};
    *search = (struct shop_search){.first = first, .queries = queries, .vectors = FEED_VECTORS};
    TRY(open_search(bench, 1024, search));
    return add_conditions(bench, search, 25, bounds, MOST_TESTS - 1);
}

/* Vectors and results lie in host memory, as those of requests on a socket do. */
static enum status_code drive_feed(struct bench *bench, uint32_t count)
{
    struct search_client *clients;
    struct shop_search search;
    double rate;
    TRY(bench_alloc(bench, MEMORY_HOST, count * sizeof *clients, &clients));
    for (uint32_t i = 0; i < count; i++) {
        struct topk_args *args = &search.run.request.args.topk;
        TRY(open_feed(bench, i, 1, &search));
        args->queries.memory = MEMORY_HOST;
        args->queries.data = search.run.vectors;
        args->out = (struct out_range){0};
        clients[i] = (struct search_client){.run = search.run};
    }
    TRY(search_clients_drive(bench, clients, count, &rate));
    judge(bench, bench_at_least, "many clients", rate, 10000, "requests/s");
    search.run = clients[count - 1].run;
    return check(bench, &search);
}

static enum status_code time_feed(struct bench *bench)
{
    const uint32_t most = bench->gpu ? 64 : 8;
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : most); queries *= most) {
        struct shop_search search;
        double time;
        TRY(open_feed(bench, 0, queries, &search));
        TRY(time_search(bench, &search, "12 vectors", &time));
    }
    return drive_feed(bench, bench->gpu && !bench->small ? FEED_CLIENTS : most);
}

BENCH_CASE(feed_normal, .name = "search/feed-normal", .summary = "search/feed with normal rows")
{
    TRY(load_shop(bench, 10000000, false));
    return time_feed(bench);
}

static enum status_code load_feed(struct bench *bench)
{
    return load_shop(bench, 10000000, true);
}

BENCH_CASE(feed, .name = "search/feed", .setup = load_feed,
           .summary = "10M x 128 float16 (1M on the CPU): requests of 12 vectors and 7 "
                      "comparisons that pass 11%, k 1,024")
{
    return time_feed(bench);
}

BENCH_CASE(ranking, .name = "search/boost-group", .setup = load_feed,
           .summary = "the same table: a boost; a group with 1,000 values and a limit of 2")
{
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : 16); queries *= 16) {
        struct shop_search search = {.queries = queries, .vectors = 1};
        struct topk_args *args = &search.run.request.args.topk;
        double plain;
        double time;
        TRY(open_search(bench, K, &search));
        TRY(time_search(bench, &search, "plain", &plain));
        args->boost = (struct boost_args){names[RATING], 0.02};
        TRY(time_search(bench, &search, "boost", &time));
        search_at_most(bench, queries, "boost over plain", time / plain, 1.2);
        args->boost = (struct boost_args){0};
        args->group = (struct group_args){names[BRAND], 2};
        TRY(time_search(bench, &search, "group", &time));
        search_at_most(bench, queries, "group over plain", time / plain, 2);
    }
    return STATUS_OK;
}
