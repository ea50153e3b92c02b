/* A view through all that can happen to its tables, to the daemon, and to other clients. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/c/attach/view.h"
#include "daemon/store/host/host_index.h"
#include "tests/support/daemon/attached.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

static struct daemon hotrowd;
static struct hotrow_view *view;

static void prepare(void)
{
    files_setup_in_memory();
    hotrowd = (struct daemon){0};
    view = NULL;
}

static void start(const char *const *flags)
{
    daemon_start(&hotrowd, flags);
    client_open(hotrowd.socket);
}

static void stop(void)
{
    hotrow_detach(view);
    client_close();
    daemon_stop(&hotrowd);
    files_teardown();
    ck_assert_int_eq(attached_mappings(getpid()), 0);
}

static void rename_tables(const char *from, const char *to)
{
    CLIENT_CALL(rename, .tables = &(struct hotrow_renaming){from, to}, .table_count = 1,
                .replace = true);
}

START_TEST(a_view_goes_by_name)
{
    start(DAEMON_FLAGS("--data-root", files_folder()));
    attached_create("t", 2, 1, 1);
    attached_create("other", 2, 1, 9);
    view = attached_open(NAMES("t", "other"));
    const int mappings = attached_mappings(hotrowd.pid);

    CLIENT_CALL(load, .table = "t", .replace = true,
                .path = files_write_table("t.npy", 3, 1, (float[]){2, 2, 3}));
    const struct hotrow_write_result swapped = *test_reply->write;
    struct hotrow_view_table tables[2];
    ck_assert(attached_value(view, "t", 2) == 3);
    ck_assert_int_eq(hotrow_view_status(view, tables), HOTROW_OK);
    ck_assert(tables[0].generation == swapped.generation && tables[0].version == swapped.version &&
              tables[0].rows == 3);

    CLIENT_CALL(create, .table = "next", .dim = 1, .sparse = true, .options.temporary = true);
    attached_set("next", CLIENT_IDS(-7), 1, 4);
    rename_tables("next", "t");
    const uint64_t version = test_reply->write->tables[0]->version;
    ck_assert(attached_value(view, "t", -7) == 4);
    ck_assert_int_eq(hotrow_view_status(view, tables), HOTROW_OK);
    ck_assert(tables[0].sparse && tables[0].version == version);

    rename_tables("t", "away");
    attached_expect_failure(view, "t", HOTROW_NOT_FOUND, "features[0]: there is no table \"t\"");
    ck_assert_int_eq(hotrow_view_status(view, tables), HOTROW_NOT_FOUND);
    ck_assert(tables[0].dim == 0 && tables[1].dim == 1 && attached_value(view, "other", 0) == 9);
    CLIENT_CALL(drop, .table = "away");

    attached_create("t", 1, 2, 5);
    attached_expect_failure(view, "t", HOTROW_CONFLICT, "the tables give 2 columns, not 1");
    CLIENT_CALL(drop, .table = "t");
    attached_expect_failure(view, "t", HOTROW_NOT_FOUND, "no table");
    attached_create("t", 1, 1, 6);
    ck_assert(attached_value(view, "t", 0) == 6);
    attached_await_mappings(hotrowd.pid, mappings);
    ck_assert_int_eq(attached_mappings(getpid()), mappings);
}
END_TEST

START_TEST(a_table_with_string_keys_goes_by_request)
{
    start(NULL);
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "create", "{'table':'words','dim':1,'keys':'string'}");
    CLIENT_FAILS(hotrow_attach(test_client, NAMES("words"), HOTROW_DEVICE_HOST, &view),
                 HOTROW_NOT_ATTACHABLE, "its keys are strings");
    attached_create("t", 1, 1, 1);
    view = attached_open(NAMES("t"));
    rename_tables("words", "t");
    attached_expect_failure(view, "t", HOTROW_NOT_ATTACHABLE, "its keys are strings");
    wire_close(&wire);
}
END_TEST

static uint64_t host_bytes(void)
{
    CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
    return test_reply->stats->tables[0]->host_bytes;
}

static void expect_rows(const int64_t *ids, uint64_t count, uint64_t dim, float value)
{
    float *rows = malloc(count * dim * sizeof *rows);
    ck_assert_int_eq(attached_rows(view, "t", hotrow_vector(HOTROW_INT64, ids, count), dim, rows),
                     HOTROW_OK);
    uint64_t wrong = 0;
    for (uint64_t i = 0; i < count * dim; i++)
        wrong += rows[i] != value;
    ck_assert_uint_eq(wrong, 0);
    free(rows);
}

/* Its last write is too large for the overlay to be kept. */
START_TEST(a_sparse_table_grows_and_shrinks_under_its_view)
{
    enum {
        DIM = 256,
        MOST = 32768,
        KEPT = 100
    };
    static int64_t ids[MOST];
    for (int i = 0; i < MOST; i++)
        ids[i] = (int64_t)i * 7919 - 5000;
    start(NULL);
    CLIENT_CALL(create, .table = "t", .dim = DIM, .sparse = true,
                .options.cache_rows = _i ? 64 : 0);
    view = attached_open(NAMES("t"));
    const int mappings = attached_mappings(hotrowd.pid);
    for (uint64_t held = 0, count = 128; count <= MOST; held = count, count *= 2) {
        attached_set("t", hotrow_vector(HOTROW_INT64, ids + held, count - held), DIM, 1);
        expect_rows(ids, count, DIM, 1);
    }
    ck_assert_uint_lt(host_bytes(), sizeof(float) * MOST * DIM * 5 / 4);
    attached_set("t", hotrow_vector(HOTROW_INT64, ids + MOST - KEPT, KEPT), DIM, 2);
    CLIENT_CALL(delete, .table = "t", .ids = hotrow_vector(HOTROW_INT64, ids, MOST - KEPT));
    expect_rows(ids + MOST - KEPT, KEPT, DIM, 2);
    expect_rows(ids, 1000, DIM, 0);
    ck_assert_uint_lt(host_bytes(), 4 << 20);
    ck_assert_int_eq(attached_mappings(hotrowd.pid), mappings);
    ck_assert_int_eq(attached_mappings(getpid()), mappings);
}
END_TEST

