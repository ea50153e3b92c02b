#include "clients/cli/loadtest/generator/sweep.h"

#include <math.h>

/* A steady rate can pass a closed loop, whose connections idle between reply and request. */
#define HEADROOM 1.2
#define PRECISION 0.03
#define LEAST_RATE 0.1
/* With nothing met by a 50th of the capacity, load is not what breaks the limit. */
#define MOST_HALVINGS 6

struct sweep sweep_begin(double limit_us, double capacity)
{
    return (struct sweep){.limit_us = limit_us,
                          .missed = fmin(capacity * HEADROOM, LOAD_MOST_RATE)};
}

double sweep_next_rate(const struct sweep *sweep)
{
    const double rate = (sweep->met + sweep->missed) / 2;
    if (sweep->steps >= (sweep->met > 0 ? SWEEP_MOST_STEPS : MOST_HALVINGS) || rate < LEAST_RATE ||
        sweep->missed - sweep->met <= PRECISION * sweep->met)
        return 0;
    return rate >= 100 ? round(rate) : rate;
}

bool sweep_is_met(double limit_us, const struct load_result *result)
{
    return !result->interrupted && result->all.latency.count > 0 && result->all.errors == 0 &&
           result->unsent == 0 && result->wrong == 0 &&
           histogram_quantile_us(&result->all.latency, 0.99) <= limit_us;
}

void sweep_record(struct sweep *sweep, double rate, bool met)
{
    *(met ? &sweep->met : &sweep->missed) = rate;
    sweep->steps++;
}
