/* Attached tables on the host: the time to attach, gathers beside those from the process's own
 * array, and gathers beside updates. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/half.h"
#include "daemon/store/host/pages.h"
#include "tests/bench/floors.h"
#include "tests/bench/sidecar.h"

enum {
    IDS = 256,
    BATCHES = 8192, /* whose rows are more than any cache holds */
    GATHERS_A_CALL = 64,
    UPDATE_ROWS = 1000,
    UPDATE_INTERVAL_NS = 1990000, /* a little over 500,000 rows a second */
    PHASES = 8,
};

typedef uint16_t row_t[FLOOR_DIM];

static struct attached {
    struct sidecar sidecar;
    struct bench_table table;
    struct hotrow_client *client;
    struct hotrow_view *view;
    struct pages own;
    double first_attach_s;
    int64_t *ids;
    uint64_t batches; /* that take turns */
    uint64_t turn;
    row_t out[IDS];
} attached;

static void release(struct bench *bench, void *unused)
{
    (void)unused;
    hotrow_detach(attached.view);
    pages_free(&attached.own, bench->backend);
}

static enum status_code attach(struct bench *bench, struct hotrow_view **view, double *seconds)
{
    const uint64_t start_ns = clock_ns();
    const enum hotrow_code code =
        hotrow_attach(attached.client, (const char *[]){"items", NULL}, HOTROW_DEVICE_HOST, view);
    *seconds = (double)(clock_ns() - start_ns) / 1e9;
    return sidecar_check(bench, attached.client, code);
}

static void fill_own(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    row_t *rows = context;
    float values[FLOOR_DIM];
    for (uint64_t row = begin; row < end; row++) {
        bench_table_row(&attached.table, row, values);
        for (int i = 0; i < FLOOR_DIM; i++)
            rows[row][i] = float16_narrow(values[i]);
    }
}

static enum status_code load(struct bench *bench)
{
    char path[64];
    int file;
    TRY(sidecar_write_table(bench, &attached.table, &file));
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    static char flag[sizeof path + 16];
    snprintf(flag, sizeof flag, "--table=items=%s", path);
    attached.sidecar = (struct sidecar){.route = "auto", .empty = true, .flags = {flag}};
    const enum status_code code = sidecar_open(bench, &attached.sidecar);
    close(file);
    return code;
}

static enum status_code set_up(struct bench *bench)
{
    attached = (struct attached){.table = {.name = "items",
                                           .rows = bench->small ? 10000 : 4 << 20,
                                           .dim = FLOOR_DIM,
                                           .row_type = ROW_FLOAT16}};
    TRY(load(bench));
    TRY(sidecar_connect(bench, &attached.sidecar, &attached.client));
    TRY(bench_defer(bench, release, NULL));
    TRY(attach(bench, &attached.view, &attached.first_attach_s));
    TRY(pages_grow(&attached.own, bench->backend, attached.table.rows * sizeof(row_t),
                   &bench->status));
    workers_run(bench->backend->workers, attached.table.rows, 4096, fill_own, attached.own.base);
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof *attached.ids * BATCHES * IDS, &attached.ids));
    for (uint64_t i = 0; i < (uint64_t)BATCHES * IDS; i++)
        attached.ids[i] = (int64_t)(mix_u64(i) % attached.table.rows);
    return STATUS_OK;
}

#define ATTACH_CASE(identifier, ...)                                                               \
    BENCH_CASE(identifier, .setup = set_up, .host_gib = 5, __VA_ARGS__)

ATTACH_CASE(attach_time, .name = "attach/time", .summary = "attaching a table of 1 GiB on the host")
{
    struct hotrow_view *view;
    double seconds;
    TRY(attach(bench, &view, &seconds));
    hotrow_detach(view);
    bench_at_most(bench, "the first view", attached.first_attach_s, 1, "s");
    bench_at_most(bench, "a later view", seconds, 1, "s");
    return STATUS_OK;
}

static const int64_t *next_ids(void)
{
    return attached.ids + attached.turn++ % attached.batches * IDS;
}

static enum status_code gather_attached(struct bench *bench, void *unused)
{
    (void)unused;
    struct hotrow_feature feature = {.table = "items",
                                     .ids = hotrow_vector(HOTROW_INT64, NULL, IDS)};
    const struct hotrow_gather_args args = {
        .features = &feature,
        .feature_count = 1,
        .dtype = HOTROW_FLOAT16,
        .outputs = &(struct hotrow_output){attached.out, IDS, FLOOR_DIM}};
    for (int i = 0; i < GATHERS_A_CALL; i++) {
        feature.ids.data = next_ids();
        if (hotrow_gather(attached.view, &args, NULL) != HOTROW_OK)
            return bench_fail(bench, "%s", hotrow_view_message());
    }
    return STATUS_OK;
}

static enum status_code gather_own(struct bench *bench, void *unused)
{
    (void)bench;
    (void)unused;
    const row_t *rows = (const row_t *)attached.own.base;
    for (int i = 0; i < GATHERS_A_CALL; i++) {
        const int64_t *ids = next_ids();
        for (int id = 0; id < IDS; id++)
            memcpy(attached.out[id], rows[ids[id]], sizeof(row_t));
        __asm__ volatile("" ::: "memory"); /* Or only the last output need be written. */
    }
    return STATUS_OK;
}

