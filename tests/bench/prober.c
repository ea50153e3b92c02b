#include "tests/bench/prober.h"

#include <unistd.h>

#include "common/base/clock.h"
#include "tests/bench/floors.h"

#define MOST_LOOKUPS (1 << 21)
#define OUT_BYTES (sizeof(uint16_t) * PROBER_IDS * FLOOR_DIM)

static enum status_code look_up(struct prober *prober, struct session *session)
{
    prober->choose(prober->context, prober->count, prober->ids);
    const struct feature_args feature = {
        .table.name = prober->table,
        .ids = {DTYPE_INT64, MEMORY_PINNED, 1, {PROBER_IDS}, .data = prober->ids}};
    struct request request = {.kind = REQUEST_LOOKUP, .session = session};
    request.args.lookup = (struct lookup_args){
        .features = &feature,
        .feature_count = 1,
        .dtype = DTYPE_FLOAT16,
        .out = {.memory = MEMORY_PINNED, .data = prober->rows, .bytes = OUT_BYTES}};
    const uint64_t start_ns = clock_ns();
    engine_run(prober->engine->engine, &request);
    prober->times_us[prober->count++] = (double)(clock_ns() - start_ns) / 1e3;
    arena_clear(&request.arena);
    prober->status = request.status;
    TRY(request.status.code);
    for (unsigned i = 0; i < PROBER_IDS; i++)
        if (!prober->is_right(prober->context, i, prober->rows + (size_t)i * FLOOR_DIM))
            return status_fail(&prober->status, STATUS_INTERNAL, "a lookup gave a wrong row");
    return STATUS_OK;
}

static void *keep_looking_up(void *context)
{
    struct prober *prober = context;
    struct session *session = engine_session_open(prober->engine->engine);
    while (look_up(prober, session) == STATUS_OK && !prober->stopping &&
           prober->count < MOST_LOOKUPS)
        usleep(prober->pause_us);
    if (session)
        engine_session_close(prober->engine->engine, session);
    return NULL;
}

enum status_code prober_allocate(struct bench *bench, struct prober *prober)
{
    TRY(bench_alloc(bench, MEMORY_HOST, MOST_LOOKUPS * sizeof(double), &prober->times_us));
    TRY(bench_alloc(bench, MEMORY_PINNED, PROBER_IDS * sizeof *prober->ids, &prober->ids));
    return bench_alloc(bench, MEMORY_PINNED, OUT_BYTES, &prober->rows);
}

enum status_code prober_start(struct bench *bench, struct prober *prober)
{
    prober->count = 0;
    prober->stopping = false;
    return pthread_create(&prober->thread, NULL, keep_looking_up, prober) == 0
               ? STATUS_OK
               : bench_fail(bench, "cannot start a thread");
}

enum status_code prober_stop(struct bench *bench, struct prober *prober, enum bench_role role,
                             const char *name, double *p99_us)
{
    prober->stopping = true;
    pthread_join(prober->thread, NULL);
    if (prober->status.code != STATUS_OK)
        return bench_fail(bench, "%s", prober->status.message);
    *p99_us = bench_samples(bench, role, name, prober->times_us, prober->count, 0.99);
    return STATUS_OK;
}
