#include "clients/c/client.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "clients/c/arguments.h"
#include "common/base/address.h"
#include "common/base/clock.h"

#define DEFAULT_SPIN_US 1000

_Static_assert((int)HOTROW_BAD_REQUEST == STATUS_BAD_REQUEST &&
                   (int)HOTROW_INTERNAL == STATUS_INTERNAL,
               "the daemon's codes convert by a cast");

const char *hotrow_code_name(enum hotrow_code code)
{
    switch (code) {
    case HOTROW_TIMED_OUT:
        return "timed_out";
    case HOTROW_DISCONNECTED:
        return "disconnected";
    case HOTROW_BAD_REPLY:
        return "bad_reply";
    case HOTROW_NOT_ATTACHABLE:
        return "not_attachable";
    default:
        return (unsigned)code < STATUS_CODE_COUNT ? status_name((enum status_code)code)
                                                  : "other_error";
    }
}

const char *hotrow_version(void)
{
    return HOTROW_VERSION;
}

const char *hotrow_message(const struct hotrow_client *client)
{
    return client ? client->message : "no memory for a client";
}

enum hotrow_code client_fail(struct hotrow_client *client, enum hotrow_code code,
                             const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(client->message, sizeof client->message, format, arguments);
    va_end(arguments);
    return code;
}

enum hotrow_code client_disconnect(struct hotrow_client *client, enum hotrow_code code,
                                   const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(client->loss, sizeof client->loss, format, arguments);
    va_end(arguments);
    if (client->socket >= 0)
        close(client->socket);
    client->socket = -1;
    client->loss_told = false;
    client_buffers_outlive(&client->buffers);
    for (size_t i = 0; i < client->calls.capacity; i++) {
        struct call *call = client->calls.slots[i];
        if (call && call->state != CALL_ANSWERED) {
            call->code = code;
            call->message = client->loss;
            client_settle(client, call);
        }
    }
    return code;
}

/* A Unix socket's connect() blocks only while the backlog is full, and then obeys SO_SNDTIMEO.
 * Returns 0 or an errno. */
static int connect_by(int descriptor, const struct sockaddr_un *address, uint64_t deadline)
{
    for (uint64_t now = clock_ns(); now < deadline; now = clock_ns()) {
        const uint64_t left_us = deadline == CLIENT_NO_DEADLINE ? 0 : (deadline - now) / 1000 + 1;
        const struct timeval left = {(time_t)(left_us / 1000000), (suseconds_t)(left_us % 1000000)};
        if (setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &left, sizeof left) == 0 &&
            connect(descriptor, (const struct sockaddr *)address, sizeof *address) == 0)
            return 0;
        if (errno != EINTR && errno != EAGAIN)
            return errno;
    }
    return ETIMEDOUT;
}

static enum hotrow_code set_address(struct hotrow_client *client, const char *path)
{
    struct sockaddr_un *address = &client->address;
    const size_t length = strlen(path);
    if (length == 0 || length >= sizeof address->sun_path)
        return client_disconnect(client, HOTROW_BAD_REQUEST,
                                 "a socket's path has 1 to %zu bytes, but \"%s\" has %zu",
                                 sizeof address->sun_path - 1, path, length);
    address->sun_family = AF_UNIX;
    memcpy(address->sun_path, path, length + 1);
    return HOTROW_OK;
}

static enum hotrow_code open_socket(struct hotrow_client *client)
{
    const uint64_t deadline = client_own_deadline(client);
    client->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int error =
        client->socket < 0 ? errno : connect_by(client->socket, &client->address, deadline);
    if (error == 0)
        return HOTROW_OK;
    const bool absent = error == ENOENT || error == ECONNREFUSED;
    return client_disconnect(client, error == ETIMEDOUT ? HOTROW_TIMED_OUT : HOTROW_DISCONNECTED,
                             "cannot connect to %s: %s%s", client->address.sun_path,
                             strerror(error), absent ? "; is hotrowd running there?" : "");
}

static enum hotrow_code start(struct hotrow_client *client, const struct hotrow_options *options)
{
    client->timeout_ms = options->timeout_ms;
    if (options->spin_us >= 0)
        client->spin_ns = (uint64_t)(options->spin_us ? options->spin_us : DEFAULT_SPIN_US) * 1000;
    if (!client_is_zero(options->reserved, sizeof options->reserved))
        return client_disconnect(client, HOTROW_BAD_REQUEST, "options" CLIENT_RESERVED_FAULT);
    client->zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    if (!client->zone)
        return client_disconnect(client, HOTROW_OUT_OF_MEMORY, "%s", hotrow_message(NULL));
    const enum hotrow_code code =
        set_address(client, options->socket ? options->socket : address_default());
    return code == HOTROW_OK ? open_socket(client) : code;
}

enum hotrow_code client_tell_loss(struct hotrow_client *client, enum hotrow_code code)
{
    client->loss_told = true;
    return client_fail(client, code, "%s", client->loss);
}

enum hotrow_code client_fail_as(struct hotrow_client *client, const struct call *call)
{
    return call->message == client->loss ? client_tell_loss(client, call->code)
                                         : client_fail(client, call->code, "%s", call->message);
}

/* What is left of a connection, and means nothing on another. */
static void clear_remains(struct hotrow_client *client)
{
    while (client->descriptor_count > 0) {
        const int descriptor = client_take_descriptor(client);
        if (descriptor >= 0)
            close(descriptor);
    }
    call_queue_clear(&client->orphans);
    client->has_temporaries = false;
    free(client->input.data);
    client->input = (struct client_input){0};
}

static bool may_reconnect(const struct hotrow_client *client)
{
    for (struct call *call = TAILQ_FIRST(&client->answered); call; call = TAILQ_NEXT(call, link))
        if (call->message == client->loss)
            return false;
    return client->loss_told && client->address.sun_family == AF_UNIX;
}

enum hotrow_code client_reconnect(struct hotrow_client *client)
{
    if (!may_reconnect(client))
        return client_tell_loss(client, HOTROW_DISCONNECTED);
    clear_remains(client);
    /* Not HOTROW_TIMED_OUT, which would say that the request may still be carried out. */
    return open_socket(client) == HOTROW_OK ? HOTROW_OK
                                            : client_tell_loss(client, HOTROW_DISCONNECTED);
}

enum hotrow_code hotrow_connect(const struct hotrow_options *options, struct hotrow_client **client)
{
    static const struct hotrow_options defaults;
    struct hotrow_client *fresh = calloc(1, sizeof *fresh);
    *client = fresh;
    if (!fresh)
        return HOTROW_OUT_OF_MEMORY;
    fresh->socket = -1;
    TAILQ_INIT(&fresh->answered);
    TAILQ_INIT(&fresh->orphans);
    const enum hotrow_code code = start(fresh, options ? options : &defaults);
    return client_tell_loss(fresh, code);
}

void hotrow_set_timeout(struct hotrow_client *client, uint32_t timeout_ms)
{
    client->timeout_ms = timeout_ms;
}

int hotrow_descriptor(const struct hotrow_client *client)
{
    return client->socket;
}

void hotrow_close(struct hotrow_client *client)
{
    if (!client)
        return;
    client_buffers_clear(&client->buffers);
    if (client->socket >= 0)
        close(client->socket);
    clear_remains(client);
    calls_clear(&client->calls);
    pack_free(&client->output);
    msgpack_zone_free(client->zone);
    free(client);
}
