#include "clients/c/client.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct client_buffer *client_buffers_find(const struct client_buffers *buffers, uint64_t id)
{
    struct client_buffer *buffer = LIST_FIRST(buffers);
    while (buffer && buffer->public.id != id)
        buffer = LIST_NEXT(buffer, link);
    return buffer;
}

static void discard(struct client_buffer *buffer)
{
    if (buffer->public.memory == HOTROW_MEMORY_GPU) {
        driver_unmap(&buffer->mapping);
        close(buffer->public.descriptor);
    } else {
        munmap(buffer->public.data, buffer->public.bytes);
    }
    free(buffer);
}

void client_buffers_clear(struct client_buffers *buffers)
{
    for (struct client_buffer *buffer = LIST_FIRST(buffers), *next; buffer; buffer = next) {
        next = LIST_NEXT(buffer, link);
        discard(buffer);
    }
    LIST_INIT(buffers);
}

void client_buffers_outlive(struct client_buffers *buffers)
{
    for (struct client_buffer *buffer = LIST_FIRST(buffers); buffer;
         buffer = LIST_NEXT(buffer, link))
        buffer->stale = true;
}

/* Takes what an `alloc` was granted. The call keeps a descriptor that is not needed any more. */
static enum hotrow_code adopt(struct hotrow_client *client, struct call *call,
                              enum hotrow_memory memory, struct hotrow_buffer *buffer)
{
    *buffer = (struct hotrow_buffer){call->grant->buffer, call->grant->bytes, memory, -1, NULL};
    if (call->descriptor < 0)
        return client_fail(client, HOTROW_UNAVAILABLE,
                           "the buffer's descriptor did not arrive; are too many files open?");
    if (memory == HOTROW_MEMORY_GPU) {
        buffer->descriptor = call->descriptor;
        call->descriptor = -1;
        return HOTROW_OK;
    }
    buffer->data = mmap(NULL, buffer->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                        call->descriptor, 0);
    if (buffer->data == MAP_FAILED)
        return client_fail(client, HOTROW_OUT_OF_MEMORY, "cannot map %" PRIu64 " bytes: %s",
                           buffer->bytes, strerror(errno));
    return HOTROW_OK;
}

enum hotrow_code hotrow_alloc(struct hotrow_client *client, const struct hotrow_alloc_args *args,
                              const struct hotrow_buffer **buffer)
{
    *buffer = NULL;
    struct hotrow_reply *reply;
    enum hotrow_code code = client_call(client, &client_alloc_method, args, &reply);
    if (code != HOTROW_OK)
        return code;
    struct call *call = (struct call *)reply;
    struct client_buffer *made = calloc(1, sizeof *made);
    code = made ? adopt(client, call, args->memory, &made->public)
                : client_fail(client, HOTROW_OUT_OF_MEMORY, "no memory for a buffer");
    if (!made || code != HOTROW_OK) {
        free(made);
        client_orphan(client, call);
        return code;
    }
    call_free(call);
    made->stale = client->socket < 0;
    LIST_INSERT_HEAD(&client->buffers, made, link);
    *buffer = &made->public;
    return HOTROW_OK;
}

/* It reads nothing through `buffer`, which may be gone. */
static struct client_buffer *find_own(struct hotrow_client *client,
                                      const struct hotrow_buffer *buffer)
{
    struct client_buffer *own = LIST_FIRST(&client->buffers);
    while (own && &own->public != buffer)
        own = LIST_NEXT(own, link);
    if (!own)
        client_fail(client, HOTROW_NOT_FOUND, "the buffer is none of this client's");
    return own;
}

enum hotrow_code hotrow_free(struct hotrow_client *client, const struct hotrow_buffer *buffer)
{
    if (!buffer)
        return HOTROW_OK;
    struct client_buffer *own = find_own(client, buffer);
    if (!own)
        return HOTROW_NOT_FOUND;
    const uint64_t id = buffer->id;
    const bool stale = own->stale;
    LIST_REMOVE(own, link);
    discard(own);
    return stale ? HOTROW_OK : client_call(client, &client_free_method, &id, NULL);
}

static enum hotrow_code map(struct hotrow_client *client, struct client_buffer *own)
{
    struct hotrow_buffer *buffer = &own->public;
    struct status status;
    if (buffer->data)
        return HOTROW_OK;
    if (driver_map(buffer->descriptor, buffer->bytes, &own->mapping, &status) != STATUS_OK)
        return client_fail(client, (enum hotrow_code)status.code,
                           "cannot map buffer %" PRIu64 ": %s", buffer->id, status.message);
    buffer->data = own->mapping.data;
    return HOTROW_OK;
}

enum hotrow_code hotrow_buffer_map(struct hotrow_client *client, const struct hotrow_buffer *buffer)
{
    struct client_buffer *own = find_own(client, buffer);
    return own ? map(client, own) : HOTROW_NOT_FOUND;
}

/* One of `to` and `from` is NULL, and stands for the buffer. */
static enum hotrow_code copy(struct hotrow_client *client, const struct hotrow_buffer *buffer,
                             uint64_t offset, void *to, const void *from, uint64_t bytes)
{
    struct client_buffer *own = find_own(client, buffer);
    if (!own)
        return HOTROW_NOT_FOUND;
    if (offset > buffer->bytes || bytes > buffer->bytes - offset)
        return client_fail(client, HOTROW_OUT_OF_BOUNDS,
                           "cannot copy %" PRIu64 " bytes at offset %" PRIu64 ": buffer %" PRIu64
                           " has %" PRIu64,
                           bytes, offset, buffer->id, buffer->bytes);
    if (!to && !from && bytes > 0)
        return client_fail(client, HOTROW_BAD_REQUEST, "the host memory of a copy is NULL");
    const enum hotrow_code code = map(client, own);
    if (code != HOTROW_OK || bytes == 0)
        return code;
    char *inside = (char *)buffer->data + offset;
    struct status status;
    if (buffer->memory == HOTROW_MEMORY_HOST)
        memmove(to ? to : inside, from ? from : inside, bytes);
    else if (driver_copy(&own->mapping, to ? to : inside, from ? from : inside, bytes, &status))
        return client_fail(client, (enum hotrow_code)status.code, "%s", status.message);
    return HOTROW_OK;
}

enum hotrow_code hotrow_buffer_write(struct hotrow_client *client,
                                     const struct hotrow_buffer *buffer, uint64_t offset,
                                     const void *from, uint64_t bytes)
{
    return copy(client, buffer, offset, NULL, from, bytes);
}

enum hotrow_code hotrow_buffer_read(struct hotrow_client *client,
                                    const struct hotrow_buffer *buffer, uint64_t offset, void *to,
                                    uint64_t bytes)
{
    return copy(client, buffer, offset, to, NULL, bytes);
}
