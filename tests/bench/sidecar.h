/* A real hotrowd in another process, with one resident table of 256-byte rows, and what is timed
 * against it through libhotrow: from send to reply, by the host's clock. */
#ifndef HOTROW_BENCH_SIDECAR_H
#define HOTROW_BENCH_SIDECAR_H

#include "clients/cli/loadtest/generator/load.h"
#include "tests/bench/child.h"
#include "tests/bench/tables.h"

struct sidecar {
    /* The caller sets these. */
    const char *route;
    const char *gpu_memory; /* NULL for 8G */
    bool under_mps;
    bool with_neighbour;
    bool empty;           /* it has no table */
    const char *flags[3]; /* more of them; the first only for an empty one */

    /* sidecar_open() sets the rest. */
    const char *absent; /* why it could not be had; then nothing below is set */
    struct bench_table table;
    const char *folder;
    char socket[64];
    struct child *daemon;
    struct child *neighbour;
    struct child *limited_neighbour; /* under MPS: one that leaves a few multiprocessors free */
};

enum status_code sidecar_open(struct bench *bench, struct sidecar *sidecar);
/* The same in two steps, between which the daemon loads its tables. */
enum status_code sidecar_start(struct bench *bench, struct sidecar *sidecar);
enum status_code sidecar_await(struct bench *bench, const struct sidecar *sidecar);

/* Writes a float16 table as a .npy file in memory. The caller closes it. */
enum status_code sidecar_write_table(struct bench *bench, const struct bench_table *table,
                                     int *descriptor);

/* The connection and its buffers last until the case ends. */
enum status_code sidecar_connect(struct bench *bench, const struct sidecar *sidecar,
                                 struct hotrow_client **client);
enum status_code sidecar_alloc(struct bench *bench, struct hotrow_client *client,
                               enum hotrow_memory memory, uint64_t bytes,
                               const struct hotrow_buffer **buffer);
/* Fails the case unless a call of the library succeeded. */
enum status_code sidecar_check(struct bench *bench, const struct hotrow_client *client,
                               enum hotrow_code code);

/* A neighbour is a PyTorch process that multiplies matrices without a pause. The first says that
 * it is absent and returns false if it cannot run. The second reports its speed. */
bool sidecar_start_neighbour(struct bench *bench, const struct child *neighbour);
enum status_code sidecar_stop_neighbour(struct bench *bench, const struct sidecar *sidecar,
                                        const struct child *neighbour);

/* sidecar_timing.c. Each reports its timing. */

struct sidecar_lookups {
    const char *name;
    uint32_t ids;
    enum hotrow_memory inputs;
    enum hotrow_memory outputs;
    double p50_us; /* results, like the next */
    double p99_us;
};

/* One lookup after another, with ids drawn beforehand. It checks the last output. */
enum status_code sidecar_time_lookups(struct bench *bench, const struct sidecar *sidecar,
                                      struct sidecar_lookups *lookups);
/* Floors: a request that does no work, and a plain gather by this process from launch to end. */
enum status_code sidecar_time_hello(struct bench *bench, const struct sidecar *sidecar);
enum status_code sidecar_time_launch(struct bench *bench, const char *name, uint32_t ids,
                                     enum memory_kind outputs, double *p99_us);

/* Sends one search on each of several connections at once, and checks the results. */
enum status_code sidecar_check_searches(struct bench *bench, const struct sidecar *sidecar,
                                        uint32_t connections, uint32_t k);

struct sidecar_rate {
    double per_second;
    double p50_us;
    double p99_us;
};

/* Runs the load generator. A refused request or a wrong result is a failure. */
enum status_code sidecar_run_load(struct bench *bench, const struct load_plan *plan,
                                  struct load_pace pace, struct sidecar_rate *rate);

#endif
