/* A real hotrowd with the tables of the DLRM-v2 shape, each both resident and behind a 10% cache,
 * and the PyTorch processes that serve the model from them: peers/serving.py. A worker runs one of
 * its methods for each line of JSON, and answers with another. */
#ifndef HOTROW_BENCH_SERVING_H
#define HOTROW_BENCH_SERVING_H

#include <jansson.h>

#include "tests/bench/sidecar.h"

enum {
    SERVING_WORKERS = 4,
};

struct serving {
    struct sidecar sidecar;
    struct child *workers[SERVING_WORKERS];
    char absent[256]; /* why the workers cannot run; empty if they can */
};

enum status_code serving_open(struct bench *bench, bool under_mps, struct serving *serving);

/* Starts a method, and does not wait for it. `format` prints its keyword arguments as JSON. */
void serving_send(const struct serving *serving, unsigned worker, const char *method,
                  const char *format, ...) __attribute__((format(printf, 4, 5)));
/* The method's result lasts until the case ends. An exception in the worker fails the case. */
enum status_code serving_receive(struct bench *bench, const struct serving *serving,
                                 unsigned worker, const json_t **result);

/* A result has an entry for each way of looking up: what was measured, or why it could not be.
 * These report it, and give its number or the median of its times. NAN if it is absent. */
double serving_figure(struct bench *bench, const char *name, const json_t *entry, const char *unit);
double serving_times(struct bench *bench, enum bench_role role, const char *name,
                     const json_t *entry);

#endif
