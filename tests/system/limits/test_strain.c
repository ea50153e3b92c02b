/* What bad clients, and large loads, cost the daemon in memory and processor time. Each test
 * prints its figures. The benchmark waits/refusals times the refusals. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/server/buffers/pool.h"
#include "tests/support/daemon/strain.h"

enum {
    TRIES = 5,
    LEAST_ROUNDS = 3,
    MOST_ROUNDS = 20,
    MOST_TIMES = 20,
};

static double daemon_cpu_ms(void)
{
    clockid_t clock;
    ck_assert_int_eq(clock_getcpuclockid(strained.pid, &clock), 0);
    return (double)clock_read_ns(clock) / 1e6;
}

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / (double)MIB;
}

static void claim_4_gib(struct wire *wire)
{
    wire_send_bytes(wire, "\x94\x00\x00\xc6\xff\xff\xff\xff", 8);
}

static void claim_4_gi_values(struct wire *wire)
{
    wire_send_bytes(wire, "\x94\x00\x00\xdd\xff\xff\xff\xff", 8);
}

static void nest_1000_deep(struct wire *wire)
{
    char nested[1001] = {0};
    wire_send_bytes(wire, memset(nested, 0x91, 1000), sizeof nested);
}

static void ask_for_4_gib_of_rows(struct wire *wire)
{
    strain_send_lookup(wire, 1 << 20);
}

static void ask_for_3_gib_of_neighbours(struct wire *wire)
{
    char ids[512] = {0};
    for (size_t i = 0; i < sizeof ids - 1; i++)
        ids[i] = i % 2 ? ',' : '0';
    wire_send(wire, "topk", wire_format("{'table':'wide','k':1048576,'query_ids':[%s]}", ids));
}

static const struct {
    const char *name;
    void (*send)(struct wire *wire);
} excesses[] = {
    {"a header that claims 4 GiB", claim_4_gib},
    {"a header that claims 2^32 values", claim_4_gi_values},
    {"nesting 1,000 deep", nest_1000_deep},
    {"a small lookup for 4 GiB", ask_for_4_gib_of_rows},
    {"a small topk for 3 GiB", ask_for_3_gib_of_neighbours},
};

START_TEST(an_excess_is_refused_for_nothing)
{
    strain_start(NULL);
    strain_mark_memory();
    for (int i = 0; i < TRIES; i++) {
        struct wire wire = wire_open(&strained);
        excesses[_i].send(&wire);
        wire_error(&wire, wire.msgid, "too_large", "");
        wire_close(&wire);
    }
    const uint64_t rise = strain_memory_rise();
    if (STRAIN_MEASURES)
        printf("%s: refused, memory up %.2f MiB\n", excesses[_i].name, mebibytes(rise));
    ck_assert(!STRAIN_MEASURES || rise < 16000000);
}
END_TEST

enum vice {
    VICE_STALLS,
    VICE_NEVER_READS,
    VICE_DIES_SENDING,
    VICE_DIES_WAITING,
    VICE_COUNT,
};

struct rogue {
    struct wire wire;
    uint64_t sent;
};

/* Those that die do so in the third turn. */
static void misbehave(struct rogue *rogue, enum vice vice, const struct pack *large, int turn)
{
    const bool dies = vice == VICE_DIES_SENDING || vice == VICE_DIES_WAITING;
    if (turn == 0)
        rogue->wire = wire_open(&strained);
    if (dies && turn == 2)
        wire_close(&rogue->wire);
    if (dies && turn >= 2)
        return;
    if (vice == VICE_STALLS || vice == VICE_DIES_SENDING)
        rogue->sent = strain_offer(&rogue->wire, large, rogue->sent, large->bytes - 1);
    for (int i = 0; vice == VICE_NEVER_READS && turn == 0 && i < 8; i++)
        strain_send_lookup(&rogue->wire, 1024);
    if (vice == VICE_DIES_WAITING && turn == 0)
        strain_send_lookup(&rogue->wire, 1024);
}

/* Unchecked, they would take over 8 GiB. */
START_TEST(a_thousand_rogues_cost_bounded_memory_and_a_polite_client_no_error)
{
    const int count = STRAIN_MEASURES ? 1000 : 24;
    const uint64_t pool = STRAIN_MEASURES ? 128 * MIB : 32 * MIB;
    const uint64_t bound = pool + (uint64_t)count * POOL_ALLOWANCE + 8 * MIB;
    struct rogue *rogues = calloc((size_t)count, sizeof *rogues);
    struct pack large = strain_pack_select(4 * MIB);
    strain_start(DAEMON_FLAGS("--connection-memory", wire_format("%" PRIu64, pool)));
    strain_mark_memory();
    strain_send_lookup(&polite, 1024);
    strain_expect_rows(&polite, 1024);
    int answered = 0;
    for (int turn = 0; turn < 6; turn++) {
        for (int i = 0; i < count; i++) {
            misbehave(&rogues[i], (enum vice)(i % VICE_COUNT), &large, turn);
            if (i % (count / 20) != 0)
                continue;
            const bool is_large = i % (count / 4) == 0;
            strain_send_lookup(&polite, is_large ? 1024 : 16);
            strain_expect_rows(&polite, is_large ? 1024 : 16);
            answered++;
        }
    }
    /* The dead do not keep their places while they wait for memory. */
    for (int polls = 0;
         wire_integer(wire_call(&polite, "stats", "{}"), "connections") > 1 + count / 2; polls++) {
        ck_assert_int_lt(polls, 500);
        usleep(10000);
    }
    const uint64_t rise = strain_memory_rise();
    if (STRAIN_MEASURES)
        printf("%d rogues: memory up %.0f MiB of at most %.0f; %d polite lookups, no error\n",
               count, mebibytes(rise), mebibytes(bound), answered);
    ck_assert(!STRAIN_MEASURES || rise < bound);
    for (int i = 0; i < count; i++)
        if (rogues[i].wire.zone)
            wire_close(&rogues[i].wire);
    wire_await_stats(&polite, "{'connections':1,'memory':{'connection_bytes':0}}");
    pack_free(&large);
    free(rogues);
}
END_TEST

