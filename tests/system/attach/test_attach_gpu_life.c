/* A captured graph through all that can happen to its table, to the cache and to the daemon. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/c/attach/view.h"
#include "daemon/store/host/host_index.h"
#include "tests/support/daemon/attached.h"
#include "tests/support/files.h"
#include "tests/support/gpu/gpu.h"

enum {
    IDS = 64,
    DIM = 64,
    POLLS = 5000,
    POLL_US = 2000,
};

static struct daemon hotrowd;
static struct hotrow_view *view;
static void *stream;
/* It reads the rows of `ids` from the table "t". */
static void *graph;
static int64_t *ids;
static float *rows;

static void prepare(void)
{
    files_setup_in_memory();
    attached_use_gpu();
    hotrowd = (struct daemon){0};
    view = NULL;
    graph = NULL;
    stream = gpu_stream_open();
    ids = gpu_alloc_pinned(IDS * sizeof *ids);
    rows = gpu_alloc_pinned(sizeof *rows * IDS * DIM);
    for (int i = 0; i < IDS; i++)
        ids[i] = i;
}

static void start(const char *const *flags)
{
    attached_start_daemon(&hotrowd, flags);
    client_open(hotrowd.socket);
}

static void stop(void)
{
    if (graph)
        gpu_graph_free(graph);
    hotrow_detach(view);
    gpu_stream_close(stream);
    gpu_free_pinned(ids);
    gpu_free_pinned(rows);
    client_close();
    daemon_stop(&hotrowd);
    attached_use_host();
    files_teardown();
}

static struct hotrow_tensor all_ids(void)
{
    return hotrow_vector(HOTROW_INT64, ids, IDS);
}

/* Attaching is part of the capture, as a model's first call may be. */
static void capture(uint64_t if_generation)
{
    const struct hotrow_feature feature = {
        .table = "t", .ids = all_ids(), .if_generation = if_generation};
    const struct hotrow_output output = {rows, IDS, DIM};
    if (graph)
        gpu_graph_free(graph);
    gpu_capture_begin(stream);
    view = view ? view : attached_open(NAMES("t"));
    ck_assert_msg(hotrow_gather(view,
                                CLIENT_ARGS(gather, .features = &feature, .feature_count = 1,
                                            .outputs = &output),
                                stream) == HOTROW_OK,
                  "%s", hotrow_view_message());
    graph = gpu_capture_end(stream);
}

/* The value that the graph gives for all its rows. */
static float replay(void)
{
    memset(rows, 0x55, sizeof *rows * IDS * DIM);
    gpu_replay(graph, stream);
    gpu_wait(stream);
    for (int i = 0; i < IDS * DIM; i++)
        if (isnan(rows[0]) ? !isnan(rows[i]) : rows[i] != rows[0])
            ck_abort_msg("row %d has %g, but the first has %g", i / DIM, rows[i], rows[0]);
    return rows[0];
}

#define EXPECT_ROWS(value)                                                                         \
    do {                                                                                           \
        const float got = replay();                                                                \
        ck_assert_msg(hotrow_view_check(view) == HOTROW_OK, "%s", hotrow_view_message());          \
        ck_assert_float_eq(got, value);                                                            \
    } while (0)

static void expect_failure(enum hotrow_code code, const char *words)
{
    ck_assert(isnan(replay()));
    ck_assert_str_eq(hotrow_code_name(hotrow_view_check(view)), hotrow_code_name(code));
    ck_assert_msg(strstr(hotrow_view_message(), words), "%s", hotrow_view_message());
}

static void rename_table(const char *from, const char *to)
{
    CLIENT_CALL(rename, .tables = &(struct hotrow_renaming){from, to}, .table_count = 1,
                .replace = true);
}

static const struct hotrow_table_stats *stats_of(const char *name)
{
    CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
    for (size_t i = 0; i < test_reply->stats->table_count; i++)
        if (strcmp(test_reply->stats->tables[i]->name, name) == 0)
            return test_reply->stats->tables[i];
    ck_abort_msg("there is no table %s", name);
}

