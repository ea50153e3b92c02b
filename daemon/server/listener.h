/* The listening socket, and the right to its path. One thread at a time.
 *
 * A lock on PATH.lock says which daemon owns the path. Only its holder removes the socket that an
 * earlier daemon left behind, so two that start together cannot take it from each other. */
#ifndef HOTROW_SERVER_LISTENER_H
#define HOTROW_SERVER_LISTENER_H

#include <stdbool.h>
#include <sys/un.h>

#include "daemon/config/grants.h"

struct listener {
    struct sockaddr_un address;
    char lock_path[sizeof(struct sockaddr_un) + sizeof ".lock"];
    struct socket_rights rights; /* The caller may set them, between claiming and listening. */
    int lock;                    /* descriptors, or -1 */
    int socket;
    bool inherited; /* The service manager owns the path, and there is no lock. */
    int spare;      /* given up to tell a client that there is none left for it */
};

/* Its length only. */
enum status_code listener_check_path(const char *path, struct status *status);

/* Takes the manager's socket if it has passed one, and otherwise the path, without yet putting a
 * socket there. A failure leaves nothing to release. */
enum status_code listener_claim(struct listener *listener, const char *path, struct status *status);
enum status_code listener_listen(struct listener *listener, struct status *status);
/* Removes the socket, unless it is inherited, and keeps the claim. */
void listener_withdraw(struct listener *listener);
void listener_release(struct listener *listener);

/* A non-blocking connection, or -1 with errno set. */
int listener_accept(const struct listener *listener);
/* For when accepting fails for lack of descriptors: takes one client on the spare descriptor, and
 * has `refuse` answer and close it. If a descriptor has come free meanwhile, the client goes to
 * `kept` instead. Returns as listener_accept() does, with 0 for success. */
int listener_shed(struct listener *listener, void (*refuse)(int socket), int *kept);

#endif
