/* Lookups at the engine: odd sizes, odd ids, bounds modes, tiling and concat. The looping tests run
 * on a resident table and on one behind a cache that is too small. */
#include <string.h>

#include "tests/support/engine/model.h"
#include "tests/support/kernels/device.h"

static struct table_options placed(bool cached)
{
    return model_placed(cached ? 8 : 0);
}

static struct model *items(bool cached)
{
    return model_filled((struct model){"items", 100, 6, .options = placed(cached)});
}

static struct lookup_args one(const struct feature_args *feature, enum bounds bounds)
{
    return (struct lookup_args){.features = feature, .feature_count = 1, .bounds = bounds};
}

static void refused(struct lookup_args args, enum status_code code, const char *words)
{
    fixture_refused(&(struct request){.kind = REQUEST_LOOKUP, .args.lookup = args}, code, words);
}

static struct tensor on_device(struct tensor tensor)
{
    tensor.data = device_upload(tensor.data, tensor_bytes(&tensor));
    tensor.memory = MEMORY_DEVICE;
    return tensor;
}

START_TEST(every_dim_at_every_row_type)
{
    static const uint32_t dims[] = {1, 2, 3, 100, 1025, 4100, 16384};
    for (size_t i = 0; i < (suite_is_small() ? 5 : sizeof dims / sizeof *dims); i++) {
        struct model shape = {"wide", 11, dims[i], .sparse = i % 2, .options = placed(_i % 2)};
        shape.options.row_type = given(_i / 2);
        struct model *model = model_filled(shape);
        const struct feature_args features[] = {
            {.table.name = "wide", .ids = model_ids(model, 0, 11)},
            {.table.name = "wide",
             .ids = model_ids(model, 2, 7),
             .lengths = INTEGERS(3, 0, 4),
             .pooling = POOLING_MEAN}};
        const struct lookup_args args = {.features = features, .feature_count = 2, .dtype = i % 3};
        model_lookup(args);
        model_update(model, model_ids(model, 4, 5), UPDATE_ADD);
        model_lookup(args);
        fixture_drop("wide");
    }
}
END_TEST

START_TEST(an_id_past_the_end_is_not_the_neighbours)
{
    const struct table_options shared = MODEL_SHARED;
    const struct model *first = model_filled((struct model){"first", 50, 4, .options = shared});
    const struct model *second = model_filled((struct model){"second", 50, 4, .options = shared});
    model_lookup_ids(first, model_ids(first, 0, 50));
    model_lookup_ids(second, model_ids(second, 0, 50));
    const struct feature_args features[] = {{.table.name = "first", .ids = INTEGERS(49, 50, -2)},
                                            {.table.name = "second", .ids = INTEGERS(0, 50, -50)}};
    struct lookup_args args = {.features = features, .feature_count = 2};
    refused(args, STATUS_OUT_OF_BOUNDS, "is 50, but table");
    args.bounds = BOUNDS_IGNORE;
    ck_assert_uint_eq(model_lookup(args).invalid[0], 2);
    model_redeem(model_prefetch(args).ticket, args);
}
END_TEST

START_TEST(extreme_sparse_ids_are_ordinary)
{
    struct model *model = model_create((struct model){"keys", 4, 3, true, .options = placed(_i)});
    const struct tensor ids = INTEGERS(-2, 0, INT64_MAX, INT64_MIN);
    ck_assert_uint_eq(model_lookup_ids(model, ids).missing[0], 4);
    model_update(model, ids, UPDATE_SET);
    ck_assert_uint_eq(model_lookup_ids(model, ids).missing[0], 0);
    model_lookup_ids(model, vector_of(DTYPE_UINT64, ids.data, 4));
    model_lookup_ids(model, vector_of(DTYPE_INT32, (const int32_t[]){0, -1, -2}, 3));
    model_delete(model, INTEGERS(0, INT64_MIN));
    ck_assert_uint_eq(model_lookup_ids(model, ids).missing[0], 2);
}
END_TEST

START_TEST(more_ids_than_lines_and_all_lines_locked)
{
    const struct model *model =
        model_filled((struct model){"items", 5000, 9, _i, .options = placed(true)});
    model_lookup_ids(model, model_ids(model, 0, 5000));
    const struct feature_args feature = {.table.name = "items", .ids = model_ids(model, 100, 900)};
    const struct optional ticket = model_prefetch(one(&feature, BOUNDS_ERROR)).ticket;
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 8);
    const uint64_t conflicts = fixture_count("items", COUNTER_CONFLICTS);
    model_lookup_ids(model, model_ids(model, 2000, 30));
    ck_assert_uint_eq(fixture_count("items", COUNTER_CONFLICTS) - conflicts, 30);
    model_redeem(ticket, one(&feature, BOUNDS_ERROR));
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
}
END_TEST

