#include "tests/bench/beside.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/half.h"
#include "common/base/spin.h"
#include "tests/bench/floors.h"
#include "tests/bench/sidecar.h"
#include "tests/support/random.h"

enum {
    INTERVAL_NS = 100000,
    CPU_INTERVALS = 10, /* The larger lookup takes a CPU most of one. */
    MOST_LOOKUPS = 1 << 20,
    POOL_IDS = 1 << 20,
};

struct shape {
    const char *name;
    uint32_t ids;
    enum memory_kind memory;
};

static const struct shape shapes[] = {
    {"4,096 ids to the device", 4096, MEMORY_DEVICE},
    {"256 ids to the host", 256, MEMORY_PINNED},
};

struct traffic {
    const struct beside *beside;
    struct shape shape;
    uint64_t interval_ns;
    uint64_t *rows;   /* a pool, of which each lookup takes a stretch */
    uint64_t *ids;    /* theirs */
    uint64_t *placed; /* the same, where the shape has them */
    uint64_t first;   /* of the latest stretch */
    struct out_range out;
    double *times_us;
    size_t count;
    _Atomic uint64_t end_ns;
    struct status status;
};

struct bench_table beside_table(const struct bench *bench, bool cached)
{
    const uint64_t rows = bench->small ? 1 << 14 : 1 << 24;
    return (struct bench_table){.name = "items",
                                .rows = rows,
                                .dim = FLOOR_DIM,
                                .row_type = ROW_FLOAT16,
                                .placement = cached ? PLACEMENT_CACHED : PLACEMENT_RESIDENT,
                                .cache_rows = cached ? 2 * rows / BESIDE_HOT_SHARE : 0};
}

static enum status_code look_up_attached(struct traffic *traffic)
{
    const struct hotrow_feature feature = {
        .table = traffic->beside->table->name,
        .ids = hotrow_vector(HOTROW_INT64, traffic->placed + traffic->first, traffic->shape.ids)};
    const struct hotrow_output output = {traffic->out.data, traffic->shape.ids, FLOOR_DIM};
    const struct hotrow_gather_args args = {.features = &feature,
                                            .feature_count = 1,
                                            .dtype = HOTROW_FLOAT16,
                                            .wait = true,
                                            .outputs = &output};
    return hotrow_gather(traffic->beside->view, &args, NULL) == HOTROW_OK
               ? STATUS_OK
               : status_fail(&traffic->status, STATUS_INTERNAL, "%s", hotrow_view_message());
}

static enum status_code look_up(struct traffic *traffic, struct session *session)
{
    const struct shape shape = traffic->shape;
    traffic->first = (traffic->first + shape.ids) % POOL_IDS;
    if (traffic->beside->view)
        return look_up_attached(traffic);
    const struct feature_args feature = {
        .table.name = traffic->beside->table->name,
        .ids = {
            DTYPE_INT64, shape.memory, 1, {shape.ids}, .data = traffic->placed + traffic->first}};
    struct request request = {.kind = REQUEST_LOOKUP, .session = session};
    request.args.lookup = (struct lookup_args){
        .features = &feature, .feature_count = 1, .dtype = DTYPE_FLOAT16, .out = traffic->out};
    if (engine_run(traffic->beside->engine->engine, &request) != STATUS_OK)
        traffic->status = request.status;
    arena_clear(&request.arena);
    return request.status.code;
}

/* The CPU backend needs the core that waiting would take. */
static void sleep_until(uint64_t due_ns)
{
    const uint64_t now_ns = clock_ns();
    if (due_ns > now_ns + INTERVAL_NS)
        usleep((useconds_t)((due_ns - now_ns - INTERVAL_NS) / 1000));
}

static void *keep_looking_up(void *context)
{
    struct traffic *traffic = context;
    struct engine *engine = traffic->beside->view ? NULL : traffic->beside->engine->engine;
    struct session *session = engine ? engine_session_open(engine) : NULL;
    uint64_t due_ns = clock_ns();
    do {
        if (traffic->interval_ns > INTERVAL_NS)
            sleep_until(due_ns);
        for (struct spin spin = {0}; clock_ns() < due_ns;)
            spin_turn(&spin, UINT64_MAX);
        if (look_up(traffic, session) != STATUS_OK)
            break;
        traffic->times_us[traffic->count++] = (double)(clock_ns() - due_ns) / 1e3;
        due_ns += traffic->interval_ns;
    } while (due_ns < traffic->end_ns && traffic->count < MOST_LOOKUPS);
    if (session)
        engine_session_close(engine, session);
    return NULL;
}

