/* Opening and closing, and the two handles that drive the rest: a timer, and a flush before the
 * loop sleeps. */
#include <stdlib.h>
#include <unistd.h>

#include "common/redis/client/internal.h"

uint64_t redis_back_off(struct redis_client *client, unsigned attempts, unsigned first,
                        unsigned most)
{
    const uint64_t doubled = (uint64_t)first << (attempts < 16 ? attempts : 16);
    const uint64_t delay = doubled < most ? doubled : most;
    client->random = client->random * 6364136223846793005U + 1442695040888963407U;
    return delay - (client->random >> 33) % (delay / 2 + 1);
}

static void on_timer(uv_timer_t *timer)
{
    struct redis_client *client = timer->data;
    const uint64_t now = redis_now();
    client->wake_at = UINT64_MAX;
    redis_connections_watch(client, now);
    redis_route_parked(client, now);
    redis_map_refresh(client, now);
    redis_replication_watch(client, now);
    redis_standbys_watch(client, now);
    /* libuv would go to sleep, though what redis_wait() waits for may just have failed. */
    if (client->waiting)
        uv_stop(client->loop);
}

/* Never at once: libuv would run such a timer again without looking at the sockets. */
void redis_wake_at(struct redis_client *client, uint64_t time)
{
    if (time >= client->wake_at || client->closing)
        return;
    const uint64_t now = redis_now();
    client->wake_at = time;
    uv_timer_start(&client->timer, on_timer, time > now ? time - now : 1, 0);
}

const struct redis_node *redis_owner(const struct redis_client *client, unsigned slot)
{
    return client->owners[slot % REDIS_SLOTS];
}

void redis_flush(struct redis_client *client)
{
    if (!client->unflushed)
        return;
    client->unflushed = false;
    for (struct redis_connection *connection = client->connections; connection;
         connection = connection->next)
        if (connection->output.length > 0 && !(connection->events & UV_WRITABLE))
            redis_connection_flush(connection);
}

static void on_prepare(uv_prepare_t *flusher)
{
    redis_flush(flusher->data);
}

void redis_wait(struct redis_client *client, size_t in_flight)
{
    client->waiting = true;
    while (client->counters.in_flight > in_flight)
        uv_run(client->loop, UV_RUN_ONCE);
    client->waiting = false;
}

const struct redis_counters *redis_counters(const struct redis_client *client)
{
    return &client->counters;
}

static enum status_code read_config(const struct redis_config *config,
                                    struct redis_address *address, struct redis_password *password,
                                    struct tls_context **tls, struct status *status)
{
    if (!HOTROW_HAS_HIREDIS)
        return status_fail(status, STATUS_UNAVAILABLE,
                           "this build has no Redis client; install hiredis, and build again");
    TRY(redis_address_parse(config->address, address, status));
    if (config->timeout_ms == 0)
        return status_fail(status, STATUS_BAD_REQUEST, "the store's time-out must be 1 ms or more");
    if (config->user && !config->password_file)
        return status_fail(status, STATUS_BAD_REQUEST, "the store's user needs a password file");
    if (!address->tls && (config->tls.ca || config->tls.cert || config->tls.key))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "the store's address asks for no TLS; start it with rediss://");
    if (config->password_file)
        TRY(redis_password_read(config->password_file, password, status));
    return address->tls ? tls_context_open(&config->tls, tls, status) : STATUS_OK;
}

enum status_code redis_check(const struct redis_config *config, struct status *status)
{
    struct redis_address address;
    struct redis_password password;
    struct tls_context *tls = NULL;
    const enum status_code code = read_config(config, &address, &password, &tls, status);
    tls_context_close(tls);
    explicit_bzero(&password, sizeof password);
    return code;
}

static void free_client(struct redis_client *client)
{
    redis_commands_free(client);
    redis_map_free(client);
    explicit_bzero(&client->password, sizeof client->password);
    tls_context_close(client->tls);
    free(client->user);
    free(client->password_file);
    free(client);
}

static enum status_code no_memory(struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for a client of the store");
}

static enum status_code configure(struct redis_client *client, const struct redis_config *config,
                                  struct status *status)
{
    struct redis_address address;
    TRY(read_config(config, &address, &client->password, &client->tls, status));
    client->timeout_ms = config->timeout_ms;
    client->warn = config->warn;
    client->database = address.database;
    if ((config->user && !(client->user = strdup(config->user))) ||
        (config->password_file && !(client->password_file = strdup(config->password_file))))
        return no_memory(status);
    for (unsigned i = 0; i < address.seed_count; i++) {
        struct redis_node *node = redis_node(client, &address.seeds[i]);
        if (!node)
            return no_memory(status);
        node->seed = true;
    }
    return STATUS_OK;
}

enum status_code redis_open(uv_loop_t *loop, const struct redis_config *config,
                            struct redis_client **client, struct status *status)
{
    struct redis_client *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return no_memory(status);
    const enum status_code code = configure(fresh, config, status);
    if (code != STATUS_OK) {
        free_client(fresh);
        return code;
    }
    fresh->loop = loop;
    fresh->wake_at = UINT64_MAX;
    fresh->random = clock_ns() ^ (uint64_t)getpid() << 32;
    uv_timer_init(loop, &fresh->timer);
    uv_prepare_init(loop, &fresh->flusher);
    fresh->timer.data = fresh->flusher.data = fresh;
    uv_prepare_start(&fresh->flusher, on_prepare);
    *client = fresh;
    return STATUS_OK;
}

static void on_timer_closed(uv_handle_t *timer)
{
    free_client(timer->data);
}

static void on_flusher_closed(uv_handle_t *flusher)
{
    struct redis_client *client = flusher->data;
    uv_close((uv_handle_t *)&client->timer, on_timer_closed);
}

void redis_close(struct redis_client *client)
{
    if (!client)
        return;
    client->closing = true;
    uv_timer_stop(&client->timer);
    struct status cause;
    status_set(&cause, STATUS_UNAVAILABLE, "the connection to the store is closed");
    /* First, or the standbys would seem to be down, and what waits for them would succeed. */
    for (struct redis_node *node = client->nodes; node; node = node->next)
        redis_standbys_void(node);
    for (struct redis_connection *connection = client->connections; connection;
         connection = connection->next)
        redis_connection_drop(connection, &cause);
    redis_connections_watch(client, 0);
    for (struct redis_command *command; (command = redis_pop(&client->parked));)
        redis_command_finish(command, NULL, &cause);
    uv_close((uv_handle_t *)&client->flusher, on_flusher_closed);
}