START_TEST(an_invalid_id_under_each_bounds_mode)
{
    items(_i);
    const struct feature_args features[] = {
        {.table.name = "items", .ids = INTEGERS(1, 2)},
        {.table.name = "items", .ids = INTEGERS(3, -1, 1000, INT64_MIN, 1000)}};
    struct lookup_args args = {.features = features, .feature_count = 2};
    const char *message = "features[1].ids[2] is 1000, but table \"items\" has ids 0 to 99";
    refused(args, STATUS_OUT_OF_BOUNDS, message);
    fixture_refused(&(struct request){.kind = REQUEST_PREFETCH, .args.lookup = args},
                    STATUS_OUT_OF_BOUNDS, message);
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
    for (args.bounds = BOUNDS_WARN; args.bounds <= BOUNDS_IGNORE; args.bounds++)
        ck_assert_uint_eq(model_lookup(args).invalid[1], 3);
}
END_TEST

START_TEST(bad_bags_under_each_bounds_mode)
{
    const struct {
        struct tensor offsets;
        struct tensor lengths;
        const char *words;
    } cases[] = {
        {INTEGERS(0, 2, 4), .words = "offsets end at 4, but there are 6 ids: unlike PyTorch's"},
        {INTEGERS(1, 2, 6), .words = "offsets[0] is 1, but must be 0"},
        {INTEGERS(0, 4, 2, 6), .words = "offsets[2] is 2, but must lie between 4"},
        {INTEGERS(0, INT64_MAX, 6), .words = "offsets[1] is 9223372036854775807"},
        {INTEGERS(0, -3, 6), .words = "offsets[1] is -3"},
        {INTEGERS(0), .words = "offsets end at 0"},
        {.lengths = INTEGERS(2, 3), .words = "lengths add up to 5, but there are 6 ids"},
        {.lengths = INTEGERS(4, -1, 3), .words = "lengths[1] is -1"},
    };
    items(_i);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct feature_args feature = {.table.name = "items",
                                       .ids = INTEGERS(5, 6, 7, 8, 9, 10 + (int64_t)i),
                                       .offsets = cases[i].offsets,
                                       .lengths = cases[i].lengths,
                                       .pooling = POOLING_SUM};
        struct tensor *bags = feature.offsets.rank ? &feature.offsets : &feature.lengths;
        const void *original = bags->data;
        *bags = on_device(*bags);
        refused(one(&feature, BOUNDS_ERROR), STATUS_OUT_OF_BOUNDS, cases[i].words);
        model_lookup(one(&feature, BOUNDS_WARN));
        const struct lookup_args ignoring = one(&feature, BOUNDS_IGNORE);
        model_redeem(model_prefetch(ignoring).ticket, ignoring);
        ck_assert_mem_eq(device_download(bags->data, tensor_bytes(bags)), original,
                         tensor_bytes(bags));
    }
}
END_TEST

START_TEST(a_jagged_batch_in_device_memory)
{
    items(_i);
    const struct feature_args whole[] = {
        {.table.name = "items",
         .ids = INTEGERS(5, 6, 7),
         .lengths = INTEGERS(1, 2),
         .pooling = POOLING_SUM},
        {.table.name = "items",
         .ids = INTEGERS(8, 9),
         .lengths = INTEGERS(0, 2),
         .pooling = POOLING_MAX},
    };
    const struct lookup_args plain = {.features = whole, .feature_count = 2};
    const struct feature_args parts[] = {{.table.name = "items", .pooling = POOLING_SUM},
                                         {.table.name = "items", .pooling = POOLING_MAX}};
    struct lookup_args args = {.features = parts,
                               .feature_count = 2,
                               .jagged = {.ids = on_device(INTEGERS(5, 6, 7, 8, 9)),
                                          .lengths = on_device(INTEGERS(1, 2, 0, 2))}};
    struct request *request = model_request(REQUEST_LOOKUP, args);
    FIXTURE_OK(request);
    model_check(&plain, &request->result.lookup);
    request = model_request(REQUEST_PREFETCH, args);
    FIXTURE_OK(request);
    model_redeem(request->result.prefetch.ticket, plain);

    args.jagged.lengths = on_device(INTEGERS(4, -1, 0, 2));
    refused(args, STATUS_OUT_OF_BOUNDS, "jagged.lengths[1] is -1");
    args.jagged.lengths = on_device(INTEGERS(1, 2, INT64_C(1) << 32, 2));
    refused(args, STATUS_OUT_OF_BOUNDS, "jagged.lengths[2] is 4294967296");
    args.jagged.lengths = on_device(INTEGERS(1, 2, 0, 1));
    refused(args, STATUS_OUT_OF_BOUNDS, "add up to 4, but there are 5");
}
END_TEST

