/* A lookup that has been started, as its lane and the deferred lane share it. */
#ifndef HOTROW_ENGINE_LOOKUP_LOOKUP_H
#define HOTROW_ENGINE_LOOKUP_LOOKUP_H

#include "daemon/engine/lookup/outputs.h"

struct lookup {
    struct staging staging;
    struct ticket *ticket;
    struct feature_list list; /* borrowed, if there is a ticket */
    struct outputs outputs;
    bool reads_through;
};

/* After a feature's gather: enters it in its request's result; and adds the hits, misses and
 * invalid ids of an ordinary gather to its table's counters. */
void lookup_record_result(const struct feature *feature, uint64_t version);
void lookup_count_gather(const struct feature *feature);
/* After the gather, or a failure: tiles the outputs, ends the ticket and hands the request back. */
void lookup_complete(struct lookup *lookup);

#endif
