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

/* After the gather, or a failure: tiles the outputs, ends the ticket and hands the request back. */
void lookup_complete(struct lookup *lookup);

#endif
