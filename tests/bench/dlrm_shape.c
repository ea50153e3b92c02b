#include "tests/bench/dlrm_shape.h"

#include <math.h>
#include <stdio.h>

#include "tests/support/random.h"

#define ZIPF_EXPONENT 1.05
/* A prime above every table's size, so that multiplying by it permutes the rows. */
#define SCATTER_PRIME UINT64_C(2654435761)

static const uint32_t table_rows[DLRM_TABLES] = {
    40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
    40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
    14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};

static const uint32_t bag_ids[DLRM_TABLES] = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                              6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

void dlrm_shape_init(struct dlrm_shape *shape, uint64_t divisor)
{
    shape->bytes = 0;
    for (uint8_t i = 0; i < DLRM_TABLES; i++) {
        snprintf(shape->names[i], sizeof shape->names[i], "dlrm.%d", i);
        shape->tables[i] = (struct bench_table){.name = shape->names[i],
                                                .rows = divide_up(table_rows[i], divisor),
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
 * rank, and is kept if it lies in as much of that rank's strip as the rank's own weight. */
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
    const uint64_t first = zipf_rank(&state, count) * SCATTER_PRIME % count;
    rows[0] = (int64_t)first;
    state = mix_u64(~(first * DLRM_TABLES + feature));
    for (uint32_t i = 1; i < batch->features[feature].bag; i++)
        rows[i] = (int64_t)random_below(&state, count);
}

struct batch dlrm_shape_batch(const struct dlrm_shape *shape, uint32_t samples)
{
    struct batch batch = {
        .feature_count = DLRM_TABLES, .samples = samples, .pooled = true, .draw = draw_bag};
    for (int i = 0; i < DLRM_TABLES; i++)
        batch.features[i] = (struct batch_feature){&shape->tables[i], bag_ids[i], NULL};
    return batch;
}
