/* The event loop: accepts clients, takes finished requests back from the engine, and stops. */
#include "daemon/server/server.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/server/connection.h"
#include "protocol/spin.h"

enum {
    SWEEP_MS = 100,
    ACCEPTS_A_TURN = 64,
    ZONE_BYTES = 64 << 10,
    GPU_SPIN_NS = 3000000,
};

#define STOP_GRACE_NS UINT64_C(10000000000)

void server_complete(struct request *request)
{
    struct server *server = ((const struct call *)request->owner)->server;
    struct request *newest = atomic_load_explicit(&server->completed, memory_order_relaxed);
    do {
        request->next = newest;
    } while (!atomic_compare_exchange_weak(&server->completed, &newest, request));
    if (atomic_load(&server->sleeping))
        uv_async_send(&server->wake);
}

static void take_completed(struct server *server)
{
    if (!atomic_load_explicit(&server->completed, memory_order_relaxed))
        return;
    struct request *oldest = NULL;
    for (struct request *request = atomic_exchange(&server->completed, NULL); request;) {
        /* Another core wrote the results, and this way the waits for them overlap. */
        __builtin_prefetch(&request->result);
        __builtin_prefetch(&request->status);
        struct request *older = request->next;
        arena_prefetch(&request->arena);
        request->next = oldest;
        oldest = request;
        request = older;
    }
    connection_finish_calls(oldest);
    server->worked = true;
}

static void admit(struct server *server, int socket)
{
    const uint64_t limit = server->config.limits.connections;
    if (server->connection_count < limit) {
        connection_open(server, socket);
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
    const bool shed = (error == EMFILE || error == ENFILE) &&
                      listener_shed(listener, refuse_for_descriptors) == 0;
    if (!shed && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED))
        return false;
    if (log_allow(&server->client_log))
        log_write(LOG_LEVEL_WARNING, "cannot accept a client: %s", strerror(error));
    if (!shed) {
        /* The socket stays readable, so trying again at once would spin. */
        uv_poll_stop(&server->accepting);
        server_start_sweeping(server);
    }
    return shed;
}

static void on_acceptable(uv_poll_t *poll, int error, int events)
{
    (void)events;
    struct server *server = poll->loop->data;
    server->worked = true;
    if (error < 0)
        server_start_sweeping(server);
    for (int i = 0; i < ACCEPTS_A_TURN && accept_client(server); i++)
        continue;
}

static void on_sweep(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    const uint64_t now = clock_ns();
    bool needed = server->stopping;
    for (struct connection *connection = LIST_FIRST(&server->connections); connection;) {
        struct connection *next = LIST_NEXT(connection, link);
        needed |= connection_sweep(connection, now);
        connection = next;
    }
    if (!server->stopping && !uv_is_active((uv_handle_t *)&server->accepting))
        needed |= uv_poll_start(&server->accepting, UV_READABLE, on_acceptable) != 0;
    if (!needed)
        uv_timer_stop(timer);
}

