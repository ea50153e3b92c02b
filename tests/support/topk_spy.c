#include "tests/support/topk_spy.h"

#include <math.h>
#include <stdatomic.h>
#include <unistd.h>

#include "daemon/engine/pace.h"

enum {
    POLL_US = 50,
};

static const struct backend_ops *real_ops;
static struct backend *backend;
static struct backend_ops ops;
static struct spy_counts counts;
static uint32_t group_limit;
static atomic_bool holding;
static atomic_bool stopped;
static _Atomic uint64_t held_rows;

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
    real_ops->search(stream, job);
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
void spy_open_engine(uint64_t budget)
{
    backend = suite_backend();
    real_ops = backend->ops;
    ops = *real_ops;
    ops.search = watch_search;
    ops.select = watch_select;
    ops.search_scratch = inflate_scratch;
    group_limit = UINT32_MAX;
    backend->ops = &ops;
    fixture_reopen((struct engine_config){.gpu_memory = budget, .limits = limits_default()});
    backend->ops = real_ops;
    spy_read();
}

void spy_limit_groups(uint32_t queries)
{
    group_limit = queries;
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