START_TEST(the_fallback_row_follows_its_writes)
{
    struct model shape = {"items", 20, 5, .sparse = _i / 2, .options = placed(_i % 2)};
    shape.options.fallback_id = given((uint64_t)model_id(&shape, 9));
    struct model *model = model_filled(shape);
    model_delete(model, model_ids(model, 17, 1));
    const struct feature_args feature = {.table.name = "items",
                                         .ids = model_ids(model, 16, 6),
                                         .lengths = INTEGERS(1, 1, 3, 1),
                                         .pooling = POOLING_MAX};
    for (int round = 0; round < 4; round++) {
        const struct lookup_result result = model_lookup(one(&feature, BOUNDS_IGNORE));
        ck_assert_uint_eq(result.invalid[0] + result.missing[0], 3);
        ck_assert_int_eq(((float *)result.outputs[0].data)[5] == 0, round == 2);
        if (round == 1)
            model_delete(model, model_ids(model, 9, 1));
        else
            model_update(model, model_ids(model, 9, 1), UPDATE_SET);
    }
}
END_TEST

START_TEST(periods_that_do_not_divide_the_batch)
{
    const struct model *model = items(_i);
    model_filled((struct model){"users", 30, 3, .options = placed(_i)});
    static const uint64_t periods[] = {1, 2, 3, 7, 29, 96, 97};
    for (size_t i = 0; i < 2 * sizeof periods / sizeof *periods; i++) {
        const struct feature_args features[] = {
            {.table.name = "users",
             .ids = INTEGERS(4, 5, 6, 7, 8),
             .offsets = INTEGERS(0, 3, 5),
             .pooling = POOLING_MEAN,
             .tile = true},
            {.table.name = "items", .ids = model_ids(model, 1, periods[i / 2]), .tile = true},
            {.table.name = "items", .ids = model_ids(model, 3, 97)}};
        model_lookup((struct lookup_args){.features = features,
                                          .feature_count = 3,
                                          .dtype = i % 3,
                                          .batch = given(97),
                                          .concat = i % 2});
    }
    ck_assert_uint_eq(fixture_count("users", COUNTER_IDS), 14 * UINT64_C(5));
}
END_TEST

START_TEST(a_feature_may_have_its_own_out)
{
    const struct model *model = items(_i);
    uint8_t *common = device_alloc(MEMORY_PINNED, 512);
    struct feature_args features[] = {{.table.name = "items", .ids = model_ids(model, 0, 3)},
                                      {.table.name = "items",
                                       .ids = model_ids(model, 9, 2),
                                       .tile = true,
                                       .out = {device_alloc(MEMORY_DEVICE, 72), 72, MEMORY_DEVICE}},
                                      {.table.name = "items", .ids = model_ids(model, 50, 3)}};
    struct lookup_args args = {.features = features, .feature_count = 3, .batch = given(3)};
    const struct tensor *outputs = model_lookup(args).outputs;
    ck_assert(outputs[0].memory == MEMORY_HOST && outputs[1].data == features[1].out.data);
    args.out = (struct out_range){common, 256 + 72, MEMORY_PINNED};
    ck_assert_ptr_eq(model_lookup(args).outputs[2].data, common + 256);

    struct request request = {.kind = REQUEST_LOOKUP, .args.lookup = args};
    features[1].out.bytes--;
    fixture_refused(&request, STATUS_OUT_OF_BOUNDS, "features[1].out has 71 bytes");
    ck_assert_ptr_eq(request.overrun, features[1].out.data);
    request.args.lookup.concat = true;
    fixture_refused(&request, STATUS_BAD_REQUEST, "features[1].out and concat");
    request.kind = REQUEST_PREFETCH;
    fixture_refused(&request, STATUS_BAD_REQUEST, "features[1].out is given");
}
END_TEST

