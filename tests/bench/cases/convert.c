/* How the time and the memory of `python -m hotrow convert` grow with the table. */
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <string.h>

#include "tests/bench/child.h"

struct conversion {
    double seconds;
    double peak_mib;
};

/* It answers on its input: with the figures, or that it cannot run. */
static const char script[] =
    "python=${HOTROW_PYTHON:-python3}; read -r _\n"
    "\"$python\" -Bc 'import msgpack, numpy, pyarrow' || { echo absent >&0; exit; }\n"
    "exec \"$python\" -B \"$1\" \"$2\"";

static enum status_code convert(struct bench *bench, struct conversion *usual,
                                struct conversion *large)
{
    const char *folder;
    TRY(child_folder(bench, &folder));
    const char *part_rows = bench->small ? "100" : "50000";
    const char *command[] = {"sh",      "-c", script, "sh", child_beside_program("peers/parts.py"),
                             part_rows, NULL};
    struct child *child;
    char answer[256];
    TRY(child_start(bench, folder, command, SIGTERM, &child));
    if (!child_ask(child, answer, sizeof answer))
        return bench_fail(bench, "the conversion failed: %s", child_last_output(folder));
    if (strcmp(answer, "absent\n") == 0) {
        bench_absent(bench, BENCH_OURS, "convert", "it needs msgpack, NumPy and pyarrow");
        return STATUS_OK;
    }
    json_t *json = json_loads(answer, 0, NULL);
    const int failed = json_unpack(json, "[FFFF]", &usual->seconds, &usual->peak_mib,
                                   &large->seconds, &large->peak_mib);
    json_decref(json);
    return failed ? bench_fail(bench, "the conversion printed: %s", answer) : STATUS_OK;
}

BENCH_CASE(convert, .name = "files/convert",
           .summary = "four Parquet parts of 50,000 x 128 floats, and of ten times as many rows",
           .cpu_only = true, .host_gib = 4)
{
    struct conversion usual = {NAN, NAN};
    struct conversion large = {NAN, NAN};
    TRY(convert(bench, &usual, &large));
    bench_figure(bench, "time", usual.seconds, "s");
    bench_figure(bench, "time for ten times the rows", large.seconds, "s");
    bench_figure(bench, "peak resident set", usual.peak_mib, "MiB");
    bench_figure(bench, "peak resident set for ten times the rows", large.peak_mib, "MiB");
    bench_at_most(bench, "growth of the time", large.seconds / usual.seconds, 12, "x");
    bench_at_most(bench, "growth of the peak", large.peak_mib / usual.peak_mib, 1.2, "x");
    return STATUS_OK;
}
