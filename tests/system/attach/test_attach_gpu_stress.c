/* Threads replay graphs, beside updates, merges, evictions, growth, compaction, swaps and clients
 * that are killed. No replay may be torn, mixed or stale.
 *
 * A write gives the first rows of a table one number, which rises. "a" is dense and resident, and
 * "b" sparse and resident; "c" is dense and "d" sparse, each with a cache that is too small. The
 * next rows of each never change, and hold their ids. The next again are written only by merges, in
 * all four.
 *
 * HOTROW_TEST_REPLAYS asks for so many replays. With HOTROW_TEST_NO_PINS the daemon sees no pin,
 * and the test must then fail. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/c/attach/view.h"
#include "common/base/clock.h"
#include "tests/support/daemon/attached.h"
#include "tests/support/files.h"
#include "tests/support/gpu/gpu.h"

enum {
    TABLES = 4,
    DIM = 16,
    PART = 32, /* rows of each of the three kinds */
    IDS = 3 * PART,
    ROWS = 400,
    PASSING = 3000,
    WRITES_A_ROUND = 20,
    MOST_READERS = 6,
};

#define VICTIM_SOCKET "HOTROW_TEST_VICTIM_OF"

static const char *const names[] = {"m/a", "m/b", "m/c", "m/d", NULL};
static struct daemon hotrowd;
static struct hotrow_view *view;
static int64_t ids[ROWS];
static _Atomic int acknowledged[TABLES];
static _Atomic int acknowledged_merge;
static _Atomic bool done;
static _Atomic long replays;
static _Atomic(const char *) fault;
static int number;

struct reader {
    pthread_t thread;
    void *stream;
    void *graph;
    int64_t *ids;
    float (*rows)[IDS][DIM];
};

static bool open_reader(struct hotrow_view *through, struct reader *reader)
{
    struct hotrow_feature features[TABLES];
    struct hotrow_output outputs[TABLES];
    reader->stream = gpu_stream_open();
    reader->ids = gpu_alloc(sizeof ids);
    reader->rows = gpu_alloc_pinned(TABLES * sizeof *reader->rows);
    gpu_copy(reader->stream, reader->ids, ids, sizeof ids);
    for (int i = 0; i < TABLES; i++) {
        features[i] = (struct hotrow_feature){.table = names[i],
                                              .ids = hotrow_vector(HOTROW_INT64, reader->ids, IDS)};
        outputs[i] = (struct hotrow_output){reader->rows[i], IDS, DIM};
    }
    gpu_capture_begin(reader->stream);
    const enum hotrow_code code = hotrow_gather(
        through,
        CLIENT_ARGS(gather, .features = features, .feature_count = TABLES, .outputs = outputs),
        reader->stream);
    reader->graph = gpu_capture_end(reader->stream);
    return code == HOTROW_OK;
}

static void close_reader(const struct reader *reader)
{
    gpu_graph_free(reader->graph);
    gpu_stream_close(reader->stream);
    gpu_free(reader->ids);
    gpu_free_pinned(reader->rows);
}

static bool holds(const float *row, float value)
{
    return row[0] == value && row[DIM - 1] == value;
}

static const char *judge(float (*rows)[IDS][DIM], const int *least, int least_merge)
{
    const float merged = rows[0][IDS - 1][0];
    for (int table = 0; table < TABLES; table++) {
        for (int i = 0; i < PART; i++) {
            if (!holds(rows[table][i], rows[table][0][0]))
                return "a table is torn between two versions";
            if (!holds(rows[table][PART + i], (float)(PART + i)))
                return "a row that never changes is wrong";
            if (!holds(rows[table][2 * PART + i], merged))
                return "a merge is seen in part";
        }
        if (rows[table][0][0] < (float)least[table])
            return "an acknowledged write is not seen";
    }
    return merged < (float)least_merge ? "an acknowledged merge is not seen" : NULL;
}

static void *read_on(void *context)
{
    const struct reader *reader = context;
    while (!done && !fault) {
        const int least[] = {acknowledged[0], acknowledged[1], acknowledged[2], acknowledged[3]};
        const int least_merge = acknowledged_merge;
        gpu_replay(reader->graph, reader->stream);
        gpu_wait(reader->stream);
        const char *found = judge(reader->rows, least, least_merge);
        if (found)
            fault = found;
        replays++;
        if (!HOTROW_HAS_CUDA) /* An emulated gather is long, and each write waits for some. */
            usleep(2000);
    }
    return NULL;
}

