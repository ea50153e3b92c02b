/* Random requests to a remote table, whole in one daemon and bounded in another, must give the very
 * bytes that a local table gives after the same writes. */
#include "clients/c/include/hotrow.h"
#include "common/base/random.h"
#include "tests/support/redis/fleet.h"

enum {
    IDS = 120,
    DIM = 5,
    MOST = 40, /* ids in a request */
    K = 6,
    SIDECARS = 2,
};

static const struct variant {
    const char *shape;
    const char *bound;
    int64_t spread; /* between two ids */
} variants[] = {
    {"'rows':120", "'host_rows':20", 1},
    {"'rows':120,'row_type':'int8','fallback_id':3", "'host_rows':24,'cache_rows':8", 1},
    {"'keys':'sparse','row_type':'float16','fallback_id':0", "'host_rows':1",
     -INT64_C(74000000000000000)},
    {"'keys':'sparse','row_type':'int4'", "'host_rows':50,'placement':'cached'", 4093},
    {"'rows':120,'row_type':'float8'", "'host_rows':60", 1},
};

static const struct variant *variant;
static struct hotrow_client *clients[SIDECARS];
static const struct hotrow_buffer *buffers[SIDECARS];
static uint64_t seed;
static long long writes;

static void start(void)
{
    fleet_start(&(struct cluster_options){0}, SIDECARS,
                DAEMON_FLAGS("--route", "gpu", "--remote-timeout-ms", "20000"));
}

static void check(enum hotrow_code code, unsigned sidecar)
{
    ck_assert_msg(code == HOTROW_OK, "%s", hotrow_message(clients[sidecar]));
}

/* Readers also ask for padding, and for ids outside a dense table. */
static struct hotrow_tensor draw_ids(int64_t *ids, uint64_t count, bool reads)
{
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t range = random_below(&seed, 2) ? 8 : IDS + (reads ? 4 : 0);
        ids[i] = (int64_t)random_below(&seed, range) * variant->spread;
        if (reads && random_below(&seed, 16) == 0)
            ids[i] = -1;
    }
    return hotrow_vector(HOTROW_INT64, ids, count);
}

static struct hotrow_tensor draw_rows(float *values, uint64_t count)
{
    for (uint64_t i = 0; i < count * DIM; i++)
        values[i] = (float)random_below(&seed, 5);
    return hotrow_matrix(HOTROW_FLOAT32, values, count, DIM);
}

static void write_both(void)
{
    int64_t ids[MOST];
    uint64_t tags[MOST];
    float values[MOST * DIM];
    const uint64_t count = random_below(&seed, MOST);
    const uint64_t kind = random_below(&seed, 7);
    struct hotrow_update_args args = {.ids = draw_ids(ids, kind ? count : count / 2, false),
                                      .op = kind >= 4 ? HOTROW_OP_ADD : HOTROW_OP_SET};
    for (uint64_t i = 0; i < count; i++)
        tags[i] = random_below(&seed, 4);
    if (kind % 2 == 1)
        args.tags = hotrow_vector(HOTROW_UINT64, tags, count);
    if (kind != 1)
        args.values = draw_rows(values, count);
    for (unsigned copy = 0; copy < 2; copy++) {
        const unsigned sidecar = copy ? (unsigned)random_below(&seed, SIDECARS) : 0;
        args.table = copy ? "t" : "local";
        const struct hotrow_delete_args deletion = {.table = args.table, .ids = args.ids};
        check(kind ? hotrow_update(clients[sidecar], &args, NULL)
                   : hotrow_delete(clients[sidecar], &deletion, NULL),
              sidecar);
    }
    writes++;
    for (unsigned sidecar = 0; sidecar < SIDECARS; sidecar++)
        fleet_await_figure(sidecar, "t", "remote_applied", writes);
}

static void expect_same(const struct hotrow_tensor *got, const struct hotrow_tensor *expected)
{
    ck_assert_mem_eq(got->shape, expected->shape, sizeof got->shape);
    for (uint64_t i = 0; i < got->shape[0] * (got->rank == 2 ? got->shape[1] : 1); i++)
        if (hotrow_tensor_value(got, i) != hotrow_tensor_value(expected, i))
            ck_abort_msg("after %lld writes, value %llu is %g and not %g", writes,
                         (unsigned long long)i, hotrow_tensor_value(got, i),
                         hotrow_tensor_value(expected, i));
}

