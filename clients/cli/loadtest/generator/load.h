/* The load generator: the library behind `hotrow bench` and the benchmarks of the daemon.
 *
 *     struct load *load;
 *     load_open(&(struct load_plan){.socket = path, .ids = 256}, &load, &status);
 *     load_run(load, &(struct load_pace){.connections = 16, .seconds = 1}, result, &status);
 *     load_close(load, &status);
 *
 * A plan says what is asked of which tables, and a pace how hard. In both, zero is each field's
 * default. One thread calls these functions; a run starts and joins threads of its own.
 * A request that is refused, or answered wrongly, is counted in the result. Only what ends a run
 * early, such as a lost connection, is a failure. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_LOAD_H
#define HOTROW_CLI_LOADTEST_GENERATOR_LOAD_H

#include "clients/c/include/hotrow.h"
#include "common/base/histogram.h"
#include "common/base/status.h"

enum load_kind {
    LOAD_LOOKUP,
    LOAD_PREFETCH,
    LOAD_UPDATE,
    LOAD_TOPK,
    LOAD_TICKET, /* the lookup that follows each prefetch; no part of the mix or of the totals */
    LOAD_KINDS,
};

enum load_memory {
    LOAD_INLINE,
    LOAD_HOST,
    LOAD_GPU,
};

enum load_draw {
    LOAD_UNIFORM,
    LOAD_ZIPF,
    LOAD_DLRM, /* 26 tables, with a bag of each for a sample */
    LOAD_TRACE,
};

/* The names of the three enumerations' values, each list ended by NULL. */
extern const char *const load_kind_names[], *const load_memory_names[], *const load_draw_names[];

struct load_stage {
    const char *stage; /* "filling", "reading", "warming up", "measuring" or "cleaning up" */
    double done;       /* of the stage, from 0 to 1 */
    double throughput; /* these three cover the time since the last call, and are 0 outside runs */
    double mean_us;
    double max_us;
};

/* What it points to must last until load_close(). */
struct load_plan {
    const char *socket;  /* NULL: libhotrow's default */
    const char *redis;   /* a socket's path or HOST:PORT: sends MGET there, and needs no daemon */
    uint32_t timeout_ms; /* for any one reply; 30,000 */

    const char *table; /* NULL: makes and fills tables, which load_close() drops */
    bool overwrite;    /* lets updates go to `table` */
    bool cleaner;      /* forks a process that drops them if this one dies; see cleaner.h */
    uint64_t rows;     /* 1,000,000; for LOAD_DLRM, the most that a table has */
    uint64_t dim;      /* 128 */
    struct hotrow_table_options options; /* the row type defaults to float16 */

    uint32_t mix[LOAD_TICKET]; /* weights; all zeros: lookups only */
    uint64_t ids;              /* in a request; 256. For LOAD_DLRM, samples */
    uint32_t bag;              /* ids that are summed into one row; 0: none are */
    const char *dtype;         /* of looked-up rows; the table's if it has 16 bits, else float32 */
    uint32_t k;                /* 10 */
    uint32_t queries;          /* in a search; 1 */
    enum load_memory inputs;
    enum load_memory outputs;
    bool has_device; /* Without it, the daemon chooses for each request. */
    uint64_t device; /* of GPU buffers, lookups, prefetches and searches */

    enum load_draw draw;
    double exponent; /* of the Zipf law; 1.05 */
    const int64_t *trace;
    size_t trace_count;
    bool loop; /* starts the trace again when it ends; otherwise that ends the run */
    uint64_t seed;
    bool verify;

    /* Called some ten times a second on the caller's thread. False cuts the work short: a run then
     * ends with what it has, and load_open() fails. */
    bool (*progress)(void *context, const struct load_stage *progress);
    void *context;
};

struct load_pace {
    uint32_t connections; /* 1 */
    uint32_t depth;       /* open requests on each; 1, or LOAD_OPEN_DEPTH with a rate */
    uint32_t threads;     /* one a connection, up to a third of the processors */
    double rate;          /* requests a second in all; 0: each reply sends the next request */
    bool poisson;         /* random gaps instead of even ones */
    double warmup_seconds;
    double seconds; /* 1 */
};

struct load_totals {
    struct histogram latency; /* with a rate, from the time at which a request was due */
    uint64_t errors;          /* refused requests, which have no latency */
};

/* Covers the requests that were due after the warm-up. It is large: keep it off the stack. */
struct load_result {
    struct load_pace pace; /* with its defaults filled in */
    double seconds;        /* measured; less than asked for if `interrupted`, or a trace ended */
    bool interrupted;
    uint64_t sent_ids; /* those of the warm-up too */
    struct load_totals all;
    struct load_totals kinds[LOAD_KINDS];
    double throughput;       /* good replies a second, by their time of arrival */
    double ids_per_second;   /* of lookups, prefetches and updates */
    double bytes_per_second; /* of looked-up rows */
    uint64_t unsent;         /* still waiting for their turn at the end; `latency` has their wait */
    struct histogram lag;    /* with a rate, from due to sent */
    double busy;             /* the busiest thread's share of time not spent waiting */
    uint64_t hits;           /* these three are the daemon's counters for the tables */
    uint64_t misses;
    uint64_t cpu_routed;
    uint64_t checked;   /* rows and scores, those of the warm-up too */
    uint64_t unchecked; /* those whose right value could not be known */
    uint64_t wrong;
    char first_error[512];
    char first_wrong[512];
};

#define LOAD_MOST_RATE 2e7
#define LOAD_MOST_SECONDS 1e6
#define LOAD_OPEN_DEPTH 16

struct load;

/* Whatever the code, pass `*load` to load_close(). */
enum status_code load_open(const struct load_plan *plan, struct load **load, struct status *status);
/* The plan with its defaults, and the table's rows, dim and row type, filled in. */
const struct load_plan *load_settled_plan(const struct load *load);
/* Fills in the defaults and checks the pace, as load_run() does. */
enum status_code load_settle_pace(struct load_pace *pace, struct status *status);
/* Whether a run ends with the trace. */
bool load_replays_once(const struct load_plan *plan);
/* Each run has connections of its own, and goes on with new ids. But a trace that is replayed once
 * starts anew, and so does a generated table, whose cache would otherwise know the trace. */
enum status_code load_run(struct load *load, const struct load_pace *pace,
                          struct load_result *result, struct status *status);
/* For the next run, if that makes its table anew: one pass of a trace over a generated table. */
void load_set_cache_rows(struct load *load, uint64_t cache_rows);
/* The kind of the latest failure in libhotrow's terms; HOTROW_OK if the plan or the pace was at
 * fault. */
enum hotrow_code load_call_code(const struct load *load);
/* NULL for Redis. */
const struct hotrow_hello_result *load_daemon(const struct load *load);
/* Removes what load_open() made, and says what it had to leave. Takes NULL too. */
enum status_code load_close(struct load *load, struct status *status);

#endif
