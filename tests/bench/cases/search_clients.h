/* Clients of the search cases' engine, each of which keeps one request in flight. */
#ifndef HOTROW_BENCH_SEARCH_CLIENTS_H
#define HOTROW_BENCH_SEARCH_CLIENTS_H

#include <stdatomic.h>

#include "tests/bench/cases/search_shared.h"

struct search_client {
    struct search_run run;
    atomic_bool waiting;
};

/* Gives replies a second. Each request keeps its last results until the case ends. */
enum status_code search_clients_drive(struct bench *bench, struct search_client *clients,
                                      uint32_t count, double *rate);

#endif
