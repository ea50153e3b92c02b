/* A sparse table that grows to 4 GiB and then loses 99% of its rows: the longest that a lookup
 * takes meanwhile, and what memory and a search cost at the end. */
#include <math.h>

#include "common/base/clock.h"
#include "common/base/half.h"
#include "tests/bench/floors.h"
#include "tests/bench/prober.h"

enum {
    BATCH_ROWS = 32768,
    LOOKUP_PAUSE_US = 100,
    KEPT_ONE_IN = 100,
    SEARCH_K = 10,
};

struct run {
    struct bench_engine engine;
    enum placement placement;
    uint64_t rows;
    uint64_t *ids;    /* of a batch */
    uint16_t *values; /* the same for each batch, but for the marks */

    struct prober prober;
    uint64_t chosen[PROBER_IDS]; /* the rows of its latest lookup */
    _Atomic uint64_t written;
};

static uint64_t id_of(uint64_t row)
{
    return mix_u64(row + 1);
}

static bool is_kept(uint64_t row)
{
    return mix_u64(~row) % KEPT_ONE_IN == 0;
}

/* A row's first three values spell its number, a byte each. */
static uint16_t mark_of(uint64_t row, int column)
{
    return float16_narrow((float)(row >> 8 * column & 255) / 256);
}

static void choose_kept_rows(void *context, uint64_t turn, uint64_t ids[PROBER_IDS])
{
    struct run *run = context;
    const uint64_t written = run->written;
    for (uint64_t i = 0, draw = turn << 32; i < PROBER_IDS; draw++) {
        run->chosen[i] = mix_u64(draw) % written;
        ids[i] = id_of(run->chosen[i]);
        i += is_kept(run->chosen[i]);
    }
}

static bool has_its_marks(void *context, unsigned place, const uint16_t *row)
{
    const struct run *run = context;
    for (int column = 0; column < 3; column++)
        if (row[column] != mark_of(run->chosen[place], column))
            return false;
    return true;
}

enum choice {
    CHOOSE_ALL,
    CHOOSE_KEPT,
    CHOOSE_OTHERS,
};

/* Writes some rows of a batch. CHOOSE_OTHERS deletes them. */
static enum status_code write_batch(struct bench *bench, struct run *run, const char *table,
                                    uint64_t first, enum choice choice)
{
    uint64_t count = 0;
    for (uint64_t row = first; row < first + BATCH_ROWS; row++) {
        if (choice != CHOOSE_ALL && is_kept(row) != (choice == CHOOSE_KEPT))
            continue;
        for (int column = 0; choice != CHOOSE_OTHERS && column < 3; column++)
            run->values[count * FLOOR_DIM + column] = mark_of(row, column);
        run->ids[count++] = id_of(row);
    }
    struct request request = {
        .kind = choice == CHOOSE_OTHERS ? REQUEST_DELETE : REQUEST_UPDATE,
        .args.write = {.table.name = table,
                       .ids = {DTYPE_INT64, MEMORY_HOST, 1, {count}, .data = run->ids}}};
    if (choice != CHOOSE_OTHERS)
        request.args.write.values =
            (struct tensor){DTYPE_FLOAT16, MEMORY_HOST, 2, {count, FLOOR_DIM}, .data = run->values};
    return bench_engine_run(bench, &run->engine, &request);
}

static enum status_code grow(struct bench *bench, struct run *run)
{
    for (; run->written < run->rows; run->written += BATCH_ROWS)
        TRY(write_batch(bench, run, "keys", run->written, CHOOSE_ALL));
    return STATUS_OK;
}

static enum status_code delete_most(struct bench *bench, struct run *run)
{
    for (uint64_t first = 0; first < run->rows; first += BATCH_ROWS)
        TRY(write_batch(bench, run, "keys", first, CHOOSE_OTHERS));
    return STATUS_OK;
}

struct phase {
    enum status_code (*work)(struct bench *bench, struct run *run);
    const char *name;
    const char *lookups;
    const char *longest;
};

static enum status_code judge_lookups(struct bench *bench, struct run *run, struct phase phase)
{
    struct prober *prober = &run->prober;
    double p99_us;
    TRY(prober_start(bench, prober));
    const uint64_t start_ns = clock_ns();
    const enum status_code code = phase.work(bench, run);
    const double took_s = (double)(clock_ns() - start_ns) / 1e9;
    TRY(prober_stop(bench, prober, BENCH_OURS, phase.lookups, &p99_us));
    TRY(code);
    bench_figure(bench, phase.name, took_s, "s");
    bench_at_most(bench, phase.longest, prober->times_us[prober->count - 1] / 1e3, 20, "ms");
    return STATUS_OK;
}

static enum status_code create(struct bench *bench, const struct run *run, const char *table)
{
    struct request request = {.kind = REQUEST_CREATE,
                              .args.create = {table, FLOOR_DIM, .sparse = true,
                                              .options = {.row_type = {true, ROW_FLOAT16},
                                                          .placement = {true, run->placement}}}};
    return bench_engine_run(bench, &run->engine, &request);
}

