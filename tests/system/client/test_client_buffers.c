/* Every data method through shared buffers, held against the same request made inline. Each test
 * runs with host buffers and, on a GPU, with GPU buffers and both mixtures. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/daemon/client.h"
#include "tests/support/daemon/wire.h"

enum {
    BYTES = 2 << 20,
    ROWS = 3000,
    DIM = 24,
    IDS = 1000,
    BAGS = 100,
    OUT_OFFSET = 48,
    PARTS = 16,
};

static const char *const tables[] = {"resident", "cached"};
static const struct hotrow_buffer *inputs;
static const struct hotrow_buffer *outputs;
static uint64_t inputs_used;
static float values[ROWS * DIM];
static int64_t ids[ROWS];
static int32_t offsets[BAGS + 1];

static void start_daemon(void)
{
    daemon_shared_start();
    client_open_shared();
    for (int i = 0; i < ROWS * DIM; i++)
        values[i] = (float)(mix_u64((uint64_t)i) % 2001) / 1000 - 1;
    for (int i = 0; i < ROWS; i++)
        ids[i] = i * 7 % ROWS;
    for (int i = 0; i <= BAGS; i++)
        offsets[i] = i * (IDS / BAGS);
    for (uint64_t i = 0; i < 2; i++) {
        CLIENT_CALL(create, .table = tables[i], .dim = DIM, .rows = ROWS,
                    .options.cache_rows = i * 256);
        CLIENT_CALL(update, .table = tables[i], .ids = hotrow_vector(HOTROW_INT64, ids, ROWS),
                    .values = hotrow_matrix(HOTROW_FLOAT32, values, ROWS, DIM));
    }
    client_close();
}

static const struct hotrow_buffer *alloc(enum hotrow_memory memory)
{
    const struct hotrow_buffer *buffer;
    CLIENT_OK(
        hotrow_alloc(test_client, CLIENT_ARGS(alloc, .bytes = BYTES, .memory = memory), &buffer));
    return buffer;
}

/* The bits of `mixture` put the inputs and the outputs on the GPU. */
static void open_buffers(int mixture)
{
    client_open_shared();
    inputs = alloc(mixture & 1 ? HOTROW_MEMORY_GPU : HOTROW_MEMORY_HOST);
    outputs = alloc(mixture & 2 ? HOTROW_MEMORY_GPU : HOTROW_MEMORY_HOST);
    inputs_used = 0;
}

static uint64_t element_bytes(const struct hotrow_tensor *tensor)
{
    return dtype_size((enum dtype)tensor->dtype);
}

static uint64_t bytes_of(const struct hotrow_tensor *tensor)
{
    return tensor->shape[0] * (tensor->rank == 2 ? tensor->shape[1] : 1) * element_bytes(tensor);
}

/* Moves a tensor into the buffer, aligned no better than it must be. */
static void share(struct hotrow_tensor *tensor)
{
    if (tensor->rank == 0)
        return;
    const uint64_t offset = round_up(inputs_used, 16) + element_bytes(tensor);
    CLIENT_OK(hotrow_buffer_write(test_client, inputs, offset, tensor->data, bytes_of(tensor)));
    inputs_used = offset + bytes_of(tensor);
    *tensor = hotrow_in_buffer(*tensor, inputs, offset);
}

static void share_features(struct hotrow_feature *features, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        share(&features[i].ids);
        share(&features[i].offsets);
        share(&features[i].lengths);
        share(&features[i].weights);
    }
}

/* Returns where the next result must lie. */
static uint64_t expect_at(const struct hotrow_tensor *result, uint64_t offset,
                          const struct hotrow_tensor *expected)
{
    const uint64_t bytes = bytes_of(expected);
    char *found = malloc(bytes + 1);
    ck_assert(result->buffer == outputs->id && result->dtype == expected->dtype);
    ck_assert_uint_eq(result->offset, offset);
    ck_assert_mem_eq(result->shape, expected->shape, sizeof result->shape);
    ck_assert_ptr_eq(result->data,
                     outputs->memory == HOTROW_MEMORY_HOST ? (char *)outputs->data + offset : NULL);
    CLIENT_OK(hotrow_buffer_read(test_client, outputs, offset, found, bytes + 1));
    ck_assert_mem_eq(found, expected->data, bytes);
    ck_assert(bytes % 256 == 0 || found[bytes] == 0);
    free(found);
    return offset + round_up(bytes, 256);
}

