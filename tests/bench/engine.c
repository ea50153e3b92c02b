#include <sched.h>

#include "tests/bench/tables.h"

static void close_engine(struct bench *bench, void *resource)
{
    const struct bench_engine *held = resource;
    (void)bench;
    if (held->session)
        engine_session_close(held->engine, held->session);
    engine_close(held->engine);
}

enum status_code bench_engine_open(struct bench *bench, uint64_t gpu_memory,
                                   struct bench_engine *engine)
{
    return bench_engine_open_with(bench, (struct engine_config){.gpu_memory = gpu_memory}, engine);
}

enum status_code bench_engine_open_with(struct bench *bench, struct engine_config config,
                                        struct bench_engine *engine)
{
    config.backend = bench->backend;
    config.limits = limits_default();
    struct bench_engine *held;
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof *held, &held));
    TRY(engine_open(&config, &held->engine, &bench->status));
    held->session = engine_session_open(held->engine);
    TRY(bench_defer(bench, close_engine, held));
    if (!held->session)
        return status_fail(&bench->status, STATUS_OUT_OF_MEMORY, "cannot open a session");
    *engine = *held;
    return engine_recover(held->engine, &bench->status);
}

enum status_code bench_engine_run(struct bench *bench, const struct bench_engine *engine,
                                  struct request *request)
{
    request->session = engine->session;
    const enum status_code code = engine_run(engine->engine, request);
    if (code != STATUS_OK)
        bench->status = request->status;
    arena_clear(&request->arena);
    return code;
}

static void note_answer(struct request *request)
{
    *(_Atomic bool *)request->owner = true;
}

void bench_engine_wake(const struct bench_engine *engine, enum request_kind kind)
{
    struct request empty = {.kind = kind, .session = engine->session};
    _Atomic bool answered = false;
    if (kind == REQUEST_TOPK)
        empty.args.topk.table.name = "";
    empty.done = note_answer;
    empty.owner = (void *)&answered;
    engine_submit(engine->engine, &empty);
    /* If this thread slept, the engine's might be asleep again by the time that it woke. */
    while (!answered)
        sched_yield();
    arena_clear(&empty.arena);
}

static void clear_arena(struct bench *bench, void *arena)
{
    (void)bench;
    arena_clear(arena);
}

enum status_code bench_engine_stats(struct bench *bench, const struct bench_engine *engine,
                                    struct engine_stats *stats)
{
    struct arena *arena;
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof *arena, &arena));
    TRY(bench_defer(bench, clear_arena, arena));
    return engine_stats(engine->engine, NULL, arena, stats, &bench->status);
}

enum status_code bench_engine_counters(struct bench *bench, const struct bench_engine *engine,
                                       uint64_t counters[COUNTER_COUNT])
{
    struct arena arena = {0};
    struct engine_stats stats;
    const enum status_code code =
        engine_stats(engine->engine, NULL, &arena, &stats, &bench->status);
    for (int counter = 0; counter < COUNTER_COUNT; counter++) {
        counters[counter] = 0;
        for (size_t i = 0; code == STATUS_OK && i < stats.table_count; i++)
            counters[counter] += stats.tables[i].counters[counter];
    }
    arena_clear(&arena);
    return code;
}

double bench_engine_counted(const struct engine_stats *before, const struct engine_stats *after,
                            enum counter counter)
{
    uint64_t total = 0;
    for (size_t i = 0; i < after->table_count; i++)
        total += after->tables[i].counters[counter] - before->tables[i].counters[counter];
    return (double)total;
}

void bench_engine_stages(struct bench *bench, const struct stage_times *before,
                         const struct stage_times *after, double batches)
{
    const double scale = 1e-3 / batches;
    bench_figure(bench, "stage: finding the misses",
                 (double)(after->probe_ns - before->probe_ns) * scale, "us");
    bench_figure(bench, "stage: fetching them",
                 (double)(after->fetch_ns - before->fetch_ns) * scale, "us");
    bench_figure(bench, "stage: the rest", (double)(after->finish_ns - before->finish_ns) * scale,
                 "us");
}
