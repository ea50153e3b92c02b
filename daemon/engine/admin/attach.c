/* attach. It has a lane of its own, since it may copy whole tables, and waits for its client. */
#include <inttypes.h>
#include <string.h>

#include "daemon/engine/lane_kinds.h"

static enum status_code check(const struct lane *lane, const struct attach_args *args,
                              struct status *status)
{
    if (args->layout != ATTACHED_LAYOUT)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "the client knows layout %" PRIu64 " of attached tables, but the daemon "
                           "has layout %d: use the libhotrow of its release",
                           args->layout, ATTACHED_LAYOUT);
    if (args->tables.count == 0)
        return status_fail(status, STATUS_BAD_REQUEST, "tables must have at least one name");
    if (args->tables.count > lane->limits->tables)
        return status_fail(status, STATUS_TOO_LARGE,
                           "tables has %zu names, but the limit is %" PRIu64, args->tables.count,
                           lane->limits->tables);
    return STATUS_OK;
}

/* A process numbers only the GPUs that it sees, so it names its own by the UUID. Of a GPU that is
 * named twice it gets the last entry, so that one card can test a device other than the first. */
static enum status_code find_device(struct store *store, const char *gpu, struct device **found,
                                    struct status *status)
{
    for (uint32_t number = store->device_count; number-- > 0;) {
        struct device *each = &store->devices[number];
        if (each->backend->ops->region_share &&
            strcmp(gpu_name_of(each->backend->uuid).text, gpu) == 0) {
            *found = each;
            return STATUS_OK;
        }
    }
    return status_fail(status, STATUS_BAD_REQUEST, "the daemon does not serve this GPU (see %s)",
                       store->backend->ops->region_share ? "--devices" : "--backend");
}

void attach_serve(struct lane *lane, struct request *request)
{
    const struct attach_args *args = &request->args.attach;
    struct attaching attaching = {args->tables.names, args->tables.count, request_owner(request),
                                  args->again, NULL};
    struct attachment *attachment = NULL;
    int client_end = -1;
    enum status_code code = check(lane, args, &request->status);
    if (code == STATUS_OK && args->gpu)
        code = find_device(lane->store, args->gpu, &attaching.device, &request->status);
    if (code == STATUS_OK)
        code =
            attachments_open(lane->store, &attaching, &attachment, &client_end, &request->status);
    if (code == STATUS_OK)
        request->descriptor = (struct optional){true, (uint64_t)client_end};
    request_finish(request, code);
    if (code == STATUS_OK)
        attachments_start(lane->store, attachment);
    if (attaching.device)
        lane_rouse(context_lane(lane->context, LANE_VIEWS, attaching.device->number));
}

uint64_t attach_tend(struct lane *lane)
{
    return lane->stopping ? 0 : attachments_retry(lane->store);
}
