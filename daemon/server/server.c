/* The main thread: accepts clients, deals them out to the loops, and stops those at a signal. */
#include "daemon/server/server.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"
#include "daemon/server/connection/connection.h"
#include "daemon/server/loop.h"
#include "daemon/server/systemd.h"
#include "kernels/fault.h"

enum {
    RETRY_MS = 100,
    ACCEPTS_A_TURN = 64,
    CONNECTIONS_TO_FILL = 4,
    CORES_A_LOOP = 4,
    MOST_DEFAULT_LOOPS = 4, /* More would only wait for the engine. */
};

#define STOP_GRACE_NS UINT64_C(10000000000)
#define FAULT_GRACE_NS UINT64_C(2000000000)

struct stall server_longest_stall(struct server *server)
{
    struct stall longest = engine_longest_stall(server->config.engine);
    for (unsigned i = 0; i < server->loop_count; i++) {
        const uint64_t since_ns = loop_ping(&server->loops[i]);
        if (since_ns < longest.since_ns)
            longest = (struct stall){"I/O", since_ns};
    }
    return longest;
}

void server_note_load(struct server *server, const struct request *load)
{
    pthread_mutex_lock(&server->statistics.mutex);
    traffic_count(&server->statistics.traffic, load, 0);
    server_note_dim(server, load->result.write.dim, load->args.load.options.host_rows.given);
    pthread_mutex_unlock(&server->statistics.mutex);
}

/* A few clients share a loop, which then sleeps less and leaves the other cores alone. */
static struct loop *choose_loop(struct server *server)
{
    struct loop *least = server->loops;
    for (struct loop *loop = least; loop < server->loops + server->loop_count; loop++) {
        if (loop->connection_count < CONNECTIONS_TO_FILL)
            return loop;
        if (loop->connection_count < least->connection_count)
            least = loop;
    }
    return least;
}

static void admit(struct server *server, int socket)
{
    const uint64_t limit = server->config.limits.connections;
    if (server_connection_count(server) < limit) {
        loop_adopt(choose_loop(server), socket);
        return;
    }
    char message[96];
    snprintf(message, sizeof message, "the daemon has its limit of %" PRIu64 " connections", limit);
    if (log_allow(&server->client_log))
        log_write(LOG_LEVEL_WARNING, "refusing a client: %s", message);
    connection_refuse(socket, STATUS_BUSY, message);
}

static void refuse_for_descriptors(int socket)
{
    connection_refuse(socket, STATUS_BUSY, "the daemon is out of file descriptors");
}

static void on_acceptable(uv_poll_t *poll, int error, int events);

static void on_retry(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    if (server->stopping || uv_poll_start(&server->accepting, UV_READABLE, on_acceptable) == 0)
        uv_timer_stop(timer);
}

static void pause_accepting(struct server *server)
{
    uv_poll_stop(&server->accepting);
    uv_timer_start(&server->retry, on_retry, RETRY_MS, RETRY_MS);
}

/* False once no more clients can be accepted for now. */
static bool accept_client(struct server *server)
{
    struct listener *listener = server->config.listener;
    const int socket = listener_accept(listener);
    if (socket >= 0) {
        admit(server, socket);
        return true;
    }
    const int error = errno;
    int kept = -1;
    const bool shed = (error == EMFILE || error == ENFILE) &&
                      listener_shed(listener, refuse_for_descriptors, &kept) == 0;
    if (kept >= 0) {
        admit(server, kept);
        return true;
    }
    if (!shed && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED))
        return false;
    if (log_allow(&server->client_log))
        log_write(LOG_LEVEL_WARNING, "cannot accept a client: %s", strerror(error));
    /* The socket stays readable, so trying again at once would spin. */
    if (!shed)
        pause_accepting(server);
    return shed;
}

static void on_acceptable(uv_poll_t *poll, int error, int events)
{
    (void)events;
    struct server *server = poll->loop->data;
    if (error < 0)
        pause_accepting(server);
    for (int i = 0; i < ACCEPTS_A_TURN && accept_client(server); i++)
        continue;
}

static void stop_loops(struct server *server, uint64_t grace_ns)
{
    for (unsigned i = 0; i < server->loop_count; i++)
        loop_stop(&server->loops[i], clock_ns() + grace_ns);
}