/* ---- Other clients. CUDA does not survive a fork, so each is this program again. ---- */

static int run_victim(const char *socket)
{
    struct hotrow_client *client;
    struct hotrow_view *own;
    struct reader reader;
    if (hotrow_connect(&(struct hotrow_options){.socket = socket}, &client) != HOTROW_OK ||
        hotrow_attach(client, names, 0, &own) != HOTROW_OK || !open_reader(own, &reader))
        return EXIT_FAILURE;
    for (gpu_replay(reader.graph, reader.stream), close(STDOUT_FILENO);;)
        gpu_replay(reader.graph, reader.stream);
}

/* Returns once it is gathering. */
static pid_t start_victim(void)
{
    char variable[160];
    int ends[2];
    snprintf(variable, sizeof variable, VICTIM_SOCKET "=%s", hotrowd.socket);
    char *const words[] = {"env", variable, strdup(suite_program_path("hotrow-tests")),
                           "attach_gpu_stress", NULL};
    const pid_t victim = pipe(ends) == 0 ? fork() : -1;
    if (victim == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], STDOUT_FILENO);
        close(ends[1]);
        _exit(execvp("env", words));
    }
    free(words[2]);
    close(ends[1]);
    while (read(ends[0], variable, sizeof variable) > 0)
        ;
    close(ends[0]);
    return victim;
}

static void *kill_victims(void *killed)
{
    for (unsigned turn = 0; !done; turn++) {
        int status;
        const pid_t victim = start_victim();
        usleep(turn % 8 * 3000);
        if (victim < 0 || kill(victim, SIGKILL) != 0 || waitpid(victim, &status, 0) != victim ||
            !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
            fault = "another client has failed";
        ++*(unsigned *)killed;
        usleep(100000);
    }
    return NULL;
}

static const char *skip_reason(void)
{
    for (int i = 0; i < ROWS; i++)
        ids[i] = i;
    if (getenv(VICTIM_SOCKET))
        _exit(run_victim(getenv(VICTIM_SOCKET)));
    return attached_gpu_skip_reason();
}

/* ---- The writer. ---- */

static float (*content(void))[DIM]
{
    static float rows[ROWS][DIM];
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < DIM; i++)
            rows[row][i] = (float)(row < PART        ? number
                                   : row / PART == 2 ? acknowledged_merge
                                                     : row);
    return rows;
}

static void load(int table)
{
    number++;
    const struct files_tensor tensors[] = {{"rows", "F32", 2, {ROWS, DIM}, content(), false},
                                           {"ids", "I64", 1, {ROWS}, ids, false}};
    char name[32];
    snprintf(name, sizeof name, "%d.safetensors", number);
    CLIENT_CALL(load, .table = names[table], .replace = true, .tensor = "rows",
                .ids_tensor = table % 2 ? "ids" : NULL, .options.cache_rows = table >= 2 ? 64 : 0,
                .path = files_write_safetensors(name, tensors, 1 + (size_t)table % 2));
    acknowledged[table] = number;
    files_remove(name);
}

static void merge(void)
{
    static const char *const parts[] = {"a.ids", "a.rows", "b.ids", "b.rows",
                                        "c.ids", "c.rows", "d.ids", "d.rows"};
    struct files_tensor tensors[2 * TABLES];
    char name[32];
    snprintf(name, sizeof name, "%d.safetensors", ++number);
    for (int i = 0; i < 2 * TABLES; i++)
        tensors[i] =
            i % 2 ? (struct files_tensor){parts[i], "F32", 2, {PART, DIM}, content(), false}
                  : (struct files_tensor){parts[i], "I64", 1, {PART}, ids + IDS - PART, false};
    CLIENT_CALL(load, .table = "m", .merge = true, .all = true,
                .path = files_write_safetensors(name, tensors, sizeof tensors / sizeof *tensors));
    acknowledged_merge = number;
    files_remove(name);
}

/* These rows come and go in the sparse tables. */
static struct hotrow_tensor passing_ids(int first, int count)
{
    static int64_t passing[PASSING];
    for (int i = 0; i < count; i++)
        passing[i] = 1000000 + first + i;
    return hotrow_vector(HOTROW_INT64, passing, (uint64_t)count);
}

