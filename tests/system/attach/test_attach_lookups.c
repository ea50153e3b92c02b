/* Gathers from attached tables, held against requests: the same bits, counts and errors. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clients/c/attach/view.h"
#include "tests/support/daemon/attached.h"
#include "tests/system/attach/lookups.h"

enum {
    ROWS = 60,
    IDS = 600, /* more than the kernel locates at once */
    BAGS = 6,
    MOST_FEATURES = 3,
};

struct outcome {
    enum hotrow_code code;
    char message[1024];
    void *data[MOST_FEATURES];
    struct hotrow_gathered gathered[MOST_FEATURES];
};

struct write {
    bool sparse;
    uint64_t first;
    uint64_t count;
    bool deletes;
};

static struct hotrow_view *view;
static uint64_t dim;
static uint64_t seed = 1;

static void open_client(void)
{
    client_open_shared();
    view = NULL;
}

static void close_client(void)
{
    hotrow_detach(view);
    hotrow_drop(test_client, CLIENT_ARGS(drop, .table = "t"), NULL);
    client_close();
}

static uint64_t next_random(void)
{
    return mix_u64(seed++);
}

static uint64_t output_rows(const struct hotrow_lookup_args *args, size_t number)
{
    const struct hotrow_feature *feature = &args->features[number];
    if (args->batch)
        return args->batch;
    if (args->jagged)
        return args->jagged->lengths.shape[0] / args->jagged->parts;
    if (feature->offsets.rank)
        return feature->offsets.shape[0] - 1;
    return feature->lengths.rank ? feature->lengths.shape[0] : feature->ids.shape[0];
}

static struct outcome gather_like(const struct hotrow_lookup_args *args)
{
    struct outcome outcome = {0};
    struct hotrow_output outputs[MOST_FEATURES];
    for (size_t i = 0; i < args->feature_count; i++) {
        const uint64_t rows = output_rows(args, i);
        const uint64_t columns = args->concat ? args->feature_count * dim : dim;
        outcome.data[i] = calloc(rows * columns + 1, args->dtype == HOTROW_FLOAT32 ? 4 : 2);
        outputs[i] = (struct hotrow_output){outcome.data[i], rows, columns};
    }
    outcome.code = attached_gather(
        view, CLIENT_ARGS(gather, .features = args->features, .feature_count = args->feature_count,
                          .jagged = args->jagged, .dtype = args->dtype, .bounds = args->bounds,
                          .batch = args->batch, .concat = args->concat, .outputs = outputs,
                          .gathered = outcome.gathered));
    snprintf(outcome.message, sizeof outcome.message, "%s", hotrow_view_message());
    return outcome;
}

static void free_outcome(const struct hotrow_lookup_args *args, const struct outcome *outcome)
{
    for (size_t i = 0; i < args->feature_count; i++)
        free(outcome->data[i]);
}

/* Frees the outcome. */
static void expect_as_request(const struct hotrow_lookup_args *args, struct outcome *outcome)
{
    const enum hotrow_code code = hotrow_lookup(test_client, args, client_next_reply());
    ck_assert_msg(outcome->code == code, "gather: %s %s; lookup: %s %s",
                  hotrow_code_name(outcome->code), outcome->message, hotrow_code_name(code),
                  hotrow_message(test_client));
    if (code != HOTROW_OK)
        ck_assert_str_eq(outcome->message, hotrow_message(test_client));
    const struct hotrow_lookup_result *result = code == HOTROW_OK ? test_reply->lookup : NULL;
    for (size_t i = 0; result && i < result->output_count; i++) {
        const struct hotrow_tensor *output = &result->outputs[i];
        const size_t bytes =
            output->shape[0] * output->shape[1] * (args->dtype == HOTROW_FLOAT32 ? 4 : 2);
        ck_assert(bytes == 0 || memcmp(outcome->data[i], output->data, bytes) == 0);
    }
    for (size_t i = 0; result && !view->is_on_gpu && i < args->feature_count; i++) {
        ck_assert_uint_eq(outcome->gathered[i].version, result->versions[i]);
        ck_assert_uint_eq(outcome->gathered[i].invalid, result->invalid[i]);
        ck_assert_uint_eq(outcome->gathered[i].missing, result->missing[i]);
    }
    free_outcome(args, outcome);
}