static enum status_code check_last_output(struct bench *bench)
{
    attached.turn--;
    const int64_t *ids = next_ids();
    for (int id = 0; id < IDS; id++)
        if (memcmp(attached.out[id], attached.own.base + (uint64_t)ids[id] * sizeof(row_t),
                   sizeof(row_t)) != 0)
            return bench_fail(bench, "row %d of an attached gather is wrong", id);
    return STATUS_OK;
}

static enum status_code judge_gathers(struct bench *bench, uint64_t batches)
{
    double ours;
    double floor;
    attached.batches = batches;
    TRY(bench_time(bench, BENCH_OURS, "64 attached gathers",
                   &(struct bench_call){.run = gather_attached, .wall_clock = true}, &ours));
    TRY(check_last_output(bench));
    TRY(bench_time(bench, BENCH_FLOOR, "64 from the process's own array",
                   &(struct bench_call){.run = gather_own, .wall_clock = true}, &floor));
    bench_figure(bench, "a gather", ours / GATHERS_A_CALL, "us");
    bench_at_most(bench, "time over the own array's", ours / floor, 1.2, "x");
    return STATUS_OK;
}

ATTACH_CASE(attach_cold, .name = "attach/gather",
            .summary = "256 fresh ids of 256-byte rows, attached on the host")
{
    return judge_gathers(bench, BATCHES);
}

ATTACH_CASE(attach_warm, .name = "attach/gather-warm",
            .summary = "the same, with rows that are in the processor's cache")
{
    return judge_gathers(bench, 8);
}

/* It writes rows as they are, so that every gather can be checked. */
struct updater {
    _Atomic bool done;
    enum hotrow_code code;
    uint64_t rows;
    int64_t ids[UPDATE_ROWS];
    row_t values[UPDATE_ROWS];
};

static void *update_on(void *context)
{
    struct updater *self = context;
    const struct hotrow_update_args args = {
        .table = "items",
        .ids = hotrow_vector(HOTROW_INT64, self->ids, UPDATE_ROWS),
        .values = hotrow_matrix(HOTROW_FLOAT16, self->values, UPDATE_ROWS, FLOOR_DIM)};
    for (uint64_t due_ns = clock_ns(); !self->done && self->code == HOTROW_OK;) {
        for (int i = 0; i < UPDATE_ROWS; i++) {
            const uint64_t id = mix_u64(~self->rows++) % attached.table.rows;
            self->ids[i] = (int64_t)id;
            memcpy(self->values[i], attached.own.base + id * sizeof(row_t), sizeof(row_t));
        }
        self->code = hotrow_update(attached.client, &args, NULL);
        due_ns += UPDATE_INTERVAL_NS;
        usleep((useconds_t)((due_ns - min_u64(clock_ns(), due_ns)) / 1000));
    }
    return NULL;
}

struct rate {
    double gathers;
    double wall_ns;
    double thread_ns;
};

static enum status_code gather_for_a_while(struct bench *bench, struct rate *rate)
{
    const uint64_t start_ns = clock_ns();
    const uint64_t thread_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    do {
        TRY(gather_attached(bench, NULL));
        rate->gathers += GATHERS_A_CALL;
    } while (clock_ns() < start_ns + (bench->small ? 2000000 : 250000000));
    rate->wall_ns += (double)(clock_ns() - start_ns);
    rate->thread_ns += (double)(clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - thread_ns);
    return check_last_output(bench);
}

static enum status_code gather_beside(struct bench *bench, struct updater *updater,
                                      struct rate *rate)
{
    pthread_t thread;
    updater->done = false;
    if (pthread_create(&thread, NULL, update_on, updater) != 0)
        return bench_fail(bench, "cannot start a thread");
    const enum status_code code = gather_for_a_while(bench, rate);
    updater->done = true;
    pthread_join(thread, NULL);
    TRY(code);
    return sidecar_check(bench, attached.client, updater->code);
}

ATTACH_CASE(attach_updates, .name = "attach/updates",
            .summary = "attached gathers under 500,000 updated rows/s")
{
    static struct updater updater;
    struct rate alone = {0};
    struct rate beside = {0};
    attached.batches = BATCHES;
    for (int phase = 0; phase < PHASES; phase++) {
        TRY(gather_for_a_while(bench, &alone));
        TRY(gather_beside(bench, &updater, &beside));
    }
    const double rate = beside.gathers / beside.wall_ns;
    const double rate_alone = alone.gathers / alone.wall_ns;
    bench_figure(bench, "gathers alone", rate_alone * 1e9, "/s");
    bench_figure(bench, "gathers beside updates", rate * 1e9, "/s");
    bench_figure(bench, "rise in a gather's processor time",
                 100 * (beside.thread_ns / beside.gathers / (alone.thread_ns / alone.gathers) - 1),
                 "%");
    bench_at_most(bench, "fall in their rate", 100 * (1 - rate / rate_alone), 3, "%");
    bench_at_least(bench, "updates", (double)updater.rows * 1e9 / beside.wall_ns, 500000, "rows/s");
    return STATUS_OK;
}
