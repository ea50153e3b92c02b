/* Loading a table that is text. */
#include <glob.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/bench/child.h"
#include "tests/bench/tables.h"

enum {
    DIM = 300,
    NUMBERS = 1 << 16,
    LOADS = 3,
    CHECKED_ROWS = 256,
};

/* Numbers as GloVe has them: normally distributed, to five digits. */
static struct {
    char text[15];
    uint8_t length;
} numbers[NUMBERS];

static void make_numbers(void)
{
    for (uint64_t i = 0; i < NUMBERS; i++) {
        const double radius = sqrt(-2 * log((double)(i + 1) / (NUMBERS + 1)));
        numbers[i].length = (uint8_t)snprintf(numbers[i].text, sizeof numbers[i].text, " %.5g",
                                              0.4 * radius * cos((double)(mix_u64(i) >> 32)));
    }
}

static size_t number_at(uint64_t row, uint64_t column)
{
    return mix_u64(row * DIM + column) % NUMBERS;
}

static enum status_code write_file(struct bench *bench, const char *path, uint64_t bytes,
                                   uint64_t *rows)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return bench_fail(bench, "cannot write %s", path);
    char line[(DIM + 2) * sizeof *numbers];
    for (uint64_t written = 0; written < bytes; ++*rows) {
        char *end = line + sprintf(line, "word%llu", (unsigned long long)*rows);
        for (uint64_t column = 0; column < DIM; column++) {
            const size_t number = number_at(*rows, column);
            memcpy(end, &numbers[number], sizeof *numbers);
            end += numbers[number].length;
        }
        *end++ = '\n';
        fwrite(line, 1, (size_t)(end - line), file);
        written += (uint64_t)(end - line);
    }
    const bool failed = ferror(file);
    return fclose(file) != 0 || failed ? bench_fail(bench, "cannot write %s", path) : STATUS_OK;
}

static void note_end(struct request *request)
{
    *(_Atomic uint64_t *)request->owner = clock_ns();
}

/* What has been unpacked lies in files in memory, which the resident set leaves out. */
static uint64_t held_bytes(void)
{
    uint64_t bytes = bench_resident_bytes();
    uint64_t inodes[16];
    size_t count = 0;
    glob_t open_files;
    glob("/proc/self/fd/*", 0, NULL, &open_files);
    for (size_t i = 0; i < open_files.gl_pathc && count < sizeof inodes / sizeof *inodes; i++) {
        char target[64] = "";
        struct stat info;
        if (readlink(open_files.gl_pathv[i], target, sizeof target - 1) < 0 ||
            !strstr(target, "memfd:hotrow-file") || stat(open_files.gl_pathv[i], &info) != 0 ||
            memmem(inodes, count * sizeof *inodes, &info.st_ino, sizeof *inodes))
            continue;
        inodes[count++] = info.st_ino;
        bytes += (uint64_t)info.st_blocks * S_BLKSIZE;
    }
    globfree(&open_files);
    return bytes;
}

static enum status_code time_load(struct bench *bench, const struct bench_engine *engine,
                                  const char *path, double *time_us, uint64_t *peak)
{
    _Atomic uint64_t end_ns = 0;
    struct request request = {
        .kind = REQUEST_LOAD,
        .args.load = {.table = "glove", .file.path = path, .file.trusted = true},
        .done = note_end,
        .owner = (void *)&end_ns};
    const uint64_t start_ns = clock_ns();
    engine_submit(engine->engine, &request);
    for (bool last = false; !last; usleep(2000)) {
        last = end_ns != 0;
        *peak = max_u64(*peak, held_bytes());
    }
    arena_clear(&request.arena);
    *time_us = (double)(end_ns - start_ns) / 1e3;
    if (request.status.code != STATUS_OK)
        return bench_fail(bench, "the load failed: %s", request.status.message);
    return STATUS_OK;
}

static enum status_code check_rows(struct bench *bench, const struct bench_engine *engine,
                                   uint64_t rows)
{
    const float *table = inspect_host_rows(engine->engine, "glove");
    for (uint64_t i = 0; i < CHECKED_ROWS; i++) {
        const uint64_t row = i == 0 ? rows - 1 : mix_u64(i) % rows;
        for (uint64_t column = 0; column < DIM; column++)
            if (!table ||
                table[row * DIM + column] != strtof(numbers[number_at(row, column)].text, NULL))
                return bench_fail(bench, "row %llu is wrong", (unsigned long long)row);
    }
    return STATUS_OK;
}

