#include "daemon/server/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/clock.h"

enum {
    MOST_RUNNING = 256,
    /* Of calls in the engine and unsent replies together. One call may go past it. */
    MOST_BYTES = 64 << 20,
    SEND_BUFFER_BYTES = 1 << 20,
    LINGER_NS = 1000000000,
};

static void advance(struct connection *connection);

static void release(struct connection *connection)
{
    if (--connection->references > 0)
        return;
    buffers_abandon(&connection->buffers);
    free(connection);
}

static void on_closed(uv_handle_t *poll)
{
    release(poll->data);
}

static void drop_held(struct connection *connection)
{
    if (connection->held)
        call_close(connection->held);
    connection->held = NULL;
}

void connection_close(struct connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = connection->deaf = true;
    LIST_REMOVE(connection, link);
    connection->server->connection_count--;
    engine_session_close(connection->server->config.engine, connection->session);
    drop_held(connection);
    input_clear(&connection->input);
    output_clear(&connection->output);
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    close(connection->socket);
}

static void close_for_memory(struct connection *connection)
{
    if (log_allow(&connection->server->client_log))
        log_write(LOG_LEVEL_ERROR, "closing a connection: out of memory");
    connection_close(connection);
}

/* What the client has sent is still carried out: it may have left right after a notification. */
static void stop_replying(struct connection *connection)
{
    connection->deaf = true;
    output_clear(&connection->output);
    shutdown(connection->socket, SHUT_RDWR);
}

static void receive(struct connection *connection)
{
    struct iovec room;
    if (!input_reserve(&connection->input, &room)) {
        close_for_memory(connection);
        return;
    }
    const ssize_t received = recv(connection->socket, room.iov_base, room.iov_len, 0);
    if (received > 0 && !connection->refused)
        input_commit(&connection->input, (size_t)received);
    else if (received == 0 || (received < 0 && errno != EAGAIN && errno != EINTR))
        connection->ended = true;
}

/* Makes the next message the held call. False if there is none yet. */
static bool hold_next(struct connection *connection)
{
    struct input *input = &connection->input;
    struct message message;
    const enum scanner_result scan =
        input_next(input, &connection->server->config.limits, &message);
    if (scan == SCANNER_MORE && (!connection->ended || message.bytes == 0))
        return false;
    struct call *call = call_open(connection->server, connection, &message);
    if (!call) {
        close_for_memory(connection);
        return false;
    }
    if (scan == SCANNER_DONE)
        call_decode(call);
    else
        call_refuse_stream(call, scan, &input->scanner);
    if (call->fatal) {
        connection->refused = true;
        input_clear(input);
    }
    connection->held = call;
    return true;
}

static bool is_write(const struct call *call)
{
    return call->method && call->method->role == ROLE_WRITE;
}

static bool runs_alone(const struct call *call)
{
    return call->method && call->method->role != ROLE_READ;
}

static bool can_start(const struct connection *connection, const struct call *call)
{
    const uint64_t unsent = output_bytes(&connection->output);
    if (call->method && call->method->passes_descriptor && unsent > 0)
        return false;
    if (connection->running == 0)
        return unsent < MOST_BYTES;
    /* A fatal error is the last reply, since a client may stop reading at it. */
    return !connection->exclusive && !runs_alone(call) && !call->fatal &&
           connection->running < MOST_RUNNING &&
           unsent + connection->running_bytes + call->most_bytes <= MOST_BYTES;
}

static void reply(struct connection *connection, struct call *call)
{
    call_reply(call, connection->deaf ? NULL : &connection->output);
    call_close(call);
}

static void start(struct connection *connection, struct call *call)
{
    if (connection->deaf && !is_write(call) && !call->notification) {
        call_close(call);
    } else if (call->request.status.code != STATUS_OK) {
        reply(connection, call);
    } else if (call->method->run) {
        call->method->run(call);
        reply(connection, call);
    } else {
        connection->references++;
        connection->running++;
        connection->server->submitted++;
        connection->running_bytes += call->most_bytes;
        connection->exclusive = runs_alone(call);
        call->request.session = connection->session;
        if (call->method->start)
            call->method->start(call);
        else
            engine_submit(connection->server->config.engine, &call->request);
    }
}

static void start_calls(struct connection *connection)
{
    while ((connection->held || hold_next(connection)) && can_start(connection, connection->held)) {
        struct call *call = connection->held;
        connection->held = NULL;
        start(connection, call);
    }
}

