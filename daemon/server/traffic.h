/* Each table's requests: their number, and their latency. One thread at a time.
 * Zero is an empty record. Without memory, a table goes unrecorded. */
#ifndef HOTROW_SERVER_TRAFFIC_H
#define HOTROW_SERVER_TRAFFIC_H

#include "daemon/engine/request.h"

#define TRAFFIC_LATEST 512
#define TRAFFIC_CHAINS 1024

#define TRAFFIC_BOUNDS 18
extern const uint64_t traffic_bounds_ns[TRAFFIC_BOUNDS];

/* Durations, counted under the least of those bounds that they do not pass. The last has none. */
struct durations {
    uint64_t counts[TRAFFIC_BOUNDS + 1];
    uint64_t total_ns;
};

enum traffic_kind {
    TRAFFIC_LOOKUP, /* and prefetch */
    TRAFFIC_WRITE,
    TRAFFIC_SEARCH,
    TRAFFIC_KINDS,
};

struct traffic {
    struct table_traffic *chains[TRAFFIC_CHAINS];
    uint64_t serial; /* of the request being counted */
    size_t tables;
};

struct traffic_summary {
    uint64_t requests;
    double p50_us; /* of the TRAFFIC_LATEST latest */
    double p99_us;
};

/* Counts a request that succeeded, once for each table that it names. Making or dropping a table
 * starts its record again. */
void traffic_count(struct traffic *traffic, const struct request *request, uint64_t nanoseconds);
struct traffic_summary traffic_summarise(struct traffic *traffic, const char *table);
struct durations traffic_durations(struct traffic *traffic, const char *table,
                                   enum traffic_kind kind);
/* The count of a `struct durations` that one belongs to. */
unsigned traffic_bucket(uint64_t nanoseconds);
void traffic_clear(struct traffic *traffic);

#endif
