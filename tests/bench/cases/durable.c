/* The state directory: durable updates, restarts, and lookups beside checkpoints. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/c/include/hotrow.h"
#include "common/base/clock.h"
#include "tests/bench/beside.h"
#include "tests/bench/child.h"
#include "tests/bench/floors.h"

enum {
    WRITERS = 4,
    BATCH_ROWS = 1000,
    DIM = 128,
    BATCH_BYTES = BATCH_ROWS * (DIM * sizeof(float) + sizeof(int64_t)),
    RATE_TURNS = 3,
    SAMPLES = 4, /* restarts in each tenth of the updates that is compared */
};

/* A daemon with a state directory and one table, in which each writer has rows of its own. */
struct durable {
    const char *folder;
    char socket[64];
    struct child *daemon;
    uint64_t rows;
    uint64_t batches; /* of each writer, so far */
};

struct batch {
    int64_t ids[BATCH_ROWS];
    float values[BATCH_ROWS][DIM];
};

struct writer {
    const struct durable *durable;
    uint64_t number;
    uint64_t batches;
    struct batch *batch;
    struct status status;
};

/* Only the first column changes. It says which batch wrote the row last. */
static void draw(const struct writer *writer, uint64_t serial)
{
    for (uint64_t i = 0; i < BATCH_ROWS; i++) {
        const uint64_t place = mix_u64(serial * BATCH_ROWS + i) % (writer->durable->rows / WRITERS);
        writer->batch->ids[i] = (int64_t)(place * WRITERS + writer->number);
        writer->batch->values[i][0] = (float)serial;
    }
}

static enum status_code finish(struct hotrow_client *client, enum hotrow_code code,
                               struct status *status)
{
    status->code = STATUS_OK;
    if (code != HOTROW_OK)
        status_set(status, STATUS_INTERNAL, "%s", hotrow_message(client));
    hotrow_close(client);
    return status->code;
}

static enum hotrow_code connect_to(const struct durable *durable, struct hotrow_client **client)
{
    return hotrow_connect(&(struct hotrow_options){.socket = durable->socket}, client);
}

static void *write_batches(void *context)
{
    struct writer *writer = context;
    const struct hotrow_update_args update = {
        .table = "items",
        .ids = hotrow_vector(HOTROW_INT64, writer->batch->ids, BATCH_ROWS),
        .values = hotrow_matrix(HOTROW_FLOAT32, writer->batch->values, BATCH_ROWS, DIM)};
    struct hotrow_client *client;
    enum hotrow_code code = connect_to(writer->durable, &client);
    for (uint64_t i = 1; i <= writer->batches && code == HOTROW_OK; i++) {
        draw(writer, writer->durable->batches + i);
        code = hotrow_update(client, &update, NULL);
    }
    finish(client, code, &writer->status);
    return NULL;
}

static enum status_code run_writers(struct bench *bench, struct durable *durable,
                                    struct writer *writers, uint64_t batches)
{
    pthread_t threads[WRITERS];
    int started = 0;
    for (; started < WRITERS; started++) {
        writers[started].batches = batches;
        if (pthread_create(&threads[started], NULL, write_batches, &writers[started]) != 0)
            break;
    }
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    durable->batches += batches;
    for (int i = 0; i < started; i++)
        if (writers[i].status.code != STATUS_OK)
            return bench_fail(bench, "an update failed: %s", writers[i].status.message);
    return started == WRITERS ? STATUS_OK : bench_fail(bench, "cannot start a thread");
}

static enum status_code start_daemon(struct bench *bench, struct durable *durable)
{
    const char *command[] = {child_beside_program("hotrowd"),
                             "--socket",
                             durable->socket,
                             "--backend",
                             bench->backend->name,
                             "--gpu-memory",
                             "4G",
                             "--state-dir",
                             "state",
                             NULL};
    TRY(child_start(bench, durable->folder, command, SIGKILL, &durable->daemon));
    if (!child_await_socket(durable->daemon, durable->socket))
        return bench_fail(bench, "hotrowd did not start: %s", child_last_output(durable->folder));
    return STATUS_OK;
}

static enum status_code open_durable(struct bench *bench, struct durable *durable,
                                     struct writer *writers)
{
    *durable = (struct durable){.rows = bench->small ? 1 << 12 : 1 << 18};
    for (uint64_t i = 0; i < WRITERS; i++) {
        writers[i] = (struct writer){.durable = durable, .number = i};
        TRY(bench_alloc(bench, MEMORY_HOST, sizeof(struct batch), &writers[i].batch));
        for (uint64_t at = 0; at < (uint64_t)BATCH_ROWS * DIM; at++)
            writers[i].batch->values[at / DIM][at % DIM] = (float)(mix_u64(at + i) >> 40);
    }
    TRY(child_folder(bench, &durable->folder));
    snprintf(durable->socket, sizeof durable->socket, "%s/hotrow.sock", durable->folder);
    TRY(start_daemon(bench, durable));
    const struct hotrow_create_args create = {.table = "items", .dim = DIM, .rows = durable->rows};
    struct hotrow_client *client;
    enum hotrow_code code = connect_to(durable, &client);
    if (code == HOTROW_OK)
        code = hotrow_create(client, &create, NULL);
    return finish(client, code, &bench->status);
}

