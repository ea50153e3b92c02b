/* Search with conditions, boosts, groups and queries of several vectors, in a shop's table. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/bench/cases/search_rows.h"
#include "tests/bench/floors.h"

enum {
    WRITE_ROWS = 16384,
    MOST_TESTS = 7,
    MOST_CATEGORIES = 25,
    FEED_VECTORS = 12,
};

enum {
    CATEGORY,
    PRICE,
    BRAND,
    RATING,
    ATTRIBUTES
};

static const char *const names[ATTRIBUTES] = {"category", "price", "brand", "rating"};
static struct search_table shop;

/* Even over 100 categories, prices below 1,000, 1,000 brands, and ratings below 5. */
static double value_of(int attribute, uint64_t row)
{
    const uint64_t bits = mix_u64(mix_u64(row) + (uint64_t)attribute);
    const double fraction = (double)(bits >> 48) * 0x1p-16;
    return attribute == CATEGORY ? (double)(bits % 100)
           : attribute == BRAND  ? (double)(bits % 1000)
                                 : (float)(fraction * (attribute == PRICE ? 1000 : 5));
}

static enum status_code write_rows(struct bench *bench, uint64_t first, uint64_t count,
                                   float *values)
{
    static int64_t ids[WRITE_ROWS];
    static union {
        int64_t integer;
        double real;
    } columns[ATTRIBUTES][WRITE_ROWS];
    struct given_attribute given[ATTRIBUTES] = {0};
    for (uint64_t i = 0; i < count; i++) {
        ids[i] = (int64_t)(first + i);
        bench_table_row(&shop.table, first + i, values + i * DIM);
    }
    for (int a = 0; a < ATTRIBUTES; a++) {
        const bool real = a == PRICE || a == RATING;
        for (uint64_t i = 0; i < count; i++) {
            if (real)
                columns[a][i].real = value_of(a, first + i);
            else
                columns[a][i].integer = (int64_t)value_of(a, first + i);
        }
        snprintf(given[a].name, sizeof given[a].name, "%s", names[a]);
        given[a].count = count;
        given[a].numbers = (struct tensor){.dtype = real ? DTYPE_FLOAT64 : DTYPE_INT64,
                                           .rank = 1,
                                           .shape = {count},
                                           .data = columns[a]};
    }
    struct request write = {.kind = REQUEST_UPDATE};
    write.args.write = (struct write_args){
        .table.name = shop.table.name,
        .ids = {.dtype = DTYPE_INT64, .rank = 1, .shape = {count}, .data = ids},
        .values = {.dtype = DTYPE_FLOAT32, .rank = 2, .shape = {count, DIM}, .data = values},
        .attributes = {given, ATTRIBUTES}};
    return bench_engine_run(bench, &search_engine, &write);
}

static enum status_code load_shop(struct bench *bench)
{
    float *values;
    struct request create = {.kind = REQUEST_CREATE};
    struct request unused;
    TRY(bench_engine_open(bench, 0, &search_engine));
    shop = search_describe(bench, "shop", bench->gpu || bench->small ? 15500000 : 1000000, DIM,
                           ROW_FLOAT16);
    TRY(bench_table_write(bench, &shop.table, &unused)); /* so that its rows can be computed */
    TRY(bench_alloc(bench, MEMORY_HOST, shop.table.rows * sizeof(float), &shop.probe_scores));
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof(float) * WRITE_ROWS * DIM, &values));
    create.args.create =
        (struct create_args){.table = shop.table.name,
                             .dim = DIM,
                             .rows = {true, shop.table.rows},
                             .options.row_type = {true, ROW_FLOAT16},
                             .attributes = "category:int,price:float,brand:int,rating:float"};
    TRY(bench_engine_run(bench, &search_engine, &create));
    for (uint64_t first = 0; first < shop.table.rows; first += WRITE_ROWS)
        TRY(write_rows(bench, first, min_u64(WRITE_ROWS, shop.table.rows - first), values));
    return STATUS_OK;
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
    uint32_t queries;
    uint32_t vectors; /* of each */
    struct conjunction *conjunctions;
    uint32_t test_count;
};

