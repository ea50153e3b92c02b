#include "daemon/server/connection/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/server/connection/quota.h"
#include "daemon/server/connection/shortage.h"
#include "kernels/fault.h"

enum {
    MOST_RUNNING = 256,
    /* Of calls in the engine and unsent replies together. One call may go past it. */
    MOST_BYTES = 64 << 20,
    /* Of a decoding on the thread pool. Smaller blocks could use up the memory's reserve. */
    ZONE_BYTES = 256 << 10,
    /* A turn. One recv() goes on for as long as the client keeps up, and a huge message would hold
     * up the other connections. */
    MOST_READ_BYTES = 256 << 10,
    LINGER_NS = 1000000000,
};

static void release(struct connection *connection)
{
    if (connection->closed)
        quota_settle(connection);
    if (--connection->references > 0)
        return;
    buffers_abandon(&connection->caller.buffers);
    free(connection);
}

static void on_closed(uv_handle_t *poll)
{
    release(poll->data);
}

/* One that is being decoded is closed after that. */
static void drop_held(struct connection *connection)
{
    if (connection->held && !connection->held->decoding)
        call_close(connection->held);
    connection->held = NULL;
}

void connection_close(struct connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = connection->deaf = true;
    LIST_REMOVE(connection, link);
    connection->loop->connection_count--;
    engine_session_close(connection->server->config.engine, connection->caller.session);
    drop_held(connection);
    input_clear(&connection->input);
    output_clear(&connection->output);
    quota_stop_waiting(connection);
    shortage_dismiss(connection);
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

/* Reading a little past a held call spares a pipelining client two system calls a write. But that
 * call comes first for memory. */
static bool may_read(struct connection *connection)
{
    const size_t growth = input_growth(&connection->input);
    if (connection->ended)
        return false;
    if (connection->held)
        return input_pending(&connection->input) < INPUT_CHUNK_BYTES && !connection->share.waits &&
               !connection->reads_no_further && (growth == 0 || quota_ask(connection, growth));
    return growth == 0 || quota_ask(connection, growth);
}

/* A message that there is no memory for is skipped, and then refused like any other. */
static bool find_room(struct connection *connection, struct iovec *room)
{
    struct input *input = &connection->input;
    if (input_reserve(input, room))
        return true;
    if (connection->held) {
        connection->reads_no_further = true;
        return false;
    }
    if (input_skip(input) && input_reserve(input, room))
        return true;
    close_for_memory(connection);
    return false;
}

static void receive(struct connection *connection)
{
    struct iovec room;
    if (!may_read(connection) || !find_room(connection, &room))
        return;
    const ssize_t received =
        recv(connection->socket, room.iov_base, MIN(room.iov_len, MOST_READ_BYTES), 0);
    wait_timer_note_bytes(&connection->wait_timer, (uint64_t)MAX(received, 0));
    if (received > 0 && !connection->refused)
        input_commit(&connection->input, (size_t)received);
    else if (received == 0 || (received < 0 && errno != EAGAIN && errno != EINTR))
        connection->ended = true;
}

static bool hold(struct connection *connection, struct message *message)
{
    connection->wait_timer.message_ms = 0;
    connection->reads_no_further = false;
    connection->held = call_open(connection->loop, &connection->caller, message);
    if (connection->held)
        connection->held->connection = connection;
    else
        close_for_memory(connection);
    return connection->held != NULL;
}

static void refuse_the_rest(struct connection *connection)
{
    connection->refused = true;
    input_clear(&connection->input);
}

/* Makes the next message the held call. False if there is none yet. */
static bool hold_next(struct connection *connection)
{
    struct input *input = &connection->input;
    struct message message;
    const enum scanner_result scan =
        input_next(input, &connection->server->config.limits, &message);
    if ((scan == SCANNER_MORE && (!connection->ended || message.bytes == 0)) ||
        !hold(connection, &message))
        return false;
    if (scan != SCANNER_DONE) {
        call_refuse_stream(connection->held, scan, &input->scanner);
        refuse_the_rest(connection);
    }
    return true;
}

struct decoding {
    uv_work_t job;
    struct call *call;
    msgpack_zone zone;
};

static void read_call(uv_work_t *job)
{
    struct decoding *decoding = job->data;
    call_read(decoding->call, &decoding->zone);
}

static void on_call_read(uv_work_t *job, int cancelled)
{
    (void)cancelled;
    struct decoding *decoding = job->data;
    struct call *call = decoding->call;
    struct connection *connection = call->connection;
    msgpack_zone_destroy(&decoding->zone);
    free(decoding);
    connection->loop->pool_jobs--;
    connection->loop->worked = true;
    call->decoding = false;
    if (connection->closed) {
        call_close(call);
    } else {
        call_end_decoding(call);
        if (call->fatal)
            refuse_the_rest(connection);
        connection_advance(connection);
    }
    release(connection);
}

/* Hands the held call to the thread pool. False without memory. */
static bool start_decoding(struct connection *connection, struct call *call)
{
    struct decoding *decoding = malloc(sizeof *decoding);
    if (!decoding || !msgpack_zone_init(&decoding->zone, ZONE_BYTES)) {
        free(decoding);
        return false;
    }
    decoding->job.data = decoding;
    decoding->call = call;
    call->decoding = true;
    call->most_bytes = call_decoded_bytes(call);
    connection->references++;
    connection->loop->pool_jobs++;
    uv_queue_work(&connection->loop->events, &decoding->job, read_call, on_call_read);
    return true;
}

/* False while there is no memory for that, and while the thread pool is at it. That must wait for
 * an `alloc` or a `free`, which the call would have to wait for anyway. */
static bool decode(struct connection *connection, struct call *call)
{
    if (call->decoded)
        return true;
    const bool slow = call_is_slow_to_decode(call);
    if (call->decoding || (slow && connection->exclusive) ||
        !quota_ask(connection, call_decoded_bytes(call)) ||
        (slow && start_decoding(connection, call)))
        return false;
    call_decode(call);
    if (call->fatal)
        refuse_the_rest(connection);
    return true;
}

static bool is_write(const struct call *call)
{
    return call->method && call->method->ordering == ORDERING_WRITE;
}

static bool runs_alone(const struct call *call)
{
    return call->method && call->method->ordering != ORDERING_READ;
}

static bool can_start(const struct connection *connection, const struct call *call)
{
    const uint64_t unsent = output_bytes(&connection->output);
    if (call->method && call->method->passes_descriptor && unsent > 0)
        return false;
    if (call->method && call->method->surveys && connection->surveying)
        return false;
    if (connection->running == 0)
        return unsent < MOST_BYTES;
    /* A fatal error is the last reply, since a client may stop reading at it. */
    return !connection->exclusive && !runs_alone(call) && !call->fatal &&
           connection->running < MOST_RUNNING &&
           unsent + connection->input.chunk_bytes + connection->running_bytes + call->most_bytes +
                   call->result_bytes <=
               MOST_BYTES;
}

static bool is_pointless(const struct connection *connection, const struct call *call)
{
    return connection->deaf && !is_write(call) && !call->notification;
}

static bool has_memory(struct connection *connection, const struct call *call)
{
    if (call->request.status.code == STATUS_OK && !is_pointless(connection, call))
        return quota_ask(connection, call->result_bytes + call->fetching_bytes);
    quota_stop_waiting(connection);
    return true;
}

static void reply(struct connection *connection, struct call *call)
{
    call_reply(call, connection->deaf ? NULL : &connection->output);
    call_close(call);
}

static void start(struct connection *connection, struct call *call)
{
    if (is_pointless(connection, call)) {
        call_close(call);
    } else if (call->request.status.code != STATUS_OK || call->method->immediate) {
        call_record(&call->request);
        reply(connection, call);
    } else {
        connection->references++;
        connection->running++;
        connection->loop->running_calls++;
        call->most_bytes += call->result_bytes;
        connection->running_bytes += call->most_bytes;
        connection->fetching_bytes += call->fetching_bytes;
        connection->exclusive = runs_alone(call);
        connection->surveying |= call->method->surveys;
        call->request.session = connection->caller.session;
        if (call->method->surveys)
            call_start_survey(call);
        else if (call->method->start)
            call->method->start(call);
        else
            engine_submit(connection->server->config.engine, &call->request);
    }
}

static void start_calls(struct connection *connection)
{
    while (connection->held || hold_next(connection)) {
        struct call *call = connection->held;
        if (!decode(connection, call))
            return;
        if (fault_message() && call->request.status.code == STATUS_OK)
            call_blame_fault(call);
        if (shortage_holds_back(connection) || !can_start(connection, call) ||
            !has_memory(connection, call))
            return;
        connection->held = NULL;
        start(connection, call);
    }
}

/* True if that has freed memory. */
static bool send_replies(struct connection *connection)
{
    struct output *output = &connection->output;
    const uint64_t unsent = output_bytes(output);
    const uint64_t sent = output->sent_in_all;
    if (unsent > 0)
        shortage_size_socket(connection);
    if (!connection->deaf && output_send(output, connection->socket) == OUTPUT_BROKEN)
        stop_replying(connection);
    wait_timer_note_bytes(&connection->wait_timer, output->sent_in_all - sent);
    shortage_note_sent(connection, output->sent_in_all - sent);
    quota_settle(connection);
    return output_bytes(output) < unsent;
}

static void on_events(uv_poll_t *poll, int error, int events)
{
    struct connection *connection = poll->data;
    connection->loop->worked = true;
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
    connection_advance(connection);
}

static void watch(struct connection *connection)
{
    const int events = (may_read(connection) ? UV_READABLE : 0) |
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
}

bool connection_awaits_last_reads(const struct connection *connection)
{
    return connection->ended && !connection->held && connection->running > 0 &&
           !connection->exclusive;
}

bool connection_awaits_message(const struct connection *connection)
{
    return !connection->held && (connection->events & UV_READABLE) &&
           input_pending(&connection->input) > 0;
}

bool connection_awaits_reading(const struct connection *connection)
{
    return (pool_is_debtor(&connection->share) || connection->held_for_unread) &&
           output_bytes(&connection->output) > 0;
}

bool connection_needs_ticks(const struct connection *connection)
{
    return !connection->closed &&
           (connection->linger_until_ns != 0 || connection->share.waits ||
            connection_awaits_last_reads(connection) || connection_awaits_message(connection) ||
            connection_awaits_reading(connection));
}

void connection_advance(struct connection *connection)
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
    if (connection_needs_ticks(connection))
        loop_watch_timeouts(connection->loop);
    else
        connection->wait_timer = (struct wait_timer){0};
}

