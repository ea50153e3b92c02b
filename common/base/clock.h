/* The clocks. Any thread. */
#ifndef HOTROW_BASE_CLOCK_H
#define HOTROW_BASE_CLOCK_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

static inline uint64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC);
}

/* The same, up to some milliseconds behind, and cheaper. */
static inline uint64_t clock_coarse_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC_COARSE);
}

/* A condition variable whose deadlines go by this clock, and such a deadline. */
static inline void clock_cond_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static inline struct timespec clock_deadline(uint64_t ns)
{
    const struct timespec deadline = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
    return deadline;
}

/* The time of day in microseconds. Numbers that count up from it do not repeat after a restart. */
static inline uint64_t clock_fresh_number(void)
{
    return clock_read_ns(CLOCK_REALTIME) / 1000;
}

#endif
