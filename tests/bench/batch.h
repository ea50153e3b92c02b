/* A lookup that is made again and again with fresh ids: by the engine, or by a floor. Its tables
 * have rows of FLOOR_DIM float16 or float8 values. Ids are int64, and they and the output lie on
 * the device.
 */
#ifndef HOTROW_BENCH_BATCH_H
#define HOTROW_BENCH_BATCH_H

#include "tests/bench/floors.h"
#include "tests/bench/tables.h"

struct batch;

/* Chooses the row numbers of one output row. `serial` counts the samples that the batch has ever
 * drawn. Several threads call it at once. */
typedef void batch_drawer(const struct batch *batch, uint32_t feature, uint64_t serial,
                          int64_t *rows);

struct batch_feature {
    const struct bench_table *table;
    uint32_t bag;           /* ids an output row */
    const void *floor_rows; /* a plain array of the table's rows, if a floor is to read them */
};

struct batch {
    /* The caller sets these. */
    const struct bench_engine *engine;
    struct batch_feature features[FLOOR_FEATURES];
    uint32_t feature_count;
    uint32_t samples; /* output rows a feature */
    bool pooled;      /* by sum; if not, every bag has one id */
    batch_drawer *draw;
    const void *context; /* for steps of the caller's own */
    uint64_t serial;

    /* batch_open() sets the rest. Each array has the features one after another. */
    uint64_t id_count;
    int64_t *rows; /* pinned, like `ids` */
    int64_t *ids;
    int64_t *device_ids;
    uint8_t *out;
    struct feature_args arguments[FLOOR_FEATURES];
    struct floor_feature floors[FLOOR_FEATURES];
};

/* Uniform over the table. */
batch_drawer batch_draw_uniform;

enum status_code batch_open(struct bench *bench, struct batch *batch);

/* Steps for a bench_call whose context is a batch. */
bench_step batch_refresh;
bench_step batch_lookup;

/* The lookup of the batch's features into its output. */
struct request batch_request(const struct batch *batch);

/* Fails unless every value of the output has exactly the right bits. */
enum status_code batch_check(struct bench *bench, const struct batch *batch);

/* Each times fresh batches, and checks the last. The floor needs dense tables. */
enum status_code batch_time_engine(struct bench *bench, struct batch *batch, double *median_us);
enum status_code batch_time_floor(struct bench *bench, struct batch *batch, const char *name,
                                  double *median_us);

/* The engine's own host copy of a dense table, pinned. */
enum status_code batch_host_rows(struct bench *bench, const struct bench_engine *engine,
                                 const struct bench_table *table, const void **rows);

#endif