void connection_finish_calls(struct request *requests)
{
    call_record(requests);
    /* All replies are packed before any is sent, so that each connection sends once. */
    struct connection *due = NULL;
    while (requests) {
        struct call *call = requests->owner;
        struct connection *connection = call->connection;
        requests = requests->next;
        connection->running--;
        connection->loop->running_calls--;
        connection->running_bytes -= call->most_bytes;
        connection->fetching_bytes -= call->fetching_bytes;
        connection->exclusive = false;
        connection->surveying &= !call->method->surveys;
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
        connection_advance(connection);
        release(connection);
    }
}

void connection_drain(struct connection *connection)
{
    shutdown(connection->socket, SHUT_RD);
}

void connection_drop_replies(struct connection *connection)
{
    stop_replying(connection);
    connection_advance(connection);
}

void connection_give_up(struct connection *connection, enum status_code code, const char *reason)
{
    struct message message;
    connection->wait_timer = (struct wait_timer){0};
    if (output_bytes(&connection->output) > 0) {
        connection_drop_replies(connection);
        return;
    }
    input_next(&connection->input, &connection->server->config.limits, &message);
    if (!hold(connection, &message))
        return;
    call_give_up(connection->held, code, reason);
    refuse_the_rest(connection);
    connection_advance(connection);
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

void connection_refuse_for_memory(int socket)
{
    connection_refuse(socket, STATUS_OUT_OF_MEMORY, "no memory for another connection");
}

static bool turns_away(struct server *server, const struct peer *peer, int socket)
{
    struct status status;
    if (access_check(peer, ACCESS_READ, "connecting", &status) == STATUS_OK)
        return false;
    if (log_allow(&server->client_log))
        log_write(LOG_LEVEL_WARNING, "refusing pid %d: %s", peer->credentials.pid, status.message);
    connection_refuse(socket, status.code, status.message);
    return true;
}

static void discard(struct connection *connection)
{
    shortage_dismiss(connection);
    input_clear(&connection->input);
    free(connection);
}

/* With room for its first messages, so that the account sees at once what it costs. */
static struct connection *allocate(struct server *server)
{
    struct iovec room;
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->server = server;
    if (shortage_admit(connection) && input_reserve(&connection->input, &room))
        return connection;
    discard(connection);
    return NULL;
}

bool connection_open(struct loop *loop, int socket)
{
    struct server *server = loop->server;
    const struct peer peer = access_identify(&server->config.access, socket);
    if (turns_away(server, &peer, socket))
        return false;
    struct connection *connection = allocate(server);
    struct session *session = connection ? engine_session_open(server->config.engine) : NULL;
    if (!session || uv_poll_init(&loop->events, &connection->poll, socket) != 0) {
        if (session)
            engine_session_close(server->config.engine, session);
        if (connection)
            discard(connection);
        connection_refuse_for_memory(socket);
        return false;
    }
    connection->loop = loop;
    connection->caller = (struct caller){.peer = peer, .session = session, .buffers.loop = loop};
    connection->references = 1;
    connection->socket = socket;
    connection->poll.data = connection;
    LIST_INSERT_HEAD(&loop->connections, connection, link);
    watch(connection);
    return true;
}
