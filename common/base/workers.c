#include "common/base/workers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/spin.h"

enum {
    MAX_THREADS = 64,
    MAX_JOBS = 16,
};

struct job {
    workers_task *task;
    void *context;
    uint64_t count;
    uint64_t grain;
    unsigned slots; /* that may work on it */
    _Atomic uint64_t next;
};

/* Where a caller offers its job. A worker counts itself in before it reads the pointer, so the
 * caller may let go of the job once it has cleared the pointer and seen no visitor. */
struct post {
    _Alignas(64) _Atomic(struct job *) job;
    _Atomic unsigned visitors;
    _Atomic bool taken;
};

struct worker {
    struct workers *workers;
    pthread_t thread;
    unsigned slot;
};

struct workers {
    struct post posts[MAX_JOBS];
    _Alignas(64) _Atomic uint64_t offered; /* jobs so far; idle workers watch it */
    _Atomic unsigned sleepers;
    _Atomic bool closing;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    unsigned count;
    struct worker threads[MAX_THREADS];
};

static __thread bool holding_back;

static bool run_piece(struct job *job, unsigned slot)
{
    const uint64_t begin = atomic_fetch_add(&job->next, job->grain);
    if (begin >= job->count)
        return false;
    job->task(job->context, begin, min_u64(begin + job->grain, job->count), slot);
    return true;
}

/* Takes one piece of each job in turn, so that a new job gets help soon. */
static bool visit_posts(struct workers *workers, unsigned slot)
{
    bool worked = false;
    for (struct post *post = workers->posts; post < workers->posts + MAX_JOBS; post++) {
        if (!atomic_load_explicit(&post->job, memory_order_relaxed))
            continue;
        atomic_fetch_add(&post->visitors, 1);
        struct job *job = atomic_load(&post->job);
        worked |= job && slot < job->slots && run_piece(job, slot);
        atomic_fetch_sub(&post->visitors, 1);
    }
    return worked;
}

static void await_offer(struct workers *workers, uint64_t seen)
{
    for (struct spin spin = {0}; spin_turn(&spin, SPIN_NS);)
        if (atomic_load(&workers->offered) != seen)
            return;
    pthread_mutex_lock(&workers->mutex);
    atomic_fetch_add(&workers->sleepers, 1);
    while (atomic_load(&workers->offered) == seen)
        pthread_cond_wait(&workers->wake, &workers->mutex);
    atomic_fetch_sub(&workers->sleepers, 1);
    pthread_mutex_unlock(&workers->mutex);
    /* Each woken worker wakes two more, which keeps that cost off the caller. */
    pthread_cond_signal(&workers->wake);
    pthread_cond_signal(&workers->wake);
}

static void announce(struct workers *workers)
{
    atomic_fetch_add(&workers->offered, 1);
    if (atomic_load(&workers->sleepers) == 0)
        return;
    pthread_mutex_lock(&workers->mutex);
    pthread_mutex_unlock(&workers->mutex);
    pthread_cond_signal(&workers->wake);
}

static void *work(void *argument)
{
    const struct worker *worker = argument;
    struct workers *workers = worker->workers;
    for (;;) {
        const uint64_t seen = atomic_load(&workers->offered);
        if (atomic_load(&workers->closing))
            return NULL;
        if (!visit_posts(workers, worker->slot))
            await_offer(workers, seen);
    }
}

static unsigned usable_cores(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (unsigned)CPU_COUNT(&cores) : 1;
}

struct workers *workers_open(unsigned threads)
{
    struct workers *workers = aligned_alloc(_Alignof(struct workers), sizeof *workers);
    if (!workers)
        return NULL;
    *workers = (struct workers){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER, .count = 1};
    const uint64_t wanted = min_u64(threads ? threads : usable_cores(), MAX_THREADS);
    for (; workers->count < wanted; workers->count++) {
        struct worker *worker = &workers->threads[workers->count];
        *worker = (struct worker){.workers = workers, .slot = workers->count};
        if (pthread_create(&worker->thread, NULL, work, worker) != 0)
            break;
    }
    return workers;
}

void workers_close(struct workers *workers)
{
    atomic_store(&workers->closing, true);
    workers_rouse(workers);
    for (unsigned i = 1; i < workers->count; i++)
        pthread_join(workers->threads[i].thread, NULL);
    free(workers);
}

unsigned workers_count(const struct workers *workers)
{
    return workers->count;
}

void workers_rouse(struct workers *workers)
{
    announce(workers);
    if (atomic_load(&workers->sleepers) > 0)
        pthread_cond_broadcast(&workers->wake);
}

static struct post *offer(struct workers *workers, struct job *job)
{
    for (struct post *post = workers->posts; post < workers->posts + MAX_JOBS; post++) {
        if (atomic_exchange(&post->taken, true))
            continue;
        atomic_store(&post->job, job);
        announce(workers);
        return post;
    }
    return NULL;
}

static void withdraw(struct post *post)
{
    atomic_store(&post->job, NULL);
    for (struct spin spin = {0}; atomic_load(&post->visitors) != 0;)
        if (!spin_turn(&spin, 5 * (uint64_t)SPIN_NS))
            usleep(50);
    atomic_store(&post->taken, false);
}

void workers_hold_back(bool on)
{
    holding_back = on;
}

void workers_run(struct workers *workers, uint64_t count, uint64_t grain, workers_task *task,
                 void *context)
{
    struct job job = {.task = task,
                      .context = context,
                      .count = count,
                      .grain = max_u64(grain, 1),
                      .slots = holding_back ? workers->count / 4 : workers->count};
    struct post *post = count > job.grain && job.slots > 1 ? offer(workers, &job) : NULL;
    if (post && holding_back) /* The next to wake may be one that must pass it over. */
        workers_rouse(workers);
    while (run_piece(&job, 0))
        ;
    if (post)
        withdraw(post);
}

struct attempt {
    workers_fallible_task *task;
    void *context;
    pthread_mutex_t mutex;
    _Atomic uint64_t failed_at;
    struct status *failure;
};

static void attempt_piece(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    struct attempt *attempt = context;
    struct status status;
    if (begin > attempt->failed_at ||
        attempt->task(attempt->context, begin, end, &status) == STATUS_OK)
        return;
    pthread_mutex_lock(&attempt->mutex);
    if (begin < attempt->failed_at) {
        attempt->failed_at = begin;
        *attempt->failure = status;
    }
    pthread_mutex_unlock(&attempt->mutex);
}

enum status_code workers_try(struct workers *workers, uint64_t count, uint64_t grain,
                             workers_fallible_task *task, void *context, struct status *status)
{
    struct attempt attempt = {.task = task,
                              .context = context,
                              .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .failed_at = UINT64_MAX,
                              .failure = status};
    workers_run(workers, count, grain, attempt_piece, &attempt);
    return attempt.failed_at == UINT64_MAX ? STATUS_OK : status->code;
}