START_TEST(only_tables_that_are_attached_are_shared)
{
    start(NULL);
    attached_create("t", 2, 1, 1);
    attached_create("other", 2, 1, 1);
    ck_assert_int_eq(attached_mappings(hotrowd.pid), 0);
    view = attached_open(NAMES("t"));
    const int mappings = attached_mappings(hotrowd.pid);
    CLIENT_CALL(drop, .table = "other");
    attached_create("other", 2, 1, 1);
    ck_assert_int_eq(attached_mappings(hotrowd.pid), mappings);
}
END_TEST

START_TEST(a_view_fails_while_the_daemon_is_gone_and_goes_on_afterwards)
{
    const char *const *flags = DAEMON_FLAGS("--state-dir", files_path("state"));
    start(flags);
    attached_create("t", 2, 1, 1);
    attached_create("other", 2, 1, 1);
    view = attached_open(NAMES("t", "other"));
    client_close();
    ck_assert(attached_value(view, "t", 0) == 1);

    kill(hotrowd.pid, _i ? SIGKILL : SIGTERM);
    daemon_wait(&hotrowd);
    attached_expect_failure(view, "t", HOTROW_DISCONNECTED, "is hotrowd running there?");
    ck_assert_int_eq(hotrow_view_status(view, NULL), HOTROW_DISCONNECTED);
    ck_assert_int_eq(attached_mappings(getpid()), 0);

    start(flags);
    CLIENT_CALL(drop, .table = "other");
    attached_set("t", CLIENT_IDS(0), 1, 2);
    ck_assert(attached_value(view, "t", 0) == 2 && attached_value(view, "t", 1) == 1);
    attached_expect_failure(view, "other", HOTROW_NOT_FOUND, "no table");
}
END_TEST

/* ---- Another process, which is stopped in the middle of a lookup. ---- */

enum {
    PAGE = 65536,
    MANY = 100000
};

static void *trap;

static void stop_and_go_on(int signal)
{
    (void)signal;
    kill(getpid(), SIGSTOP);
    mprotect(trap, PAGE, PROT_READ | PROT_WRITE);
}

