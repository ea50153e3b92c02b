/* Each table's requests: their number, and the latency of the latest. One thread at a time.
 * Zero is an empty record. Without memory, a table goes unrecorded. */
#ifndef HOTROW_SERVER_TRAFFIC_H
#define HOTROW_SERVER_TRAFFIC_H

#include "daemon/engine/request.h"

#define TRAFFIC_LATEST 512
#define TRAFFIC_CHAINS 1024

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
void traffic_clear(struct traffic *traffic);

#endif