void server_start_sweeping(struct server *server)
{
    if (!uv_is_active((uv_handle_t *)&server->sweep))
        uv_timer_start(&server->sweep, on_sweep, SWEEP_MS, SWEEP_MS);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->loop->data;
    if (server->stopping) {
        server->stop_deadline_ns = 0;
        return;
    }
    log_write(LOG_LEVEL_INFO, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    server->stopping = true;
    server->stop_deadline_ns = clock_ns() + STOP_GRACE_NS;
    /* Clients in the backlog may have sent requests already. */
    for (int i = 0; i < SOMAXCONN && accept_client(server); i++)
        continue;
    uv_close((uv_handle_t *)&server->accepting, NULL);
    listener_withdraw(server->config.listener);
    struct connection *connection;
    LIST_FOREACH(connection, &server->connections, link)
    {
        connection_drain(connection);
    }
    server_start_sweeping(server);
}

static bool has_stopped(const struct server *server)
{
    return server->stopping &&
           (server->connection_count == 0 || clock_ns() >= server->stop_deadline_ns);
}

/* Either this thread sees the request, or server_complete() sees that it sleeps. */
static void sleep_until_woken(struct server *server)
{
    atomic_store(&server->sleeping, true);
    if (!atomic_load(&server->completed))
        uv_run(&server->loop, UV_RUN_ONCE);
    atomic_store(&server->sleeping, false);
}

/* The GPU leaves the cores free, and most of its requests are too short to bear a wake-up. */
static uint64_t spin_limit(const struct server *server)
{
    const bool awaits_gpu = server->submitted > 0 && !server->config.backend->shares_host_memory;
    return awaits_gpu ? GPU_SPIN_NS : SPIN_NS;
}

void server_run(struct server *server)
{
    struct spin spin = {0};
    while (!has_stopped(server)) {
        if (server->worked)
            spin = (struct spin){0};
        server->worked = false;
        if (spin_yield(&spin, spin_limit(server)))
            uv_run(&server->loop, UV_RUN_NOWAIT);
        else
            sleep_until_woken(server);
        take_completed(server);
    }
    if (server->connection_count > 0)
        log_write(LOG_LEVEL_WARNING, "closing %" PRIu64 " connections with replies outstanding",
                  server->connection_count);
    while (!LIST_EMPTY(&server->connections))
        connection_close(LIST_FIRST(&server->connections));
    /* The engine closes next, so no job may use it from here on. */
    server->config.engine = NULL;
    while (server->buffers.jobs > 0)
        uv_run(&server->loop, UV_RUN_ONCE);
}

static enum status_code check_libuv(int error, struct status *status)
{
    if (error == 0)
        return STATUS_OK;
    return status_fail(status, STATUS_UNAVAILABLE, "cannot set up the event loop: %s",
                       uv_strerror(error));
}

static enum status_code find_widest_dim(struct server *server, struct status *status)
{
    struct arena arena = {0};
    struct engine_stats survey = {0};
    const enum status_code code = engine_stats(server->config.engine, &arena, &survey, status);
    for (size_t i = 0; code == STATUS_OK && i < survey.table_count; i++)
        server->widest_dim = MAX(server->widest_dim, survey.tables[i].dim);
    arena_clear(&arena);
    return code;
}

static enum status_code start_handles(struct server *server, struct status *status)
{
    static const int stop_signals[] = {SIGTERM, SIGINT};
    uv_loop_t *loop = &server->loop;
    TRY(check_libuv(uv_async_init(loop, &server->wake, NULL), status));
    TRY(check_libuv(uv_timer_init(loop, &server->sweep), status));
    for (size_t i = 0; i < sizeof stop_signals / sizeof *stop_signals; i++) {
        TRY(check_libuv(uv_signal_init(loop, &server->signals[i]), status));
        TRY(check_libuv(uv_signal_start(&server->signals[i], on_signal, stop_signals[i]), status));
    }
    struct listener *listener = server->config.listener;
    TRY(listener_listen(listener, status));
    TRY(check_libuv(uv_poll_init(loop, &server->accepting, listener->socket), status));
    return check_libuv(uv_poll_start(&server->accepting, UV_READABLE, on_acceptable), status);
}

static uint64_t usable_memory(void)
{
    const uint64_t allowed = uv_get_constrained_memory(); /* 0 if nothing limits it */
    return allowed ? MIN(allowed, uv_get_total_memory()) : uv_get_total_memory();
}

enum status_code server_open(const struct server_config *config, struct server **server,
                             struct status *status)
{
    struct server *made = calloc(1, sizeof *made);
    struct method_stats *method_stats = calloc(method_count, sizeof *method_stats);
    if (!made || !method_stats || !msgpack_zone_init(&made->zone, ZONE_BYTES)) {
        status_set(status, STATUS_OUT_OF_MEMORY, "no memory for the server");
        goto free_memory;
    }
    made->config = *config;
    if (config->host_buffer_memory == 0)
        made->config.host_buffer_memory = usable_memory() / 4;
    made->method_stats = method_stats;
    if (check_libuv(uv_loop_init(&made->loop), status) != STATUS_OK)
        goto destroy_zone;
    made->loop.data = made;
    if (find_widest_dim(made, status) != STATUS_OK || start_handles(made, status) != STATUS_OK) {
        server_close(made);
        return status->code;
    }
    *server = made;
    return STATUS_OK;

destroy_zone:
    msgpack_zone_destroy(&made->zone);
free_memory:
    free(method_stats);
    free(made);
    return status->code;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void server_close(struct server *server)
{
    take_completed(server);
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    call_free_spares(server);
    msgpack_zone_destroy(&server->zone);
    traffic_clear(&server->traffic);
    free(server->method_stats);
    free(server);
}
