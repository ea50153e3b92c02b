/* Long seeded sequences of lookup, prefetch, release, update and delete, on tiny caches and on
 * resident tables, equal an uncached table bit for bit. */
#include <string.h>

#include "tests/support/engine/inspect.h"
#include "tests/support/engine/model.h"
#include "tests/support/kernels/device.h"
#include "tests/support/random.h"

enum {
    TABLES = 4,
    MOST_FEATURES = 3,
    MOST_IDS = 96,
    MOST_BAGS = 12,
    TICKETS = 6,
    OUT_BYTES = 64 << 10,
};

enum layout {
    LAYOUT_PRIVATE,
    LAYOUT_SHARED,
    LAYOUT_RESIDENT,
    LAYOUT_COUNT,
};

struct feature_inputs {
    int64_t ids[MOST_IDS];
    int64_t bags[MOST_BAGS + 1];
    float weights[MOST_IDS];
};

struct batch {
    struct lookup_args args;
    struct feature_args features[MOST_FEATURES];
    struct feature_inputs inputs[MOST_FEATURES];
    struct optional ticket;
};

static uint64_t seed;
static struct model *tables[TABLES];
static struct batch held[TICKETS];
static struct out_range outs[3];

static uint64_t below(uint64_t bound)
{
    return random_below(&seed, bound);
}

/* A few hot ids, so that there are hits and repeats, and a long tail. */
static int64_t known_id(const struct model *model)
{
    return model_id(model, below(below(2) ? 12 : model->size));
}

static int64_t any_id(const struct model *model, enum bounds bounds)
{
    if (below(16) == 0)
        return ID_PADDING;
    if (below(16) == 0 && (model->sparse || bounds != BOUNDS_ERROR))
        return model_id(model, model->size + below(3));
    return known_id(model);
}

static void draw_bags(struct feature_args *feature, struct feature_inputs *inputs, uint64_t bags,
                      enum bounds bounds)
{
    const bool lengths = below(2);
    int64_t ids = 0;
    inputs->bags[0] = 0;
    for (uint64_t bag = 0; bag < bags; bag++) {
        const int64_t length = (int64_t)below(MOST_IDS / MOST_BAGS + 1);
        ids += length;
        inputs->bags[bag + !lengths] = lengths ? length : ids;
    }
    if (bounds != BOUNDS_ERROR && bags > 0 && below(8) == 0)
        inputs->bags[below(bags + !lengths)] += (int64_t)below(21) - 10;
    *(lengths ? &feature->lengths : &feature->offsets) =
        vector_of(DTYPE_INT64, inputs->bags, bags + !lengths);
    feature->ids.shape[0] = (uint64_t)ids;
    if (feature->pooling == POOLING_SUM && below(2))
        feature->weights = vector_of(DTYPE_FLOAT32, inputs->weights, (uint64_t)ids);
}

static void draw_feature(struct batch *batch, uint32_t number, uint64_t rows)
{
    struct feature_args *feature = &batch->features[number];
    struct feature_inputs *inputs = &batch->inputs[number];
    const struct model *model = tables[below(TABLES)];
    *feature = (struct feature_args){.table.name = model->name,
                                     .pooling = below(4),
                                     .tile = batch->args.batch.given && below(2)};
    if (feature->tile)
        rows = 1 + below(rows);
    const bool free_length = !batch->args.batch.given && !batch->args.concat;
    feature->ids = vector_of(DTYPE_INT64, inputs->ids, free_length ? below(MOST_IDS) : rows);
    if (feature->pooling != POOLING_NONE)
        draw_bags(feature, inputs, rows, batch->args.bounds);
    for (uint64_t at = 0; at < feature->ids.shape[0]; at++) {
        inputs->ids[at] = any_id(model, batch->args.bounds);
        inputs->weights[at] = random_float(&seed);
    }
}

static void draw_batch(struct batch *batch)
{
    const uint64_t rows = 1 + below(MOST_BAGS);
    batch->args = (struct lookup_args){.features = batch->features,
                                       .feature_count = 1 + (uint32_t)below(MOST_FEATURES),
                                       .bounds = below(2) ? BOUNDS_ERROR : BOUNDS_IGNORE,
                                       .dtype = below(3),
                                       .batch = {below(4) == 0, rows},
                                       .concat = below(4) == 0,
                                       .out = outs[below(3)]};
    for (uint32_t i = 0; i < batch->args.feature_count; i++)
        draw_feature(batch, i, rows);
}

static void write_some(void)
{
    struct model *model = tables[below(TABLES)];
    int64_t ids[MOST_IDS];
    const struct tensor list = vector_of(DTYPE_INT64, ids, below(below(4) ? 8 : MOST_IDS));
    for (uint64_t at = 0; at < list.shape[0]; at++)
        ids[at] = known_id(model);
    if (below(3) == 0)
        model_delete(model, list);
    else
        model_update(model, list, below(2) ? UPDATE_SET : UPDATE_ADD);
}

static void release(struct batch *batch)
{
    struct request request = {.kind = REQUEST_RELEASE, .args.lookup.ticket = batch->ticket};
    FIXTURE_OK(&request);
}

/* Takes a ticket, or ends the one that it has. */
static void use_ticket(struct batch *batch)
{
    if (!batch->ticket.given) {
        draw_batch(batch);
        batch->args.unlocked = below(8) == 0;
        batch->ticket = model_prefetch(batch->args).ticket;
        return;
    }
    if (below(4) == 0)
        release(batch);
    else
        model_redeem(batch->ticket, batch->args);
    batch->ticket.given = false;
}

