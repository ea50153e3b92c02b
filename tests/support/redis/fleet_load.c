#include "tests/support/redis/fleet_load.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "clients/c/include/hotrow.h"
#include "common/base/random.h"
#include "tests/support/redis/fleet.h"

/* Write number n makes a row [id, n, id + n]. The first ids are counters: [id, sum, id + sum]. */
enum {
    DIM = FLEET_LOAD_DIM,
    IDS = FLEET_LOAD_IDS,
    COUNTERS = 3,
    BATCH = 6,
    MOST_WRITES = 1 << 16,
    PAUSE_US = 4000,
};

struct worker {
    unsigned sidecar;
    struct hotrow_client *client;
    pthread_t thread;
    uint64_t seed;
    unsigned writes;
    bool doubtful[MOST_WRITES];
    unsigned failures;
    _Atomic unsigned clean_rounds;
    _Atomic bool faulty;
    char fault[900];
};

static struct load {
    struct worker workers[FLEET_SIDECARS];
    _Atomic bool running;
    _Atomic unsigned answered[IDS]; /* the latest write's number, or the sum */
    _Atomic unsigned doubtful_adds;
} load;

static struct worker *owner_of(int64_t id)
{
    return &load.workers[id % FLEET_SIDECARS];
}

static void note_fault(struct worker *worker, const char *what, int64_t id, const float *row)
{
    if (worker->faulty)
        return;
    snprintf(worker->fault, sizeof worker->fault, "sidecar %u: %s; id %d is [%g, %g, %g], not %u",
             worker->sidecar, what, (int)id, row[0], row[1], row[2], load.answered[id]);
    worker->faulty = true;
}

static bool succeeds(struct worker *worker, enum hotrow_code code)
{
    if (code != HOTROW_OK && code != HOTROW_UNAVAILABLE && code != HOTROW_BUSY)
        note_fault(worker, hotrow_message(worker->client), 0, (float[DIM]){0});
    worker->failures += code == HOTROW_UNAVAILABLE;
    return code == HOTROW_OK;
}

static enum hotrow_code write_rows(struct worker *worker, const int64_t *ids, unsigned count,
                                   enum hotrow_op op, unsigned number)
{
    float rows[IDS][DIM];
    for (unsigned i = 0; i < count; i++) {
        rows[i][0] = op == HOTROW_OP_SET ? (float)ids[i] : 0;
        rows[i][1] = (float)number;
        rows[i][2] = rows[i][0] + rows[i][1];
    }
    const struct hotrow_update_args args = {.table = "t",
                                            .ids = hotrow_vector(HOTROW_INT64, ids, count),
                                            .values =
                                                hotrow_matrix(HOTROW_FLOAT32, rows, count, DIM),
                                            .op = op};
    return hotrow_update(worker->client, &args, NULL);
}

static bool set(struct worker *worker, int64_t *ids)
{
    const unsigned number = ++worker->writes;
    for (int i = 0; i < BATCH; i++)
        ids[i] = COUNTERS + worker->sidecar +
                 FLEET_SIDECARS * (int64_t)random_below(&worker->seed, IDS / FLEET_SIDECARS - 1);
    worker->doubtful[number] =
        !succeeds(worker, write_rows(worker, ids, BATCH, HOTROW_OP_SET, number));
    for (int i = 0; i < BATCH && !worker->doubtful[number]; i++)
        load.answered[ids[i]] = number;
    return !worker->doubtful[number];
}

static bool add(struct worker *worker)
{
    static const int64_t ids[COUNTERS] = {0, 1, 2};
    const enum hotrow_code code = write_rows(worker, ids, COUNTERS, HOTROW_OP_ADD, 1);
    for (int i = 0; i < COUNTERS; i++)
        load.answered[i] += code == HOTROW_OK;
    load.doubtful_adds += code == HOTROW_UNAVAILABLE &&
                          !strstr(hotrow_message(worker->client), "nothing was written");
    return succeeds(worker, code);
}

static bool read_rows(struct worker *worker, const int64_t *ids, unsigned count, float (*rows)[DIM])
{
    const struct hotrow_feature feature = {.table = "t",
                                           .ids = hotrow_vector(HOTROW_INT64, ids, count)};
    const struct hotrow_lookup_args args = {.features = &feature, .feature_count = 1};
    struct hotrow_reply *reply;
    if (!succeeds(worker, hotrow_lookup(worker->client, &args, &reply)))
        return false;
    memcpy(rows, reply->lookup->outputs[0].data, count * sizeof *rows);
    for (unsigned i = 0; i < count; i++)
        if (reply->lookup->missing[0] > 0 || rows[i][0] != (float)ids[i] ||
            rows[i][2] != rows[i][0] + rows[i][1] || rows[i][1] >= MOST_WRITES)
            note_fault(worker, "a row is torn or missing", ids[i], rows[i]);
    hotrow_reply_free(reply);
    return !worker->faulty;
}

static bool was_written(int64_t id, unsigned number)
{
    return number == load.answered[id] || owner_of(id)->doubtful[number];
}