BENCH_CASE(glove, .name = "files/glove", .summary = "a GloVe text file of 1 GB, in the page cache",
           .cpu_only = true, .python = true, .host_gib = 4)
{
    const char *folder;
    char path[PATH_MAX];
    uint64_t rows = 0;
    struct bench_engine engine;
    TRY(child_folder(bench, &folder));
    snprintf(path, sizeof path, "%s/glove.txt", folder);
    make_numbers();
    TRY(write_file(bench, path, bench->small ? 3000000 : 1000000000, &rows));
    const uint64_t before = bench_resident_bytes();
    TRY(bench_engine_open(bench, 0, &engine));
    double times_us[LOADS];
    uint64_t peak = 0;
    for (size_t i = 0; i < LOADS; i++) {
        struct request drop = {.kind = REQUEST_DROP, .args.write.table.name = "glove"};
        TRY(time_load(bench, &engine, path, &times_us[i], &peak));
        TRY(check_rows(bench, &engine, rows));
        TRY(bench_engine_run(bench, &engine, &drop));
    }
    const double ours = bench_samples(bench, BENCH_OURS, "hotrow", times_us, LOADS, 0.5);
    const double numpy = bench_python(bench, "numpy.loadtxt", "files.loadtxt",
                                      "{\"path\": \"%s\", \"dim\": %d}", path, DIM);
    const double gensim = bench_python(bench, "gensim", "files.gensim", "{\"path\": \"%s\"}", path);
    bench_figure(bench, "threads", workers_count(bench->backend->workers), "");
    bench_at_least(bench, "the faster peer's time over ours", fmin(numpy, gensim) / ours, 5, "x");
    bench_at_most(bench, "peak growth of the resident set, over the table",
                  (double)(peak - before) / (double)(rows * DIM * sizeof(float)), 1.5, "x");
    return STATUS_OK;
}

static enum status_code time_shell(struct bench *bench, const char *folder, const char *script,
                                   double *time_us)
{
    char command[128];
    char answer[8];
    struct child *shell;
    snprintf(command, sizeof command, "read go && %s && echo done >&0", script);
    TRY(child_start(bench, folder, (const char *[]){"sh", "-c", command, NULL}, 0, &shell));
    const uint64_t start_ns = clock_ns();
    if (!child_ask(shell, answer, sizeof answer))
        return bench_fail(bench, "%s failed: %s", script, child_last_output(folder));
    *time_us = (double)(clock_ns() - start_ns) / 1e3;
    return STATUS_OK;
}

BENCH_CASE(gzipped, .name = "files/gzip", .summary = "that file, compressed by gzip",
           .cpu_only = true, .host_gib = 4)
{
    const char *folder;
    char path[PATH_MAX];
    uint64_t rows = 0;
    uint64_t peak = 0;
    double ours_us;
    double floor_us;
    struct bench_engine engine;
    TRY(child_folder(bench, &folder));
    snprintf(path, sizeof path, "%s/glove.txt", folder);
    make_numbers();
    TRY(write_file(bench, path, bench->small ? 3000000 : 1000000000, &rows));
    TRY(time_shell(bench, folder, "gzip -1 glove.txt", &floor_us));
    TRY(time_shell(bench, folder, "gzip -dc glove.txt.gz >/dev/null", &floor_us));
    snprintf(path, sizeof path, "%s/glove.txt.gz", folder);
    const uint64_t before = bench_resident_bytes();
    TRY(bench_engine_open(bench, 0, &engine));
    TRY(time_load(bench, &engine, path, &ours_us, &peak));
    TRY(check_rows(bench, &engine, rows));
    bench_samples(bench, BENCH_OURS, "hotrow", &ours_us, 1, 0.5);
    bench_samples(bench, BENCH_FLOOR, "gzip -dc", &floor_us, 1, 0.5);
    bench_at_most(bench, "time over that of gzip -dc", ours_us / floor_us, 1.3, "x");
    bench_at_most(bench, "peak growth of memory, over the table",
                  (double)(peak - before) / (double)(rows * DIM * sizeof(float)), 1.5, "x");
    return STATUS_OK;
}