static void step(void)
{
    struct batch batch;
    const uint64_t kind = below(10);
    if (kind < 2) {
        write_some();
    } else if (kind < 6) {
        use_ticket(&held[below(TICKETS)]);
    } else {
        draw_batch(&batch);
        model_lookup(batch.args);
    }
    fixture_forget();
}

/* The tables of a shared cache are much larger than what the budget leaves for it. The largest
 * dense one gets no slot map, and the last sparse one starts empty. */
static void create_tables(enum layout layout, enum row_type type, enum policy policy)
{
    static const char *const names[TABLES] = {"dense", "sparse", "hashed", "growing"};
    static const uint64_t sizes[TABLES] = {700, 900, 9000, 1500};
    for (int i = 0; i < TABLES; i++) {
        struct model shape = {.name = names[i],
                              .size = sizes[i],
                              .dim = layout == LAYOUT_SHARED ? 40 : 3 + 7 * (uint32_t)i,
                              .sparse = i % 2,
                              .options = {.row_type = given(type), .policy = given(policy)}};
        shape.options.placement =
            given(layout == LAYOUT_RESIDENT ? PLACEMENT_RESIDENT : PLACEMENT_CACHED);
        shape.options.cache_rows = (struct optional){layout == LAYOUT_PRIVATE, 0};
        if (layout == LAYOUT_PRIVATE)
            shape.options.cache_rows.value = (const uint64_t[]){1, 37, 64, 5}[i];
        shape.options.fallback_id = (struct optional){i < 2, (uint64_t)model_id(&shape, 7)};
        tables[i] = i == TABLES - 1 ? model_create(shape) : model_filled(shape);
    }
}

static uint64_t total(enum counter counter)
{
    uint64_t sum = 0;
    for (int i = 0; i < TABLES; i++)
        sum += fixture_count(tables[i]->name, counter);
    return sum;
}

static void run_sequence(enum layout layout, enum row_type type, enum policy policy)
{
    memset(held, 0, sizeof held);
    for (enum memory_kind kind = MEMORY_PINNED; kind <= MEMORY_DEVICE; kind++)
        outs[kind] = (struct out_range){device_alloc(kind, OUT_BYTES), OUT_BYTES, kind};
    create_tables(layout, type, policy);
    for (int steps = suite_is_small() ? 150 : 700; steps > 0; steps--)
        step();
    for (struct batch *batch = held; batch < held + TICKETS; batch++)
        if (batch->ticket.given)
            release(batch);
    ck_assert_uint_eq(total(COUNTER_LOCKED), 0);
    ck_assert_uint_eq(fixture_stats().tickets, 0);
    for (int i = 0; i < TABLES; i++)
        model_lookup_ids(tables[i], model_ids(tables[i], 0, min_u64(tables[i]->size, 1500)));
    ck_assert_uint_gt(total(COUNTER_HITS), 0);
    ck_assert_int_eq(total(COUNTER_EVICTIONS) > 0, layout != LAYOUT_RESIDENT);
}

/* Each layout meets each row type and each policy. */
START_TEST(sequences_equal_an_uncached_table)
{
    const enum layout layout = _i % LAYOUT_COUNT;
    const enum row_type type = _i / LAYOUT_COUNT;
    struct engine_config config = fixture_config();
    config.gpu_memory = 128 << 10;
    if (layout == LAYOUT_SHARED)
        fixture_reopen(config);
    seed = (uint64_t)_i;
    run_sequence(layout, type, (type + layout) % 3);
}
END_TEST

START_TEST(so_do_those_that_may_take_the_cpu_route)
{
    struct engine_config config = fixture_config();
    config.route = _i < ROW_TYPE_COUNT ? ROUTE_CPU : ROUTE_AUTO;
    fixture_reopen(config);
    seed = 100 + (uint64_t)_i;
    run_sequence(_i % 2 ? LAYOUT_PRIVATE : LAYOUT_RESIDENT, _i % ROW_TYPE_COUNT, POLICY_AUTO);
    ck_assert_int_eq(total(COUNTER_CPU_ROUTED) > 0,
                     config.route == ROUTE_CPU || !suite_backend()->shares_host_memory);
}
END_TEST

/* Nearly every request is heavy here, and its steps have a few rows or keys each. */
START_TEST(so_do_those_that_run_in_steps)
{
    const enum layout layout = _i % LAYOUT_COUNT;
    struct engine_config config = fixture_config();
    config.route = _i == 2 * LAYOUT_COUNT ? ROUTE_CPU : ROUTE_GPU;
    if (layout == LAYOUT_SHARED)
        config.gpu_memory = 128 << 10;
    fixture_reopen(config);
    inspect_set_bulk_bytes(fixture_engine(), _i < LAYOUT_COUNT ? 1000 : 4000);
    seed = 200 + (uint64_t)_i;
    run_sequence(layout, _i % ROW_TYPE_COUNT, _i / 2 % 3);
}
END_TEST

SUITE(engine_model)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, sequences_equal_an_uncached_table, 0, LAYOUT_COUNT * ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, so_do_those_that_may_take_the_cpu_route, 0, ROW_TYPE_COUNT + 1);
    tcase_add_loop_test(tests, so_do_those_that_run_in_steps, 0, 2 * LAYOUT_COUNT + 1);
}
