/* A target for the load generator that needs no server, and notes what it is sent. Runs on it have
 * one thread. Every failure here fails the test.
 * A suite that uses it calls tcase_add_checked_fixture(tests, NULL, spy_close). */
#ifndef HOTROW_TESTS_LOAD_SPY_H
#define HOTROW_TESTS_LOAD_SPY_H

#include "clients/cli/loadtest/generator/target.h"
#include "tests/support/suite.h"

#define SPY_MOST_REQUESTS 8192
#define SPY_MOST_IDS (1 << 18)

struct spy_request {
    const struct link *link;
    uint64_t due_ns;
};

struct load_spy {
    uint64_t service_ns; /* from a request to its reply */
    bool refuses;

    struct load *load;
    struct load_result result;
    /* The rest is of the latest run. The lists hold the first that fit. */
    struct spy_request requests[SPY_MOST_REQUESTS];
    size_t request_count;
    int64_t ids[SPY_MOST_IDS];
    size_t id_count;
    uint32_t connections;
    uint32_t most_open; /* on one connection */
};

extern struct load_spy spy;

/* Closes the load before it, if there is one. */
void spy_open(struct load_plan plan);
void spy_close(void);
/* A paced run sends all that is due, however slow the machine, unless `service_ns` is set. */
void spy_run(struct load_pace pace);

#endif
