/* hotrow_gather() for a view on a GPU. Any thread. It fails as view_fail() does. */
#ifndef HOTROW_CLIENT_ATTACH_GPU_GATHER_H
#define HOTROW_CLIENT_ATTACH_GPU_GATHER_H

#include "clients/c/attach/plan.h"

/* For a plan that has taken its first step. */
enum hotrow_code gpu_gather_run(struct hotrow_view *view, struct plan *plan, void *stream);

#endif
