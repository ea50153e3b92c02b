/* From a record in a Kafka topic, through `python -m hotrow follow`, to a lookup that shows it. */
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <string.h>

#include "tests/bench/child.h"

struct load {
    const char *rows_a_record;
    const char *rows_a_second;
    const char *encoding;
};

struct delays {
    double median_ms;
    double p99_ms;
    double rows_a_second;
};

/* It answers on its input: with the figures, or that it cannot run. */
static const char script[] = "python=${HOTROW_PYTHON:-python3}; read -r _\n"
                             "\"$python\" -Bc 'import confluent_kafka, msgpack, numpy, orjson' || "
                             "{ echo absent >&0; exit; }\n"
                             "exec \"$python\" -B \"$@\"";

static enum status_code follow(struct bench *bench, struct load load, struct delays *delays)
{
    const char *folder;
    TRY(child_folder(bench, &folder));
    const char *command[] = {"sh",
                             "-c",
                             script,
                             "sh",
                             child_beside_program("peers/stream.py"),
                             load.rows_a_record,
                             bench->small ? "1000" : load.rows_a_second,
                             bench->small ? "0.2" : "10",
                             load.encoding,
                             NULL};
    struct child *child;
    char answer[256];
    *delays = (struct delays){NAN, NAN, NAN};
    TRY(child_start(bench, folder, command, SIGTERM, &child));
    if (!child_ask(child, answer, sizeof answer))
        return bench_fail(bench, "the stream failed: %s", child_last_output(folder));
    if (strcmp(answer, "absent\n") == 0) {
        bench_absent(bench, BENCH_OURS, "follow",
                     "it needs msgpack, NumPy, orjson and confluent-kafka");
        return STATUS_OK;
    }
    json_t *json = json_loads(answer, 0, NULL);
    const int failed =
        json_unpack(json, "[FFF]", &delays->median_ms, &delays->p99_ms, &delays->rows_a_second);
    json_decref(json);
    if (failed)
        return bench_fail(bench, "the stream printed: %s", answer);
    bench_figure(bench, "rate", delays->rows_a_second, "rows/s");
    bench_figure(bench, "median delay", delays->median_ms, "ms");
    return STATUS_OK;
}

BENCH_CASE(follow_batches, .name = "follow/batches",
           .summary = "100,000 rows/s of 256 bytes through a topic, in records of 100 rows",
           .cpu_only = true)
{
    struct delays delays;
    TRY(follow(bench, (struct load){"100", "100000", "msgpack"}, &delays));
    bench_at_most(bench, "p99 delay", delays.p99_ms, 100, "ms");
    return STATUS_OK;
}

BENCH_CASE(follow_rows, .name = "follow/rows",
           .summary = "100,000 rows/s of 256 bytes through a topic, each in a record of its own",
           .cpu_only = true)
{
    struct delays delays;
    TRY(follow(bench, (struct load){"1", "100000", "msgpack"}, &delays));
    bench_at_most(bench, "p99 delay", delays.p99_ms, 100, "ms");
    return STATUS_OK;
}

BENCH_CASE(follow_json, .name = "follow/json",
           .summary = "50,000 rows/s of 128 numbers through a topic, each in a record of JSON",
           .cpu_only = true)
{
    struct delays delays;
    TRY(follow(bench, (struct load){"1", "50000", "json"}, &delays));
    bench_at_most(bench, "p99 delay", delays.p99_ms, 100, "ms");
    return STATUS_OK;
}