/* True if that has freed memory. */
static bool send_replies(struct connection *connection)
{
    const uint64_t unsent = output_bytes(&connection->output);
    if (!connection->deaf && output_send(&connection->output, connection->socket) == OUTPUT_BROKEN)
        stop_replying(connection);
    return output_bytes(&connection->output) < unsent;
}

static void on_events(uv_poll_t *poll, int error, int events)
{
    struct connection *connection = poll->data;
    connection->server->worked = true;
    if (error < 0) {
        /* The client left with replies unread, and libuv has stopped the poll. Reading the error
         * clears it, so that the rest of the input can be polled for. */
        socklen_t size = sizeof error;
        getsockopt(connection->socket, SOL_SOCKET, SO_ERROR, &error, &size);
        connection->events = 0;
        stop_replying(connection);
    }
    if (events & UV_READABLE)
        receive(connection);
    advance(connection);
}

static void watch(struct connection *connection)
{
    /* Reading a little past a held call spares a pipelining client two system calls a write. */
    const bool full = connection->held && input_pending(&connection->input) >= INPUT_CHUNK_BYTES;
    const int events = (connection->ended || full ? 0 : UV_READABLE) |
                       (output_bytes(&connection->output) > 0 ? UV_WRITABLE : 0);
    if (events == connection->events)
        return;
    connection->events = events;
    if (uv_poll_start(&connection->poll, events, on_events) != 0)
        connection_close(connection);
}

/* A client that is still sending would fail on a closed socket before it read the error. */
static void linger(struct connection *connection)
{
    shutdown(connection->socket, SHUT_WR);
    connection->linger_until_ns = clock_ns() + LINGER_NS;
    server_start_sweeping(connection->server);
}

/* Does all that can be done now, and then waits for what it needs next. */
static void advance(struct connection *connection)
{
    if (connection->closed)
        return;
    do {
        start_calls(connection);
    } while (send_replies(connection) && connection->held);
    if (connection->closed)
        return;
    const bool answered =
        !connection->held && connection->running == 0 && output_bytes(&connection->output) == 0;
    if (answered && connection->ended) {
        connection_close(connection);
        return;
    }
    if (answered && connection->refused && connection->linger_until_ns == 0)
        linger(connection);
    watch(connection);
}

void connection_finish_calls(struct request *requests)
{
    /* All replies are packed before any is sent, so that each connection sends once. */
    struct connection *due = NULL;
    while (requests) {
        struct call *call = requests->owner;
        struct connection *connection = call->connection;
        requests = requests->next;
        connection->running--;
        connection->server->submitted--;
        connection->running_bytes -= call->most_bytes;
        connection->exclusive = false;
        reply(connection, call);
        if (connection->due) {
            connection->references--; /* The list has one already. */
        } else {
            connection->due = true;
            connection->next_due = due;
            due = connection;
        }
    }
    while (due) {
        struct connection *connection = due;
        due = connection->next_due;
        connection->due = false;
        advance(connection);
        release(connection);
    }
}

void connection_drain(struct connection *connection)
{
    shutdown(connection->socket, SHUT_RD);
}

bool connection_sweep(struct connection *connection, uint64_t now_ns)
{
    if (connection->linger_until_ns != 0 && now_ns >= connection->linger_until_ns)
        connection_close(connection);
    return connection->linger_until_ns > now_ns;
}

void connection_refuse(int socket, enum status_code code, const char *message)
{
    struct status status;
    struct output output = {0};
    status_set(&status, code, "%s", message);
    call_pack_error(output_pack(&output), 0, &status);
    output_send(&output, socket);
    output_clear(&output);
    close(socket);
}

void connection_open(struct server *server, int socket)
{
    struct connection *connection = calloc(1, sizeof *connection);
    struct session *session = connection ? engine_session_open(server->config.engine) : NULL;
    if (!session || uv_poll_init(&server->loop, &connection->poll, socket) != 0) {
        if (session)
            engine_session_close(server->config.engine, session);
        free(connection);
        connection_refuse(socket, STATUS_OUT_OF_MEMORY, "no memory for another connection");
        return;
    }
    /* Fewer rounds for a large reply, where the system allows that much. */
    const int send_buffer = SEND_BUFFER_BYTES;
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &send_buffer, sizeof send_buffer);
    connection->server = server;
    connection->session = session;
    connection->references = 1;
    connection->buffers.server = server;
    connection->socket = socket;
    connection->poll.data = connection;
    LIST_INSERT_HEAD(&server->connections, connection, link);
    server->connection_count++;
    watch(connection);
}
