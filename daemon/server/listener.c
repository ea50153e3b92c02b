#include "daemon/server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/server/systemd.h"

enum {
    SOCKET_MODE = 0660,
    LOCK_MODE = 0600,
    SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC,
};

static void close_descriptor(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static enum status_code refuse_path(const struct listener *listener, const char *cause,
                                    struct status *status)
{
    return status_fail(status, STATUS_UNAVAILABLE, "cannot listen on %s: %s",
                       listener->address.sun_path, cause);
}

static bool lock_is_linked(const struct listener *listener)
{
    struct stat held;
    struct stat named;
    return fstat(listener->lock, &held) == 0 && stat(listener->lock_path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static enum status_code take_lock(struct listener *listener, struct status *status)
{
    /* A daemon that stops unlinks the file, perhaps between this one's open and its lock. */
    do {
        close_descriptor(&listener->lock);
        listener->lock =
            open(listener->lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, LOCK_MODE);
        if (listener->lock < 0 && errno == ENOENT)
            return refuse_path(listener,
                               "its directory does not exist; make it, or choose another --socket",
                               status);
        if (listener->lock < 0 || flock(listener->lock, LOCK_EX | LOCK_NB) != 0) {
            const int error = errno;
            close_descriptor(&listener->lock);
            return refuse_path(
                listener, error == EWOULDBLOCK ? "another hotrowd is using it" : strerror(error),
                status);
        }
    } while (!lock_is_linked(listener));
    return STATUS_OK;
}

static enum status_code remove_stale_socket(const struct listener *listener, struct status *status)
{
    struct stat file;
    if (lstat(listener->address.sun_path, &file) != 0)
        return STATUS_OK;
    if (!S_ISSOCK(file.st_mode))
        return refuse_path(listener, "a file that is no socket has that name", status);
    /* Other programs know nothing of the lock. */
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (probe < 0)
        return refuse_path(listener, strerror(errno), status);
    const bool stale =
        connect(probe, (const struct sockaddr *)&listener->address, sizeof listener->address) < 0 &&
        errno == ECONNREFUSED;
    close(probe);
    if (!stale)
        return refuse_path(listener, "another program is using it", status);
    if (unlink(listener->address.sun_path) != 0)
        return refuse_path(listener, strerror(errno), status);
    return STATUS_OK;
}

enum status_code listener_check_path(const char *path, struct status *status)
{
    const size_t most = sizeof(struct sockaddr_un){0}.sun_path - 1;
    const size_t length = strlen(path);
    if (length == 0 || length > most)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "a socket's path must have 1 to %zu bytes, but \"%s\" has %zu", most,
                           path, length);
    return STATUS_OK;
}

enum status_code listener_claim(struct listener *listener, const char *path, struct status *status)
{
    *listener =
        (struct listener){.address.sun_family = AF_UNIX, .lock = -1, .socket = -1, .spare = -1};
    TRY(systemd_take_socket(&listener->socket, status));
    if (listener->socket >= 0) {
        socklen_t bytes = sizeof listener->address - 1;
        getsockname(listener->socket, (struct sockaddr *)&listener->address, &bytes);
        listener->inherited = true;
        return STATUS_OK;
    }
    TRY(listener_check_path(path, status));
    memcpy(listener->address.sun_path, path, strlen(path) + 1);
    snprintf(listener->lock_path, sizeof listener->lock_path, "%s.lock", path);
    TRY(take_lock(listener, status));
    if (remove_stale_socket(listener, status) != STATUS_OK) {
        listener_release(listener);
        return status->code;
    }
    return STATUS_OK;
}

static void reserve_spare(struct listener *listener)
{
    listener->spare = fcntl(listener->socket, F_DUPFD_CLOEXEC, 0);
}

/* Nobody can connect before listen(), so the rights are in time. */
static enum status_code admit_clients(const struct listener *listener, struct status *status)
{
    const char *path = listener->address.sun_path;
    const struct socket_rights *rights = &listener->rights;
    if (rights->group.given && lchown(path, (uid_t)-1, (gid_t)rights->group.value) != 0)
        return refuse_path(listener,
                           errno == EPERM ? "the daemon's user is not in its --socket-group"
                                          : strerror(errno),
                           status);
    if (chmod(path, rights->mode.given ? (mode_t)rights->mode.value : SOCKET_MODE) != 0 ||
        listen(listener->socket, SOMAXCONN) != 0)
        return refuse_path(listener, strerror(errno), status);
    return STATUS_OK;
}

static enum status_code make_socket(struct listener *listener, struct status *status)
{
    listener->socket = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (listener->socket < 0 || bind(listener->socket, (const struct sockaddr *)&listener->address,
                                     sizeof listener->address) != 0) {
        refuse_path(listener, strerror(errno), status);
        close_descriptor(&listener->socket);
        return status->code;
    }
    const enum status_code code = admit_clients(listener, status);
    if (code != STATUS_OK)
        listener_withdraw(listener);
    return code;
}

enum status_code listener_listen(struct listener *listener, struct status *status)
{
    if (!listener->inherited)
        TRY(make_socket(listener, status));
    else if (fcntl(listener->socket, F_SETFL, O_NONBLOCK) != 0)
        return refuse_path(listener, strerror(errno), status);
    reserve_spare(listener);
    return STATUS_OK;
}

void listener_withdraw(struct listener *listener)
{
    if (listener->socket >= 0 && !listener->inherited)
        unlink(listener->address.sun_path);
    close_descriptor(&listener->socket);
    close_descriptor(&listener->spare);
}

void listener_release(struct listener *listener)
{
    listener_withdraw(listener);
    if (listener->lock >= 0)
        unlink(listener->lock_path);
    close_descriptor(&listener->lock);
}

int listener_accept(const struct listener *listener)
{
    return accept4(listener->socket, NULL, NULL, SOCKET_FLAGS);
}

int listener_shed(struct listener *listener, void (*refuse)(int socket), int *kept)
{
    close_descriptor(&listener->spare);
    const int client = listener_accept(listener);
    const int error = errno;
    reserve_spare(listener);
    if (listener->spare >= 0) {
        *kept = client;
    } else if (client >= 0) {
        refuse(client);
        reserve_spare(listener);
    }
    errno = error;
    return client < 0 ? -1 : 0;
}
