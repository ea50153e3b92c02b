#include "daemon/server/loop.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/spin.h"
#include "daemon/server/buffers/discard.h"
#include "daemon/server/connection/quota.h"
#include "daemon/server/connection/timeouts.h"

enum {
    ZONE_BYTES = 64 << 10,
    GPU_SPIN_NS = 3000000,
};

struct arrival {
    struct arrival *next;
    int socket;
};

static void take_completed(struct loop *loop)
{
    if (!atomic_load_explicit(&loop->completed, memory_order_relaxed))
        return;
    struct request *oldest = NULL;
    for (struct request *request = atomic_exchange(&loop->completed, NULL); request;) {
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
    loop->worked = true;
}

void loop_adopt(struct loop *loop, int socket)
{
    struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival) {
        connection_refuse_for_memory(socket);
        return;
    }
    loop->connection_count++;
    *arrival = (struct arrival){loop->arrivals, socket};
    while (!atomic_compare_exchange_weak(&loop->arrivals, &arrival->next, arrival))
        continue;
    uv_async_send(&loop->wake);
}

static void take_arrivals(struct loop *loop)
{
    for (struct arrival *arrival = atomic_exchange(&loop->arrivals, NULL); arrival;) {
        struct arrival *next = arrival->next;
        if (!connection_open(loop, arrival->socket))
            loop->connection_count--;
        free(arrival);
        arrival = next;
    }
}

/* Advances the connections that wait for memory and can have it now, oldest first. */
static void resume_waiting(struct loop *loop)
{
    struct connection *last = TAILQ_LAST(&loop->waiting, waiting_connections);
    struct connection *next = TAILQ_FIRST(&loop->waiting);
    while (next) {
        struct connection *connection = next;
        next = connection == last ? NULL : TAILQ_NEXT(connection, in_waiting);
        if (quota_ask(connection, connection->asked_bytes))
            connection_advance(connection);
    }
}

static void on_timeouts_tick(uv_timer_t *timer)
{
    struct loop *loop = timer->loop->data;
    bool needed = loop->draining;
    for (struct connection *connection = LIST_FIRST(&loop->connections); connection;) {
        struct connection *next = LIST_NEXT(connection, link);
        timeouts_check(connection);
        needed |= connection_needs_ticks(connection);
        connection = next;
    }
    if (!needed)
        uv_timer_stop(timer);
    resume_waiting(loop);
}

void loop_stop(struct loop *loop, uint64_t deadline_ns)
{
    loop->stop_deadline_ns = deadline_ns;
    uv_async_send(&loop->wake);
}

uint64_t loop_ping(struct loop *loop)
{
    const uint64_t now_ns = clock_ns();
    uint64_t earlier_ns = 0;
    atomic_compare_exchange_strong(&loop->pinged_ns, &earlier_ns, now_ns);
    uv_async_send(&loop->wake);
    return earlier_ns ? earlier_ns : now_ns;
}

static void on_wake(uv_async_t *wake)
{
    struct loop *loop = wake->loop->data;
    const bool stopping = loop->stop_deadline_ns != 0; /* No client arrives after that. */
    loop->worked = true;
    loop->pinged_ns = 0;
    take_arrivals(loop);
    resume_waiting(loop);
    if (!stopping || loop->draining)
        return;
    loop->draining = true;
    for (struct connection *connection = LIST_FIRST(&loop->connections); connection;
         connection = LIST_NEXT(connection, link))
        connection_drain(connection);
    loop_watch_timeouts(loop);
}

static bool has_stopped(const struct loop *loop)
{
    return loop->draining &&
           (LIST_EMPTY(&loop->connections) || clock_ns() >= loop->stop_deadline_ns);
}

/* Either this thread sees the request, or call_complete() sees that it sleeps. */
static void sleep_until_woken(struct loop *loop)
{
    atomic_store(&loop->sleeping, true);
    if (!atomic_load(&loop->completed))
        uv_run(&loop->events, UV_RUN_ONCE);
    atomic_store(&loop->sleeping, false);
}

/* The GPU leaves the cores free, and most of its requests are too short to bear a wake-up. */
static uint64_t spin_limit(const struct loop *loop)
{
    const bool on_gpu = !loop->server->config.backend->shares_host_memory;
    return !on_gpu ? SPIN_NS : loop->running_calls > 0 ? GPU_SPIN_NS : SPIN_MODEL_STEP_NS;
}

static void serve(struct loop *loop)
{
    struct spin spin = {0};
    while (!has_stopped(loop)) {
        if (loop->worked)
            spin = (struct spin){0};
        const bool polls = loop->worked || spin_yield(&spin, spin_limit(loop));
        loop->worked = false;
        if (polls)
            uv_run(&loop->events, UV_RUN_NOWAIT);
        else
            sleep_until_woken(loop);
        take_completed(loop);
        loop->worked |= discard_step();
    }
}

static void *run(void *argument)
{
    struct loop *loop = argument;
    pthread_setname_np(pthread_self(), "loop");
    discard_begin();
    serve(loop);
    discard_end();
    if (loop->connection_count > 0)
        log_write(LOG_LEVEL_WARNING, "closing %" PRIu64 " connections with replies outstanding",
                  (uint64_t)loop->connection_count);
    while (!LIST_EMPTY(&loop->connections))
        connection_close(LIST_FIRST(&loop->connections));
    loop->engine = NULL;
    while (loop->pool_jobs > 0)
        uv_run(&loop->events, UV_RUN_ONCE);
    loop->server->loops_running--;
    uv_async_send(&loop->server->wake);
    return NULL;
}

int loop_open(struct loop *loop, struct server *server)
{
    *loop = (struct loop){.server = server, .engine = server->config.engine};
    TAILQ_INIT(&loop->waiting);
    if (!msgpack_zone_init(&loop->zone, ZONE_BYTES))
        return UV_ENOMEM;
    int error = uv_loop_init(&loop->events);
    if (error != 0)
        goto destroy_zone;
    loop->events.data = loop;
    uv_timer_init(&loop->events, &loop->timeout_timer);
    /* It keeps its callback and its period, for loop_watch_timeouts(). */
    uv_timer_start(&loop->timeout_timer, on_timeouts_tick, TIMEOUTS_TICK_MS, TIMEOUTS_TICK_MS);
    uv_timer_stop(&loop->timeout_timer);
    error = uv_async_init(&loop->events, &loop->wake, on_wake);
    if (error == 0)
        error = uv_translate_sys_error(pthread_create(&loop->thread, NULL, run, loop));
    if (error == 0) {
        server->loops_running++;
        return 0;
    }
    loop_close_events(&loop->events);
destroy_zone:
    msgpack_zone_destroy(&loop->zone);
    return error;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void loop_close_events(uv_loop_t *events)
{
    uv_walk(events, close_handle, NULL);
    uv_run(events, UV_RUN_DEFAULT);
    uv_loop_close(events);
}

void loop_close(struct loop *loop)
{
    take_completed(loop);
    loop_close_events(&loop->events);
    call_free_spares(loop);
    msgpack_zone_destroy(&loop->zone);
}