static struct hotrow_view_table table_of_view(void)
{
    struct hotrow_view_table table;
    ck_assert_msg(hotrow_view_status(view, &table) == HOTROW_OK, "%s", hotrow_view_message());
    return table;
}

static void go_through_swaps(void)
{
    static float values[IDS * DIM];
    for (int type = 0; type < ROW_TYPE_COUNT; type++) {
        char name[16];
        for (int i = 0; i < IDS * DIM; i++)
            values[i] = (float)(10 + type);
        snprintf(name, sizeof name, "%d.npy", type);
        CLIENT_CALL(load, .table = "t", .replace = true,
                    .path = files_write_table(name, IDS, DIM, values),
                    .options = {.row_type = row_type_names[type],
                                .placement = type % 2 ? "cached" : "resident"});
        const struct hotrow_write_result swapped = *test_reply->write;
        EXPECT_ROWS((float)(10 + type));
        const struct hotrow_view_table table = table_of_view();
        ck_assert(table.generation == swapped.generation && table.version == swapped.version &&
                  table.rows == IDS && table.cached == type % 2);
    }
}

START_TEST(a_graph_goes_by_name)
{
    start(DAEMON_FLAGS("--data-root", files_folder()));
    attached_create("t", IDS, DIM, 1);
    capture(0);
    EXPECT_ROWS(1);
    attached_set("t", all_ids(), DIM, 2);
    EXPECT_ROWS(2);
    CLIENT_CALL(delete, .table = "t", .ids = all_ids());
    EXPECT_ROWS(0);
    go_through_swaps();

    CLIENT_CALL(create, .table = "next", .dim = DIM, .sparse = true, .options.temporary = true);
    attached_set("next", all_ids(), DIM, 4);
    rename_table("next", "t");
    EXPECT_ROWS(4);
    rename_table("t", "away");
    expect_failure(HOTROW_NOT_FOUND, "features[0]: there is no table \"t\"");
    attached_create("t", IDS, DIM + 1, 5);
    expect_failure(HOTROW_CONFLICT, "has dim 65, but had 64");
    CLIENT_CALL(create, .table = "words", .dim = DIM, .options.string_keys = true);
    rename_table("words", "t");
    expect_failure(HOTROW_NOT_ATTACHABLE, "cannot be attached");
    rename_table("away", "t");
    EXPECT_ROWS(4);

    capture(table_of_view().generation);
    EXPECT_ROWS(4);
    CLIENT_CALL(drop, .table = "t");
    attached_create("t", IDS, DIM, 6);
    expect_failure(HOTROW_CONFLICT, "if_generation is");
    capture(0);
    EXPECT_ROWS(6);
    hotrow_detach(view);
    view = NULL;
    ck_assert(isnan(replay()));
}
END_TEST

static void set_range(const char *table, int64_t first, uint64_t count, float value)
{
    int64_t *range = calloc(count, sizeof *range);
    for (uint64_t i = 0; i < count; i++)
        range[i] = first + (int64_t)i;
    if (isnan(value))
        CLIENT_CALL(delete, .table = table, .ids = hotrow_vector(HOTROW_INT64, range, count));
    else
        attached_set(table, hotrow_vector(HOTROW_INT64, range, count), DIM, value);
    free(range);
}

static void aim_at(int64_t first, int64_t step)
{
    for (int i = 0; i < IDS; i++)
        ids[i] = first + i * step;
}

/* Resident; with a cache of its own; in the shared one; and resident until it outgrows the budget.
 */
START_TEST(a_sparse_table_grows_and_shrinks_under_a_graph)
{
    enum {
        MOST = 1 << 17,
        STEP = 1 << 13
    };
    static const char *const placements[] = {"resident", "cached", "cached", "auto"};
    start(DAEMON_FLAGS("--gpu-memory", _i == 3 ? "48M" : "1G"));
    CLIENT_CALL(create, .table = "t", .dim = DIM, .sparse = true,
                .options = {.placement = placements[_i], .cache_rows = _i == 1 ? 32 : 0});
    capture(0);
    for (int64_t held = 0, count = IDS; count <= MOST;
         held = count, count += (int64_t)min_u64(count, STEP)) {
        set_range("t", held, (uint64_t)(count - held), 1);
        aim_at(count - 1, -count / IDS);
        EXPECT_ROWS(1);
    }
    ck_assert_int_eq(table_of_view().cached, _i > 0);
    set_range("t", MOST - IDS, IDS, 2);
    set_range("t", 0, MOST - IDS, NAN);
    aim_at(MOST - IDS, 1);
    EXPECT_ROWS(2);
    aim_at(0, 1000);
    EXPECT_ROWS(0);
    ck_assert_uint_lt(stats_of("t")->host_bytes, 8 << 20);
}
END_TEST