static void compare(const struct hotrow_lookup_args *args, enum hotrow_code expected)
{
    struct outcome outcome = gather_like(args);
    ck_assert_msg(outcome.code == expected, "%s: %s", hotrow_code_name(outcome.code),
                  outcome.message);
    expect_as_request(args, &outcome);
}

#define FEATURES(...)                                                                              \
    .features = (struct hotrow_feature[]){__VA_ARGS__},                                            \
    .feature_count =                                                                               \
        sizeof((struct hotrow_feature[]){__VA_ARGS__}) / sizeof(struct hotrow_feature)
#define COMPARE(expected, ...) compare(CLIENT_ARGS(lookup, __VA_ARGS__), (expected))

/* A sparse table has the extreme ids too. */
static int64_t id_of(bool sparse, uint64_t number)
{
    static const int64_t extremes[] = {0, -2, INT64_MAX, INT64_MIN};
    return sparse && number < 4 ? extremes[number] : (int64_t)number;
}

/* Sends random rows for so many ids from `first` on, or deletes them. */
static uint64_t send_write(bool sparse, uint64_t first, uint64_t count, bool deletes)
{
    int64_t ids[ROWS];
    float *values = malloc(count * dim * sizeof *values);
    uint64_t call;
    ck_assert_ptr_nonnull(values);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = id_of(sparse, first + i);
    for (uint64_t i = 0; i < count * dim; i++)
        values[i] = (float)(next_random() % 2001) / 317 - 3;
    const struct hotrow_tensor list = hotrow_vector(HOTROW_INT64, ids, count);
    const struct hotrow_tensor rows = hotrow_matrix(HOTROW_FLOAT32, values, count, dim);
    CLIENT_OK(deletes ? hotrow_send_delete(test_client,
                                           CLIENT_ARGS(delete, .table = "t", .ids = list), &call)
                      : hotrow_send_update(
                            test_client,
                            CLIENT_ARGS(update, .table = "t", .ids = list, .values = rows), &call));
    free(values);
    return call;
}

static void await(uint64_t call)
{
    CLIENT_OK(hotrow_wait(test_client, call, HOTROW_FOREVER, NULL));
}

/* With padding, and ids that are missing or out of bounds. */
static void draw_ids(bool sparse, int64_t *wide, int32_t *narrow)
{
    for (int i = 0; i < IDS; i++) {
        narrow[i] = (int32_t)(next_random() % (ROWS + 3)) - 1;
        wide[i] = narrow[i] < 0 ? -1 : id_of(sparse, (uint64_t)narrow[i]);
    }
}

