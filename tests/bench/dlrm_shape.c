#include "tests/bench/dlrm_shape.h"

#include <math.h>
#include <stdio.h>

#include "clients/cli/loadtest/generator/zipf.h"

#define ZIPF_EXPONENT 1.05

void dlrm_shape_init(struct dlrm_shape *shape, uint64_t divisor)
{
    shape->bytes = 0;
    for (uint8_t i = 0; i < DLRM_TABLES; i++) {
        snprintf(shape->names[i], sizeof shape->names[i], "dlrm.%d", i);
        shape->tables[i] = (struct bench_table){.name = shape->names[i],
                                                .rows = divide_up(dlrm_table_rows[i], divisor),
                                                .dim = FLOOR_DIM,
                                                .row_type = ROW_FLOAT16,
                                                .seed = i};
        shape->bytes += shape->tables[i].rows * FLOOR_ROW_BYTES;
    }
}

/* An integral of x^-ZIPF_EXPONENT. */
static double zipf_area(double x)
{
    return pow(x, 1 - ZIPF_EXPONENT) / (1 - ZIPF_EXPONENT);
}

/* From 1 to `count`, by rejection-inversion: a point under the continuous curve names the nearest
 * rank, and is kept if it lies in as much of that rank's strip as the rank's own weight. Unlike
 * the load tester's faster draw, it gives every rank its exact weight. */
static uint64_t zipf_rank(uint64_t *state, uint64_t count)
{
    const double low = zipf_area(1.5) - 1;
    const double high = zipf_area((double)count + 0.5);
    for (;;) {
        const double area = low + (double)(random_next(state) >> 11) * 0x1p-53 * (high - low);
        const double x = pow(area * (1 - ZIPF_EXPONENT), 1 / (1 - ZIPF_EXPONENT));
        const double rank = fmin(fmax(round(x), 1), (double)count);
        if (area >= zipf_area(rank + 0.5) - pow(rank, -ZIPF_EXPONENT))
            return (uint64_t)rank;
    }
}

static void draw_bag(const struct batch *batch, uint32_t feature, uint64_t serial, int64_t *rows)
{
    const uint64_t count = batch->features[feature].table->rows;
    uint64_t state = mix_u64(serial * DLRM_TABLES + feature);
    dlrm_fill_bag(feature, count, zipf_id(zipf_rank(&state, count), count), rows);
}

struct batch dlrm_shape_batch(const struct dlrm_shape *shape, uint32_t samples)
{
    struct batch batch = {
        .feature_count = DLRM_TABLES, .samples = samples, .pooled = true, .draw = draw_bag};
    for (int i = 0; i < DLRM_TABLES; i++)
        batch.features[i] = (struct batch_feature){&shape->tables[i], dlrm_bag_ids[i], NULL};
    return batch;
}