/* The ids go through a shared buffer, on the GPU if there is one. */
static struct hotrow_tensor share(unsigned sidecar, struct hotrow_tensor ids)
{
    check(hotrow_buffer_write(clients[sidecar], buffers[sidecar], 0, ids.data,
                              ids.shape[0] * sizeof(int64_t)),
          sidecar);
    return hotrow_in_buffer(ids, buffers[sidecar], 0);
}

static struct hotrow_reply *look_up(unsigned sidecar, const char *table,
                                    const struct hotrow_feature *given)
{
    struct hotrow_feature features[3] = {given[0], given[1], given[2]};
    struct hotrow_lookup_args args = {.features = features,
                                      .feature_count = 3,
                                      .bounds = HOTROW_BOUNDS_IGNORE,
                                      .batch = given[0].ids.shape[0]};
    struct hotrow_reply *reply;
    features[0].table = features[1].table = table;
    if (random_below(&seed, 3) == 0)
        features[0].ids = share(sidecar, features[0].ids);
    if (random_below(&seed, 3) == 0) {
        const struct hotrow_prefetch_args prefetch = {
            .features = features, .feature_count = 3, .bounds = args.bounds};
        check(hotrow_prefetch(clients[sidecar], &prefetch, &reply), sidecar);
        args = (struct hotrow_lookup_args){.ticket = reply->prefetch->ticket, .batch = args.batch};
        hotrow_reply_free(reply);
    }
    check(hotrow_lookup(clients[sidecar], &args, &reply), sidecar);
    return reply;
}

static void compare_lookups(void)
{
    int64_t ids[2][MOST];
    const uint64_t count = 2 + random_below(&seed, random_below(&seed, 2) ? 3 : MOST - 2);
    const int32_t lengths[] = {1, (int32_t)count - 1};
    const struct hotrow_feature features[3] = {
        {.ids = draw_ids(ids[0], count, true)},
        {.ids = draw_ids(ids[1], count, true),
         .lengths = hotrow_vector(HOTROW_INT32, lengths, 2),
         .pool = HOTROW_POOL_SUM + random_below(&seed, 3),
         .tile = true},
        {.table = "beside", .ids = hotrow_vector(HOTROW_INT32, lengths, 1), .tile = true},
    };
    struct hotrow_reply *expected = look_up(0, "local", features);
    for (unsigned sidecar = 0; sidecar < SIDECARS; sidecar++) {
        struct hotrow_reply *got = look_up(sidecar, "t", features);
        for (int i = 0; i < 3; i++) {
            expect_same(&got->lookup->outputs[i], &expected->lookup->outputs[i]);
            ck_assert_uint_eq(got->lookup->missing[i], expected->lookup->missing[i]);
            ck_assert_uint_eq(got->lookup->invalid[i], expected->lookup->invalid[i]);
        }
        hotrow_reply_free(got);
    }
    hotrow_reply_free(expected);
}

/* Ties in a sparse table may fall differently in each copy, so only its scores are compared. */
static void expect_search(unsigned sidecar, const struct hotrow_topk_args *args,
                          const struct hotrow_reply *expected)
{
    struct hotrow_reply *got;
    check(hotrow_topk(clients[sidecar], args, &got), sidecar);
    expect_same(&got->topk->scores, &expected->topk->scores);
    expect_same(&got->topk->counts, &expected->topk->counts);
    if (variant->spread == 1)
        expect_same(&got->topk->ids, &expected->topk->ids);
    hotrow_reply_free(got);
}