START_TEST(mismatched_shapes_are_refused)
{
    items(false);
    struct feature_args features[] = {{.table.name = "items", .ids = INTEGERS(1, 2, 3)},
                                      {.table.name = "items", .ids = INTEGERS(1, 2)}};
    struct lookup_args args = {.features = features, .feature_count = 2, .concat = true};
    refused(args, STATUS_BAD_REQUEST, "features[1] has 2 and features[0] has 3");
    args.batch = given(3);
    refused(args, STATUS_BAD_REQUEST, "features[1] has 2 rows, but batch is 3");
    features[0].tile = features[1].tile = true;
    args.batch = given(2);
    refused(args, STATUS_BAD_REQUEST, "features[0] has 3 rows, but a tiled feature must have 1 to");
    args.batch = given(INT64_MAX);
    refused(args, STATUS_TOO_LARGE, "the reply would hold");
    args.batch.given = false;
    refused(args, STATUS_BAD_REQUEST, "features[0].tile needs batch");
    features[1].table.name = "absent";
    refused(args, STATUS_NOT_FOUND, "features[1]: there is no table \"absent\"");
}
END_TEST

START_TEST(no_ids_and_the_most_features)
{
    const struct model *model = items(_i);
    ck_assert_uint_eq(model_lookup_ids(model, model_ids(model, 0, 0)).outputs[0].shape[0], 0);
    const uint32_t count = suite_is_small() ? 100 : LIMIT_FEATURES;
    struct feature_args *features = fixture_alloc(count, sizeof *features);
    for (uint32_t i = 0; i < count; i++)
        features[i] =
            (struct feature_args){.table.name = "items", .ids = model_ids(model, i % 98, i % 3)};
    const struct lookup_args args = {.features = features, .feature_count = count};
    model_lookup(args);
    model_redeem(model_prefetch(args).ticket, args);
}
END_TEST

START_TEST(counters_say_what_happened)
{
    struct model *model = items(true);
    model_delete(model, INTEGERS(50));
    const struct feature_args feature = {.table.name = "items",
                                         .ids = INTEGERS(1, 2, 2, 3, -1, 100, 50)};
    model_lookup(one(&feature, BOUNDS_IGNORE));
    model_lookup_ids(model, INTEGERS(1, 2, 3, 3, 4));
    const struct feature_args ahead = {.table.name = "items", .ids = INTEGERS(4, 5, 5, 50)};
    const struct prefetch_result result = model_prefetch(one(&ahead, BOUNDS_ERROR));
    ck_assert(result.unique == 2 && result.fetched == 1);
    const uint64_t expected[COUNTER_COUNT] = {
        [COUNTER_IDS] = 12,    [COUNTER_UNIQUE] = 2, [COUNTER_HITS] = 4,    [COUNTER_MISSES] = 5,
        [COUNTER_FETCHED] = 5, [COUNTER_LOCKED] = 2, [COUNTER_INVALID] = 1, [COUNTER_MISSING] = 1};
    for (int counter = 0; counter < COUNTER_COUNT; counter++)
        ck_assert_msg(fixture_count("items", counter) == expected[counter], "%s is %d",
                      counter_names[counter], (int)fixture_count("items", counter));
}
END_TEST

SUITE(engine_lookup)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, every_dim_at_every_row_type, 0, 2 * ROW_TYPE_COUNT);
    tcase_add_test(tests, an_id_past_the_end_is_not_the_neighbours);
    tcase_add_loop_test(tests, extreme_sparse_ids_are_ordinary, 0, 2);
    tcase_add_loop_test(tests, more_ids_than_lines_and_all_lines_locked, 0, 2);
    tcase_add_loop_test(tests, an_invalid_id_under_each_bounds_mode, 0, 2);
    tcase_add_loop_test(tests, bad_bags_under_each_bounds_mode, 0, 2);
    tcase_add_loop_test(tests, a_jagged_batch_in_device_memory, 0, 2);
    tcase_add_loop_test(tests, the_fallback_row_follows_its_writes, 0, 4);
    tcase_add_loop_test(tests, periods_that_do_not_divide_the_batch, 0, 2);
    tcase_add_loop_test(tests, a_feature_may_have_its_own_out, 0, 2);
    tcase_add_test(tests, mismatched_shapes_are_refused);
    tcase_add_loop_test(tests, no_ids_and_the_most_features, 0, 2);
    tcase_add_test(tests, counters_say_what_happened);
}