/* As a limit, this lets the daemon open nothing. A lower one could make a poll() fail. */
static rlim_t first_free_descriptor(void)
{
    struct stat link;
    for (rlim_t number = 0;; number++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)hotrowd.pid, (int)number);
        if (lstat(path, &link) != 0)
            return number;
    }
}

/* The shortage strikes a table that takes the name. */
START_TEST(a_graph_goes_on_once_the_daemon_has_descriptors_again)
{
    struct rlimit plenty;
    start(NULL);
    const rlim_t lasting = first_free_descriptor();
    attached_create("t", IDS, DIM, 1);
    CLIENT_CALL(create, .table = "next", .dim = DIM, .rows = IDS);
    attached_set("next", all_ids(), DIM, 2);
    capture(0);
    ck_assert_int_eq(prlimit(hotrowd.pid, RLIMIT_NOFILE, NULL, &plenty), 0);
    const struct rlimit few = {lasting, plenty.rlim_max};
    ck_assert_int_eq(prlimit(hotrowd.pid, RLIMIT_NOFILE, &few, NULL), 0);
    rename_table("next", "t");
    expect_failure(HOTROW_NOT_ATTACHABLE, "cannot be attached");
    ck_assert_int_eq(prlimit(hotrowd.pid, RLIMIT_NOFILE, &plenty, NULL), 0);
    for (int polls = 0; hotrow_view_status(view, NULL) != HOTROW_OK; polls++) {
        ck_assert_msg(polls < 3 * POLLS, "%s; %s", hotrow_view_message(), daemon_log(&hotrowd));
        usleep(POLL_US);
    }
    EXPECT_ROWS(2);
}
END_TEST

START_TEST(a_graph_fails_while_the_daemon_is_gone_and_goes_on_afterwards)
{
    const char *const *flags = DAEMON_FLAGS("--state-dir", files_path("state"));
    start(flags);
    CLIENT_CALL(create, .table = "t", .dim = DIM, .rows = IDS, .options.cache_rows = _i ? 16 : 0);
    capture(0);
    attached_set("t", all_ids(), DIM, 1);
    client_close();
    EXPECT_ROWS(1);
    kill(hotrowd.pid, _i ? SIGTERM : SIGKILL);
    daemon_wait(&hotrowd);
    ck_assert(isnan(replay()));
    ck_assert_int_ne(hotrow_view_check(view), HOTROW_OK);
    ck_assert_int_eq(hotrow_view_status(view, NULL), HOTROW_DISCONNECTED);
    expect_failure(HOTROW_DISCONNECTED, "the daemon has ended");

    start(flags);
    attached_set("t", all_ids(), DIM, 2);
    for (int poll = 0; poll < POLLS && isnan(replay()); poll++)
        usleep(POLL_US);
    hotrow_view_check(view);
    EXPECT_ROWS(2);
    ck_assert_uint_le(stats_of("t")->ids, UINT64_C(2) * IDS);
}
END_TEST

/* Returns how many ids of one replay have missed. */
static uint64_t replay_for_misses(float value)
{
    const uint64_t before = table_of_view().misses;
    EXPECT_ROWS(value);
    return table_of_view().misses - before;
}

static void await_hits(float value)
{
    for (int poll = 0; replay_for_misses(value) > 0; poll++) {
        ck_assert_msg(poll < POLLS, "misses are not admitted");
        usleep(POLL_US);
    }
}

