#include "daemon/remote/remote.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/spin.h"
#include "daemon/remote/follow.h"

#define LONGEST_TICK_MS 25

/* Tasks wait a tick at a time, so several must fit into the time-out. */
static uint64_t tick_ms(const struct remote *remote)
{
    return min_u64(divide_up(remote->config.timeout_ms, 8), LONGEST_TICK_MS);
}

static void append(struct tasks *tasks, struct remote_task *task)
{
    task->next = NULL;
    *(tasks->first ? tasks->end : &tasks->first) = task;
    tasks->end = &task->next;
}

static void run_all(struct remote *remote, struct remote_task *tasks)
{
    while (tasks) {
        struct remote_task *task = tasks;
        tasks = task->next;
        task->run(remote, task);
    }
}

void remote_note_change(struct remote *remote)
{
    struct remote_task *waiting = remote->waiting.first;
    remote->waiting.first = NULL;
    run_all(remote, waiting);
}

uint64_t remote_deadline(const struct remote *remote)
{
    return clock_ns() + remote->config.timeout_ms * 1000000;
}

bool remote_wait(struct remote *remote, struct remote_task *task, uint64_t deadline_ns)
{
    if (!remote->client || clock_ns() + tick_ms(remote) * 1000000 > deadline_ns)
        return false;
    append(&remote->waiting, task);
    return true;
}

enum status_code remote_check_open(const struct remote *remote, struct status *status)
{
    return remote->client ? STATUS_OK
                          : status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
}

/* A writer whose entry was lost with a master may go on storing its rows for one time-out. */
static void watch_failovers(struct remote *remote)
{
    const uint64_t failovers = redis_counters(remote->client)->failovers;
    if (failovers != remote->seen_failovers)
        remote->settled_ns = remote_deadline(remote);
    remote->seen_failovers = failovers;
    if (clock_ns() >= remote->settled_ns)
        remote->failovers = failovers;
}

static void close_client(struct remote *remote)
{
    struct redis_client *client = remote->client;
    remote->client = NULL;
    uv_timer_stop(&remote->timer);
    if (client)
        redis_close(client);
    remote_note_change(remote);
}

static void on_tick(uv_timer_t *timer)
{
    struct remote *remote = timer->data;
    if (remote->store->closing) {
        close_client(remote);
        return;
    }
    watch_failovers(remote);
    follow_tend(remote);
    remote_note_change(remote);
}

static void on_wake(uv_async_t *wake)
{
    struct remote *remote = wake->data;
    pthread_mutex_lock(&remote->mutex);
    struct remote_task *posted = remote->posted.first;
    const bool stopping = remote->stopping;
    remote->posted.first = NULL;
    pthread_mutex_unlock(&remote->mutex);
    run_all(remote, posted);
    if (!stopping)
        return;
    follow_tend(remote);
    uv_close((uv_handle_t *)&remote->timer, NULL);
    uv_close((uv_handle_t *)&remote->wake, NULL);
}

/* The loop is woken under the mutex, since it may end as soon as it has seen the task. */
void remote_post(struct remote *remote, struct remote_task *task)
{
    pthread_mutex_lock(&remote->mutex);
    append(&remote->posted, task);
    uv_async_send(&remote->wake);
    pthread_mutex_unlock(&remote->mutex);
}

static void *run_thread(void *argument)
{
    struct remote *remote = argument;
    pthread_setname_np(pthread_self(), "remote");
    for (bool alive = true; alive;) {
        const uint64_t limit_ns = backing_spin_limit(remote->store);
        struct spin spin = {.start_ns = remote->store->missed_ns};
        const bool polls = limit_ns > SPIN_NS && spin_yield(&spin, limit_ns);
        alive = uv_run(&remote->loop, polls ? UV_RUN_NOWAIT : UV_RUN_ONCE);
    }
    return NULL;
}

struct redis_config remote_redis_config(const struct remote_config *config)
{
    return (struct redis_config){.address = config->address,
                                 .user = config->user,
                                 .password_file = config->password_file,
                                 .tls = config->tls,
                                 .timeout_ms = (uint32_t)config->timeout_ms};
}