static void compare_every_form(bool sparse, enum hotrow_dtype dtype)
{
    int64_t wide[IDS];
    int32_t narrow[IDS];
    float singles[IDS];
    double doubles[IDS];
    draw_ids(sparse, wide, narrow);
    for (int i = 0; i < IDS; i++)
        singles[i] = (float)(doubles[i] = (double)(next_random() % 100) / 7 - 5);
    const struct hotrow_tensor ids = hotrow_vector(HOTROW_INT64, wide, IDS);
    const struct hotrow_tensor small = hotrow_vector(HOTROW_INT32, narrow, IDS);
    const struct hotrow_tensor offsets = CLIENT_IDS(0, 0, 1, 4, 560, IDS, IDS);
    const struct hotrow_tensor lengths = CLIENT_LIST(HOTROW_INT32, int32_t, 7, 0, 530, 1, 60, 2);
    const struct hotrow_tensor weights = hotrow_vector(HOTROW_FLOAT32, singles, IDS);
    const struct hotrow_jagged jagged = {.ids = ids, .lengths = lengths, .parts = 2};
    const struct hotrow_jagged weighted = {
        .ids = small, .lengths = lengths, .weights = weights, .parts = 3};
#define SAME(...) COMPARE(HOTROW_OK, .dtype = dtype, .bounds = HOTROW_BOUNDS_IGNORE, __VA_ARGS__)
    SAME(FEATURES({.table = "t", .ids = ids}, {.table = "t", .ids = small},
                  {.table = "t", .ids = hotrow_vector(HOTROW_INT64, NULL, 0)}));
    SAME(FEATURES({.table = "t", .ids = ids, .offsets = offsets, .pool = HOTROW_POOL_SUM},
                  {.table = "t", .ids = small, .lengths = lengths, .pool = HOTROW_POOL_MEAN},
                  {.table = "t", .ids = ids, .lengths = lengths, .pool = HOTROW_POOL_MAX}));
    SAME(.concat = true, FEATURES({.table = "t",
                                   .ids = ids,
                                   .offsets = offsets,
                                   .pool = HOTROW_POOL_SUM,
                                   .weights = weights},
                                  {.table = "t",
                                   .ids = ids,
                                   .offsets = offsets,
                                   .pool = HOTROW_POOL_SUM,
                                   .weights = hotrow_vector(HOTROW_FLOAT64, doubles, IDS)}));
    for (int concat = 0; concat < 2; concat++)
        SAME(.concat = concat, .batch = BAGS,
             FEATURES({.table = "t", .ids = hotrow_vector(HOTROW_INT64, wide, 4), .tile = true},
                      {.table = "t", .ids = ids, .offsets = offsets, .pool = HOTROW_POOL_MEAN},
                      {.table = "t",
                       .ids = ids,
                       .lengths = CLIENT_IDS(IDS),
                       .pool = HOTROW_POOL_SUM,
                       .tile = true}));
    SAME(.jagged = &jagged, .concat = true,
         FEATURES({.table = "t", .pool = HOTROW_POOL_MEAN}, {.table = "t", .pool = HOTROW_POOL_MAX},
                  {.table = "t", .pool = HOTROW_POOL_SUM, .has_part = true, .part = 0}));
    SAME(.jagged = &weighted,
         FEATURES({.table = "t", .pool = HOTROW_POOL_SUM, .has_part = true, .part = 2},
                  {.table = "t", .pool = HOTROW_POOL_SUM}));
    SAME(FEATURES(
        {.table = "t",
         .ids = ids,
         .offsets = CLIENT_IDS(3, 9, 2, -4, 50, 9999, 70),
         .pool = HOTROW_POOL_SUM},
        {.table = "t", .ids = ids, .lengths = CLIENT_IDS(5, -2, 8), .pool = HOTROW_POOL_MAX},
        {.table = "t", .ids = ids, .offsets = CLIENT_IDS(0), .pool = HOTROW_POOL_SUM}));
}

static struct outcome gather_during_write_on_host(const struct hotrow_lookup_args *args,
                                                  struct write write)
{
    struct held_layout held;
    ck_assert_int_eq(view_enter(view, &held), HOTROW_OK);
    const _Atomic uint64_t *epoch = &held.layout->tables[0].header->epoch;
    struct pins *pins = &held.layout->readers->slots[0].pins;
    ck_assert_uint_eq(pins_take(pins, epoch), IMAGE_PLAIN);
    const uint64_t call = send_write(write.sparse, write.first, write.count, write.deletes);
    while ((*epoch & 1) != IMAGE_OVERLAID)
        usleep(100);
    const struct outcome outcome = gather_like(args);
    ck_assert_int_eq(hotrow_wait(test_client, call, 0, NULL), HOTROW_TIMED_OUT);
    pins_give(pins, IMAGE_PLAIN);
    ck_assert_int_eq(view_leave(view, held, HOTROW_OK), HOTROW_OK);
    await(call);
    return outcome;
}

/* The write gets one wait further at each turn, until a gather sees it. */
static struct outcome gather_during_write_on_gpu(const struct hotrow_lookup_args *args,
                                                 struct write write)
{
    const struct outcome before = gather_like(args);
    attached_hold_pin(view, true);
    const uint64_t call = send_write(write.sparse, write.first, write.count, write.deletes);
    struct outcome outcome = gather_like(args);
    while (memcmp(outcome.data[0], before.data[0], IDS * dim * sizeof(float)) == 0) {
        free_outcome(args, &outcome);
        attached_hold_pin(view, true);
        usleep(1000);
        outcome = gather_like(args);
    }
    attached_hold_pin(view, false);
    await(call);
    free_outcome(args, &before);
    return outcome;
}