static enum status_code check_latest(struct bench *bench, const struct traffic *traffic)
{
    const uint16_t *out;
    float right[FLOOR_DIM];
    TRY(bench_download(bench, traffic->out.data, traffic->out.bytes, &out));
    for (uint32_t row = 0; row < traffic->shape.ids; row++) {
        bench_table_row(traffic->beside->table, traffic->rows[traffic->first + row], right);
        for (uint32_t i = 0; i < FLOOR_DIM; i++)
            if (float16_widen(*out++) != right[i])
                return bench_fail(bench, "row %u of the last lookup is wrong", row);
    }
    return STATUS_OK;
}

static enum status_code rest(struct bench *bench, void *context)
{
    (void)bench;
    (void)context;
    usleep(10000);
    return STATUS_OK;
}

static enum status_code time_beside(struct bench *bench, struct traffic *traffic, bench_step *work,
                                    const char *name, double *p99_us)
{
    const uint64_t end_ns = clock_ns() + (bench->small ? 10000000 : 2000000000);
    pthread_t thread;
    traffic->count = 0;
    traffic->end_ns = UINT64_MAX;
    if (pthread_create(&thread, NULL, keep_looking_up, traffic) != 0)
        return bench_fail(bench, "cannot start a thread");
    enum status_code code;
    do
        code = work(bench, traffic->beside->context);
    while (code == STATUS_OK && clock_ns() < end_ns);
    traffic->end_ns = clock_ns();
    pthread_join(thread, NULL);
    TRY(code);
    if (traffic->status.code != STATUS_OK)
        return bench_fail(bench, "a lookup failed: %s", traffic->status.message);
    *p99_us = bench_samples(bench, BENCH_OURS, name, traffic->times_us, traffic->count, 0.99);
    return check_latest(bench, traffic);
}

static enum status_code judge_shape(struct bench *bench, struct traffic *traffic)
{
    const struct shape shape = traffic->shape;
    traffic->placed = traffic->ids;
    if (shape.memory == MEMORY_DEVICE)
        TRY(bench_upload(bench, traffic->ids, POOL_IDS * sizeof *traffic->ids, &traffic->placed));
    traffic->out = (struct out_range){NULL, sizeof(uint16_t) * FLOOR_DIM * shape.ids, shape.memory};
    TRY(bench_alloc(bench, shape.memory, traffic->out.bytes, &traffic->out.data));
    struct session *session = traffic->beside->view ? NULL : traffic->beside->engine->session;
    for (int turn = 0; turn < (bench->small ? 1 : 256); turn++)
        if (look_up(traffic, session) != STATUS_OK)
            return bench_fail(bench, "a lookup failed: %s", traffic->status.message);

    char name[96];
    double quiet_us;
    double busy_us;
    snprintf(name, sizeof name, "%s, quiet", shape.name);
    TRY(time_beside(bench, traffic, rest, name, &quiet_us));
    snprintf(name, sizeof name, "%s, %s", shape.name, traffic->beside->what);
    TRY(time_beside(bench, traffic, traffic->beside->work, name, &busy_us));
    snprintf(name, sizeof name, "%s: longest wait", shape.name);
    bench_figure(bench, name, traffic->times_us[traffic->count - 1], "us");
    snprintf(name, sizeof name, "%s: p99", shape.name);
    bench_at_most(bench, name, busy_us, 2 * quiet_us, "us");
    return STATUS_OK;
}

enum status_code beside_judge(struct bench *bench, const struct beside *beside)
{
    struct traffic traffic = {.beside = beside,
                              .interval_ns = (bench->small ? 50
                                              : bench->gpu ? 1
                                                           : CPU_INTERVALS) *
                                             (uint64_t)INTERVAL_NS};
    uint64_t seed = 1;
    TRY(bench_alloc(bench, MEMORY_HOST, MOST_LOOKUPS * sizeof(double), &traffic.times_us));
    TRY(bench_alloc(bench, MEMORY_PINNED, POOL_IDS * sizeof *traffic.ids, &traffic.ids));
    TRY(bench_alloc(bench, MEMORY_HOST, POOL_IDS * sizeof *traffic.rows, &traffic.rows));
    const uint64_t hot = beside->table->rows / BESIDE_HOT_SHARE;
    for (uint64_t i = 0; i < POOL_IDS; i++) {
        traffic.rows[i] = random_below(&seed, hot);
        traffic.ids[i] = (uint64_t)bench_table_id(beside->table, traffic.rows[i]);
    }
    traffic.shape = shapes[0];
    if (beside->view)
        return judge_shape(bench, &traffic);
    const struct feature_args all = {
        .table.name = beside->table->name,
        .ids = {DTYPE_INT64, MEMORY_PINNED, 1, {POOL_IDS}, .data = traffic.ids}};
    struct request warming = {.kind = REQUEST_PREFETCH};
    warming.args.lookup =
        (struct lookup_args){.features = &all, .feature_count = 1, .unlocked = true};
    TRY(bench_engine_run(bench, beside->engine, &warming));
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        traffic.shape = shapes[i];
        traffic.first = 0;
        TRY(judge_shape(bench, &traffic));
    }
    return STATUS_OK;
}
