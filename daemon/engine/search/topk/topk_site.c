#include "daemon/engine/search/topk/topk_site.h"

struct search_site site_for(const struct lane *lane, const struct topk_args *args)
{
    const bool on_host = site_is_host(lane, args);
    const struct lane *model = on_host ? context_lane(lane->context, LANE_HOST, 0) : lane;
    const struct pace pace = pace_of(model->scratch->backend);
    return (struct search_site){
        .on_host = on_host,
        .device = lane->device,
        .backend = model->scratch->backend,
        .ops = model->ops,
        .scratch = model->scratch,
        .stream = on_host ? NULL : lane->stream,
        .pace = pace,
        .slowness = pace_of(lane->device->backend).longest_step / pace.longest_step,
    };
}

enum status_code site_open(struct search_site *site, struct status *status)
{
    if (site->stream)
        return STATUS_OK;
    return site->ops->stream_open(site->backend, false, &site->stream, status);
}

void site_close(struct search_site *site)
{
    if (site->on_host && site->stream)
        site->ops->stream_close(site->stream);
}