static void begin_stopping(struct server *server, uint64_t grace_ns)
{
    server->stopping = true;
    systemd_notify("STOPPING=1\nSTATUS=Answering the requests in flight");
    /* Clients in the backlog may have sent requests already. On the manager's socket they wait for
     * the next daemon. */
    for (int i = 0; i < SOMAXCONN && !server->config.listener->inherited && accept_client(server);
         i++)
        continue;
    uv_close((uv_handle_t *)&server->accepting, NULL);
    listener_withdraw(server->config.listener);
    stop_loops(server, grace_ns);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->loop->data;
    if (server->stopping) {
        stop_loops(server, 0);
        return;
    }
    log_write(LOG_LEVEL_INFO, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    begin_stopping(server, STOP_GRACE_NS);
}

static void join_loops(struct server *server)
{
    for (unsigned i = 0; i < server->loop_count; i++)
        pthread_join(server->loops[i].thread, NULL);
}

static void on_wake(uv_async_t *wake)
{
    struct server *server = wake->loop->data;
    if (!fault_message() || server->stopping)
        return;
    log_write(LOG_LEVEL_ERROR, "stopping after a fault: %s", fault_message());
    engine_give_up(server->config.engine);
    begin_stopping(server, FAULT_GRACE_NS);
}

static void notice_fault(void *wake)
{
    uv_async_send(wake);
}

void server_run(struct server *server)
{
    fault_watch(notice_fault, &server->wake);
    while (server->loops_running > 0)
        uv_run(&server->events, UV_RUN_ONCE);
    fault_watch(NULL, NULL);
    join_loops(server);
}

void server_abort(struct server *server)
{
    stop_loops(server, 0);
    join_loops(server);
}

static enum status_code check_libuv(int error, struct status *status)
{
    if (error == 0)
        return STATUS_OK;
    return status_fail(status, STATUS_UNAVAILABLE, "cannot set up an event loop: %s",
                       uv_strerror(error));
}

static enum status_code find_widest_dim(struct server *server, struct status *status)
{
    struct arena arena = {0};
    struct engine_stats survey = {0};
    const enum status_code code =
        engine_stats(server->config.engine, NULL, &arena, &survey, status);
    for (size_t i = 0; code == STATUS_OK && i < survey.table_count; i++)
        server_note_dim(server, survey.tables[i].dim, survey.tables[i].host_rows > 0);
    arena_clear(&arena);
    return code;
}

static enum status_code start(struct server *server, struct status *status)
{
    static const int stop_signals[] = {SIGTERM, SIGINT};
    uv_loop_t *events = &server->events;
    TRY(find_widest_dim(server, status));
    TRY(check_libuv(uv_async_init(events, &server->wake, on_wake), status));
    TRY(check_libuv(uv_timer_init(events, &server->retry), status));
    /* ThreadSanitizer can lose a signal that comes during a thread's first wait. */
    uv_run(events, UV_RUN_NOWAIT);
    for (size_t i = 0; i < sizeof stop_signals / sizeof *stop_signals; i++) {
        TRY(check_libuv(uv_signal_init(events, &server->signals[i]), status));
        TRY(check_libuv(uv_signal_start(&server->signals[i], on_signal, stop_signals[i]), status));
    }
    for (; server->loop_count < server->config.io_threads; server->loop_count++)
        TRY(check_libuv(loop_open(&server->loops[server->loop_count], server), status));
    struct listener *listener = server->config.listener;
    TRY(listener_listen(listener, status));
    TRY(check_libuv(uv_poll_init(events, &server->accepting, listener->socket), status));
    return check_libuv(uv_poll_start(&server->accepting, UV_READABLE, on_acceptable), status);
}

static struct server_config with_defaults(struct server_config config)
{
    const unsigned cores = workers_count(config.backend->workers);
    const uint64_t memory = host_memory_limit();
    if (config.host_buffer_memory == 0)
        config.host_buffer_memory = memory / 4;
    if (config.connection_memory == 0)
        config.connection_memory = memory / 8;
    if (config.io_threads == 0)
        config.io_threads = MIN(MAX(cores / CORES_A_LOOP, 1), MOST_DEFAULT_LOOPS);
    return config;
}

enum status_code server_open(const struct server_config *config, struct server **server,
                             struct status *status)
{
    const struct server_config whole = with_defaults(*config);
    struct server *made = aligned_alloc(_Alignof(struct server), sizeof *made);
    struct loop *loops = aligned_alloc(_Alignof(struct loop), whole.io_threads * sizeof *loops);
    struct method_stats *method_stats = calloc(method_count, sizeof *method_stats);
    if (!made || !loops || !method_stats) {
        status_set(status, STATUS_OUT_OF_MEMORY, "no memory for the server");
        goto free_memory;
    }
    *made = (struct server){.config = whole,
                            .loops = loops,
                            .pool.limit = whole.connection_memory,
                            .statistics = {.mutex = PTHREAD_MUTEX_INITIALIZER,
                                           .buffers.last_id = clock_fresh_number(),
                                           .methods = method_stats}};
    if (check_libuv(uv_loop_init(&made->events), status) != STATUS_OK)
        goto free_memory;
    made->events.data = made;
    orphans_open(&made->statistics.orphans);
    if (start(made, status) != STATUS_OK) {
        server_abort(made);
        server_close(made);
        return status->code;
    }
    host_memory_end_start();
    *server = made;
    return STATUS_OK;

free_memory:
    free(method_stats);
    free(loops);
    free(made);
    return status->code;
}

void server_close(struct server *server)
{
    for (unsigned i = 0; i < server->loop_count; i++)
        loop_close(&server->loops[i]);
    loop_close_events(&server->events);
    traffic_clear(&server->statistics.traffic);
    orphans_close(&server->statistics.orphans);
    free(server->statistics.methods);
    free(server->loops);
    free(server);
}
