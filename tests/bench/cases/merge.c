/* Delta files: their rate against a copy of the file, and lookups beside them. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/bench/beside.h"
#include "tests/bench/child.h"
#include "tests/bench/floors.h"
#include "tests/bench/sidecar.h"

enum {
    TURNS = 3,
    SUSTAINED_TURNS = 12, /* whose log is three times the table */
    SHARE = 4,            /* A delta writes one row in so many, */
    DELETED_SHARE = 16,   /* and deletes one for so many of those. */
    HEADER_BYTES = 512,
    BLOCK_BYTES = 1 << 20,
};

struct setting {
    bool sparse;
    bool cached;
    bool checkpoints;    /* as by default; they have cases of their own */
    uint64_t gpu_memory; /* 0 for the default */
};

struct merging {
    struct bench_engine engine;
    struct hotrow_client *client; /* in its place */
    struct bench_table table;
    uint64_t count;
    const char *folder;
    char paths[2][96]; /* of two deltas, each of which writes the rows that the other deletes */
    char copy[96];
    uint64_t merges;
};

/* The rows of both deltas, shuffled. Those that come and go are never looked up. */
static uint64_t row_at(const struct merging *self, uint64_t place, unsigned delta)
{
    const uint64_t passing = self->count / DELETED_SHARE;
    if (place < passing)
        return self->table.rows - 1 - (place * 40503 % passing * SHARE + delta);
    return place * 2654435761U % self->count * SHARE;
}

static void put_ids(const struct merging *self, unsigned delta, uint64_t count, FILE *file)
{
    for (uint64_t i = 0; i < count; i++)
        fwrite(&(int64_t){bench_table_id(&self->table, row_at(self, i, delta))}, 8, 1, file);
}

static enum status_code write_delta(struct bench *bench, const struct merging *self, unsigned delta)
{
    const uint64_t deleted = self->count / DELETED_SHARE;
    const uint64_t rows_at = (self->count + deleted) * sizeof(int64_t);
    char header[HEADER_BYTES];
    snprintf(header, sizeof header,
             "{\"ids\":{\"dtype\":\"I64\",\"shape\":[%" PRIu64 "],\"data_offsets\":[0,%" PRIu64
             "]},\"deleted\":{\"dtype\":\"I64\",\"shape\":[%" PRIu64 "],\"data_offsets\":[%" PRIu64
             ",%" PRIu64 "]},\"rows\":{\"dtype\":\"F16\",\"shape\":[%" PRIu64
             ",%d],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}}",
             self->count, self->count * 8, deleted, self->count * 8, rows_at, self->count,
             FLOOR_DIM, rows_at, rows_at + self->count * FLOOR_DIM * 2);
    FILE *file = fopen(self->paths[delta], "we");
    if (!file)
        return bench_fail(bench, "cannot make a delta: %s", strerror(errno));
    fwrite(&(uint64_t){HEADER_BYTES}, 8, 1, file);
    fprintf(file, "%-*s", HEADER_BYTES, header);
    put_ids(self, delta, self->count, file);
    put_ids(self, 1 - delta, deleted, file);
    for (uint64_t i = 0; i < self->count; i++) {
        float values[FLOOR_DIM];
        uint16_t row[FLOOR_DIM];
        bench_table_row(&self->table, row_at(self, i, delta), values);
        row_encode(row_format_of(ROW_FLOAT16, FLOOR_DIM), values, row);
        fwrite(row, sizeof row, 1, file);
    }
    const bool written = fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0;
    fclose(file);
    return written ? STATUS_OK : bench_fail(bench, "cannot write a delta");
}

static enum status_code write_deltas(struct bench *bench, struct setting setting,
                                     struct merging *self)
{
    *self = (struct merging){.table = beside_table(bench, setting.cached)};
    self->table.rows /= bench->small ? 1 : 4;
    self->table.cache_rows /= bench->small ? 1 : 4;
    self->table.sparse = setting.sparse;
    self->count = self->table.rows / SHARE;
    TRY(child_folder(bench, &self->folder));
    snprintf(self->copy, sizeof self->copy, "%s/copy", self->folder);
    for (unsigned delta = 0; delta < 2; delta++) {
        snprintf(self->paths[delta], sizeof self->paths[delta], "%s/%u", self->folder, delta);
        TRY(write_delta(bench, self, delta));
    }
    return STATUS_OK;
}