static void clear(const struct hotrow_buffer *buffer)
{
    char *zeros = calloc(1, BYTES);
    CLIENT_OK(hotrow_buffer_write(test_client, buffer, 0, zeros, BYTES));
    free(zeros);
}

static void make_features(struct hotrow_feature features[3], const char *table)
{
    const struct hotrow_tensor all = hotrow_vector(HOTROW_INT64, ids, IDS);
    static const int32_t lengths[] = {IDS - 1, 0, 1};
    features[0] = (struct hotrow_feature){.table = table, .ids = all};
    features[1] = (struct hotrow_feature){.table = table,
                                          .ids = all,
                                          .offsets = hotrow_vector(HOTROW_INT32, offsets, BAGS + 1),
                                          .weights = hotrow_vector(HOTROW_FLOAT32, values, IDS),
                                          .pool = HOTROW_POOL_SUM};
    features[2] = (struct hotrow_feature){.table = table,
                                          .ids = all,
                                          .lengths = hotrow_vector(HOTROW_INT32, lengths, 3),
                                          .pool = HOTROW_POOL_MAX};
}

START_TEST(lookups_agree_with_inline_ones)
{
    open_buffers(_i);
    for (int table = 0; table < 2; table++) {
        struct hotrow_feature features[3];
        struct hotrow_reply *plain;
        make_features(features, tables[table]);
        CLIENT_OK(hotrow_lookup(
            test_client, CLIENT_ARGS(lookup, .features = features, .feature_count = 3), &plain));
        const struct hotrow_tensor *expected = plain->lookup->outputs;
        ck_assert_mem_eq(expected[0].data, values, sizeof(float) * IDS * DIM);
        share_features(features, 3);

        clear(outputs);
        CLIENT_CALL(prefetch, .features = features, .feature_count = 3);
        const uint64_t ticket = test_reply->prefetch->ticket;
        CLIENT_CALL(lookup, .features = features, .feature_count = 3,
                    .out = {outputs->id, OUT_OFFSET});
        for (uint64_t i = 0, offset = OUT_OFFSET; i < 3; i++)
            offset = expect_at(&test_reply->lookup->outputs[i], offset, &expected[i]);

        clear(outputs);
        features[0].out = (struct hotrow_out){.buffer = outputs->id, .offset = BYTES / 2};
        features[2].out = (struct hotrow_out){.buffer = outputs->id, .offset = 16};
        CLIENT_CALL(lookup, .features = features, .feature_count = 3);
        expect_at(&test_reply->lookup->outputs[0], BYTES / 2, &expected[0]);
        expect_at(&test_reply->lookup->outputs[2], 16, &expected[2]);
        ck_assert_mem_eq(test_reply->lookup->outputs[1].data, expected[1].data,
                         bytes_of(&expected[1]));

        clear(outputs);
        clear(inputs); /* The prefetch has its own copy. */
        CLIENT_CALL(lookup, .ticket = ticket, .out = {outputs->id});
        for (uint64_t i = 0, offset = 0; i < 3; i++)
            offset = expect_at(&test_reply->lookup->outputs[i], offset, &expected[i]);
        hotrow_reply_free(plain);
    }
}
END_TEST

static void expect_search_agrees(struct hotrow_topk_args args)
{
    struct hotrow_reply *plain;
    CLIENT_OK(hotrow_topk(test_client, &args, &plain));
    struct hotrow_tensor *tensors[] = {&args.queries, &args.query_ids, &args.exclude.ids,
                                       &args.exclude.offsets, &args.candidates.ids};
    for (size_t i = 0; i < 5; i++)
        share(tensors[i]);
    args.out = (struct hotrow_out){.buffer = outputs->id, .offset = OUT_OFFSET};
    clear(outputs);
    CLIENT_OK(hotrow_topk(test_client, &args, client_next_reply()));
    uint64_t offset = expect_at(&test_reply->topk->ids, OUT_OFFSET, &plain->topk->ids);
    offset = expect_at(&test_reply->topk->scores, offset, &plain->topk->scores);
    expect_at(&test_reply->topk->counts, offset, &plain->topk->counts);
    hotrow_reply_free(plain);
}