/* The table must have every write's version, and the writer's last batch. */
static enum status_code check_last(struct bench *bench, const struct writer *writer)
{
    const struct hotrow_feature feature = {
        .table = "items", .ids = hotrow_vector(HOTROW_INT64, writer->batch->ids, BATCH_ROWS)};
    const struct hotrow_lookup_args lookup = {.features = &feature, .feature_count = 1};
    struct hotrow_client *client;
    struct hotrow_reply *reply = NULL;
    enum hotrow_code code = connect_to(writer->durable, &client);
    if (code == HOTROW_OK)
        code = hotrow_lookup(client, &lookup, &reply);
    bool right = reply && reply->lookup->versions[0] == 1 + WRITERS * writer->durable->batches;
    for (uint64_t i = 0; right && i < BATCH_ROWS; i++)
        right = ((const float *)reply->lookup->outputs[0].data)[i * DIM] ==
                (float)writer->durable->batches;
    hotrow_reply_free(reply);
    TRY(finish(client, code, &bench->status));
    return right ? STATUS_OK : bench_fail(bench, "an acknowledged update is lost");
}

static enum status_code kill_and_restart(struct bench *bench, struct durable *durable,
                                         const struct writer *writers, double *took_us)
{
    kill(durable->daemon->pid, SIGKILL);
    waitpid(durable->daemon->pid, NULL, 0);
    durable->daemon->pid = 0;
    const uint64_t start_ns = clock_ns();
    TRY(start_daemon(bench, durable));
    *took_us = (double)(clock_ns() - start_ns) / 1e3;
    for (int i = 0; i < WRITERS; i++)
        TRY(check_last(bench, &writers[i]));
    return STATUS_OK;
}

static enum status_code append_bare(struct bench *bench, const struct durable *durable,
                                    const struct batch *batch, uint64_t batches)
{
    char path[64];
    snprintf(path, sizeof path, "%s/bare", durable->folder);
    const int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    bool written = file >= 0;
    for (uint64_t i = 0; i < batches && written; i++)
        written = write(file, batch, BATCH_BYTES) == BATCH_BYTES && fdatasync(file) == 0;
    const int error = errno;
    if (file >= 0)
        close(file);
    return written ? STATUS_OK : bench_fail(bench, "cannot append: %s", strerror(error));
}

/* Each turn writes twice the table, so the checkpoints' share of the disk is in the time. */
BENCH_CASE(updates, .name = "durable/updates",
           .summary = "4 writers send batches of 1,000 rows of 512 bytes to a state directory")
{
    const uint64_t batches = bench->small ? 2 : 128;
    struct durable durable;
    struct writer writers[WRITERS];
    double bare_us[RATE_TURNS];
    double ours_us[RATE_TURNS];
    TRY(open_durable(bench, &durable, writers));
    for (int turn = 0; turn < RATE_TURNS; turn++) {
        const uint64_t start_ns = clock_ns();
        TRY(append_bare(bench, &durable, writers[0].batch, WRITERS * batches));
        const uint64_t middle_ns = clock_ns();
        TRY(run_writers(bench, &durable, writers, batches));
        bare_us[turn] = (double)(middle_ns - start_ns) / 1e3 / (double)(WRITERS * batches);
        ours_us[turn] = (double)(clock_ns() - middle_ns) / 1e3 / (double)(WRITERS * batches);
        usleep(bench->small ? 0 : 500000); /* so that no checkpoint slows the floor */
    }
    const double ours = bench_samples(bench, BENCH_OURS, "a batch", ours_us, RATE_TURNS, 0.5);
    const double bare =
        bench_samples(bench, BENCH_FLOOR, "append and fdatasync", bare_us, RATE_TURNS, 0.5);
    bench_figure(bench, "rate", BATCH_ROWS / ours * 1e6, "rows/s");
    bench_at_least(bench, "rate over the bare append's", bare / ours, 0.5, "x");
    return kill_and_restart(bench, &durable, writers, &(double){0});
}