struct search {
    const struct run *run;
    const char *table;
};

static enum status_code search_once(struct bench *bench, void *context)
{
    const struct search *search = context;
    struct request request = {
        .kind = REQUEST_TOPK,
        .args.topk = {
            .table.name = search->table,
            .k = SEARCH_K,
            .queries = {
                DTYPE_FLOAT16, MEMORY_HOST, 2, {1, FLOOR_DIM}, .data = search->run->values}}};
    return bench_engine_run(bench, &search->run->engine, &request);
}

/* A table may keep as many gaps as it has rows. */
static enum status_code judge_search(struct bench *bench, struct run *run)
{
    double shrunk_us;
    double fresh_us;
    struct search search = {run, "keys"};
    const struct bench_call call = {.run = search_once, .context = &search, .wall_clock = true};
    TRY(create(bench, run, "fresh"));
    for (uint64_t first = 0; first < run->rows; first += BATCH_ROWS)
        TRY(write_batch(bench, run, "fresh", first, CHOOSE_KEPT));
    TRY(bench_time(bench, BENCH_OURS, "a search of what is left", &call, &shrunk_us));
    search.table = "fresh";
    TRY(bench_time(bench, BENCH_FLOOR, "of a table that never had more", &call, &fresh_us));
    bench_at_most(bench, "the search's time over that", shrunk_us / fresh_us, 2, "x");
    return STATUS_OK;
}

/* By the system's count and the driver's, not by the engine's. */
struct usage {
    double host_mib;
    double gpu_mib;
};

static struct usage usage_beyond(struct bench *bench, struct usage before)
{
    const double gpu_bytes = bench->gpu ? (double)floor_gpu_bytes_used(bench) : NAN;
    return (struct usage){(double)bench_resident_bytes() / (1 << 20) - before.host_mib,
                          gpu_bytes / (1 << 20) - before.gpu_mib};
}

static enum status_code allocate(struct bench *bench, struct run *run)
{
    const uint64_t values = (uint64_t)BATCH_ROWS * FLOOR_DIM;
    TRY(bench_alloc(bench, MEMORY_HOST, BATCH_ROWS * sizeof *run->ids, &run->ids));
    TRY(bench_alloc(bench, MEMORY_HOST, values * sizeof *run->values, &run->values));
    TRY(prober_allocate(bench, &run->prober));
    for (uint64_t i = 0; i < values; i++)
        run->values[i] = float16_narrow((float)(mix_u64(i) % 2048) / 1024 - 1);
    return STATUS_OK;
}

static enum status_code judge(struct bench *bench, enum placement placement)
{
    struct run run = {.placement = placement,
                      .rows = bench->small ? 2 * BATCH_ROWS : 1 << 24,
                      .written = BATCH_ROWS};
    run.prober = (struct prober){.engine = &run.engine,
                                 .table = "keys",
                                 .pause_us = LOOKUP_PAUSE_US,
                                 .choose = choose_kept_rows,
                                 .is_right = has_its_marks,
                                 .context = &run};
    TRY(allocate(bench, &run));
    /* The CPU route would hide a stall of the GPU's. */
    TRY(bench_engine_open_with(bench, (struct engine_config){.route = ROUTE_GPU}, &run.engine));
    const struct usage empty = usage_beyond(bench, (struct usage){0});
    TRY(create(bench, &run, "keys"));
    TRY(write_batch(bench, &run, "keys", 0, CHOOSE_ALL));
    TRY(judge_lookups(bench, &run,
                      (struct phase){grow, "growing", "256 ids while it grows",
                                     "longest lookup while it grows"}));
    const struct usage peak = usage_beyond(bench, empty);
    TRY(judge_lookups(bench, &run,
                      (struct phase){delete_most, "deleting", "256 ids while it shrinks",
                                     "longest lookup while it shrinks"}));
    const struct usage left = usage_beyond(bench, empty);
    bench_figure(bench, "host memory when it is full", peak.host_mib, "MiB");
    bench_at_most(bench, "host memory that is left", 100 * left.host_mib / peak.host_mib, 10, "%");
    if (bench->gpu) {
        bench_figure(bench, "GPU memory when it is full", peak.gpu_mib, "MiB");
        bench_at_most(bench, "GPU memory that is left", 100 * left.gpu_mib / peak.gpu_mib, 10, "%");
    }
    return judge_search(bench, &run);
}

BENCH_CASE(sparse_resident, .name = "sparse/resident",
           .summary = "a resident sparse table grows to 4 GiB, and loses 99% of its rows",
           .host_gib = 8, .gpu_gib = 16)
{
    return judge(bench, PLACEMENT_RESIDENT);
}

BENCH_CASE(sparse_cached, .name = "sparse/cached",
           .summary = "the same for a table in the shared cache", .host_gib = 16, .gpu_gib = 16)
{
    return judge(bench, PLACEMENT_CACHED);
}
