#include "daemon/service/http.h"

#if HOTROW_HAS_MICROHTTPD

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/memory/host_memory.h"
#include "daemon/service/health.h"
#include "daemon/service/metrics.h"

enum {
    MOST_CONNECTIONS = 16,
    IDLE_SECONDS = 10,
};

struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
};

static uint16_t port_of(const union http_address *address)
{
    return ntohs(address->any.sa_family == AF_INET6 ? address->v6.sin6_port : address->v4.sin_port);
}

static struct address_text describe(const union http_address *address)
{
    const bool v6 = address->any.sa_family == AF_INET6;
    char host[INET6_ADDRSTRLEN] = "";
    struct address_text described;
    uv_ip_name(&address->any, host, sizeof host);
    snprintf(described.text, sizeof described.text, v6 ? "[%s]:%u" : "%s:%u", host,
             port_of(address));
    return described;
}

static enum status_code print_readiness(struct server *server, FILE *page, struct status *status)
{
    TRY(health_check(server, status));
    fputs("ok\n", page);
    return STATUS_OK;
}

static const struct {
    const char *path;
    enum status_code (*print)(struct server *server, FILE *page, struct status *status);
    unsigned while_starting;
} pages[] = {
    {"/metrics", metrics_print, MHD_HTTP_SERVICE_UNAVAILABLE},
    {"/healthz", print_readiness, MHD_HTTP_OK},
    {"/readyz", print_readiness, MHD_HTTP_SERVICE_UNAVAILABLE},
};

/* Returns the HTTP status. */
static unsigned print_page(struct server *server, const char *method, const char *url, FILE *page)
{
    struct status status;
    for (size_t i = 0; i < sizeof pages / sizeof *pages; i++) {
        if (strcmp(url, pages[i].path) != 0)
            continue;
        if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
            return MHD_HTTP_METHOD_NOT_ALLOWED;
        if (server && pages[i].print(server, page, &status) == STATUS_OK)
            return MHD_HTTP_OK;
        fprintf(page, "%s\n", server ? status.message : "the daemon is loading its tables");
        return server ? MHD_HTTP_SERVICE_UNAVAILABLE : pages[i].while_starting;
    }
    fputs("there are only /metrics, /healthz and /readyz\n", page);
    return MHD_HTTP_NOT_FOUND;
}

/* Takes over `text`. */
static enum MHD_Result send_page(struct MHD_Connection *connection, unsigned code, char *text,
                                 size_t bytes)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(bytes, text, MHD_RESPMEM_MUST_FREE);
    if (!response) {
        free(text);
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    const enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

/* Answering at the first call, as the headers arrive, closes the connection after the reply. */
static enum MHD_Result answer(void *http, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_bytes, void **state)
{
    (void)version;
    (void)upload;
    (void)state;
    *upload_bytes = 0;
    host_memory_use_reserve(true); /* The metrics matter most when memory is short. */
    char *text = NULL;
    size_t bytes = 0;
    FILE *page = open_memstream(&text, &bytes);
    if (!page)
        return MHD_NO;
    const unsigned code = print_page(((struct http *)http)->server, method, url, page);
    const bool whole = !ferror(page);
    if (fclose(page) == 0 && whole)
        return send_page(connection, code, text, bytes);
    free(text);
    return MHD_NO;
}

enum status_code http_open(struct http *http, const union http_address *address,
                           struct status *status)
{
    if (address->any.sa_family == 0)
        return STATUS_OK;
    const int yes = 1;
    union http_address bound = {0};
    socklen_t size = sizeof bound;
    const int listener =
        socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0 && setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
        bind(listener, &address->any, sizeof *address) == 0 && listen(listener, SOMAXCONN) == 0 &&
        getsockname(listener, &bound.any, &size) == 0)
        http->daemon = MHD_start_daemon(
            MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, http,
            MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS,
            MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (!http->daemon) {
        const char *cause = strerror(errno);
        if (listener >= 0)
            close(listener);
        return status_fail(status, STATUS_UNAVAILABLE, "cannot serve metrics on %s: %s",
                           describe(address).text, cause);
    }
    http->port = port_of(&bound);
    log_write(LOG_LEVEL_INFO, "metrics are at http://%s/metrics", describe(&bound).text);
    return STATUS_OK;
}

void http_close(struct http *http)
{
    if (http->daemon)
        MHD_stop_daemon(http->daemon);
    *http = (struct http){0};
}

#else

enum status_code http_open(struct http *http, const union http_address *address,
                           struct status *status)
{
    (void)http, (void)address, (void)status;
    return STATUS_OK;
}

void http_close(struct http *http)
{
    (void)http;
}

#endif