/* Holds a write up as a slow reader does, so that the gather reads the overlay. */
static void compare_during_write(bool sparse, uint64_t first, uint64_t count, bool deletes)
{
    int64_t wide[IDS];
    int32_t narrow[IDS];
    draw_ids(sparse, wide, narrow);
    const struct hotrow_tensor ids = hotrow_vector(HOTROW_INT64, wide, IDS);
    const struct hotrow_lookup_args args = {
        .bounds = HOTROW_BOUNDS_IGNORE,
        FEATURES(
            {.table = "t", .ids = ids},
            {.table = "t", .ids = ids, .lengths = CLIENT_IDS(590, 10), .pool = HOTROW_POOL_MEAN})};
    const struct write write = {sparse, first, count, deletes};
    struct outcome outcome = view->is_on_gpu ? gather_during_write_on_gpu(&args, write)
                                             : gather_during_write_on_host(&args, write);
    ck_assert_int_eq(outcome.code, HOTROW_OK);
    expect_as_request(&args, &outcome);
}

START_TEST(every_form_gives_the_bits_of_a_request)
{
    static const uint64_t dims[] = {1, 3, 100, 1025, 4100};
    /* The emulator is slow, and has one case for each row type. */
    const bool is_emulated = attached_device != HOTROW_DEVICE_HOST && !HOTROW_HAS_CUDA;
    const int number = is_emulated ? 4 * _i + _i % 4 : _i;
    const bool sparse = number % 2;
    const bool has_fallback = number / 2 % 2;
    dim = dims[(number / 4 + number) % (suite_is_small() || is_emulated ? 3 : 5)];
    CLIENT_CALL(create, .table = "t", .dim = dim, .rows = sparse ? 0 : ROWS, .sparse = sparse,
                .options = {.row_type = row_type_names[number / 4],
                            .cache_rows = number % 3 == 0 ? 16 : 0,
                            .has_fallback_id = has_fallback,
                            .fallback_id = 5});
    await(send_write(sparse, 0, 30, false));
    view = attached_open(NAMES("t"));
    await(send_write(sparse, 30, 20, false));
    await(send_write(sparse, 10, 6, true));
    compare_every_form(sparse, (enum hotrow_dtype)(number % 3));
    compare_during_write(sparse, 0, 13, false);
    compare_during_write(sparse, 3, 6, true);
    compare_during_write(sparse, 45, 10, false);
}
END_TEST

static void attach_small_table(void)
{
    dim = 1;
    attached_create("t", 10, dim, 7);
    view = attached_open(NAMES("t", "t"));
}

START_TEST(bad_arguments_get_the_errors_of_a_request)
{
    attach_small_table();
    const struct hotrow_tensor ids = CLIENT_IDS(1, 2, 3);
    const struct hotrow_tensor ends = CLIENT_IDS(0, 3);
    const struct hotrow_feature good = {.table = "t", .ids = ids};
    const struct hotrow_feature part = {.table = "t", .pool = HOTROW_POOL_SUM};
#define BAGGED(...) FEATURES({.table = "t", .ids = ids, .pool = HOTROW_POOL_SUM, __VA_ARGS__})
#define JAGGED(...)                                                                                \
    .jagged = &(struct hotrow_jagged){.ids = ids, .parts = 1, .lengths = CLIENT_IDS(__VA_ARGS__)}
    COMPARE(HOTROW_OUT_OF_BOUNDS, FEATURES(good, {.table = "t", .ids = CLIENT_IDS(9, 10)}));
    COMPARE(HOTROW_OUT_OF_BOUNDS, FEATURES({.table = "t", .ids = CLIENT_IDS(-1, -2, INT64_MIN)}));
    COMPARE(HOTROW_OUT_OF_BOUNDS, BAGGED(.offsets = CLIENT_IDS(0, 2)));
    COMPARE(HOTROW_OUT_OF_BOUNDS, BAGGED(.offsets = CLIENT_IDS(0)));
    COMPARE(HOTROW_OUT_OF_BOUNDS, BAGGED(.offsets = CLIENT_IDS(1, 3)));
    COMPARE(HOTROW_OUT_OF_BOUNDS, BAGGED(.offsets = CLIENT_IDS(0, INT64_MAX, 3)));
    COMPARE(HOTROW_OUT_OF_BOUNDS, BAGGED(.lengths = CLIENT_IDS(4, -1)));
    COMPARE(HOTROW_OUT_OF_BOUNDS, JAGGED(1, 1), .bounds = HOTROW_BOUNDS_IGNORE, FEATURES(part));
    COMPARE(HOTROW_OUT_OF_BOUNDS, JAGGED(4, -1), FEATURES(part));
    COMPARE(HOTROW_BAD_REQUEST, JAGGED(3), FEATURES(part, part));
    COMPARE(HOTROW_BAD_REQUEST, JAGGED(3), FEATURES(good));
    COMPARE(HOTROW_BAD_REQUEST, BAGGED(.offsets = ends, .lengths = ends));
    COMPARE(HOTROW_BAD_REQUEST, BAGGED(.offsets = ends, .weights = CLIENT_FLOATS(1)));
    COMPARE(HOTROW_BAD_REQUEST, BAGGED(.tile = false));
    COMPARE(HOTROW_BAD_REQUEST, FEATURES({.table = "t", .ids = CLIENT_FLOATS(1)}));
    COMPARE(HOTROW_BAD_REQUEST, FEATURES({.table = "t", .ids = ids, .tile = true}));
    COMPARE(HOTROW_BAD_REQUEST, .batch = 2, FEATURES(good));
    COMPARE(HOTROW_BAD_REQUEST, .concat = true, FEATURES(good, {.table = "t", .ids = ends}));
    COMPARE(HOTROW_CONFLICT, FEATURES({.table = "t", .ids = ids, .if_generation = 1}));

    struct hotrow_view_table tables[2];
    ck_assert_int_eq(hotrow_view_status(view, tables), HOTROW_OK);
    ck_assert(tables[1].dim == 1 && tables[1].rows == 10 && !tables[1].sparse);
    COMPARE(HOTROW_OK, FEATURES({.table = "t", .ids = ids, .if_generation = tables[0].generation}));
    ck_assert_uint_eq(tables[0].version, test_reply->lookup->versions[0]);
}
END_TEST

