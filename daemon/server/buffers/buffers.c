#include "daemon/server/buffers/buffers.h"

#include <inttypes.h>
#include <stdlib.h>

enum status_code buffers_find(const struct buffers *buffers, uint64_t id, struct buffer **buffer,
                              struct status *status)
{
    for (*buffer = LIST_FIRST(&buffers->list); *buffer; *buffer = LIST_NEXT(*buffer, link))
        if ((*buffer)->id == id)
            return STATUS_OK;
    return status_fail(status, STATUS_NOT_FOUND,
                       " is %" PRIu64 ", but this connection has no such buffer", id);
}

struct optional buffers_device(const struct buffers *buffers)
{
    const struct buffer *buffer = LIST_FIRST(&buffers->list);
    while (buffer && buffer->memory.kind != MEMORY_DEVICE)
        buffer = LIST_NEXT(buffer, link);
    return (struct optional){buffer != NULL, buffer ? buffer->memory.device : 0};
}

int buffer_take_descriptor(struct buffer *buffer)
{
    const int descriptor = buffer->memory.descriptor;
    buffer->memory.descriptor = -1;
    return descriptor;
}

/* With the statistics' mutex. `sign` is 1 or -1. */
static void account(struct statistics *statistics, const struct buffer *buffer, int sign)
{
    struct buffer_totals *totals = &statistics->buffers;
    const uint64_t bytes = (uint64_t)sign * buffer->memory.bytes;
    if (buffer->memory.kind == MEMORY_DEVICE) {
        totals->gpu_bytes += bytes;
        totals->device_bytes[buffer->memory.device] += bytes;
    } else if (buffer->watch < 0) { /* Or it has become an orphan. */
        totals->host_bytes += bytes;
    }
    totals->count += (uint64_t)sign;
    if (buffer->owner) {
        buffer->owner->bytes += bytes;
        buffer->owner->count += (uint64_t)sign;
    }
}

static void start_job(struct loop *loop, struct buffer *buffer, struct request *request,
                      uv_work_cb work, uv_after_work_cb after)
{
    buffer->request = request;
    buffer->memory.engine = loop->engine;
    buffer->job.data = buffer;
    loop->pool_jobs++;
    uv_queue_work(&loop->events, &buffer->job, work, after);
}

static void end_job(struct buffer *buffer, bool lives)
{
    struct loop *loop = buffer->job.loop->data;
    struct statistics *statistics = &loop->server->statistics;
    struct request *request = buffer->request;
    loop->pool_jobs--;
    if (lives) {
        LIST_INSERT_HEAD(&buffer->owner->list, buffer, link);
    } else {
        pthread_mutex_lock(&statistics->mutex);
        account(statistics, buffer, -1);
        pthread_mutex_unlock(&statistics->mutex);
        free(buffer);
    }
    if (request)
        request->done(request);
}

static void open_memory(uv_work_t *job)
{
    struct buffer *buffer = job->data;
    struct status *status = &buffer->request->status;
    status->code = shared_memory_open(&buffer->memory, status);
}

static void on_opened(uv_work_t *job, int cancelled)
{
    (void)cancelled;
    struct buffer *buffer = job->data;
    const struct loop *loop = job->loop->data;
    const bool opened = buffer->request->status.code == STATUS_OK;
    if (opened && buffer->memory.kind == MEMORY_PINNED)
        buffer->watch = orphans_watch(&loop->server->statistics.orphans, buffer->memory.descriptor);
    end_job(buffer, opened);
}

static void close_memory(uv_work_t *job)
{
    struct buffer *buffer = job->data;
    shared_memory_close(&buffer->memory);
}

static void on_closed(uv_work_t *job, int cancelled)
{
    (void)cancelled;
    end_job(job->data, false);
}

static void start_closing(struct loop *loop, struct buffer *buffer, struct request *request)
{
    struct statistics *statistics = &loop->server->statistics;
    LIST_REMOVE(buffer, link);
    if (buffer->watch >= 0) {
        pthread_mutex_lock(&statistics->mutex);
        statistics->buffers.host_bytes -= buffer->memory.bytes;
        orphans_add(&statistics->orphans, buffer->watch, buffer->memory.bytes);
        pthread_mutex_unlock(&statistics->mutex);
    }
    start_job(loop, buffer, request, close_memory, on_closed);
}