/* The shared cache shrinks for a resident table, and grows again once that is dropped. */
START_TEST(misses_are_admitted_and_counted_through_a_resized_cache)
{
    enum {
        ROWS = 1 << 17
    };
    start(DAEMON_FLAGS("--gpu-memory", "48M"));
    CLIENT_CALL(create, .table = "t", .dim = DIM, .rows = _i ? 0 : ROWS, .sparse = _i,
                .options.placement = "cached");
    set_range("t", 0, ROWS, 1);
    capture(0);
    ck_assert_uint_eq(replay_for_misses(1), IDS);
    await_hits(1);
    const struct hotrow_table_stats *stats = stats_of("t");
    const struct hotrow_view_table table = table_of_view();
    ck_assert(stats->ids == table.ids && stats->misses == table.misses &&
              stats->hits == table.ids - table.misses && stats->fetched == IDS &&
              stats->unique == 0);
    for (int round = 2; round < 6; round++) {
        attached_set("t", all_ids(), DIM, (float)round);
        if (round % 2 == 0)
            CLIENT_CALL(create, .table = "large", .dim = DIM, .rows = ROWS / 2,
                        .options.placement = "resident");
        else
            CLIENT_CALL(drop, .table = "large");
        await_hits((float)round);
        usleep(120000); /* Now the rows are folded, and come from the cache. */
        await_hits((float)round);
    }
}
END_TEST

/* Only the view's hits say that these rows are in use, while requests bring in others. */
START_TEST(hits_keep_their_rows_in_the_cache)
{
    start(DAEMON_FLAGS("--route", "gpu"));
    CLIENT_CALL(create, .table = "t", .dim = DIM, .rows = 10000,
                .options = {.cache_rows = 512, .policy = "lru"});
    capture(0);
    await_hits(0);
    for (int64_t first = 1000; first < 3000; first += 32) {
        int64_t others[32];
        for (int i = 0; i < 32; i++)
            others[i] = first + i;
        CLIENT_CALL(lookup, .feature_count = 1,
                    .features = &(struct hotrow_feature){
                        .table = "t", .ids = hotrow_vector(HOTROW_INT64, others, 32)});
        ck_assert_uint_eq(replay_for_misses(0), 0);
    }
    ck_assert_uint_gt(stats_of("t")->evictions, 1000);
}
END_TEST

static void expect_request(int64_t id, float value)
{
    CLIENT_CALL(lookup, .feature_count = 1,
                .features = &(struct hotrow_feature){.table = "t", .ids = CLIENT_IDS(id)});
    ck_assert_float_eq(((const float *)test_reply->lookup->outputs[0].data)[DIM - 1], value);
}

/* Dense and sparse, resident and cached. Each write is at first only in the overlay. */
START_TEST(requests_see_writes_that_have_not_been_folded)
{
    float query[DIM] = {1};
    start(DAEMON_FLAGS("--route", "gpu"));
    CLIENT_CALL(create, .table = "t", .dim = DIM, .rows = _i % 2 ? 0 : 1000, .sparse = _i % 2,
                .options.cache_rows = _i / 2 ? 256 : 0);
    capture(0);
    for (int round = 1; round <= 40; round += 4) {
        set_range("t", 0, IDS + (uint64_t)round, -1);
        set_range("t", 0, IDS + (uint64_t)round, (float)round);
        EXPECT_ROWS((float)round);
        expect_request(IDS + round - 1, (float)round);
        attached_set("t", CLIENT_IDS(500 + round), DIM, (float)(100 + round));
        CLIENT_CALL(topk, .table = "t", .k = 1,
                    .queries = hotrow_matrix(HOTROW_FLOAT32, query, 1, DIM));
        ck_assert_int_eq(*(const int64_t *)test_reply->topk->ids.data, 500 + round);
    }
    set_range("t", 0, IDS, 7);
    const uint64_t attached_bytes = stats_of("t")->gpu_bytes;
    hotrow_detach(view);
    view = NULL;
    for (int poll = 0; stats_of("t")->gpu_bytes >= attached_bytes; poll++) {
        ck_assert_msg(poll < POLLS, "the overlay is not freed");
        usleep(POLL_US);
    }
    expect_request(0, 7);
}
END_TEST

