/* A run's threads. Each drives some links from one loop: send what is due, wait, take replies in.
 */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_WORKER_H
#define HOTROW_CLI_LOADTEST_GENERATOR_WORKER_H

#include <poll.h>
#include <pthread.h>

#include "clients/cli/loadtest/generator/target.h"

/* Times are on clock_ns(). */
struct run {
    struct load *load;
    struct load_pace pace;
    uint64_t start_ns;
    uint64_t measure_ns;     /* the end of the warm-up */
    _Atomic uint64_t end_ns; /* nothing falls due from here on; it may be brought forward */
    atomic_bool failed;
    _Atomic uint32_t running; /* threads */
};

/* Since the caller's thread last emptied it. */
struct worker_live {
    _Atomic uint64_t replies;
    _Atomic uint64_t total_ns;
    _Atomic uint64_t max_ns;
};

/* All but `live` is the thread's own until it is joined. */
struct worker {
    struct run *run;
    pthread_t thread;
    struct link *links;
    struct pollfd *watched; /* one a link */
    uint32_t link_count;
    struct verifier verifier;
    struct worker_live live;
    uint64_t waited_ns;
    uint64_t last_answer_ns;
    uint64_t replies; /* these three count what arrived while measuring */
    uint64_t ids;
    uint64_t bytes;
    struct status status;
    struct load_result result; /* its counts, histograms and messages */
};

/* Sets the time of the first request of the run's link number `index`. */
void worker_schedule(const struct run *run, struct link *link, uint32_t index);
/* The argument is the worker. */
void *worker_main(void *argument);

#endif
