#include "daemon/service/reload_channel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/log.h"

#define SUCCEEDED "S"
#define FAILED "F"
#define NOTICE "\t" /* starts a line that is no failure */

/* Containers may share a network namespace, and have the same pid in each. */
static socklen_t address_of(pid_t daemon, struct sockaddr_un *address)
{
    struct stat pids = {0};
    stat("/proc/self/ns/pid", &pids);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                                "hotrowd-reload-%ju-%d", (uintmax_t)pids.st_ino, daemon);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static struct ucred peer_of(int socket)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

/* The text fits an empty socket's buffer. */
static void answer(int socket, const char *text)
{
    send(socket, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
    close(socket);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

/* -1 if that fails. */
static int accept_socket(uv_stream_t *listening)
{
    uv_pipe_t *pipe = malloc(sizeof *pipe);
    int socket = -1;
    if (!pipe)
        return -1;
    uv_pipe_init(listening->loop, pipe, 0);
    if (uv_accept(listening, (uv_stream_t *)pipe) == 0 &&
        uv_fileno((uv_handle_t *)pipe, &socket) == 0)
        socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    uv_close((uv_handle_t *)pipe, free_handle);
    return socket;
}

static void on_connection(uv_stream_t *listening, int error)
{
    struct reload_channel *channel = listening->data;
    const int socket = error ? -1 : accept_socket(listening);
    if (socket < 0)
        return;
    const uid_t user = peer_of(socket).uid;
    if (user != 0 && user != geteuid()) {
        answer(socket, FAILED "only the daemon's own user and root may ask for it\n");
    } else if (channel->waiter_count == RELOAD_MOST_WAITERS) {
        answer(socket, FAILED "too many are waiting for a reload already\n");
    } else {
        channel->waiters[channel->waiter_count++] = socket;
        channel->on_request(channel->context);
    }
}

enum status_code reload_channel_open(struct reload_channel *channel, uv_loop_t *events,
                                     struct status *status)
{
    struct sockaddr_un address;
    const socklen_t bytes = address_of(getpid(), &address);
    uv_pipe_init(events, &channel->listening, 0);
    channel->listening.data = channel;
    const int listening = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int error = listening < 0 || bind(listening, (struct sockaddr *)&address, bytes) != 0
                    ? uv_translate_sys_error(errno)
                    : uv_pipe_open(&channel->listening, listening);
    if (error && listening >= 0)
        close(listening);
    if (!error)
        error = uv_listen((uv_stream_t *)&channel->listening, RELOAD_MOST_WAITERS, on_connection);
    if (!error)
        return STATUS_OK;
    return status_fail(status, STATUS_UNAVAILABLE, "cannot listen for --reload: %s",
                       uv_strerror(error));
}

void reload_channel_close(struct reload_channel *channel)
{
    while (channel->waiter_count > 0)
        close(channel->waiters[--channel->waiter_count]);
}

void reload_channel_begin(struct reload_channel *channel)
{
    channel->served_count = channel->waiter_count;
    snprintf(channel->report, sizeof channel->report, SUCCEEDED);
}

void reload_channel_fail(struct reload_channel *channel, const char *message)
{
    const size_t length = strlen(channel->report);
    channel->report[0] = FAILED[0];
    snprintf(channel->report + length, sizeof channel->report - length, "%s\n", message);
}

void reload_channel_tell(struct reload_channel *channel, const char *notice)
{
    const size_t length = strlen(channel->report);
    snprintf(channel->report + length, sizeof channel->report - length, NOTICE "%s\n", notice);
}

void reload_channel_end(struct reload_channel *channel)
{
    for (size_t i = 0; i < channel->served_count; i++)
        answer(channel->waiters[i], channel->report);
    channel->waiter_count -= channel->served_count;
    memmove(channel->waiters, channel->waiters + channel->served_count,
            channel->waiter_count * sizeof *channel->waiters);
    channel->served_count = 0;
}

/* Anybody could have taken the name, so the peer must be that process. -1 if it is not. */
static int connect_to(pid_t daemon)
{
    struct sockaddr_un address;
    const socklen_t bytes = address_of(daemon, &address);
    const int asking = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (asking < 0 ||
        (connect(asking, (struct sockaddr *)&address, bytes) == 0 && peer_of(asking).pid == daemon))
        return asking;
    close(asking);
    return -1;
}

bool reload_channel_ask(pid_t daemon)
{
    const int asking = connect_to(daemon);
    if (asking < 0) {
        log_write(LOG_LEVEL_ERROR,
                  "cannot reload: process %d is no hotrowd that is ready and takes --reload",
                  daemon);
        return false;
    }
    char report[RELOAD_REPORT_BYTES] = {0};
    while (recv(asking, report, sizeof report - 1, MSG_WAITALL) < 0 && errno == EINTR)
        continue;
    close(asking);
    if (!report[0])
        log_write(LOG_LEVEL_ERROR, "cannot reload: the daemon ended before it gave the outcome");
    char *rest;
    for (const char *line = strtok_r(report + 1, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest))
        if (line[0] == NOTICE[0])
            log_write(LOG_LEVEL_WARNING, "%s", line + 1);
        else
            log_write(LOG_LEVEL_ERROR, "cannot reload: %s", line);
    return report[0] == SUCCEEDED[0];
}
