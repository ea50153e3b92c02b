/* The worker threads that the CPU kernels, the host gather and file loads share.
 * Any thread may call workers_run(), several at once. The caller always works on its own job, so a
 * long job slows a short one but never holds it up. Idle workers spin briefly, then sleep. */
#ifndef HOTROW_BASE_WORKERS_H
#define HOTROW_BASE_WORKERS_H

#include "common/base/portable.h"
#include "common/base/status.h"

#ifdef __cplusplus
extern "C" {
#endif

struct workers;

/* Handles items [begin, end). `slot` is below workers_count(), and no two threads that run the same
 * job at the same time have the same one. */
typedef void workers_task(void *context, uint64_t begin, uint64_t end, unsigned slot);

/* `threads` counts the caller; 0 means the cores that this process may use. NULL without memory. */
struct workers *workers_open(unsigned threads);
void workers_close(struct workers *workers);
unsigned workers_count(const struct workers *workers);

/* A job is about to come: wakes the sleepers now, which on a virtual machine can take as long as
 * the job itself. */
void workers_rouse(struct workers *workers);

/* While this is on, the calling thread's jobs get a quarter of the threads, which leaves cores free
 * for work that is more urgent. */
void workers_hold_back(bool on);

/* Covers [0, count) in pieces of `grain` items, handed out in rising order, and returns when all
 * are done. The caller has slot 0. A job of one piece wakes nobody. */
void workers_run(struct workers *workers, uint64_t count, uint64_t grain, workers_task *task,
                 void *context);

typedef enum status_code workers_fallible_task(void *context, uint64_t begin, uint64_t end,
                                               struct status *status);

/* The same for pieces that can fail. It gives the failure of the lowest one, so that the error is
 * repeatable, and leaves out the higher ones that have not begun. */
enum status_code workers_try(struct workers *workers, uint64_t count, uint64_t grain,
                             workers_fallible_task *task, void *context, struct status *status);

#ifdef __cplusplus
}
#endif
#endif