START_TEST(searches_agree_with_inline_ones)
{
    open_buffers(_i);
    for (int table = 0; table < 2; table++) {
        expect_search_agrees(
            (struct hotrow_topk_args){.table = tables[table],
                                      .k = 7,
                                      .queries = hotrow_matrix(HOTROW_FLOAT32, values, BAGS, DIM),
                                      .exclude = {hotrow_vector(HOTROW_INT64, ids, IDS),
                                                  hotrow_vector(HOTROW_INT32, offsets, BAGS + 1)}});
        expect_search_agrees(
            (struct hotrow_topk_args){.table = tables[table],
                                      .k = 3,
                                      .query_ids = hotrow_vector(HOTROW_INT64, ids, 5),
                                      .candidates.ids = hotrow_vector(HOTROW_INT64, ids, IDS)});
    }
}
END_TEST

START_TEST(selections_agree_with_inline_ones)
{
    open_buffers(_i);
    struct hotrow_select_args selections[] = {
        {.scores = hotrow_vector(HOTROW_FLOAT32, values, (uint64_t)ROWS * DIM), .k = 33},
        {.scores = hotrow_vector(HOTROW_FLOAT32, values, IDS),
         .offsets = hotrow_vector(HOTROW_INT32, offsets, BAGS + 1),
         .k = 3},
    };
    for (struct hotrow_select_args *args = selections; args < selections + 2; args++) {
        struct hotrow_reply *plain;
        CLIENT_OK(hotrow_select(test_client, args, &plain));
        share(&args->scores);
        share(&args->offsets);
        args->out = (struct hotrow_out){.buffer = outputs->id, .offset = OUT_OFFSET};
        clear(outputs);
        CLIENT_OK(hotrow_select(test_client, args, client_next_reply()));
        const struct hotrow_select_result *result = test_reply->select;
        uint64_t offset = expect_at(&result->indices, OUT_OFFSET, &plain->select->indices);
        offset = expect_at(&result->values, offset, &plain->select->values);
        expect_at(&result->counts, offset, &plain->select->counts);
        hotrow_reply_free(plain);
    }
}
END_TEST

START_TEST(writes_read_their_inputs_once)
{
    open_buffers(_i);
    CLIENT_CALL(create, .table = "written", .dim = 2, .sparse = true);
    struct hotrow_update_args update = {
        .table = "written",
        .ids = CLIENT_IDS(5, -9, 11),
        .values = hotrow_matrix(HOTROW_FLOAT32, (float[]){1, 2, 3, 4, 5, 6}, 3, 2),
        .tags = CLIENT_IDS(0, 1, 1)};
    struct hotrow_delete_args deletion = {.table = "written", .ids = CLIENT_IDS(11)};
    share(&update.ids);
    share(&update.values);
    share(&update.tags);
    share(&deletion.ids);
    CLIENT_OK(hotrow_update(test_client, &update, NULL));
    CLIENT_OK(hotrow_delete(test_client, &deletion, NULL));
    clear(inputs);
    CLIENT_CALL(lookup,
                .features = &(struct hotrow_feature){"written", .ids = CLIENT_IDS(5, -9, 11)},
                .feature_count = 1);
    client_expect_values(test_reply->lookup->outputs, "1 2 3 4 0 0");
    CLIENT_CALL(topk, .table = "written", .k = 2, .queries = CLIENT_FLOATS(1, 1), .filter.all = 1);
    client_expect_values(&test_reply->topk->ids, "-9 -1");
    CLIENT_CALL(drop, .table = "written");
}
END_TEST

START_TEST(memory_that_is_used_again_holds_zeros)
{
    char *found = malloc(BYTES);
    char *zeros = calloc(1, BYTES);
    open_buffers(_i);
    for (int round = 0; round < 3; round++) {
        CLIENT_OK(hotrow_buffer_read(test_client, inputs, 0, found, BYTES));
        ck_assert(memcmp(found, zeros, BYTES) == 0);
        CLIENT_OK(hotrow_buffer_write(test_client, inputs, 0, memset(found, 7, BYTES), BYTES));
        const enum hotrow_memory memory = inputs->memory;
        CLIENT_OK(hotrow_free(test_client, inputs));
        inputs = alloc(memory);
    }
    CLIENT_FAILS(hotrow_buffer_read(test_client, inputs, 1, found, BYTES), HOTROW_OUT_OF_BOUNDS,
                 "at offset 1");
    CLIENT_FAILS(hotrow_free(test_client, &(struct hotrow_buffer){0}), HOTROW_NOT_FOUND, "none of");
    free(found);
    free(zeros);
}
END_TEST