/* Rounds `*bytes` up to what the buffer would hold. */
static enum status_code check_size(const struct server *server, enum memory_kind kind,
                                   uint64_t *bytes, struct status *status)
{
    const uint64_t quota = server->config.limits.buffer_bytes;
    const uint64_t unit = shared_memory_unit(kind);
    if (*bytes == 0)
        return status_fail(status, STATUS_BAD_REQUEST, "bytes is 0, but must be at least 1");
    if (kind == MEMORY_DEVICE && !server->config.backend->ops->shared_open)
        return status_fail(status, STATUS_UNAVAILABLE, "memory is gpu, but the backend is %s",
                           server->config.backend->name);
    if (*bytes > quota / unit * unit)
        return status_fail(status, STATUS_TOO_LARGE,
                           "bytes is %" PRIu64 ", but a connection's buffers may hold %" PRIu64
                           ", in pages of %" PRIu64 " (see --max-buffer-bytes)",
                           *bytes, quota, unit);
    *bytes = round_up(*bytes, unit);
    return STATUS_OK;
}

static enum status_code check_room(const struct buffers *buffers, enum memory_kind kind,
                                   uint64_t bytes, struct status *status)
{
    struct server *server = buffers->loop->server;
    const struct server_config *config = &server->config;
    const uint64_t host_room =
        config->host_buffer_memory - statistics_host_buffer_bytes(&server->statistics);
    if (buffers->count >= config->limits.buffers)
        return status_fail(status, STATUS_BUSY,
                           "this connection has its limit of %" PRIu64 " buffers",
                           config->limits.buffers);
    if (bytes > config->limits.buffer_bytes - buffers->bytes)
        return status_fail(status, STATUS_BUSY,
                           "the buffer needs %" PRIu64 " bytes, but this connection has %" PRIu64
                           " of its %" PRIu64 " in use (see --max-buffer-bytes)",
                           bytes, buffers->bytes, config->limits.buffer_bytes);
    if (kind == MEMORY_PINNED && bytes > host_room)
        return status_fail(
            status, STATUS_OUT_OF_MEMORY,
            "the buffer needs %" PRIu64 " bytes, but only %" PRIu64 " of the %" PRIu64
            " for host buffers are left (see --host-buffer-memory); freed ones that clients still "
            "map hold %" PRIu64,
            bytes, host_room, config->host_buffer_memory, server->statistics.orphans.bytes);
    return STATUS_OK;
}

/* With the statistics' mutex. */
static enum status_code add(struct buffers *buffers, enum memory_kind kind, uint64_t bytes,
                            uint64_t device, struct buffer **added, struct status *status)
{
    struct server *server = buffers->loop->server;
    struct backend *backend = engine_backend(server->config.engine, device, status);
    if (!backend)
        return status->code;
    TRY(check_size(server, kind, &bytes, status));
    TRY(check_room(buffers, kind, bytes, status));
    *added = malloc(sizeof **added);
    if (!*added)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for another buffer");
    **added = (struct buffer){
        .id = ++server->statistics.buffers.last_id,
        .memory = {.backend = backend, .device = (uint32_t)device, .kind = kind, .bytes = bytes},
        .watch = -1,
        .owner = buffers,
    };
    account(&server->statistics, *added, 1);
    return STATUS_OK;
}

void buffers_alloc(struct buffers *buffers, enum memory_kind kind, uint64_t bytes,
                   struct request *request, struct buffer **made)
{
    struct statistics *statistics = &buffers->loop->server->statistics;
    pthread_mutex_lock(&statistics->mutex);
    const enum status_code code =
        add(buffers, kind, bytes, request->device.value, made, &request->status);
    pthread_mutex_unlock(&statistics->mutex);
    if (code == STATUS_OK)
        start_job(buffers->loop, *made, request, open_memory, on_opened);
    else
        request->done(request);
}

void buffers_free(struct buffers *buffers, uint64_t id, struct request *request)
{
    struct buffer *buffer;
    if (buffers_find(buffers, id, &buffer, &request->status) != STATUS_OK) {
        status_prefix(&request->status, "buffer");
        request->done(request);
        return;
    }
    start_closing(buffers->loop, buffer, request);
}

void buffers_abandon(struct buffers *buffers)
{
    for (struct buffer *buffer; (buffer = LIST_FIRST(&buffers->list));) {
        buffer->owner = NULL;
        start_closing(buffers->loop, buffer, NULL);
    }
}