/* The first write makes keys move within the index, and the second finds no place for them. */
START_TEST(ids_that_are_chosen_to_collide_are_served)
{
    int64_t chosen[3 * IDS];
    struct held_layout held;
    start(NULL);
    CLIENT_CALL(create, .table = "t", .dim = DIM, .sparse = true);
    capture(0);
    ck_assert_int_eq(view_enter(view, &held), HOTROW_OK);
    const struct gpu_facts facts = held.layout->on_gpu.tables[0].facts;
    const struct index_view index = {NULL, facts.buckets, facts.seed};
    ck_assert_int_eq(view_leave(view, held, HOTROW_OK), HOTROW_OK);
    for (int64_t id = 0, count = 0; count < 3L * IDS; id++)
        if (index_home(index, HOST_INDEX_TAG, (uint64_t)id) == (count < IDS ? 96 : 64))
            chosen[count++] = id;
    const uint64_t ends[] = {0, IDS, IDS + 32, 3 * IDS - 30};
    for (int write = 0; write < 3; write++) {
        attached_set(
            "t", hotrow_vector(HOTROW_INT64, chosen + ends[write], ends[write + 1] - ends[write]),
            DIM, 1);
        attached_set("t", hotrow_vector(HOTROW_INT64, chosen + 2L * IDS + 63, 1), DIM, 1);
        CLIENT_CALL(delete, .table = "t", .ids = CLIENT_IDS(-9)); /* It hides the overlay. */
        for (uint64_t first = 0; first + IDS <= ends[write + 1]; first += 2) {
            memcpy(ids, chosen + first, IDS * sizeof *ids);
            EXPECT_ROWS(1);
        }
    }
}
END_TEST

static uint64_t send_update(float value)
{
    static float values[IDS * DIM];
    uint64_t call;
    for (int i = 0; i < IDS * DIM; i++)
        values[i] = value;
    CLIENT_OK(
        hotrow_send_update(test_client,
                           CLIENT_ARGS(update, .table = "t", .ids = all_ids(),
                                       .values = hotrow_matrix(HOTROW_FLOAT32, values, IDS, DIM)),
                           &call));
    return call;
}

START_TEST(a_gather_that_stalls_holds_a_write_up_until_its_view_is_cut_off)
{
    start(DAEMON_FLAGS("--stall-timeout-ms", "500"));
    attached_create("t", IDS, DIM, 1);
    capture(0);
    attached_hold_pin(view, true);
    const uint64_t call = send_update(2);
    ck_assert_int_eq(hotrow_wait(test_client, call, 100, NULL), HOTROW_TIMED_OUT);
    CLIENT_OK(hotrow_wait(test_client, call, HOTROW_FOREVER, NULL));
    daemon_await_log(&hotrowd, "cutting off a view of \"t\": it has stalled in a lookup");
    ck_assert(isnan(replay()));
    ck_assert_int_ne(hotrow_view_check(view), HOTROW_OK);
    attached_hold_pin(view, false);
    ck_assert_int_eq(hotrow_view_status(view, NULL), HOTROW_OK);
    EXPECT_ROWS(2);
}
END_TEST

/* The busy view is never without a gather, but each of them ends. */
START_TEST(a_view_that_stalls_takes_no_time_from_a_busy_one)
{
    start(DAEMON_FLAGS("--stall-timeout-ms", "300"));
    attached_create("t", IDS, DIM, 1);
    struct hotrow_view *stalled = _i ? attached_open(NAMES("t")) : NULL;
    capture(0);
    stalled = _i ? stalled : attached_open(NAMES("t"));
    attached_hold_pin(stalled, true);
    attached_hold_pin(view, true);
    const uint64_t call = send_update(2);
    while (hotrow_wait(test_client, call, 10, NULL) == HOTROW_TIMED_OUT)
        attached_hold_pin(view, true);
    daemon_await_log(&hotrowd, "it has stalled in a lookup");
    attached_hold_pin(view, false);
    attached_hold_pin(stalled, false);
    EXPECT_ROWS(2);
    ck_assert_uint_eq(view->attempts, 0);
    hotrow_detach(stalled);
}
END_TEST