static enum status_code open_merging(struct bench *bench, struct setting setting,
                                     struct merging *self)
{
    struct engine_config config = {.gpu_memory = setting.gpu_memory,
                                   .state.checkpoint_after =
                                       setting.checkpoints ? 0 : UINT64_C(1) << 40};
    TRY(write_deltas(bench, setting, self));
    TRY(child_folder(bench, &config.state.directory));
    TRY(bench_engine_open_with(bench, config, &self->engine));
    return bench_table_load(bench, &self->engine, &self->table);
}

static enum status_code merge_once(struct bench *bench, void *context)
{
    struct merging *self = context;
    struct request request = {.kind = REQUEST_LOAD};
    request.args.load = (struct load_args){.table = self->table.name,
                                           .file.path = self->paths[self->merges++ % 2],
                                           .file.trusted = true,
                                           .merge = true};
    TRY(bench_engine_run(bench, &self->engine, &request));
    const uint64_t rows = self->table.rows - (self->table.sparse ? self->count / DELETED_SHARE : 0);
    if (request.result.write.version != 1 + self->merges || request.result.write.rows != rows)
        return bench_fail(bench, "a merge left another version, or other rows");
    return STATUS_OK;
}

static enum status_code copy_bare(struct bench *bench, const struct merging *self, void *block)
{
    const int from = open(self->paths[0], O_RDONLY | O_CLOEXEC);
    const int to = open(self->copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t got;
    while ((got = read(from, block, BLOCK_BYTES)) > 0 && write(to, block, (size_t)got) == got)
        ;
    const bool copied = got == 0 && fsync(to) == 0;
    close(from);
    close(to);
    return copied ? STATUS_OK : bench_fail(bench, "cannot copy a delta");
}

static enum status_code judge_rate(struct bench *bench, struct setting setting)
{
    struct merging merging;
    double bare_us[TURNS];
    double ours_us[TURNS];
    void *block;
    TRY(open_merging(bench, setting, &merging));
    TRY(bench_alloc(bench, MEMORY_HOST, BLOCK_BYTES, &block));
    for (int turn = 0; turn < TURNS; turn++) {
        const uint64_t start_ns = clock_ns();
        TRY(copy_bare(bench, &merging, block));
        const uint64_t middle_ns = clock_ns();
        TRY(merge_once(bench, &merging));
        bare_us[turn] = (double)(middle_ns - start_ns) / 1e3;
        ours_us[turn] = (double)(clock_ns() - middle_ns) / 1e3;
        unlink(merging.copy);
    }
    const double ours = bench_samples(bench, BENCH_OURS, "a merge", ours_us, TURNS, 0.5);
    const double bare = bench_samples(bench, BENCH_FLOOR, "copy and fsync", bare_us, TURNS, 0.5);
    bench_figure(bench, "rate", (double)merging.count / ours * 1e6, "rows/s");
    bench_at_least(bench, "rate over the bare copy's", bare / ours, 0.5, "x");
    return STATUS_OK;
}

static enum status_code time_sustained(struct bench *bench, struct setting setting)
{
    struct merging merging;
    TRY(open_merging(bench, setting, &merging));
    const uint64_t start_ns = clock_ns();
    for (int turn = 0; turn < SUSTAINED_TURNS; turn++)
        TRY(merge_once(bench, &merging));
    bench_figure(bench, "a merge, on average",
                 (double)(clock_ns() - start_ns) / 1e9 / SUSTAINED_TURNS, "s");
    return STATUS_OK;
}

#define MERGE_CASE(identifier, case_name, case_summary, judge, ...)                                \
    BENCH_CASE(identifier, .name = "merge/" case_name, .host_gib = 4, .summary = (case_summary))   \
    {                                                                                              \
        return judge(bench, (struct setting){__VA_ARGS__});                                        \
    }

static enum status_code judge_lookups(struct bench *bench, struct setting setting)
{
    struct merging merging;
    TRY(open_merging(bench, setting, &merging));
    return beside_judge(bench, &(struct beside){&merging.engine, &merging.table, "during merges",
                                                merge_once, &merging, NULL});
}

static enum status_code merge_by_client(struct bench *bench, void *context)
{
    struct merging *self = context;
    const struct hotrow_load_args args = {
        .table = self->table.name, .path = self->paths[self->merges++ % 2], .merge = true};
    return sidecar_check(bench, self->client, hotrow_load(self->client, &args, NULL));
}

static enum status_code load_by_client(struct bench *bench, const struct merging *self)
{
    int descriptor;
    TRY(sidecar_write_table(bench, &self->table, &descriptor));
    const int to = open(self->copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t sent;
    while ((sent = sendfile(to, descriptor, NULL, INT32_MAX)) > 0)
        ;
    close(to);
    close(descriptor);
    if (sent < 0)
        return bench_fail(bench, "cannot write the table");
    const struct hotrow_load_args args = {.table = self->table.name,
                                          .path = self->copy,
                                          .options.cache_rows = self->table.cache_rows};
    return sidecar_check(bench, self->client, hotrow_load(self->client, &args, NULL));
}

static enum status_code judge_attached(struct bench *bench, struct setting setting)
{
    char state_flag[128];
    char root_flag[128];
    const char *state;
    struct merging merging;
    struct sidecar sidecar = {.route = "gpu",
                              .gpu_memory = "24G",
                              .empty = true,
                              .flags = {state_flag, root_flag, "--checkpoint-after=1024G"}};
    struct beside beside = {NULL, &merging.table, "during merges", merge_by_client, &merging, NULL};
    TRY(write_deltas(bench, setting, &merging));
    TRY(child_folder(bench, &state));
    snprintf(state_flag, sizeof state_flag, "--state-dir=%s", state);
    snprintf(root_flag, sizeof root_flag, "--data-root=%s", merging.folder);
    TRY(sidecar_open(bench, &sidecar));
    TRY(sidecar_connect(bench, &sidecar, &merging.client));
    TRY(load_by_client(bench, &merging));
    TRY(sidecar_check(bench, merging.client,
                      hotrow_attach(merging.client, (const char *[]){merging.table.name, NULL},
                                    bench->gpu ? 0 : HOTROW_DEVICE_HOST, &beside.view)));
    const enum status_code code = beside_judge(bench, &beside);
    hotrow_detach(beside.view);
    return code;
}

MERGE_CASE(dense, "dense", "deltas of 1,048,576 rows of 256 bytes and 65,536 deletions, durably",
           judge_rate, .sparse = false)
MERGE_CASE(sparse, "sparse", "the same into a sparse table, where 65,536 of the rows are new",
           judge_rate, .sparse = true)
MERGE_CASE(cached, "cached", "the same into a sparse table that is cached", judge_rate,
           .sparse = true, .cached = true)
MERGE_CASE(sustained, "sustained",
           "twelve of them into a dense table, beside the checkpoints that they cause",
           time_sustained, .checkpoints = true)
MERGE_CASE(lookups, "lookups", "lookups of a resident table while one such delta follows another",
           judge_lookups, .sparse = false)
MERGE_CASE(lookups_sparse, "lookups-sparse", "the same of a sparse table", judge_lookups,
           .sparse = true)
MERGE_CASE(lookups_cached, "lookups-cached", "the same of a sparse table that is cached",
           judge_lookups, .sparse = true, .cached = true)
MERGE_CASE(lookups_tight, "lookups-tight",
           "the same of a dense table, with no room on the GPU for the delta's rows", judge_lookups,
           .gpu_memory = UINT64_C(1450) << 20)
MERGE_CASE(attached, "attached", "the same of a resident table that is attached", judge_attached,
           .cached = false)
MERGE_CASE(attached_cached, "attached-cached", "the same of a cached table that is attached",
           judge_attached, .cached = true)