static enum status_code open_search(struct bench *bench, uint32_t queries, uint32_t vectors,
                                    uint32_t k, struct shop_search *search)
{
    *search = (struct shop_search){.queries = queries, .vectors = vectors};
    TRY(search_run_open(bench, &shop, queries * vectors, k, NULL, &search->run));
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
        for (uint32_t i = 0; i < categories; i++)
            all->categories[i] =
                (struct operand){.integer = (query * 41 + i * (query % 2 ? 3 : 7)) % 100};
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
        const double value = value_of(search->conjunctions[query].attributes[i], row);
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
            bench_table_row(&shop.table, row, values);
        for (size_t vector = 0; vector < count; vector++) {
            double sum = 0;
            for (size_t i = 0; i < DIM; i++)
                sum += (double)vectors[vector * DIM + i] * values[i];
            best = fmax(best, sum);
        }
        shop.probe_scores[row] =
            (float)(best + search->run.request.args.topk.boost.weight * value_of(RATING, row));
    }
}

/* The last query's rows have their scores, and no other row could have taken a place. */
static enum status_code check(struct bench *bench, const struct shop_search *search)
{
    const struct topk_args *args = &search->run.request.args.topk;
    const struct topk_result *result = &search->run.request.result.topk;
    const uint64_t query = search->queries - 1;
    const double tolerance = DIM * 0x1p-20;
    const int64_t *ids;
    const float *scores;
    const int32_t *counts;
    TRY(bench_download(bench, result->ids.data, tensor_bytes(&result->ids), &ids));
    TRY(bench_download(bench, result->scores.data, tensor_bytes(&result->scores), &scores));
    TRY(bench_download(bench, result->counts.data, tensor_bytes(&result->counts), &counts));
    workers_run(bench->backend->workers, shop.table.rows, WRITE_ROWS, score_rows, (void *)search);
    double cuts[1000];
    int64_t taken[1000] = {0};
    for (size_t brand = 0; brand < 1000; brand++)
        cuts[brand] = counts[query] == args->k ? scores[(query + 1) * args->k - 1] : -INFINITY;
    for (uint64_t i = query * args->k; i < query * args->k + counts[query]; i++) {
        const size_t brand = (size_t)value_of(BRAND, (uint64_t)ids[i]);
        if ((uint64_t)ids[i] >= shop.table.rows ||
            !(fabsf(shop.probe_scores[ids[i]] - scores[i]) <= tolerance) ||
            (args->group.attribute && taken[brand] == args->group.limit))
            return bench_fail(bench, "row %" PRId64 " is wrong, or its score", ids[i]);
        shop.probe_scores[ids[i]] = NAN;
        if (++taken[brand] == args->group.limit)
            cuts[brand] = scores[i];
    }
    for (uint64_t row = 0; row < shop.table.rows; row++)
        if (shop.probe_scores[row] > cuts[(size_t)value_of(BRAND, row)] + tolerance)
            return bench_fail(bench, "row %" PRIu64 " is missing", row);
    return STATUS_OK;
}

static enum status_code run_once(struct bench *bench, void *context)
{
    return bench_engine_run(bench, &search_engine, context);
}

