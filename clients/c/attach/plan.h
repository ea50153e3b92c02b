/* A gather's features, checked and in the kernels' terms, before any table is looked at. Any
 * thread.
 */
#ifndef HOTROW_CLIENT_ATTACH_PLAN_H
#define HOTROW_CLIENT_ATTACH_PLAN_H

#include "clients/c/include/hotrow.h"
#include "common/base/arena.h"
#include "common/base/status.h"
#include "kernels/lookup.h"

struct planned_feature {
    struct gather_feature gather; /* without its table and its output */
    uint32_t rows;                /* that it computes, before any tiling */
    bool from_lengths;
};

/* Fills one for each feature. What it has to convert goes into the arena. */
enum status_code plan_features(const struct hotrow_gather_args *args, struct arena *arena,
                               struct planned_feature **features, struct status *status);

/* As arena_alloc(), and fills the status if there is no memory. */
void *plan_alloc(struct arena *arena, size_t count, size_t size, struct status *status);

#endif