/* Half of the ids have just been written. */
static bool look_up(struct worker *worker, int64_t *ids)
{
    float rows[BATCH][DIM];
    for (int i = 0; i < BATCH / 2; i++)
        ids[i] = (int64_t)random_below(&worker->seed, IDS);
    if (!read_rows(worker, ids, BATCH, rows))
        return false;
    for (int i = 0; i < BATCH; i++)
        if (ids[i] >= COUNTERS && owner_of(ids[i]) == worker &&
            !was_written(ids[i], (unsigned)rows[i][1]))
            note_fault(worker, "it does not read its own write", ids[i], rows[i]);
    return true;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    while (load.running && !worker->faulty && worker->writes + 1 < MOST_WRITES) {
        int64_t ids[BATCH];
        bool clean = set(worker, ids);
        clean &= load.running && look_up(worker, ids);
        clean &= load.running && add(worker);
        worker->clean_rounds += clean;
        usleep(PAUSE_US);
    }
    return NULL;
}

static const int64_t *all_ids(void)
{
    static int64_t ids[IDS];
    for (int id = 0; id < IDS; id++)
        ids[id] = id;
    return ids;
}

static void expect_no_fault(void)
{
    for (unsigned i = 0; i < FLEET_SIDECARS; i++)
        if (load.workers[i].faulty)
            ck_abort_msg("%s\n%.2500s", load.workers[i].fault, daemon_log(&fleet.sidecars[i]));
}

void fleet_load_open(void)
{
    memset(&load, 0, sizeof load);
    for (unsigned i = 0; i < FLEET_SIDECARS; i++) {
        struct worker *worker = &load.workers[i];
        const struct hotrow_options options = {.socket = fleet.sidecars[i].socket, .spin_us = -1};
        worker->sidecar = (unsigned)(worker->seed = i);
        ck_assert_int_eq(hotrow_connect(&options, &worker->client), HOTROW_OK);
    }
    ck_assert_int_eq(write_rows(load.workers, all_ids(), IDS, HOTROW_OP_SET, 0), HOTROW_OK);
    for (unsigned i = 0; i < FLEET_SIDECARS; i++)
        fleet_await_figure(i, "t", "remote_applied", 1);
}

void fleet_load_close(void)
{
    for (unsigned i = 0; i < FLEET_SIDECARS; i++)
        hotrow_close(load.workers[i].client);
}

void fleet_load_start(void)
{
    load.running = true;
    for (unsigned i = 0; i < FLEET_SIDECARS; i++) {
        load.workers[i].failures = 0;
        ck_assert_int_eq(pthread_create(&load.workers[i].thread, NULL, work, &load.workers[i]), 0);
    }
}

void fleet_load_await(unsigned rounds)
{
    unsigned goals[FLEET_SIDECARS];
    for (unsigned i = 0; i < FLEET_SIDECARS; i++)
        goals[i] = load.workers[i].clean_rounds + rounds;
    for (unsigned i = 0; i < FLEET_SIDECARS; i++)
        for (unsigned polls = 0; load.workers[i].clean_rounds < goals[i];
             fleet_pause(&polls, "requests that succeed"))
            expect_no_fault();
}

static bool store_agrees(float (*rows)[DIM])
{
    for (int64_t id = 0; id < IDS; id += id < COUNTERS ? 1 : 7) {
        const struct redis_reply *value =
            FLEET_SEND("HGET", fleet_bucket_key("t", (uint64_t)id), FLEET_ARRAY(int64_t, id));
        if (!redis_is(value, REDIS_STRING) || value->length < sizeof *rows ||
            memcmp(value->bytes + value->length - sizeof *rows, (char *)rows[id], sizeof *rows) !=
                0)
            return false;
    }
    return true;
}

static bool all_agree(float (*rows)[DIM])
{
    static float others[IDS][DIM];
    if (FLEET_SEND("XLEN", fleet_journal_key("t", "intake"), {0})->integer > 0)
        return false;
    for (unsigned i = 0; i < FLEET_SIDECARS; i++)
        if (!read_rows(&load.workers[i], all_ids(), IDS, i ? others : rows) ||
            (i > 0 && memcmp((char *)rows, (char *)others, sizeof others) != 0))
            return false;
    return store_agrees(rows);
}

/* Then the model goes on from what is there. */
static void check_row(int64_t id, const float *row)
{
    const unsigned number = (unsigned)row[1];
    const unsigned least = load.answered[id];
    const bool sound = id < COUNTERS
                           ? number >= least && number <= load.answered[id] + load.doubtful_adds
                           : was_written(id, number);
    if (!sound)
        note_fault(load.workers, "the fleet has settled on a wrong row", id, row);
    load.answered[id] = number;
}

unsigned fleet_load_stop(void)
{
    static float rows[IDS][DIM];
    unsigned failures = 0;
    load.running = false;
    for (unsigned i = 0; i < FLEET_SIDECARS; i++) {
        pthread_join(load.workers[i].thread, NULL);
        failures += load.workers[i].failures;
    }
    for (unsigned polls = 0; !all_agree(rows); fleet_pause(&polls, "the fleet to agree"))
        expect_no_fault();
    for (int64_t id = 0; id < IDS; id++)
        check_row(id, rows[id]);
    load.doubtful_adds = 0;
    expect_no_fault();
    return failures;
}