enum status_code remote_check_config(const struct remote_config *config, struct status *status)
{
    const struct redis_config redis = remote_redis_config(config);
    if (!config->address && (config->user || config->password_file || config->tls.ca ||
                             config->tls.cert || config->tls.key))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "the store's user, password and certificates need --remote");
    return config->address ? redis_check(&redis, status) : STATUS_OK;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void warn(const char *message)
{
    log_write(LOG_LEVEL_WARNING, "%s", message);
}

static enum status_code start(struct remote *remote, struct status *status)
{
    struct redis_config config = remote_redis_config(&remote->config);
    config.warn = warn;
    TRY(store_open_streams(remote->store, true, &remote->streams, status));
    TRY(redis_open(&remote->loop, &config, &remote->client, status));
    remote->wake.data = remote->timer.data = remote;
    if (uv_async_init(&remote->loop, &remote->wake, on_wake) != 0 ||
        uv_timer_init(&remote->loop, &remote->timer) != 0 ||
        uv_timer_start(&remote->timer, on_tick, tick_ms(remote), tick_ms(remote)) != 0 ||
        pthread_create(&remote->thread, NULL, run_thread, remote) != 0)
        return status_fail(status, STATUS_UNAVAILABLE, "cannot start the thread for --remote");
    return STATUS_OK;
}

enum status_code remote_open(const struct remote_config *config, struct store *store,
                             struct reloader reloader, struct remote **remote,
                             struct status *status)
{
    if (!config->address)
        return STATUS_OK;
    struct remote *opened = malloc(sizeof *opened);
    if (opened)
        *opened = (struct remote){.config = *config,
                                  .store = store,
                                  .reloader = reloader,
                                  .tokens = id_map_secret(),
                                  .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (!opened || uv_loop_init(&opened->loop) != 0) {
        free(opened);
        return status_fail(status, STATUS_UNAVAILABLE, "cannot make the loop for --remote");
    }
    const enum status_code code = start(opened, status);
    if (code == STATUS_OK) {
        *remote = opened;
        return STATUS_OK;
    }
    if (opened->client)
        redis_close(opened->client);
    uv_walk(&opened->loop, close_handle, NULL);
    uv_run(&opened->loop, UV_RUN_DEFAULT);
    remote_close(opened);
    return code;
}

static void run_closing(struct remote *remote, struct remote_task *task)
{
    (void)task;
    close_client(remote);
}

void remote_stop(struct remote *remote)
{
    struct remote_task closing = {.run = run_closing};
    if (!remote)
        return;
    remote_post(remote, &closing);
    while (remote->store->backing_users > 0)
        usleep(500);
    pthread_mutex_lock(&remote->mutex);
    remote->stopping = true;
    uv_async_send(&remote->wake);
    pthread_mutex_unlock(&remote->mutex);
    pthread_join(remote->thread, NULL);
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    streams_close(&remote->streams);
    uv_loop_close(&remote->loop);
    free(remote);
}

struct greeting {
    struct remote_task task;
    sem_t answered;
    struct status *status;
};

static void on_greeted(const struct redis_result *result)
{
    struct greeting *greeting = result->context;
    if (result->failure)
        *greeting->status = *result->failure;
    sem_post(&greeting->answered);
}

static void run_greeting(struct remote *remote, struct remote_task *task)
{
    struct greeting *greeting = (struct greeting *)task;
    const struct redis_call call = {
        .done = on_greeted, .context = greeting, .repeatable = true, .replicated = true};
    if (remote_check_open(remote, greeting->status) != STATUS_OK ||
        redis_send(redis_command(remote->client, "PING"), &call, greeting->status) != STATUS_OK)
        sem_post(&greeting->answered);
}

enum status_code remote_await_redis(struct remote *remote, struct status *status)
{
    struct greeting greeting = {.task.run = run_greeting, .status = status};
    status->code = STATUS_OK;
    sem_init(&greeting.answered, 0, 0);
    remote_post(remote, &greeting.task);
    while (sem_wait(&greeting.answered) != 0)
        ;
    sem_destroy(&greeting.answered);
    return status->code;
}
