#include "tests/bench/serving.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clients/cli/loadtest/generator/dlrm.h"
#include "common/base/clock.h"
#include "tests/bench/floors.h"

static uint64_t most_rows(const struct bench *bench)
{
    return bench->small ? 20000 : 5000000;
}

static uint64_t rows_of(const struct bench *bench, uint32_t table)
{
    return min_u64(dlrm_table_rows[table], most_rows(bench));
}

static bool stays_resident(const struct bench *bench, uint32_t table)
{
    return rows_of(bench, table) < most_rows(bench) / 100;
}

/* With the small tables, the caches hold a tenth of all rows. */
static uint64_t cache_rows_of(const struct bench *bench, uint32_t table)
{
    uint64_t all = 0;
    uint64_t small = 0;
    for (uint32_t i = 0; i < DLRM_TABLES; i++) {
        all += rows_of(bench, i);
        small += stays_resident(bench, i) ? rows_of(bench, i) : 0;
    }
    return rows_of(bench, table) * (all / 10 - small) / (all - small);
}

/* Every daemon and every worker reads the same tables, so their files last for the run. Tables
 * of one size have one file, which leaves a third as much to write. */
static enum status_code find_file(struct bench *bench, uint8_t table, int *descriptor)
{
    static int written[DLRM_TABLES];
    for (uint8_t earlier = 0; earlier < table; earlier++)
        if (rows_of(bench, earlier) == rows_of(bench, table))
            table = earlier;
    const struct bench_table shape = {
        .rows = rows_of(bench, table), .dim = FLOOR_DIM, .row_type = ROW_FLOAT16, .seed = table};
    *descriptor = written[table];
    if (*descriptor == 0)
        TRY(sidecar_write_table(bench, &shape, descriptor));
    written[table] = *descriptor;
    return STATUS_OK;
}

static enum status_code describe_tables(struct bench *bench, FILE *file)
{
    for (uint8_t i = 0; i < DLRM_TABLES; i++) {
        int descriptor;
        TRY(find_file(bench, i, &descriptor));
        fprintf(file, "[table resident/t%d]\npath = /proc/%d/fd/%d\nplacement = resident\n", i,
                getpid(), descriptor);
        if (!stays_resident(bench, i))
            fprintf(file, "[table cached/t%d]\npath = /proc/%d/fd/%d\ncache_rows = %" PRIu64 "\n",
                    i, getpid(), descriptor, cache_rows_of(bench, i));
    }
    return STATUS_OK;
}

/* The workers read it too. */
static enum status_code write_configuration(struct bench *bench, const char *path)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return bench_fail(bench, "cannot write %s: %s", path, strerror(errno));
    const enum status_code code = describe_tables(bench, file);
    return fclose(file) == 0 ? code : bench_fail(bench, "cannot write %s", path);
}

/* They make FBGEMM's tables while the daemon loads its own. */
static enum status_code start_workers(struct bench *bench, struct serving *serving,
                                      const char *configuration)
{
    const char *python = getenv("HOTROW_PYTHON");
    const char *command[] = {python ? python : "python3", "-B",
                             child_beside_program("peers/serving.py"), NULL};
    for (unsigned i = 0; i < SERVING_WORKERS; i++) {
        TRY(child_start(bench, serving->sidecar.folder, command, SIGTERM, &serving->workers[i]));
        serving_send(serving, i, "open",
                     "{\"rank\": %u, \"socket\": \"%s\", \"configuration\": \"%s\"}", i,
                     serving->sidecar.socket, configuration);
    }
    return STATUS_OK;
}

static enum status_code await_workers(struct bench *bench, struct serving *serving)
{
    for (unsigned i = 0; i < SERVING_WORKERS; i++) {
        const json_t *result;
        TRY(serving_receive(bench, serving, i, &result));
        if (json_is_string(result))
            snprintf(serving->absent, sizeof serving->absent, "%s", json_string_value(result));
    }
    return STATUS_OK;
}

static void report_time(struct bench *bench, const char *name, uint64_t start)
{
    bench_figure(bench, name, (double)(clock_ns() - start) / 1e9, "s");
}

enum status_code serving_open(struct bench *bench, bool under_mps, struct serving *serving)
{
    static char configuration[PATH_MAX];
    const uint64_t start = clock_ns();
    const char *folder;
    *serving = (struct serving){.sidecar = {.route = "auto",
                                            .gpu_memory = "16G",
                                            .under_mps = under_mps,
                                            .empty = true,
                                            .flags = {"--config", configuration}}};
    TRY(child_folder(bench, &folder));
    snprintf(configuration, sizeof configuration, "%s/hotrow.conf", folder);
    TRY(write_configuration(bench, configuration));
    report_time(bench, "set-up: until the files are written", start);
    TRY(sidecar_start(bench, &serving->sidecar));
    if (serving->sidecar.absent) {
        snprintf(serving->absent, sizeof serving->absent, "%s", serving->sidecar.absent);
        return STATUS_OK;
    }
    TRY(start_workers(bench, serving, configuration));
    TRY(sidecar_await(bench, &serving->sidecar));
    report_time(bench, "set-up: until the daemon is ready", start);
    TRY(await_workers(bench, serving));
    report_time(bench, "set-up: until the workers are ready", start);
    return STATUS_OK;
}

void serving_send(const struct serving *serving, unsigned worker, const char *method,
                  const char *format, ...)
{
    char arguments[1024];
    char line[sizeof arguments + 64];
    va_list values;
    va_start(values, format);
    vsnprintf(arguments, sizeof arguments, format, values);
    va_end(values);
    snprintf(line, sizeof line, "[\"%s\", %s]\n", method, arguments);
    /* A worker that has ended is noticed by the wait for its answer. */
    send(fileno(serving->workers[worker]->channel), line, strlen(line), MSG_NOSIGNAL);
}

static void release_json(struct bench *bench, void *json)
{
    (void)bench;
    json_decref(json);
}

enum status_code serving_receive(struct bench *bench, const struct serving *serving,
                                 unsigned worker, const json_t **result)
{
    char *line = NULL;
    size_t capacity = 0;
    const bool answered = getline(&line, &capacity, serving->workers[worker]->channel) > 0;
    json_t *json = answered ? json_loads(line, JSON_DECODE_ANY, NULL) : NULL;
    free(line);
    *result = json;
    if (!json)
        return bench_fail(bench, "a worker ended: %s", child_last_output(serving->sidecar.folder));
    TRY(bench_defer(bench, release_json, json));
    const char *failure = json_string_value(json_object_get(json, "failed"));
    return failure ? bench_fail(bench, "%s", failure) : STATUS_OK;
}

double serving_figure(struct bench *bench, const char *name, const json_t *entry, const char *unit)
{
    if (json_is_string(entry))
        return bench_absent(bench, BENCH_OURS, name, json_string_value(entry));
    bench_figure(bench, name, json_number_value(entry), unit);
    return json_number_value(entry);
}

double serving_times(struct bench *bench, enum bench_role role, const char *name,
                     const json_t *entry)
{
    const size_t count = json_array_size(entry);
    double *times_us;
    if (json_is_string(entry))
        return bench_absent(bench, role, name, json_string_value(entry));
    if (count == 0 || bench_alloc(bench, MEMORY_HOST, count * sizeof *times_us, &times_us))
        return bench_absent(bench, role, name, "it has no times");
    for (size_t i = 0; i < count; i++)
        times_us[i] = json_number_value(json_array_get(entry, i));
    return bench_samples(bench, role, name, times_us, count, 0.5);
}