static void expect_refusal(enum hotrow_code code, enum hotrow_code expected, const char *words)
{
    ck_assert_msg(code == expected && strstr(hotrow_view_message(), words), "%s: %s",
                  hotrow_code_name(code), hotrow_view_message());
}

START_TEST(the_callers_memory_is_checked_before_it_is_used)
{
    attach_small_table();
    float rows[4] = {0};
    const int64_t two[2] = {0};
    attached_expect_failure(view, "other", HOTROW_NOT_FOUND, "the view has no table \"other\"");
    attached_expect_failure(view, NULL, HOTROW_BAD_REQUEST, "features[0].table is required");
    attached_expect_failure(NULL, "t", HOTROW_BAD_REQUEST, "the view is NULL");
    expect_refusal(attached_rows(view, "t", CLIENT_IDS(0), 2, rows), HOTROW_CONFLICT,
                   "give 1 columns, not 2");
    expect_refusal(attached_rows(view, "t", CLIENT_IDS(0), 1, NULL), HOTROW_BAD_REQUEST,
                   "outputs[0].data is NULL");
    expect_refusal(attached_rows(view, "t", hotrow_vector(HOTROW_INT64, NULL, 1), 1, rows),
                   HOTROW_BAD_REQUEST, "ids must be given by its data");
    expect_refusal(
        attached_rows(view, "t", hotrow_vector(HOTROW_INT64, (const char *)two + 1, 1), 1, rows),
        HOTROW_BAD_REQUEST, "not aligned");
    expect_refusal(
        attached_rows(view, "t", hotrow_vector(HOTROW_INT64, two, UINT64_C(1) << 32), 1, rows),
        HOTROW_TOO_LARGE, "the limit is 2147483647");
    expect_refusal(hotrow_gather(view, NULL, NULL), HOTROW_BAD_REQUEST, "args is NULL");
    expect_refusal(hotrow_gather(view, CLIENT_ARGS(gather, .reserved = {1}), NULL),
                   HOTROW_BAD_REQUEST, "reserved must be zero");
    expect_refusal(hotrow_gather(view,
                                 CLIENT_ARGS(gather, FEATURES({.table = "t", .ids = CLIENT_IDS(0)}),
                                             .outputs = &(struct hotrow_output){rows, 1, 1}),
                                 rows),
                   HOTROW_BAD_REQUEST, "stream must be NULL");
    expect_refusal(
        hotrow_gather(view,
                      CLIENT_ARGS(gather, FEATURES({.table = "t"}), .dtype = HOTROW_INT32,
                                  .outputs = &(struct hotrow_output){0}),
                      NULL),
        HOTROW_BAD_REQUEST, "dtype is int32");
    ck_assert(rows[0] == 0 && rows[1] == 0);
}
END_TEST

