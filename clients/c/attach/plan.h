/* A gather's features, checked and in the kernels' terms. Any thread. */
#ifndef HOTROW_CLIENT_ATTACH_PLAN_H
#define HOTROW_CLIENT_ATTACH_PLAN_H

#include "clients/c/attach/view.h"

struct inputs {
    struct tensor ids;
    struct tensor offsets;
    struct tensor lengths;
    struct tensor weights;
};

struct planned_feature {
    struct inputs inputs; /* unless the batch is jagged */
    uint32_t part;        /* if it is */
    uint32_t rows;        /* that it computes, before any tiling */
    size_t position;      /* of its table in the view */
    struct gather_feature gather;
};

struct plan {
    const struct hotrow_gather_args *args;
    struct arena arena;
    struct planned_feature *features;
    struct inputs jagged;
    uint32_t parts; /* 0 unless it is jagged */
};

/* These are its steps. The first reads no tensor's data and no table, and needs only `args`. */
enum status_code plan_features(struct plan *plan, struct status *status);
/* For inputs in host memory: gives each feature its ids, offsets and weights. */
enum status_code plan_read_inputs(struct plan *plan, struct status *status);
/* Gives each feature its table and its output. It fails as view_fail() does. */
enum hotrow_code plan_tables(struct plan *plan, const struct hotrow_view *view,
                             const struct layout *layout);

/* As arena_alloc(), and fills the status if there is no memory. */
void *plan_alloc(struct plan *plan, size_t count, size_t size, struct status *status);

#endif
