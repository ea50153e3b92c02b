/* Bytes in and out. The socket is never used in a blocking way: all sleeping is in ppoll(). */
#include "clients/c/client.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/spin.h"

#define LEAST_READ_BYTES ((size_t)128 << 10)
#define KEPT_INPUT_BYTES ((size_t)64 << 20)
#define MAX_REPLY_BYTES (UINT64_C(1) << 40) /* The daemon's own limit is the one that binds. */
#define MAX_PIECES 64
#define NS_PER_SECOND 1000000000U

uint64_t client_deadline(int64_t timeout_ms)
{
    return timeout_ms < 0 ? CLIENT_NO_DEADLINE : clock_ns() + (uint64_t)timeout_ms * 1000000;
}

uint64_t client_own_deadline(const struct hotrow_client *client)
{
    return client->timeout_ms ? client_deadline(client->timeout_ms) : CLIENT_NO_DEADLINE;
}

static void lose(struct hotrow_client *client, int error)
{
    if (error == 0 || error == EPIPE || error == ECONNRESET)
        client_disconnect(client, HOTROW_DISCONNECTED, "the daemon closed the connection");
    else
        client_disconnect(client, HOTROW_DISCONNECTED, "the connection failed: %s",
                          strerror(error));
}

/* False if the deadline has passed already. It may wake early. */
static bool sleep_until(struct hotrow_client *client, short events, uint64_t deadline)
{
    const uint64_t now = clock_ns();
    if (now >= deadline)
        return false;
    const struct timespec left = {(time_t)((deadline - now) / NS_PER_SECOND),
                                  (long)((deadline - now) % NS_PER_SECOND)};
    struct pollfd watched = {.fd = client->socket, .events = events};
    if (ppoll(&watched, 1, deadline == CLIENT_NO_DEADLINE ? NULL : &left, NULL) < 0 &&
        errno != EINTR)
        lose(client, errno);
    return true;
}

/* Grows with the bytes that have come, never with a length that the peer has only declared. */
static bool make_room(struct client_input *input)
{
    if (input->capacity - input->size >= LEAST_READ_BYTES)
        return true;
    const size_t capacity = input->size * 2 + 2 * LEAST_READ_BYTES;
    char *data = realloc(input->data, capacity);
    if (!data)
        return false;
    input->data = data;
    input->capacity = capacity;
    return true;
}

static void accept_whole_messages(struct hotrow_client *client)
{
    struct client_input *input = &client->input;
    size_t start = 0;
    while (client->socket >= 0 && start < input->size) {
        const enum scanner_result result =
            scanner_resume(&input->scanner, input->data + start, input->size - start,
                           MAX_REPLY_BYTES, SCANNER_MAX_NESTING);
        if (result == SCANNER_MORE)
            break;
        if (result != SCANNER_DONE) {
            client_disconnect(client, HOTROW_BAD_REPLY, "the peer sent bytes that are no reply");
            return;
        }
        client_accept(client, input->data + start, input->scanner.bytes);
        start += input->scanner.bytes;
        input->scanner = (struct scanner){0};
    }
    input->size -= start;
    if (start > 0)
        memmove(input->data, input->data + start, input->size);
    if (input->size == 0 && input->capacity > KEPT_INPUT_BYTES) {
        free(input->data);
        *input = (struct client_input){0};
    }
}

int client_take_descriptor(struct hotrow_client *client)
{
    if (client->descriptor_count == 0)
        return -1;
    const int oldest = client->descriptors[0];
    memmove(client->descriptors, client->descriptors + 1, --client->descriptor_count * sizeof(int));
    return oldest;
}

static void keep_descriptor(struct hotrow_client *client, int descriptor)
{
    if (client->descriptor_count < CLIENT_DESCRIPTORS)
        client->descriptors[client->descriptor_count++] = descriptor;
    else if (descriptor >= 0)
        close(descriptor);
}

static ssize_t receive_some(struct hotrow_client *client)
{
    struct client_input *input = &client->input;
    struct iovec room = {input->data + input->size, input->capacity - input->size};
    _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int))];
    struct msghdr header = {.msg_iov = &room,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    const ssize_t got = recvmsg(client->socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&header) : NULL;
    int descriptor = -1;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == sizeof control)
        memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
    if (descriptor >= 0 || (got > 0 && header.msg_flags & MSG_CTRUNC))
        keep_descriptor(client, descriptor);
    return got;
}

/* True if bytes came, or the connection was lost. */
static bool try_receive(struct hotrow_client *client)
{
    struct client_input *input = &client->input;
    if (!make_room(input)) {
        client_disconnect(client, HOTROW_DISCONNECTED, "no memory for a reply of over %zu bytes",
                          input->size);
        return true;
    }
    const ssize_t got = receive_some(client);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (got <= 0) {
        lose(client, got < 0 ? errno : 0);
        return true;
    }
    input->size += (size_t)got;
    accept_whole_messages(client);
    return true;
}

bool client_receive(struct hotrow_client *client, uint64_t deadline)
{
    for (struct spin spin = {0}; client->socket >= 0 && !try_receive(client);)
        if (clock_ns() >= deadline ||
            (!spin_yield(&spin, client->spin_ns) && !sleep_until(client, POLLIN, deadline)))
            return false;
    return true;
}

/* A daemon that takes no more bytes still answers the requests that it has, or says why it will
 * not, and then hangs up. Leaving sooner would fail writes that are about to be applied. */
static bool await_hang_up(struct hotrow_client *client, uint64_t deadline)
{
    shutdown(client->socket, SHUT_WR);
    while (client->socket >= 0)
        if (!client_receive(client, deadline))
            return false;
    return true;
}

bool client_transmit(struct hotrow_client *client, uint64_t deadline)
{
    uint64_t sent = 0;
    while (client->socket >= 0 && sent < client->output.bytes) {
        struct iovec pieces[MAX_PIECES];
        const struct msghdr header = {.msg_iov = pieces,
                                      .msg_iovlen =
                                          pack_pieces(&client->output, sent, pieces, MAX_PIECES)};
        const ssize_t written = sendmsg(client->socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (written >= 0) {
            sent += (uint64_t)written;
            continue;
        }
        if (errno != EAGAIN && errno != EINTR)
            return await_hang_up(client, deadline);
        /* The daemon stops reading from a client that does not read, so read. */
        try_receive(client);
        if (client->socket < 0 || sleep_until(client, POLLIN | POLLOUT, deadline))
            continue;
        if (sent > 0)
            client_disconnect(client, HOTROW_DISCONNECTED,
                              "the connection was closed when a request timed out half sent");
        return false;
    }
    return true;
}