static void write_and_evict(int turn)
{
    const struct hotrow_tensor others = hotrow_vector(HOTROW_INT64, ids + IDS + turn % 4 * 64L, 64);
    const struct hotrow_feature features[] = {{.table = "m/c", .ids = others},
                                              {.table = "m/d", .ids = others}};
    for (int table = 0; table < TABLES; table++) {
        attached_set(names[table], hotrow_vector(HOTROW_INT64, ids, PART), DIM, (float)++number);
        acknowledged[table] = number;
    }
    if (turn % 2 == 0)
        CLIENT_CALL(lookup, .features = features, .feature_count = 2);
    if (turn % 4 == 0)
        merge();
}

static void run_round(int round)
{
    const int step = PASSING / WRITES_A_ROUND;
    const char *sparse = round % 2 ? "m/b" : "m/d";
    for (int turn = 0; turn < WRITES_A_ROUND; turn++) {
        write_and_evict(turn);
        attached_set(sparse, passing_ids(turn * step, step), DIM, -1);
    }
    CLIENT_CALL(delete, .table = sparse, .ids = passing_ids(0, PASSING));
    load(round % TABLES);
}

static void start(void)
{
    files_setup_in_memory();
    attached_use_gpu();
    attached_start_daemon(&hotrowd, DAEMON_FLAGS("--data-root", files_folder(), "--route", "gpu",
                                                 "--stall-timeout-ms", "600000"));
    client_open(hotrowd.socket);
}

static void stop(void)
{
    client_close();
    daemon_stop(&hotrowd);
    attached_use_host();
    files_teardown();
}

static void write_until(long wanted, bool has_pins)
{
    pthread_t killer;
    unsigned killed = 0;
    const uint64_t start_ns = clock_ns();
    /* Without pins, the library would unmap memory that is in use. So then no array changes. */
    if (!has_pins)
        SHARED_STORE(view->notes->pin_count, 0);
    else
        ck_assert_int_eq(pthread_create(&killer, NULL, kill_victims, &killed), 0);
    for (int round = 0; !fault && (round < (suite_is_small() ? 2 : TABLES) || replays < wanted);
         round++)
        (has_pins ? run_round : write_and_evict)(round);
    done = true;
    if (has_pins)
        pthread_join(killer, NULL);
    printf("%ld replays in %.1f s, beside %d writes and %u killed clients\n", replays,
           (double)(clock_ns() - start_ns) / 1e9, number, killed);
}

START_TEST(no_replay_is_torn_mixed_or_stale)
{
    const char *asked = getenv("HOTROW_TEST_REPLAYS");
    const long wanted = asked ? strtol(asked, NULL, 10) : HOTROW_HAS_CUDA ? 20000 : 100;
    const int reader_count = HOTROW_HAS_CUDA ? MOST_READERS : 1;
    struct reader readers[MOST_READERS];
    for (int table = 0; table < TABLES; table++)
        load(table);
    view = attached_open(names);
    for (int turn = 0; turn < 8; turn++)
        write_and_evict(turn);
    for (int i = 0; i < reader_count; i++)
        ck_assert_msg(open_reader(view, &readers[i]), "%s", hotrow_view_message());
    for (int i = 0; i < reader_count; i++)
        ck_assert_int_eq(pthread_create(&readers[i].thread, NULL, read_on, &readers[i]), 0);
    write_until(wanted, !getenv("HOTROW_TEST_NO_PINS"));
    for (int i = 0; i < reader_count; i++) {
        pthread_join(readers[i].thread, NULL);
        close_reader(&readers[i]);
    }
    ck_assert_msg(hotrow_view_check(view) == HOTROW_OK, "%s", hotrow_view_message());
    ck_assert_msg(!fault, "%s", fault);
    CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
    ck_assert(test_reply->stats->tables[2]->evictions > 0 &&
              test_reply->stats->tables[3]->hits > 0);

    hotrow_detach(view);
    for (int table = 0; table < TABLES; table++)
        CLIENT_CALL(drop, .table = names[table]);
    attached_await_mappings(hotrowd.pid, 1); /* its life */
}
END_TEST

SUITE_WITH(attach_gpu_stress, .skip_reason = skip_reason)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, no_replay_is_torn_mixed_or_stale);
}