START_TEST(what_cannot_be_attached_is_refused_with_the_reason)
{
    attached_create("t", 10, 1, 7);
    CLIENT_CALL(create, .table = "own", .dim = 1, .rows = 1, .options.temporary = true);
#define ATTACH(device, ...) hotrow_attach(test_client, NAMES(__VA_ARGS__), (device), &view)
    CLIENT_FAILS(ATTACH(99, "t"), HOTROW_NOT_ATTACHABLE, "cannot attach on GPU 99");
    CLIENT_FAILS(ATTACH(attached_device, "t", "own"), HOTROW_NOT_ATTACHABLE,
                 "\"own\" cannot be attached, since it is temporary");
    CLIENT_FAILS(ATTACH(attached_device, "t", "none"), HOTROW_NOT_FOUND, "no table \"none\"");
    CLIENT_FAILS(ATTACH(HOTROW_DEVICE_HOST, "t", ""), HOTROW_BAD_REQUEST, "tables[1]");
    CLIENT_FAILS(ATTACH(HOTROW_DEVICE_HOST, NULL), HOTROW_BAD_REQUEST, "at least one name");
    ck_assert_ptr_null(view);
    ck_assert_str_eq(hotrow_code_name(HOTROW_NOT_ATTACHABLE), "not_attachable");
}
END_TEST

START_TEST(gathers_count_in_the_statistics)
{
    attach_small_table();
    CLIENT_CALL(delete, .table = "t", .ids = CLIENT_IDS(4));
    float rows[6];
    const struct hotrow_gather_args args = {
        FEATURES({.table = "t", .ids = CLIENT_IDS(0, 1, 2, -1, 4, 10)}),
        .bounds = HOTROW_BOUNDS_WARN, .outputs = &(struct hotrow_output){rows, 6, 1}};
    for (uint64_t times = 1; times <= 2; times++) {
        ck_assert_int_eq(attached_gather(view, &args), HOTROW_OK);
        daemon_await_log(&daemon_shared, "an attached lookup had ids or offsets");
        CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
        const struct hotrow_table_stats *stats = test_reply->stats->tables[0];
        ck_assert(stats->ids == 6 * times && stats->hits == 3 * times && stats->missing == times &&
                  stats->invalid == times);
    }
}
END_TEST

START_TEST(a_client_cannot_make_a_table_writable)
{
    CLIENT_CALL(create, .table = "t", .dim = 1, .sparse = true);
    view = attached_open(NAMES("t"));
    struct held_layout held;
    ck_assert_int_eq(view_enter(view, &held), HOTROW_OK);
    struct mapping *const *files = held.layout->tables[0].mappings;
    const struct mapping *sealed[] = {files[ATTACHED_ROWS], files[ATTACHED_INDEX],
                                      files[ATTACHED_OVERLAY], held.layout->mappings[OPENING_LIFE]};
    for (size_t i = 0; i < sizeof sealed / sizeof(struct mapping *); i++)
        ck_assert_int_eq(mprotect(sealed[i]->data, sealed[i]->bytes, PROT_READ | PROT_WRITE), -1);
    ck_assert_int_eq(view_leave(view, held, HOTROW_OK), HOTROW_OK);
}
END_TEST

void attach_lookups_add_shared(TCase *tests, bool is_emulated)
{
    tcase_add_checked_fixture(tests, open_client, close_client);
    tcase_add_loop_test(tests, every_form_gives_the_bits_of_a_request, 0,
                        (is_emulated ? 1 : 4) * ROW_TYPE_COUNT);
    tcase_add_test(tests, bad_arguments_get_the_errors_of_a_request);
    tcase_add_test(tests, what_cannot_be_attached_is_refused_with_the_reason);
    tcase_add_test(tests, gathers_count_in_the_statistics);
}

SUITE(attach_lookups)
{
    tcase_add_unchecked_fixture(tests, daemon_shared_start, daemon_shared_stop);
    attach_lookups_add_shared(tests, false);
    tcase_add_test(tests, the_callers_memory_is_checked_before_it_is_used);
    tcase_add_test(tests, a_client_cannot_make_a_table_writable);
}
