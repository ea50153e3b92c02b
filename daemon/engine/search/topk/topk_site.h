/* Where a search's kernels run. As a rule that is the lane's device. A search with options that the
 * device's kernels lack runs on the host instead: the CPU's kernels read the host tier, in the same
 * steps. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_SITE_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_SITE_H

#include "daemon/engine/lane.h"
#include "daemon/engine/pace.h"

struct search_site {
    bool on_host;                /* Its kernels cannot reach the device's memory. */
    const struct device *device; /* the lane's */
    struct backend *backend;
    const struct backend_ops *ops;
    struct scratch *scratch;
    struct stream *stream; /* on the host, only while the site is open */
    struct pace pace;
    double slowness; /* a cost at that pace, times this, is one at the lane's */
};

/* Whether a request needs the `search_options` of kernels/topk.h. */
static inline bool topk_has_options(const struct topk_args *args)
{
    return args->where.conditions || args->boost.attribute || args->group.attribute ||
           tensor_given(&args->query_offsets);
}

static inline bool site_is_host(const struct lane *lane, const struct topk_args *args)
{
    return !lane->ops->search_is_complete && topk_has_options(args);
}

struct search_site site_for(const struct lane *lane, const struct topk_args *args);
enum status_code site_open(struct search_site *site, struct status *status);
/* Also after a failure to open it. */
void site_close(struct search_site *site);

#endif
