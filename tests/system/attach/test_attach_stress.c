/* Threads gather through one view, beside updates, growth, compaction, swaps, renames and clients
 * that are killed. No gather may be torn, mixed or stale.
 *
 * The dense tables "a" and "b" are always renamed together, and their last rows then hold the same
 * number. Each write gives all other rows of a table one number, which rises. The sparse table "s"
 * has such rows too; others that never change, and hold their ids; and many that come and go.
 * HOTROW_TEST_ROUNDS runs more rounds. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/daemon/attached.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/files.h"

enum {
    DIM = 32,
    WRITTEN = 255,
    IDS = WRITTEN + 1,
    PASSING = 3000,
    READERS = 2,
    WRITES_A_ROUND = 30,
};

enum feature {
    A,
    B,
    S,
    STEADY,
    FEATURE_COUNT
};

static struct daemon hotrowd;
static struct hotrow_view *view;
static int64_t ids[IDS];
static int64_t steady_ids[IDS];
static _Atomic int acknowledged[STEADY]; /* the number of each table's last write */
static _Atomic int acknowledged_pair;
static _Atomic bool done;
static _Atomic unsigned gathers;
static int number;

typedef float rows_t[IDS][DIM];

static enum hotrow_code gather_all(struct hotrow_view *through, rows_t *rows)
{
    static const char *const tables[] = {"a", "b", "s", "s"};
    struct hotrow_feature features[FEATURE_COUNT];
    struct hotrow_output outputs[FEATURE_COUNT];
    for (int i = 0; i < FEATURE_COUNT; i++) {
        features[i] = (struct hotrow_feature){
            .table = tables[i],
            .ids = hotrow_vector(HOTROW_INT64, i == STEADY ? steady_ids : ids, IDS)};
        outputs[i] = (struct hotrow_output){rows[i], IDS, DIM};
    }
    return hotrow_gather(through,
                         CLIENT_ARGS(gather, .features = features, .feature_count = FEATURE_COUNT,
                                     .outputs = outputs),
                         NULL);
}

static bool holds(const float *row, float value)
{
    return row[0] == value && row[DIM - 1] == value;
}

static const char *judge(rows_t *rows, const int *least, int least_pair)
{
    for (int table = 0; table < STEADY; table++) {
        for (int i = 0; i < WRITTEN; i++)
            if (!holds(rows[table][i], rows[table][0][0]))
                return "a table is torn between two versions";
        if (rows[table][0][0] < (float)least[table])
            return "an acknowledged write is not seen";
    }
    for (int i = 0; i < IDS; i++)
        if (!holds(rows[STEADY][i], (float)steady_ids[i]))
            return "a row that never changes is wrong";
    if (rows[A][WRITTEN][0] != rows[B][WRITTEN][0])
        return "old and new names are mixed";
    return rows[A][WRITTEN][0] < (float)least_pair ? "an acknowledged rename is not seen" : NULL;
}

static void *read_on(void *unused)
{
    rows_t rows[FEATURE_COUNT];
    (void)unused;
    while (!done) {
        const int least[] = {acknowledged[A], acknowledged[B], acknowledged[S]};
        const int least_pair = acknowledged_pair;
        if (gather_all(view, rows) != HOTROW_OK)
            ck_abort_msg("%s", hotrow_view_message());
        const char *fault = judge(rows, least, least_pair);
        if (fault)
            ck_abort_msg("%s", fault);
        /* Where cores are few, this lets the writes in at any point of another thread's gather. */
        if (++gathers % 8 == 0)
            usleep(50);
    }
    return NULL;
}

static void run_victim(void)
{
    static rows_t rows[FEATURE_COUNT];
    struct hotrow_client *client;
    struct hotrow_view *own;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (hotrow_connect(&(struct hotrow_options){.socket = hotrowd.socket}, &client) == HOTROW_OK &&
        hotrow_attach(client, NAMES("a", "b", "s"), HOTROW_DEVICE_HOST, &own) == HOTROW_OK)
        while (gather_all(own, rows) == HOTROW_OK)
            ;
    _exit(1);
}

/* It forks while this process has no threads. */
static pid_t start_killer(void)
{
    const pid_t killer = fork();
    if (killer != 0)
        return killer;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (unsigned turn = 0;; turn++) {
        const pid_t victim = fork();
        if (victim == 0)
            run_victim();
        usleep(turn % 8 * 1000);
        kill(victim, SIGKILL);
        waitpid(victim, NULL, 0);
        usleep(20000);
    }
}

