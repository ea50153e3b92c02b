/* An engine whose searches and selects a test can watch, and stop in mid-step. Add the fixtures of
 * topk_model.h first. */
#ifndef HOTROW_TESTS_TOPK_SPY_H
#define HOTROW_TESTS_TOPK_SPY_H

#include "tests/support/engine/topk_model.h"

/* Its scratch holds about a megabyte of rows, so that small tables take several steps on a GPU. */
#define SPY_TIGHT_BUDGET (UINT64_C(16) << 20)

/* Of the jobs that kernels were given since the last reading. */
struct spy_counts {
    uint64_t jobs;
    uint64_t declined;
    uint64_t most_queries;
    uint64_t most_scratch;
    uint64_t zero_stand_ins; /* queries that are to match nothing, and have no direction */
};

void spy_add_fixture(TCase *tests);
void spy_open_engine(uint64_t budget);
void spy_open_configured(struct engine_config config);
/* For all three, the engine must be idle. The first has more queries than this not fit the scratch.
 */
void spy_limit_groups(uint32_t queries);
/* Has every job that may decline do so. */
void spy_decline(void);
struct spy_counts spy_read(void);

/* As fixture_await(), and brings the results to the host. */
void spy_await(struct request *search);

/* From now on every job stops before it runs. */
void spy_hold(void);
/* Waits until one has stopped, which is true, or else until this search is done. */
bool spy_await_job(const struct request *search);
/* Of the job that has stopped: its rows, or the scores of each of its equal segments. */
uint64_t spy_held_rows(void);
void spy_pass_job(void);
void spy_release(void);

/* While a job is stopped: true if a writer is queued at a lock, where it goes before the search's
 * next step. */
bool spy_writer_waits(void);
/* Waits for that, which is true, or else until this write is done. */
bool spy_await_writer(const struct request *write);

#endif
