/* A thread that looks up a few float16 rows, pauses, and does so again, while a case changes their
 * table. Each lookup is timed and checked. */
#ifndef HOTROW_BENCH_PROBER_H
#define HOTROW_BENCH_PROBER_H

#include <pthread.h>

#include "tests/bench/tables.h"

#define PROBER_IDS 256

struct prober {
    const struct bench_engine *engine;
    const char *table;
    unsigned pause_us;
    /* The thread calls these. `turn` counts its lookups, and `place` is that of the row's id. */
    void (*choose)(void *context, uint64_t turn, uint64_t ids[PROBER_IDS]);
    bool (*is_right)(void *context, unsigned place, const uint16_t *row);
    void *context;

    double *times_us; /* sorted, once it has stopped */
    size_t count;

    uint64_t *ids;
    uint16_t *rows;
    pthread_t thread;
    struct status status;
    _Atomic bool stopping;
};

enum status_code prober_allocate(struct bench *bench, struct prober *prober);
enum status_code prober_start(struct bench *bench, struct prober *prober);
/* Reports the times under this name. Fails if a lookup did, or gave a wrong row. */
enum status_code prober_stop(struct bench *bench, struct prober *prober, enum bench_role role,
                             const char *name, double *p99_us);

#endif
