/* A lookup's outputs: their shapes under `batch`, `tile` and `concat`, and their memory.
 * For the lanes that run lookups. */
#ifndef HOTROW_ENGINE_LOOKUP_OUTPUTS_H
#define HOTROW_ENGINE_LOOKUP_OUTPUTS_H

#include "daemon/engine/lookup/feature.h"

struct outputs {
    void **targets; /* where kernels write each of the request's output tensors */
    uint64_t bytes;
    bool tiled;
};

/* Sets up the request's result, and points each feature at its part of it. */
enum status_code outputs_plan(struct staging *staging, struct feature_list *list,
                              struct outputs *outputs);
/* Queues the tiling of what the gather has written. */
void outputs_replicate(struct staging *staging, const struct feature_list *list);
/* Once the stream has been waited for. */
void outputs_deliver(struct staging *staging, const struct outputs *outputs);

#endif
