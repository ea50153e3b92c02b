#include "daemon/server/rpc/slow.h"

#include "daemon/server/rpc/call.h"

/* The first that it names, or NULL. A request that failed may be only half decoded. */
static const char *table_of(const struct request *request)
{
    if (request->status.code != STATUS_OK)
        return NULL;
    switch (request->kind) {
    case REQUEST_LOOKUP:
    case REQUEST_PREFETCH:
        return request->args.lookup.feature_count ? request->args.lookup.features->table.name
                                                  : NULL;
    case REQUEST_UPDATE:
    case REQUEST_DELETE:
        return request->args.write.table.name;
    case REQUEST_TOPK:
        return request->args.topk.table.name;
    default:
        return NULL;
    }
}

static void log_call(const struct call *call, uint64_t now_ns)
{
    const char *table = table_of(&call->request);
    const struct ucred *client = &call->caller->peer.credentials;
    log_write(LOG_LEVEL_WARNING,
              "slow request: %s%s%s took %.1f ms: %s, %zu bytes from pid %d, uid %u",
              call->method->name, table ? " on " : "", table ? table : "",
              (double)(now_ns - call->start_ns) / 1e6, status_name(call->request.status.code),
              call->message.bytes, client->pid, client->uid);
}

void slow_log(const struct request *requests, uint64_t now_ns)
{
    struct server *server = ((const struct call *)requests->owner)->server;
    const uint64_t slow_ms = server->config.slow_request_ms;
    for (const struct request *request = requests; slow_ms && request; request = request->next) {
        const struct call *call = request->owner;
        /* Loads and their like are slow by nature. */
        if ((now_ns - call->start_ns) / 1000000 >= slow_ms && call->method &&
            call->method->needs != ACCESS_ADMIN && log_allow(&server->slow_log))
            log_call(call, now_ns);
    }
}
