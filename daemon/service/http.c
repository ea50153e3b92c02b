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

static struct address_text describe(const union http_address *address)
{
    const bool v6 = address->any.sa_family == AF_INET6;
    char host[INET6_ADDRSTRLEN] = "";
    struct address_text described;
    uv_ip_name(&address->any, host, sizeof host);
    snprintf(described.text, sizeof described.text, v6 ? "[%s]:%u" : "%s:%u", host,
             (unsigned)ntohs(v6 ? address->v6.sin6_port : address->v4.sin_port));
    return described;
}

static enum status_code refuse(const union http_address *address, struct status *status)
{
    const char *cause = strerror(errno);
    return status_fail(status, STATUS_UNAVAILABLE, "cannot serve metrics on %s: %s",
                       describe(address).text, cause);
}

enum status_code http_bind(struct http *http, const union http_address *address,
                           struct status *status)
{
    if (address->any.sa_family == 0)
        return STATUS_OK;
    const int yes = 1;
    http->socket = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    http->bound = http->socket >= 0;
    if (!http->bound || setsockopt(http->socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
        bind(http->socket, &address->any, sizeof *address) != 0)
        return refuse(address, status);
    return STATUS_OK;
}

/* Returns the HTTP status. */
static unsigned print_page(struct server *server, const char *method, const char *url, FILE *page)
{
    struct status status;
    const bool health = strcmp(url, "/healthz") == 0;
    if (!health && strcmp(url, "/metrics") != 0) {
        fputs("there are only /metrics and /healthz\n", page);
        return MHD_HTTP_NOT_FOUND;
    }
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    if ((health ? health_check(server, &status) : metrics_print(server, page, &status)) !=
        STATUS_OK) {
        fprintf(page, "%s\n", status.message);
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
    if (health)
        fputs("ok\n", page);
    return MHD_HTTP_OK;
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
static enum MHD_Result answer(void *server, struct MHD_Connection *connection, const char *url,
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
    const unsigned code = print_page(server, method, url, page);
    const bool whole = !ferror(page);
    if (fclose(page) == 0 && whole)
        return send_page(connection, code, text, bytes);
    free(text);
    return MHD_NO;
}

enum status_code http_serve(struct http *http, struct server *server, struct status *status)
{
    if (!http->bound)
        return STATUS_OK;
    union http_address address = {0};
    socklen_t size = sizeof address;
    if (getsockname(http->socket, &address.any, &size) == 0 && listen(http->socket, SOMAXCONN) == 0)
        http->daemon = MHD_start_daemon(
            MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, server,
            MHD_OPTION_LISTEN_SOCKET, http->socket, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS,
            MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
    if (!http->daemon)
        return refuse(&address, status);
    log_write(LOG_LEVEL_INFO, "metrics are at http://%s/metrics", describe(&address).text);
    return STATUS_OK;
}

void http_close(struct http *http)
{
    if (http->daemon)
        MHD_stop_daemon(http->daemon);
    else if (http->bound)
        close(http->socket);
    *http = (struct http){0};
}

#else

enum status_code http_bind(struct http *http, const union http_address *address,
                           struct status *status)
{
    (void)http, (void)address, (void)status;
    return STATUS_OK;
}

enum status_code http_serve(struct http *http, struct server *server, struct status *status)
{
    (void)http, (void)server, (void)status;
    return STATUS_OK;
}

void http_close(struct http *http)
{
    (void)http;
}

#endif