/* Writes a tenth of the updates in parts, and restarts after each if `restarts_us` is given. */
static enum status_code write_tenth(struct bench *bench, struct durable *durable,
                                    struct writer *writers, double *restarts_us, double *most_bytes)
{
    for (int part = 0; part < SAMPLES; part++) {
        TRY(run_writers(bench, durable, writers, bench->small ? 1 : 25));
        *most_bytes = fmax(*most_bytes, (double)child_folder_bytes(durable->folder));
        if (restarts_us)
            TRY(kill_and_restart(bench, durable, writers, &restarts_us[part]));
    }
    return STATUS_OK;
}

/* The time depends on how long ago the last checkpoint was, so the longest of several counts. */
BENCH_CASE(
    restart, .name = "durable/restart", .cpu_only = true,
    .summary = "restarts of a 128 MiB table after 400,000 updated rows, and 10 times as many")
{
    struct durable durable;
    struct writer writers[WRITERS];
    double early_us[SAMPLES];
    double late_us[SAMPLES];
    double most_bytes[2] = {0}; /* in each half */
    TRY(open_durable(bench, &durable, writers));
    for (int tenth = 0; tenth < 10; tenth++)
        TRY(write_tenth(bench, &durable, writers,
                        tenth == 0   ? early_us
                        : tenth == 9 ? late_us
                                     : NULL,
                        &most_bytes[tenth / 5]));
    const double early = bench_samples(bench, BENCH_OURS, "restart, early", early_us, SAMPLES, 1);
    const double late = bench_samples(bench, BENCH_OURS, "restart, late", late_us, SAMPLES, 1);
    bench_at_most(bench, "longest late restart over the longest early one", late / early, 2, "x");
    bench_figure(bench, "most disk use over the table",
                 fmax(most_bytes[0], most_bytes[1]) / (double)(durable.rows * DIM * sizeof(float)),
                 "x");
    bench_at_most(bench, "most disk use in the second half over the first",
                  most_bytes[1] / most_bytes[0], 1.25, "x");
    return STATUS_OK;
}

struct checkpoints {
    const struct bench_engine *engine;
    const struct bench_table *table;
    uint64_t count;
    uint64_t took_ns;
};

/* Any write calls for a checkpoint here. This one sets a row to what it was. */
static enum status_code checkpoint_once(struct bench *bench, void *context)
{
    struct checkpoints *checkpoints = context;
    const uint64_t start_ns = clock_ns();
    const uint64_t before = inspect_checkpoint_count(checkpoints->engine->engine);
    float row[FLOOR_DIM];
    bench_table_row(checkpoints->table, 0, row);
    struct request request = {.kind = REQUEST_UPDATE};
    request.args.write =
        (struct write_args){.table.name = checkpoints->table->name,
                            .ids = {DTYPE_INT64, MEMORY_HOST, 1, {1}, .data = &(int64_t){0}},
                            .values = {DTYPE_FLOAT32, MEMORY_HOST, 1, {FLOOR_DIM}, .data = row}};
    TRY(bench_engine_run(bench, checkpoints->engine, &request));
    for (; inspect_checkpoint_count(checkpoints->engine->engine) == before; usleep(1000))
        if (clock_ns() - start_ns > UINT64_C(120000000000))
            return bench_fail(bench, "no checkpoint came within two minutes");
    checkpoints->took_ns += clock_ns() - start_ns;
    checkpoints->count++;
    return STATUS_OK;
}

static enum status_code judge_checkpoints(struct bench *bench, bool cached)
{
    struct bench_table table = beside_table(bench, cached);
    struct engine_config config = {.state.checkpoint_after = 1};
    struct bench_engine engine;
    struct checkpoints checkpoints = {.engine = &engine, .table = &table};
    table.rows /= 4;
    table.cache_rows /= 4;
    TRY(child_folder(bench, &config.state.directory));
    TRY(bench_engine_open_with(bench, config, &engine));
    TRY(bench_table_load(bench, &engine, &table));
    TRY(beside_judge(bench, &(struct beside){&engine, &table, "during checkpoints", checkpoint_once,
                                             &checkpoints, NULL}));
    bench_figure(bench, "a checkpoint",
                 (double)checkpoints.took_ns / 1e9 / (double)checkpoints.count, "s");
    return STATUS_OK;
}

BENCH_CASE(checkpoint_resident, .name = "durable/checkpoint-resident", .gpu_sized = true,
           .host_gib = 8,
           .summary = "lookups of a resident table of 1 GiB while its checkpoints are written")
{
    return judge_checkpoints(bench, false);
}

BENCH_CASE(checkpoint_cached, .name = "durable/checkpoint-cached", .gpu_sized = true, .host_gib = 8,
           .summary = "lookups of a cached table of 1 GiB while its checkpoints are written")
{
    return judge_checkpoints(bench, true);
}