/* Requests that shared an output would race in the daemon, which ThreadSanitizer reports. */
static struct hotrow_out next_part(void)
{
    static uint64_t parts;
    return (struct hotrow_out){.buffer = outputs->id, .offset = parts++ % PARTS * (BYTES / PARTS)};
}

/* Sends one request of each kind that reads, all on the shared inputs. */
static void send_readers(const struct hotrow_feature features[3],
                         const struct hotrow_tensor *scores)
{
    const struct hotrow_id_lists lists = {features[1].ids, features[1].offsets};
    uint64_t call;
    CLIENT_OK(hotrow_send_lookup(
        test_client,
        CLIENT_ARGS(lookup, .features = features, .feature_count = 3, .out = next_part()), &call));
    CLIENT_OK(hotrow_send_lookup(test_client,
                                 CLIENT_ARGS(lookup, .features = features, .feature_count = 3,
                                             .bounds = HOTROW_BOUNDS_IGNORE, .out = next_part()),
                                 &call));
    CLIENT_OK(hotrow_send_prefetch(
        test_client, CLIENT_ARGS(prefetch, .features = features, .feature_count = 3), &call));
    CLIENT_OK(
        hotrow_send_topk(test_client,
                         CLIENT_ARGS(topk, .table = features->table, .k = 5, .queries = *scores,
                                     .exclude = lists, .out = next_part()),
                         &call));
    CLIENT_OK(
        hotrow_send_select(test_client,
                           CLIENT_ARGS(select, .scores = features[1].weights,
                                       .offsets = features[1].offsets, .k = 5, .out = next_part()),
                           &call));
}

/* To a table of the sender's own, on the same inputs. */
static void send_writers(const struct hotrow_feature *feature, const struct hotrow_tensor *rows)
{
    struct hotrow_tensor some = feature->ids;
    uint64_t call;
    some.shape[0] = rows->shape[0];
    CLIENT_OK(hotrow_send_update(
        test_client, CLIENT_ARGS(update, .table = "own", .ids = some, .values = *rows), &call));
    CLIENT_OK(hotrow_send_delete(test_client,
                                 CLIENT_ARGS(delete, .table = "own", .ids = feature->ids), &call));
}

static void expect_others_unharmed(void)
{
    client_open_shared();
    for (int table = 0; table < 2; table++) {
        const struct hotrow_feature feature = {tables[table],
                                               .ids = hotrow_vector(HOTROW_INT64, ids, ROWS)};
        CLIENT_CALL(lookup, .features = &feature, .feature_count = 1);
        ck_assert_mem_eq(test_reply->lookup->outputs[0].data, values, sizeof values);
    }
    struct wire wire = wire_open(&daemon_shared);
    wire_await_stats(&wire, "{'buffers':0,'tickets':0,'tables':{'cached':{'locked':0}},"
                            "'memory':{'host_buffer_bytes':0,'gpu_buffer_bytes':0}}");
    wire_close(&wire);
}

