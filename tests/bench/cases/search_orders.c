/* Search among scores that are all equal, or ascending. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/half.h"
#include "tests/bench/cases/search_shared.h"

/* The ramp: a row's first three values are the bytes of its number, and the rest are the same in
 * every row. One query weighs the bytes and sees rising scores; another ignores them. */

enum {
    RAMP_DIGITS = 3,
    NPY_HEADER_BYTES = 128,
};

static float ramp_constant(uint32_t column)
{
    return (float)((int)(column * 37 % 64) - 32) / 32;
}

static void fill_ramp(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    uint16_t row[DIM];
    for (uint32_t i = 0; i < DIM; i++)
        row[i] = float16_narrow(ramp_constant(i));
    for (uint64_t number = begin; number < end; number++) {
        for (int i = 0; i < RAMP_DIGITS; i++)
            row[i] = float16_narrow((float)(number >> 8 * i & 255));
        memcpy((uint16_t *)context + number * DIM, row, sizeof row);
    }
}

static enum status_code load_ramp_from(struct bench *bench, const struct bench_table *table,
                                       int file)
{
    const size_t bytes = NPY_HEADER_BYTES + table->rows * DIM * sizeof(uint16_t);
    char *mapped = file < 0 || ftruncate(file, (off_t)bytes) != 0
                       ? MAP_FAILED
                       : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        return bench_fail(bench, "cannot make a memory file: %s", strerror(errno));
    static const char magic[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, NPY_HEADER_BYTES - 10, 0};
    char text[NPY_HEADER_BYTES];
    snprintf(text, sizeof text,
             "{'descr': '<f2', 'fortran_order': False, 'shape': (%" PRIu64 ", %d)}", table->rows,
             DIM);
    memcpy(mapped, magic, sizeof magic);
    snprintf(mapped + sizeof magic, NPY_HEADER_BYTES, "%-117.117s\n", text);
    workers_run(bench->backend->workers, table->rows, 8192, fill_ramp, mapped + NPY_HEADER_BYTES);
    munmap(mapped, bytes);
    snprintf(text, sizeof text, "/proc/self/fd/%d", file);
    struct request request = {.kind = REQUEST_LOAD};
    request.args.load = (struct load_args){.table = table->name,
                                           .file.path = text,
                                           .file.format = "npy",
                                           .file.trusted = true,
                                           .options.placement = {true, PLACEMENT_RESIDENT}};
    return bench_engine_run(bench, &search_engine, &request);
}

static enum status_code time_ramp(struct bench *bench, const struct search_table *ramp,
                                  uint32_t queries, bool rising, double *time)
{
    float vectors[64 * DIM];
    float equal_score = 0;
    for (uint32_t i = 0; i < queries * DIM; i++) {
        const uint32_t column = i % DIM;
        const float weight = column < RAMP_DIGITS ? (float)(1 << 8 * column) / 256 : 0;
        vectors[i] = rising ? weight : (float)(column >= RAMP_DIGITS);
        equal_score += i < DIM ? vectors[i] * ramp_constant(i) : 0;
    }
    struct search_run run;
    struct search_found found;
    TRY(search_run_open(bench, ramp, queries, K, vectors, &run));
    TRY(search_run_time(bench, &run, rising ? ", ascending" : ", all equal", time));
    TRY(search_run_fetch(bench, &run, &found));
    for (uint32_t i = 0; i < queries * K; i++) {
        const int64_t id = rising ? (int64_t)ramp->table.rows - 1 - i % K : i % K;
        if (found.ids[i] != id || found.scores[i] != (rising ? (float)id / 256 : equal_score))
            return bench_fail(bench, "place %u has row %" PRId64 " (%g), not %" PRId64, i,
                              found.ids[i], found.scores[i], id);
    }
    return STATUS_OK;
}

/* Dot products of 16-bit rows are compared exactly. All other searches go by a bound, which cannot
 * tell ties apart. Here the rows differ, and the query is zeros. */
static enum status_code time_bounded_ties(struct bench *bench, uint32_t queries)
{
    static float zeros[64 * DIM];
    struct search_run run;
    struct search_found found;
    double random;
    double time;
    TRY(search_run_open(bench, &search_narrow, queries, K, NULL, &run));
    run.request.args.topk.metric = METRIC_COSINE;
    TRY(search_run_time(bench, &run, ", cosine, random", &random));
    TRY(search_run_fetch(bench, &run, &found));
    TRY(search_run_open(bench, &search_narrow, queries, K, zeros, &run));
    run.request.args.topk.metric = METRIC_COSINE;
    TRY(search_run_time(bench, &run, ", cosine, all equal", &time));
    TRY(search_run_fetch(bench, &run, &found));
    for (uint32_t i = 0; i < queries * K; i++)
        if (found.ids[i] != i % K || found.scores[i] != 0)
            return bench_fail(bench, "place %u has row %" PRId64 " (%g)", i, found.ids[i],
                              found.scores[i]);
    search_at_most(bench, queries, "cosine, all equal over random", time / random, 4);
    return STATUS_OK;
}

SEARCH_CASE(orders, .name = "search/orders",
            .summary = "10M x 128 float16 with all-equal, ascending and random scores")
{
    const struct search_table ramp = search_describe(bench, "ramp", 10000000, DIM, ROW_FLOAT16);
    const int file = memfd_create("hotrow-ramp", MFD_CLOEXEC);
    const enum status_code loaded = load_ramp_from(bench, &ramp.table, file);
    if (file >= 0)
        close(file);
    TRY(loaded);
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : 64); queries *= 64) {
        double random;
        double time;
        TRY(search_time(bench, &search_narrow, queries, K, ", random", &random));
        TRY(time_ramp(bench, &ramp, queries, false, &time));
        search_at_most(bench, queries, "all equal over random", time / random, 4);
        TRY(time_ramp(bench, &ramp, queries, true, &time));
        search_at_most(bench, queries, "ascending over random", time / random, 4);
        TRY(time_bounded_ties(bench, queries));
    }
    return STATUS_OK;
}