static void write_table(const char *name, enum feature table)
{
    attached_set(name, hotrow_vector(HOTROW_INT64, ids, WRITTEN), DIM, (float)++number);
    acknowledged[table] = number;
}

static void rename_pair(void)
{
    static const struct hotrow_renaming pair[] = {{"next_a", "a"}, {"next_b", "b"}};
    attached_create("next_a", IDS, DIM, (float)++number);
    attached_create("next_b", IDS, DIM, (float)number);
    CLIENT_CALL(rename, .tables = pair, .table_count = 2, .replace = true);
    acknowledged_pair = acknowledged[A] = acknowledged[B] = number;
}

static void swap(int round)
{
    static rows_t rows;
    char name[32];
    number++;
    for (int i = 0; i < IDS * DIM; i++)
        rows[i / DIM][i % DIM] = (float)(i / DIM < WRITTEN ? number : acknowledged_pair);
    snprintf(name, sizeof name, "%d.npy", round);
    CLIENT_CALL(load, .table = "a", .replace = true,
                .path = files_write_table(name, IDS, DIM, &rows[0][0]));
    acknowledged[A] = number;
    files_remove(name);
}

static struct hotrow_tensor passing_ids(int round, int first, int count)
{
    static int64_t passing[PASSING];
    for (int i = 0; i < count; i++)
        passing[i] = (int64_t)(round + 1) * 1000000 + first + i;
    return hotrow_vector(HOTROW_INT64, passing, (uint64_t)count);
}

static void set_steady_rows(void)
{
    static rows_t rows;
    for (int row = 0; row < IDS; row++)
        for (int i = 0; i < DIM; i++)
            rows[row][i] = (float)steady_ids[row];
    CLIENT_CALL(update, .table = "s", .ids = hotrow_vector(HOTROW_INT64, steady_ids, IDS),
                .values = hotrow_matrix(HOTROW_FLOAT32, rows, IDS, DIM));
}

static void run_round(int round)
{
    const int step = PASSING / WRITES_A_ROUND;
    for (int i = 0; i < WRITES_A_ROUND; i++) {
        write_table("a", A);
        write_table("b", B);
        write_table("s", S);
        attached_set("s", passing_ids(round, i * step, step), DIM, -1);
    }
    CLIENT_CALL(delete, .table = "s", .ids = passing_ids(round, 0, PASSING));
    swap(round);
    rename_pair();
}

static void start(void)
{
    files_setup_in_memory();
    daemon_start(&hotrowd,
                 DAEMON_FLAGS("--data-root", files_folder(), "--stall-timeout-ms", "600000"));
    client_open(hotrowd.socket);
}

static void stop(void)
{
    client_close();
    daemon_stop(&hotrowd);
    files_teardown();
}

START_TEST(no_gather_is_torn_mixed_or_stale)
{
    const char *asked = getenv("HOTROW_TEST_ROUNDS");
    const long rounds = asked ? strtol(asked, NULL, 10) : suite_is_small() ? 3 : 10;
    for (int i = 0; i < IDS; i++) {
        ids[i] = i;
        steady_ids[i] = 1000 + i;
    }
    rename_pair();
    /* The first compaction has to move the rows that are read. */
    CLIENT_CALL(create, .table = "s", .dim = DIM, .sparse = true);
    attached_set("s", passing_ids(0, 0, PASSING), DIM, -1);
    set_steady_rows();
    write_table("s", S);

    const pid_t killer = start_killer();
    pthread_t readers[READERS];
    view = attached_open(NAMES("a", "b", "s"));
    for (int i = 0; i < READERS; i++)
        ck_assert_int_eq(pthread_create(&readers[i], NULL, read_on, NULL), 0);
    for (int round = 0; round < rounds; round++)
        run_round(round);
    done = true;
    for (int i = 0; i < READERS; i++)
        pthread_join(readers[i], NULL);
    kill(killer, SIGKILL);
    waitpid(killer, NULL, 0);
    printf("%u gathers beside %d writes\n", gathers, number);
    ck_assert_uint_gt(gathers, (unsigned)rounds);

    hotrow_detach(view);
    for (const char *const *name = NAMES("a", "b", "s"); *name; name++)
        CLIENT_CALL(drop, .table = *name);
    attached_await_mappings(hotrowd.pid, 1); /* its life */
}
END_TEST

SUITE(attach_stress)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, no_gather_is_torn_mixed_or_stale);
}
