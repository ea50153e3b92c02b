/* hotrowd: claims the socket's path, opens the backend and the engine, loads the operator's tables
 * and the stored ones, and only then listens. A failure on the way is one line in the log and the
 * exit status 1; a bad command line or configuration is 2, and a fault of the GPU is 3. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/standard_streams.h"
#include "daemon/config/options.h"
#include "daemon/config/tables.h"
#include "daemon/server/systemd.h"
#include "daemon/service/health.h"
#include "daemon/service/http.h"
#include "daemon/service/reload.h"
#include "daemon/service/startup.h"
#include "kernels/fault.h"

enum {
    EXIT_USAGE = 2,
    EXIT_FAULT = 3,
};

/* Each part is NULL until it has opened. */
struct parts {
    struct listener listener;
    struct workers *workers;
    struct backend *backend;
    struct engine *engine;
    struct server *server;
    struct http http;
    struct reload reload;
    uv_timer_t watchdog;
    char default_state[PATH_MAX];
};

/* The usual soft limit, 1,024, is too few for the connections that the daemon allows. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void log_devices(const struct backend *first)
{
    unsigned position = 0;
    for (const struct backend *backend = first; first->next && backend;
         backend = backend->next, position++)
        if (backend->is_gpu)
            log_write(LOG_LEVEL_INFO, "device %u is GPU %u, %s", position, backend->ordinal,
                      backend->device);
        else
            log_write(LOG_LEVEL_INFO, "device %u is a stand-in, with its own copies in host memory",
                      position);
}

static void log_sharing(const struct backend *backend)
{
    if (backend->under_mps)
        log_write(LOG_LEVEL_INFO, "the GPU is shared under MPS");
    else if (backend->is_gpu)
        log_write(LOG_LEVEL_INFO,
                  "the GPU is shared by time-slicing, not under MPS: while another process keeps "
                  "it busy, a request that needs it waits milliseconds for its turn");
}

static enum status_code claim_socket(const struct options *options, struct listener *listener,
                                     struct status *status)
{
    TRY(listener_claim(listener, options->socket, status));
    listener->rights = options->socket_rights;
    if (listener->inherited && (listener->rights.mode.given || listener->rights.group.given))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "--socket-mode and --socket-group cannot change a socket that the "
                           "service manager passes; set SocketMode and SocketGroup in its unit");
    return STATUS_OK;
}

static enum status_code start_service(struct parts *parts, struct status *status)
{
    TRY(reload_listen(&parts->reload, parts->server, status));
    health_feed_watchdog(&parts->watchdog, parts->server);
    parts->http.server = parts->server;
    log_write(LOG_LEVEL_INFO, "listening on %s", parts->listener.address.sun_path);
    systemd_notify("READY=1\nSTATUS=Serving");
    return STATUS_OK;
}

static enum status_code start(const struct options *options, struct parts *parts,
                              struct status *status)
{
    TRY(claim_socket(options, &parts->listener, status));
    TRY(http_open(&parts->http, &options->metrics, status));
    parts->workers = workers_open((unsigned)options->threads);
    if (!parts->workers)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot start the worker threads");
    TRY(backend_open_devices(options->backend, &options->devices, parts->workers, &parts->backend,
                             status));
    log_write(LOG_LEVEL_INFO, "%s", status->message);
    log_devices(parts->backend);
    log_sharing(parts->backend);
    const char *state_directory;
    TRY(state_directory_choose(&options->state, &parts->listener.address, parts->default_state,
                               &state_directory, status));
    state_directory_log(state_directory);

    const struct engine_config engine = {
        .backend = parts->backend,
        .gpu_memory = options->gpu_memory,
        .route = options->route,
        .remote = options->remote,
        .limits = options->limits,
        .data_roots = options->data_roots.items,
        .data_root_count = options->data_roots.count,
        .state = {state_directory, options->checkpoint_after, options->set_aside.items,
                  options->set_aside.count},
    };
    TRY(engine_open(&engine, &parts->engine, status));
    struct startup startup;
    startup_begin(&startup, parts->engine);
    const enum status_code loaded = tables_load(parts->engine, options, status);
    startup_end(&startup);
    TRY(loaded);

    const struct server_config server = {
        .listener = &parts->listener,
        .engine = parts->engine,
        .backend = parts->backend,
        .limits = engine.limits,
        .access = options->access,
        .slow_request_ms = options->slow_request_ms,
        .route = options->route,
        .durable = state_directory != NULL,
        .host_buffer_memory = options->host_buffer_memory,
        .connection_memory = options->connection_memory,
        .io_threads = (unsigned)options->io_threads,
    };
    TRY(server_open(&server, &parts->server, status));
    if (start_service(parts, status) == STATUS_OK)
        return STATUS_OK;
    server_abort(parts->server);
    return status->code;
}

static void stop(struct parts *parts)
{
    http_close(&parts->http);
    if (parts->engine)
        engine_close(parts->engine);
    if (parts->server)
        server_close(parts->server);
    reload_clear(&parts->reload);
    backend_close_devices(parts->backend);
    if (parts->workers)
        workers_close(parts->workers);
    listener_release(&parts->listener);
}

/* Until the server takes these signals over. Their default action would do, except that the first
 * process of a container has none. The state directory bears an end at any moment. */
static void end_at_once(int number)
{
    (void)number;
    _exit(EXIT_SUCCESS);
}

static int serve(const struct options *options)
{
    log_set_level(options->log_level);
    signal(SIGTERM, end_at_once);
    signal(SIGINT, end_at_once);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    raise_descriptor_limit();
    struct parts parts = {0};
    reload_prepare(&parts.reload, options);
    struct status status;
    const bool started = start(options, &parts, &status) == STATUS_OK;
    if (started)
        server_run(parts.server);
    else
        log_write(LOG_LEVEL_ERROR, "%s", status.message);
    if (fault_message()) {
        /* Closing would wait for a dead GPU, and frees nothing that the exit does not. */
        listener_release(&parts.listener);
        _exit(EXIT_FAULT);
    }
    stop(&parts);
    return started ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int check(const struct options *options)
{
    struct status status;
    if (listener_check_path(options->socket, &status) != STATUS_OK ||
        state_directory_check(&options->state, &status) != STATUS_OK ||
        tables_check(options, &status) != STATUS_OK) {
        log_write(LOG_LEVEL_ERROR, "%s", status.message);
        return EXIT_FAILURE;
    }
    const size_t count = options->tables.count;
    printf("the configuration is valid, with %zu table%s\n", count, count == 1 ? "" : "s");
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    struct options options;
    struct status status;
    int exit_status = EXIT_SUCCESS;
    standard_streams_reserve();
    log_detect_journal();
    if (options_parse(argc, argv, &options, &status) != STATUS_OK) {
        log_write(LOG_LEVEL_ERROR, "%s", status.message);
        exit_status = EXIT_USAGE;
    } else if (options.help) {
        options_print_help(stdout);
    } else if (options.version) {
        puts("hotrowd " HOTROW_VERSION);
    } else if (options.check) {
        exit_status = check(&options);
    } else if (options.reload) {
        exit_status = reload_channel_ask((pid_t)options.reload) ? EXIT_SUCCESS : EXIT_FAILURE;
    } else {
        exit_status = serve(&options);
    }
    options_free(&options);
    return exit_status;
}