static void compare_searches(void)
{
    int64_t ids[3][MOST];
    float queries[2 * DIM];
    struct hotrow_topk_args args = {
        .table = "local",
        .k = K,
        .metric = random_below(&seed, 3),
        .candidates.ids = draw_ids(ids[0], random_below(&seed, MOST), true),
        .exclude.ids = draw_ids(ids[1], 3, true),
        .filter.any = random_below(&seed, 4),
    };
    const bool by_ids = random_below(&seed, 2);
    if (by_ids)
        args.query_ids = draw_ids(ids[2], 2, true);
    else
        args.queries = draw_rows(queries, 2);
    struct hotrow_reply *expected;
    check(hotrow_topk(clients[0], &args, &expected), 0);
    for (unsigned way = 0; way < (by_ids ? 3 : 2); way++) {
        args.table = way == 2 ? "local" : "t";
        args.query_table = way == 2 ? "t" : NULL;
        expect_search(way % 2, &args, expected);
    }
    hotrow_reply_free(expected);
}

/* Only the whole copy is searched without candidates. A k of IDS ranks every row. */
static void compare_scans(void)
{
    float queries[2 * DIM];
    struct hotrow_topk_args args = {.table = "local", .queries = draw_rows(queries, 2)};
    args.k = random_below(&seed, 2) ? K : IDS;
    args.metric = random_below(&seed, 3);
    struct hotrow_reply *expected;
    check(hotrow_topk(clients[0], &args, &expected), 0);
    args.table = "t";
    expect_search(1, &args, expected);
    hotrow_reply_free(expected);
}

static void connect_to(unsigned sidecar)
{
    const bool cuda = strcmp(suite_backend_name(), "cuda") == 0;
    const struct hotrow_options options = {.socket = fleet.sidecars[sidecar].socket, .spin_us = -1};
    const struct hotrow_alloc_args room = {.bytes = MOST * sizeof(int64_t),
                                           .memory = cuda ? HOTROW_MEMORY_GPU : HOTROW_MEMORY_HOST};
    check(hotrow_connect(&options, &clients[sidecar]), sidecar);
    check(hotrow_alloc(clients[sidecar], &room, &buffers[sidecar]), sidecar);
    wire_call(fleet_wire(sidecar), "create", "{'table':'beside','dim':1,'rows':2}");
    wire_call(fleet_wire(sidecar), "update", "{'table':'beside','ids':[1],'values':[[9]]}");
}

/* Sums are rounded by the version, and a local table starts above those that were dropped. */
static void catch_up_with(long long version)
{
    for (; 1 + writes < version; writes++)
        wire_call(fleet_wire(0), "delete", "{'table':'t','ids':[]}");
    fleet_await_figure(1, "t", "remote_applied", writes);
}

START_TEST(remote_tables_answer_as_a_local_one)
{
    variant = &variants[_i];
    seed = (uint64_t)_i;
    writes = 0;
    for (unsigned sidecar = 0; sidecar < SIDECARS; sidecar++)
        connect_to(sidecar);
    const long long version =
        wire_integer(wire_call(fleet_wire(0), "create",
                               wire_format("{'table':'local','dim':%d,%s}", DIM, variant->shape)),
                     "version");
    fleet_join(0, "t", wire_format("'dim':%d,%s,%s", DIM, variant->shape, variant->bound));
    fleet_join(1, "t", wire_format("'dim':%d,%s", DIM, variant->shape));
    catch_up_with(version);
    for (int round = 0; round < (suite_is_small() ? 20 : 60) ||
                        (round < 200 && fleet_figure(0, "t", "remote_evictions") == 0);
         round++) {
        write_both();
        compare_lookups();
        compare_lookups();
        compare_searches();
        compare_scans();
    }
    ck_assert_int_gt(fleet_figure(0, "t", "remote_evictions"), 0);

    /* The store has the same, for a daemon that comes later. */
    wire_call(fleet_wire(1), "drop", "{'table':'t'}");
    fleet_join(1, "t", wire_format("'dim':%d,%s", DIM, variant->shape));
    for (int round = 0; round < 10; round++) {
        compare_lookups();
        compare_searches();
        compare_scans();
    }
    for (unsigned sidecar = 0; sidecar < SIDECARS; sidecar++)
        hotrow_close(clients[sidecar]);
}
END_TEST

SUITE_WITH(remote_model, .skip_reason = cluster_skip_reason)
{
    tcase_add_unchecked_fixture(tests, start, fleet_stop);
    tcase_add_checked_fixture(tests, fleet_clear, fleet_clear);
    tcase_add_loop_test(tests, remote_tables_answer_as_a_local_one, 0,
                        sizeof variants / sizeof *variants);
}
