/* The search for the highest rate whose p99 is within a limit. A closed loop finds what the
 * connections can carry at all, and the range below that is then halved again and again. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_SWEEP_H
#define HOTROW_CLI_LOADTEST_GENERATOR_SWEEP_H

#include "clients/cli/loadtest/generator/load.h"

#define SWEEP_MOST_STEPS 12

struct sweep {
    double limit_us;
    double met;    /* the highest rate that met the limit; 0: none yet */
    double missed; /* the lowest that did not */
    unsigned steps;
};

/* `capacity` is the closed loop's throughput. */
struct sweep sweep_begin(double limit_us, double capacity);
/* 0 once the answer is known to within 3%, or the steps are spent. */
double sweep_next_rate(const struct sweep *sweep);
/* Whether a run was whole, and answered every request, nearly all of them in time. */
bool sweep_is_met(double limit_us, const struct load_result *result);
void sweep_record(struct sweep *sweep, double rate, bool met);

#endif