static void send_large_message(int times)
{
    struct pack pack = strain_pack_select((uint64_t)times * 6 * MIB);
    wire_send_pack(&polite, &pack);
    wire_result(&polite, 0);
}

static void make_large_table(int times)
{
    wire_call(&polite, "create", wire_format("{'table':'t','dim':64,'rows':%d}", times * 50000));
    wire_call(&polite, "topk", "{'table':'t','k':1,'query_ids':[0]}");
    wire_call(&polite, "drop", "{'table':'t'}");
}

static void make_many_tables(int times)
{
    for (int i = 0; i < times * 400; i++)
        wire_send(&polite, "create", wire_format("{'table':'t%d','dim':16,'rows':100}", i));
    for (int i = 0; i < times * 400; i++)
        wire_send(&polite, "drop", wire_format("{'table':'t%d'}", i));
    for (int left = 2 * times * 400; left-- > 0;)
        wire_result(&polite, polite.msgid - (uint32_t)left);
}

static void open_many_connections(int times)
{
    const int count = times * 100;
    struct wire *wires = calloc((size_t)count, sizeof *wires);
    for (int i = 0; i < count; i++) {
        wires[i] = wire_open(&strained);
        strain_send_lookup(&wires[i], 1);
    }
    for (int i = 0; i < count; i++)
        strain_expect_rows(&wires[i], 1);
    for (int i = 0; i < count; i++)
        wire_close(&wires[i]);
    free(wires);
}

static const struct {
    const char *name;
    void (*run)(int times);
} loads[] = {
    {"a message of 6 MiB", send_large_message},
    {"a table of 50,000 rows", make_large_table},
    {"400 tables", make_many_tables},
    {"100 connections", open_many_connections},
};

struct cost {
    double cpu_ms;
    uint64_t rise;
};

static struct cost cost_on_a_new_daemon(void (*run)(int times), int times)
{
    strain_stop();
    strain_start(NULL);
    strain_mark_memory();
    const double before_ms = daemon_cpu_ms();
    run(times);
    return (struct cost){daemon_cpu_ms() - before_ms, strain_memory_rise()};
}

/* Linear is 10 times, and quadratic 100. A busy machine adds even to processor time, so each load
 * counts with its best round, and the large one may go on trying. */
START_TEST(ten_times_the_load_costs_ten_times_as_much)
{
    double small_ms = INFINITY;
    double large_ms = INFINITY;
    struct cost small = {0};
    struct cost large = {0};
    strain_start(NULL);
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (round < LEAST_ROUNDS)
            small = cost_on_a_new_daemon(loads[_i].run, 1);
        else if (large_ms <= MOST_TIMES * small_ms)
            break;
        large = cost_on_a_new_daemon(loads[_i].run, 10);
        small_ms = fmin(small_ms, small.cpu_ms);
        large_ms = fmin(large_ms, large.cpu_ms);
    }
    printf("%s, then 10 times that: %.1f and %.1f ms of processor time (%.1f x), "
           "%.1f and %.1f MiB (%.1f x)\n",
           loads[_i].name, small_ms, large_ms, large_ms / small_ms, mebibytes(small.rise),
           mebibytes(large.rise), (double)large.rise / (double)small.rise);
    ck_assert_double_le(large_ms, MOST_TIMES * small_ms);
    ck_assert(large.rise < 10 * (small.rise + MIB));
}
END_TEST

SUITE(strain)
{
    tcase_add_checked_fixture(tests, NULL, strain_stop);
    tcase_add_loop_test(tests, an_excess_is_refused_for_nothing, 0,
                        sizeof excesses / sizeof *excesses);
    tcase_add_test(tests, a_thousand_rogues_cost_bounded_memory_and_a_polite_client_no_error);
    if (!STRAIN_MEASURES) {
        puts("strain: skipped: tenfold loads are not measured under a sanitizer");
        return;
    }
    tcase_add_loop_test(tests, ten_times_the_load_costs_ten_times_as_much, 0,
                        sizeof loads / sizeof *loads);
}