/* By the wall clock, since such a search may run on the host. */
static enum status_code time_search(struct bench *bench, struct shop_search *search,
                                    const char *note, double *time)
{
    char name[NAME_BYTES];
    const struct bench_call call = {
        .run = run_once, .context = &search->run.request, .wall_clock = true};
    const struct search_rows rows = {.search = shop};
    struct table_info info;
    TRY(search_rows_settle(bench, &rows, &search->run));
    TRY(search_rows_describe(bench, &rows, &info));
    snprintf(name, sizeof name, "hotrow, %u x k %u, %s, copy %s", search->queries, search->run.k,
             note, search_copy_names[info.search_copy]);
    TRY(bench_time(bench, BENCH_OURS, name, &call, time));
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

#define SHOP_CASE(identifier, ...) BENCH_CASE(identifier, .setup = load_shop, __VA_ARGS__)

SHOP_CASE(where, .name = "search/where", .python = true,
          .summary = "15.5M x 128 float16 (1M on the CPU): 16 queries, k 2,000, whose conditions "
                     "pass 11% and 0.05%")
{
    struct shop_search search;
    double read;
    double time;
    void *memory;
    TRY(bench_alloc(bench, MEMORY_DEVICE, shop.table.rows * DIM * 2, &memory));
    bench->ops->clear(bench->stream, memory, shop.table.rows * DIM * 2);
    TRY(floor_time_read(bench, memory, shop.table.rows * DIM * 2, &read));
    TRY(open_search(bench, 16, 1, 2000, &search));
    TRY(time_search(bench, &search, "no condition", &time));
    TRY(add_conditions(bench, &search, 25, &(struct bound){PRICE, COMPARISON_BELOW, 440}, 1));
    TRY(time_search(bench, &search, "11% pass", &time));
    judge(bench, bench_at_most, "11% pass, over one read", time / read, 1, "x");
    const double peer = bench_python(bench, "PyTorch, 11% pass", "search.masked_topk",
                                     "{\"gpu\": %s, \"rows\": %" PRIu64
                                     ", \"dim\": %d, \"queries\": 16, \"k\": 2000}",
                                     bench->gpu ? "true" : "false", shop.table.rows, DIM);
    judge(bench, bench_at_least, "11% pass, speed over PyTorch's", peer / time, 4, "x");
    TRY(add_conditions(bench, &search, 1, &(struct bound){PRICE, COMPARISON_BELOW, 50}, 1));
    TRY(time_search(bench, &search, "0.05% pass", &time));
    judge(bench, bench_at_most, "0.05% pass, over one read", time / read, 0.3, "x");
    return STATUS_OK;
}

/* Requests that wait together become one scan, as one request with all their queries does. */
SHOP_CASE(
    feed, .name = "search/feed",
    .summary = "the same table: queries of 12 vectors and 7 comparisons that pass 11%, k 1,024")
{
    static const struct bound bounds[] = {
        {PRICE, COMPARISON_AT_LEAST, 100}, {PRICE, COMPARISON_BELOW, 800},
        {BRAND, COMPARISON_AT_LEAST, 50},  {BRAND, COMPARISON_BELOW, 950},
        {RATING, COMPARISON_AT_LEAST, 1},  {RATING, COMPARISON_BELOW, 4.5}};
    struct shop_search search;
    double time = 0;
    const uint32_t most = bench->gpu ? 64 : 8;
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : most); queries *= most) {
        TRY(open_search(bench, queries, FEED_VECTORS, 1024, &search));
        TRY(add_conditions(bench, &search, 25, bounds, MOST_TESTS - 1));
        TRY(time_search(bench, &search, "12 vectors", &time));
    }
    judge(bench, bench_at_least, "queries that share a scan", search.queries * 1e6 / time, 10000,
          "/s");
    return STATUS_OK;
}

SHOP_CASE(ranking, .name = "search/boost-group",
          .summary = "the same table: a boost; a group with 1,000 values and a limit of 2")
{
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : 16); queries *= 16) {
        struct shop_search search;
        struct topk_args *args = &search.run.request.args.topk;
        double plain;
        double time;
        TRY(open_search(bench, queries, 1, K, &search));
        TRY(time_search(bench, &search, "plain", &plain));
        args->boost = (struct boost_args){names[RATING], 0.5};
        TRY(time_search(bench, &search, "boost", &time));
        search_at_most(bench, queries, "boost over plain", time / plain, 1.2);
        args->boost = (struct boost_args){0};
        args->group = (struct group_args){names[BRAND], 2};
        TRY(time_search(bench, &search, "group", &time));
        search_at_most(bench, queries, "group over plain", time / plain, 2);
    }
    return STATUS_OK;
}