/* The pin keeps the view from answering, and the test reports steps in its place, or none. */
START_TEST(a_view_that_maps_for_long_is_cut_off_only_if_it_does_not_advance)
{
    uint64_t call;
    start(DAEMON_FLAGS("--stall-timeout-ms", "500"));
    attached_create("t", IDS, DIM, 1);
    attached_create("next", IDS, DIM, 2);
    capture(0);
    attached_hold_pin(view, true);
    CLIENT_OK(
        hotrow_send_rename(test_client,
                           CLIENT_ARGS(rename, .tables = &(struct hotrow_renaming){"next", "t"},
                                       .table_count = 1, .replace = true),
                           &call));
    for (int step = 0; _i && step < 50; step++) {
        ck_assert_int_eq(hotrow_wait(test_client, call, 20, NULL), HOTROW_TIMED_OUT);
        ck_assert_int_eq(send(view->channel, "+", 1, MSG_NOSIGNAL), 1);
    }
    if (!_i)
        daemon_await_log(&hotrowd, "it has not followed a change of its tables");
    attached_hold_pin(view, false);
    CLIENT_OK(hotrow_wait(test_client, call, HOTROW_FOREVER, NULL));
    ck_assert_int_eq(hotrow_view_status(view, NULL), HOTROW_OK);
    EXPECT_ROWS(2);
}
END_TEST

START_TEST(a_gpu_needs_the_write_role_and_a_child_of_fork_gets_no_rows)
{
    char user[16];
    snprintf(user, sizeof user, "%u", getuid());
    start(DAEMON_FLAGS("--allow-read", user));
    CLIENT_FAILS(hotrow_attach(test_client, NAMES("t"), 0, &view), HOTROW_DENIED, "write");
    client_close();
    daemon_stop(&hotrowd);

    hotrowd = (struct daemon){0};
    start(NULL);
    attached_create("t", IDS, DIM, 1);
    if (!HOTROW_HAS_CUDA)
        CLIENT_FAILS(hotrow_attach(test_client, NAMES("t"), 1, &view), HOTROW_NOT_ATTACHABLE,
                     "does not serve this GPU");
    capture(0);
    const pid_t child = attached_fork();
    if (child == 0) {
        const enum hotrow_code code = hotrow_view_status(view, NULL);
        hotrow_detach(view);
        _exit((int)code);
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
    ck_assert_int_eq(WEXITSTATUS(status), HOTROW_NOT_ATTACHABLE);
    EXPECT_ROWS(1);
}
END_TEST

SUITE_WITH(attach_gpu_life, .skip_reason = attached_gpu_skip_reason)
{
    tcase_add_checked_fixture(tests, prepare, stop);
    tcase_add_test(tests, a_graph_goes_by_name);
    tcase_add_loop_test(tests, a_sparse_table_grows_and_shrinks_under_a_graph, 0, 4);
    tcase_add_test(tests, a_graph_goes_on_once_the_daemon_has_descriptors_again);
    tcase_add_loop_test(tests, a_graph_fails_while_the_daemon_is_gone_and_goes_on_afterwards, 0, 2);
    tcase_add_loop_test(tests, misses_are_admitted_and_counted_through_a_resized_cache, 0, 2);
    tcase_add_test(tests, hits_keep_their_rows_in_the_cache);
    tcase_add_loop_test(tests, requests_see_writes_that_have_not_been_folded, 0, 4);
    tcase_add_test(tests, ids_that_are_chosen_to_collide_are_served);
    tcase_add_test(tests, a_gather_that_stalls_holds_a_write_up_until_its_view_is_cut_off);
    tcase_add_loop_test(tests, a_view_that_stalls_takes_no_time_from_a_busy_one, 0, 2);
    tcase_add_loop_test(tests, a_view_that_maps_for_long_is_cut_off_only_if_it_does_not_advance, 0,
                        2);
    tcase_add_test(tests, a_gpu_needs_the_write_role_and_a_child_of_fork_gets_no_rows);
}
