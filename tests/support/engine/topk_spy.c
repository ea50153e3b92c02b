#include "tests/support/engine/topk_spy.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "daemon/engine/lane.h"
#include "daemon/engine/pace.h"

enum {
    POLL_US = 50,
    MOST_POLLS = 600000,
    MOST_WRITERS = 16,
};

static const struct backend_ops *real_ops;
static struct backend *backend;
static struct backend_ops ops;
static struct spy_counts counts;
static uint32_t group_limit;
static bool declining;
static atomic_bool holding;
static atomic_bool stopped;
static _Atomic uint64_t held_rows;
static _Atomic(pthread_rwlock_t *) awaited[MOST_WRITERS];

/* The engine keeps a stand-in where the host can read it. */
static bool is_zero_stand_in(const struct search_job *job, const struct search_query *query)
{
    bool zero = job->metric == METRIC_COSINE && query->threshold == INFINITY;
    for (uint32_t i = 0; zero && i < job->format.dim; i++)
        zero = query->vector[i] == 0;
    return zero;
}

static void hold_job(uint64_t rows)
{
    counts.jobs++;
    held_rows = rows;
    for (stopped = holding; stopped && holding;)
        usleep(POLL_US);
}

static void watch_select(struct stream *stream, const struct select_job *job)
{
    hold_job(job->length);
    real_ops->select(stream, job);
}

static void watch_search(struct stream *stream, const struct search_job *job)
{
    for (uint32_t i = 0; i < job->query_count; i++)
        counts.zero_stand_ins += is_zero_stand_in(job, &job->queries[i]);
    counts.most_queries = max_u64(counts.most_queries, job->query_count);
    counts.most_scratch = max_u64(counts.most_scratch, real_ops->search_scratch(backend, job));
    hold_job(job->row_count);
    if (job->declined && declining)
        *job->declined = true;
    else
        real_ops->search(stream, job);
    counts.declined += job->declined && *job->declined;
}

static size_t inflate_scratch(const struct backend *self, const struct search_job *job)
{
    return job->query_count > group_limit ? (size_t)job->query_count << 32
                                          : real_ops->search_scratch(self, job);
}

/* A test that failed may have left a job waiting. */
static void reset(void)
{
    spy_release();
    pace_set_longest_step(0);
}

void spy_add_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, reset, reset);
}

/* Lanes keep the table of operations that they started with. */
void spy_open_configured(struct engine_config config)
{
    backend = suite_backend();
    real_ops = backend->ops;
    ops = *real_ops;
    ops.search = watch_search;
    ops.select = watch_select;
    ops.search_scratch = inflate_scratch;
    group_limit = UINT32_MAX;
    declining = false;
    backend->ops = &ops;
    fixture_reopen(config);
    backend->ops = real_ops;
    spy_read();
}

void spy_open_engine(uint64_t budget)
{
    spy_open_configured((struct engine_config){.gpu_memory = budget, .limits = limits_default()});
}

void spy_limit_groups(uint32_t queries)
{
    group_limit = queries;
}

void spy_decline(void)
{
    declining = true;
}

struct spy_counts spy_read(void)
{
    const struct spy_counts read = counts;
    counts = (struct spy_counts){0};
    return read;
}

void spy_await(struct request *search)
{
    if (fixture_await(search) == STATUS_OK)
        search->result.topk = topk_result_of(search);
}

void spy_hold(void)
{
    stopped = false;
    holding = true;
}

bool spy_await_job(const struct request *search)
{
    while (!stopped && !fixture_place(search))
        usleep(POLL_US);
    return stopped;
}

uint64_t spy_held_rows(void)
{
    return held_rows;
}

void spy_pass_job(void)
{
    stopped = false;
}

void spy_release(void)
{
    holding = false;
}

/* The linker sends every write lock here. While jobs are held, it notes those that must wait. */
typeof(pthread_rwlock_wrlock) __real_pthread_rwlock_wrlock, __wrap_pthread_rwlock_wrlock;

int __wrap_pthread_rwlock_wrlock(pthread_rwlock_t *lock)
{
    if (holding && pthread_rwlock_trywrlock(lock) == 0)
        return 0;
    for (int i = 0; holding && i < MOST_WRITERS; i++) {
        if (atomic_compare_exchange_strong(&awaited[i], &(pthread_rwlock_t *){NULL}, lock)) {
            const int error = __real_pthread_rwlock_wrlock(lock);
            awaited[i] = NULL;
            return error;
        }
    }
    return __real_pthread_rwlock_wrlock(lock);
}

/* A table's locks refuse new readers once a writer is in their queue. */
bool spy_writer_waits(void)
{
    for (int i = 0; i < MOST_WRITERS; i++) {
        pthread_rwlock_t *lock = awaited[i];
        if (!lock)
            continue;
        if (pthread_rwlock_tryrdlock(lock) != 0)
            return true;
        pthread_rwlock_unlock(lock);
    }
    return false;
}

bool spy_await_writer(const struct request *write)
{
    for (int polls = 0; !fixture_place(write); polls++) {
        if (spy_writer_waits())
            return true;
        if (polls == MOST_POLLS)
            ck_abort_msg("the write neither ends nor waits for a lock");
        usleep(POLL_US);
    }
    return false;
}