/* Its exit status is the code of that lookup, if the next one gives rows of 2. */
static int run_stalling_client(bool in_lookup)
{
    struct hotrow_client *client;
    struct hotrow_view *own;
    static int64_t ids[2000];
    static float rows[2000];
    for (int i = 0; i < 2000; i++)
        ids[i] = i < 1000 ? 0 : MANY - i;
    if (hotrow_connect(&(struct hotrow_options){.socket = hotrowd.socket}, &client) != HOTROW_OK ||
        hotrow_attach(client, NAMES("t"), HOTROW_DEVICE_HOST, &own) != HOTROW_OK)
        return 1;
    trap = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stop_and_go_on}, NULL);
    if (!in_lookup)
        stop_and_go_on(0);
    const struct hotrow_tensor list = hotrow_vector(HOTROW_INT64, ids, 2000);
    const enum hotrow_code code = attached_rows(own, "t", list, 1, trap);
    if (code == HOTROW_OK && *(float *)trap != 2)
        return 2;
    return attached_rows(own, "t", list, 1, rows) == HOTROW_OK && rows[0] == 2 ? (int)code : 3;
}

static pid_t start_stalling_client(bool in_lookup)
{
    CLIENT_CALL(create, .table = "t", .dim = 1, .sparse = true);
    attached_set("t", CLIENT_IDS(0), 1, 1);
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(run_stalling_client(in_lookup));
    }
    int status;
    ck_assert(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

static int resume(pid_t child)
{
    int status;
    kill(child, SIGCONT);
    ck_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void grow(void)
{
    static int64_t ids[MANY];
    for (int i = 0; i < MANY; i++)
        ids[i] = i;
    attached_set("t", hotrow_vector(HOTROW_INT64, ids, MANY), 1, 2);
}

/* The lookup that was stopped goes on, for ids whose rows lie beyond the memory that it has. */
START_TEST(a_stopped_client_is_cut_off_and_its_lookup_fails)
{
    start(DAEMON_FLAGS("--stall-timeout-ms", "300"));
    const pid_t child = start_stalling_client(true);
    attached_set("t", CLIENT_IDS(0), 1, 2);
    daemon_await_log(&hotrowd, "cutting off a view of \"t\": it has stalled in a lookup");
    grow();
    ck_assert_int_eq(resume(child), HOTROW_TIMED_OUT);
}
END_TEST

START_TEST(a_client_that_is_stopped_between_lookups_never_gets_old_rows)
{
    start(DAEMON_FLAGS("--stall-timeout-ms", "300"));
    const pid_t child = start_stalling_client(false);
    attached_set("t", CLIENT_IDS(0), 1, 3);
    ck_assert_ptr_null(strstr(daemon_log(&hotrowd), "cutting off"));
    grow();
    daemon_await_log(&hotrowd, "it has not followed a change of its tables");
    ck_assert_int_eq(resume(child), HOTROW_OK);
}
END_TEST

/* Its thread has had no chance to notice. */
START_TEST(a_client_that_is_stopped_through_a_restart_never_gets_old_rows)
{
    start(NULL);
    const pid_t child = start_stalling_client(_i);
    client_close();
    kill(hotrowd.pid, SIGKILL);
    daemon_wait(&hotrowd);
    start(NULL);
    CLIENT_CALL(create, .table = "t", .dim = 1, .sparse = true);
    attached_set("t", CLIENT_IDS(0), 1, 2);
    ck_assert_int_eq(resume(child), _i ? HOTROW_DISCONNECTED : HOTROW_OK);
}
END_TEST

START_TEST(a_killed_client_holds_up_no_write_and_leaves_nothing)
{
    start(DAEMON_FLAGS("--stall-timeout-ms", "600000"));
    const pid_t child = start_stalling_client(true);
    const int mappings = attached_mappings(hotrowd.pid);
    uint64_t call;
    CLIENT_OK(
        hotrow_send_update(test_client,
                           CLIENT_ARGS(update, .table = "t", .ids = CLIENT_IDS(0),
                                       .values = hotrow_matrix(HOTROW_FLOAT32, (float[]){2}, 1, 1)),
                           &call));
    ck_assert_int_eq(hotrow_wait(test_client, call, 50, NULL), HOTROW_TIMED_OUT);
    struct wire wire = wire_open(&hotrowd);
    wire_expect(&wire, "lookup", "{'features':[{'table':'t','ids':[0]}]}",
                "{'outputs':[{'data':[1]}]}");
    wire_call(&wire, "stats", "{}");
    wire_close(&wire);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    CLIENT_OK(hotrow_wait(test_client, call, HOTROW_FOREVER, NULL));
    attached_await_mappings(hotrowd.pid, mappings - 1);
    CLIENT_CALL(drop, .table = "t");
    attached_await_mappings(hotrowd.pid, 1); /* its life */
}
END_TEST

static uint64_t send_write(bool deletes, const int64_t *ids)
{
    const struct hotrow_tensor list = hotrow_vector(HOTROW_INT64, ids, 2);
    const struct hotrow_tensor values = hotrow_matrix(HOTROW_FLOAT32, (float[]){5, 5}, 2, 1);
    uint64_t call;
    CLIENT_OK(
        deletes
            ? hotrow_send_delete(test_client, CLIENT_ARGS(delete, .table = "t", .ids = list), &call)
            : hotrow_send_update(test_client,
                                 CLIENT_ARGS(update, .table = "t", .ids = list, .values = values),
                                 &call));
    return call;
}

/* A pin holds the write back, so that gathers have only its overlay. Row 0 is the fallback. */
START_TEST(a_write_under_way_is_seen_whole)
{
    static const int64_t written[][2] = {{0, 1}, {0, 1}, {1, 2}};
    static const float expected[][4] = {{5, 5, 2, 5}, {0, 0, 2, 0}, {1, 1, 1, 1}};
    const bool sparse = _i % 2;
    const int kind = _i / 2;
    start(DAEMON_FLAGS("--stall-timeout-ms", "600000"));
    CLIENT_CALL(create, .table = "t", .dim = 1, .rows = sparse ? 0 : 4, .sparse = sparse,
                .options.has_fallback_id = true);
    attached_set("t", CLIENT_IDS(0), 1, 1);
    attached_set("t", CLIENT_IDS(1, 2), 1, 2);
    CLIENT_CALL(delete, .table = "t", .ids = CLIENT_IDS(3));
    view = attached_open(NAMES("t"));
    struct held_layout held;
    ck_assert_int_eq(view_enter(view, &held), HOTROW_OK);
    const struct attached_header *header = held.layout->tables[0].header;
    struct pins *pins = &held.layout->readers->slots[0].pins;
    const unsigned image = pins_take(pins, &header->epoch);
    const uint64_t call = send_write(kind > 0, written[kind]);
    while (header->epoch % 2 == image)
        usleep(100);

    float rows[2][4];
    ck_assert_int_eq(attached_rows(view, "t", CLIENT_IDS(0, 1, 2, 3), 1, rows[0]), HOTROW_OK);
    pins_give(pins, image);
    ck_assert_int_eq(view_leave(view, held, HOTROW_OK), HOTROW_OK);
    CLIENT_OK(hotrow_wait(test_client, call, HOTROW_FOREVER, NULL));
    ck_assert_int_eq(attached_rows(view, "t", CLIENT_IDS(0, 1, 2, 3), 1, rows[1]), HOTROW_OK);
    for (int i = 0; i < 2; i++)
        ck_assert_mem_eq(rows[i], expected[kind], sizeof *rows);
}
END_TEST

static int use_inherited_view(bool gathers)
{
    float value = 0;
    const bool right =
        attached_mappings(getpid()) == 0 &&
        (!gathers ||
         (attached_rows(view, "t", CLIENT_IDS(0), 1, &value) == HOTROW_OK && value == 2));
    hotrow_detach(view);
    return !right;
}

START_TEST(a_child_of_fork_goes_on_with_the_view)
{
    start(NULL);
    attached_create("t", 1, 1, 1);
    view = attached_open(NAMES("t"));
    attached_set("t", CLIENT_IDS(0), 1, 2);
    const pid_t child = attached_fork();
    if (child == 0)
        _exit(use_inherited_view(_i));
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    attached_set("t", CLIENT_IDS(0), 1, 3);
    ck_assert(attached_value(view, "t", 0) == 3);
}
END_TEST

START_TEST(the_read_role_may_attach)
{
    char user[16];
    snprintf(user, sizeof user, "%u", getuid());
    const char *state = files_path("state");
    start(DAEMON_FLAGS("--state-dir", state));
    attached_create("t", 1, 1, 1);
    client_close();
    daemon_stop(&hotrowd);
    hotrowd = (struct daemon){0};
    start(DAEMON_FLAGS("--state-dir", state, "--allow-read", user));
    CLIENT_FAILS(hotrow_drop(test_client, CLIENT_ARGS(drop, .table = "t"), NULL), HOTROW_DENIED,
                 "");
    view = attached_open(NAMES("t"));
    ck_assert(attached_value(view, "t", 0) == 1);
}
END_TEST

START_TEST(views_are_limited_and_checked_on_the_wire)
{
    start(DAEMON_FLAGS("--max-connections", "2"));
    attached_create("t", 1, 1, 1);
    struct wire wire = wire_open(&hotrowd);
    wire_refused(&wire, "attach", "{'tables':['t'],'layout':999}", "bad_request",
                 "knows layout 999");
    wire_refused(&wire, "attach", "{'tables':[],'layout':3}", "bad_request", "at least one name");
    wire_refused(&wire, "attach", "{'tables':['t',7],'layout':3}", "bad_request", "tables[1]");
    /* Neither of these takes its channel. */
    wire_send_json(&wire, "[2,'attach',[{'tables':['t'],'layout':3}]]");
    wire_call(&wire, "attach", "{'tables':['t'],'layout':3}");
    wire_close(&wire);
    attached_await_mappings(hotrowd.pid, 3); /* its life, the rows and their overlay */

    view = attached_open(NAMES("t"));
    struct hotrow_view *second = attached_open(NAMES("t"));
    struct hotrow_view *third;
    CLIENT_FAILS(hotrow_attach(test_client, NAMES("t"), HOTROW_DEVICE_HOST, &third),
                 HOTROW_NOT_ATTACHABLE, "there are 2 views");
    hotrow_detach(second);
}
END_TEST

static uint64_t home_in(struct index_view index, int64_t id)
{
    return index_home(index, HOST_INDEX_TAG, (uint64_t)id);
}

/* Of the table's index, and then of the overlay that such a write gets. */
START_TEST(ids_that_are_chosen_to_collide_are_served)
{
    enum {
        CHOSEN = 100
    };
    int64_t ids[CHOSEN];
    struct held_layout held;
    start(NULL);
    CLIENT_CALL(create, .table = "t", .dim = 1, .sparse = true);
    view = attached_open(NAMES("t"));
    attached_set("t", CLIENT_IDS(-5), 1, 1);
    ck_assert_int_eq(view_enter(view, &held), HOTROW_OK);
    const struct mapped_table *table = &held.layout->tables[0];
    const struct index_view index =
        _i ? (struct index_view){NULL, CHOSEN + 1, table->header->overlay_seed} : table->view.index;
    ck_assert_int_eq(view_leave(view, held, HOTROW_OK), HOTROW_OK);
    for (int64_t id = 0, count = 0; count < CHOSEN; id++)
        if (home_in(index, id) == home_in(index, 0))
            ids[count++] = id;
    attached_set("t", hotrow_vector(HOTROW_INT64, ids, CHOSEN), 1, 2);
    expect_rows(ids, CHOSEN, 1, 2);
    ck_assert(attached_value(view, "t", -5) == 1);
}
END_TEST

/* ThreadSanitizer lets no child of a process with threads start one. */
#ifdef __SANITIZE_THREAD__
#define FORK_CASES 1
#else
#define FORK_CASES 2
#endif

SUITE(attach_life)
{
    tcase_add_checked_fixture(tests, prepare, stop);
    tcase_add_test(tests, a_view_goes_by_name);
    tcase_add_test(tests, a_table_with_string_keys_goes_by_request);
    tcase_add_loop_test(tests, a_sparse_table_grows_and_shrinks_under_its_view, 0, 2);
    tcase_add_test(tests, only_tables_that_are_attached_are_shared);
    tcase_add_loop_test(tests, a_view_fails_while_the_daemon_is_gone_and_goes_on_afterwards, 0, 2);
    tcase_add_test(tests, a_stopped_client_is_cut_off_and_its_lookup_fails);
    tcase_add_test(tests, a_client_that_is_stopped_between_lookups_never_gets_old_rows);
    tcase_add_loop_test(tests, a_client_that_is_stopped_through_a_restart_never_gets_old_rows, 0,
                        2);
    tcase_add_test(tests, a_killed_client_holds_up_no_write_and_leaves_nothing);
    tcase_add_loop_test(tests, a_write_under_way_is_seen_whole, 0, 6);
    tcase_add_loop_test(tests, a_child_of_fork_goes_on_with_the_view, 0, FORK_CASES);
    tcase_add_loop_test(tests, ids_that_are_chosen_to_collide_are_served, 0, 2);
    tcase_add_test(tests, the_read_role_may_attach);
    tcase_add_test(tests, views_are_limited_and_checked_on_the_wire);
}