/* The inputs flicker between what is right and what is wild, so checks pass and then go stale. */
START_TEST(scribbling_harms_nobody_else)
{
    char *right = calloc(1, BYTES);
    uint64_t wild[2048];
    struct hotrow_feature features[3];
    struct hotrow_tensor queries = hotrow_matrix(HOTROW_FLOAT32, values, BAGS, DIM);
    open_buffers(_i);
    make_features(features, NULL);
    share_features(features, 3);
    share(&queries);
    CLIENT_OK(hotrow_buffer_read(test_client, inputs, 0, right, inputs_used));
    for (uint64_t i = 0; i < sizeof wild / sizeof *wild; i++)
        wild[i] = mix_u64(i + 1);
    CLIENT_CALL(create, .table = "own", .dim = DIM, .rows = ROWS);
    for (unsigned round = 0; round < 20; round++) {
        features[0].table = features[1].table = features[2].table = tables[round % 2];
        send_readers(features, &queries);
        send_writers(features, &queries);
        for (uint64_t open = 7, turn = round; open > 0; turn++) {
            const uint64_t at = mix_u64(turn) % (inputs_used - 256);
            CLIENT_OK(hotrow_buffer_write(test_client, inputs, at, wild + turn % 1000, 256));
            CLIENT_OK(hotrow_buffer_write(test_client, outputs, turn % PARTS * (BYTES / PARTS),
                                          wild, 8192));
            const enum hotrow_code code = hotrow_wait_any(test_client, NULL, 0, NULL);
            CLIENT_OK(hotrow_buffer_write(test_client, inputs, at, right + at, 256));
            if (code != HOTROW_TIMED_OUT && code != HOTROW_BAD_REQUEST &&
                code != HOTROW_OUT_OF_BOUNDS)
                CLIENT_OK(code);
            open -= code != HOTROW_TIMED_OUT;
        }
    }
    free(right);
    CLIENT_CALL(drop, .table = "own");
    expect_others_unharmed();
}
END_TEST

START_TEST(a_killed_client_harms_nobody_else)
{
    struct hotrow_feature features[3];
    struct hotrow_tensor queries = hotrow_matrix(HOTROW_FLOAT32, values, BAGS, DIM);
    open_buffers(_i);
    make_features(features, "cached");
    share_features(features, 3);
    share(&queries);
    /* The child is the connection's last holder, with every request still to be answered. */
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        pause();
        _exit(0);
    }
    ck_assert_int_gt(child, 0);
    for (int i = 0; i < PARTS / 4; i++)
        send_readers(features, &queries);
    client_close();
    ck_assert(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    expect_others_unharmed();
}
END_TEST

START_TEST(gpu_buffers_count_in_the_budget)
{
    const struct hotrow_buffer *buffer;
    client_open_shared();
    const struct hotrow_alloc_args all = {.bytes = 1 << 30, .memory = HOTROW_MEMORY_GPU};
    if (strcmp(suite_backend_name(), "cuda") != 0) {
        CLIENT_FAILS(hotrow_alloc(test_client, &all, &buffer), HOTROW_UNAVAILABLE, "memory is gpu");
        return;
    }
    CLIENT_FAILS(hotrow_alloc(test_client, &all, &buffer), HOTROW_OUT_OF_MEMORY, "--gpu-memory");
    expect_others_unharmed();
    CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
    const uint64_t before = test_reply->stats->memory->gpu_bytes;
    buffer = alloc(HOTROW_MEMORY_GPU);
    ck_assert(buffer->descriptor >= 0 && !buffer->data);
    CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
    ck_assert_uint_eq(test_reply->stats->memory->gpu_bytes, before + BYTES);
    ck_assert_uint_eq(test_reply->stats->memory->gpu_buffer_bytes, BYTES);
    CLIENT_OK(hotrow_free(test_client, buffer));
    CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
    ck_assert_uint_eq(test_reply->stats->memory->gpu_bytes, before);
}
END_TEST

SUITE(client_buffers)
{
    const int mixtures = strcmp(suite_backend_name(), "cuda") == 0 ? 4 : 1;
    tcase_add_unchecked_fixture(tests, start_daemon, daemon_shared_stop);
    tcase_add_checked_fixture(tests, NULL, client_close);
    tcase_add_test(tests, gpu_buffers_count_in_the_budget);
    tcase_add_loop_test(tests, lookups_agree_with_inline_ones, 0, mixtures);
    tcase_add_loop_test(tests, searches_agree_with_inline_ones, 0, mixtures);
    tcase_add_loop_test(tests, selections_agree_with_inline_ones, 0, mixtures);
    tcase_add_loop_test(tests, writes_read_their_inputs_once, 0, mixtures);
    tcase_add_loop_test(tests, memory_that_is_used_again_holds_zeros, 0, mixtures);
    tcase_add_loop_test(tests, scribbling_harms_nobody_else, 0, mixtures);
    tcase_add_loop_test(tests, a_killed_client_harms_nobody_else, 0, mixtures);
}
