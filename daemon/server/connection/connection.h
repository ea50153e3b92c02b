/* A client's connection: receives messages, starts their calls in order, and sends the replies.
 * Its loop's thread only.
 *
 * Calls start in the order of their messages. One that cannot start yet, because of a write or
 * because the client has too much in flight or unread, or for lack of memory, is held; the socket
 * then fills, and that stops the client. A connection closes once its input has ended and all of it
 * has been answered, or its client has gone and only reads are left. Its memory is counted, and
 * outlasts it while one of its calls runs. So do its buffers. */
#ifndef HOTROW_SERVER_CONNECTION_CONNECTION_H
#define HOTROW_SERVER_CONNECTION_CONNECTION_H

#include "daemon/server/connection/wait_timer.h"
#include "daemon/server/rpc/call.h"

struct connection {
    struct server *server;
    struct loop *loop;
    struct caller caller;
    LIST_ENTRY(connection) link;
    unsigned references;
    int socket;
    uv_poll_t poll;
    int events; /* that the poll watches */
    struct input input;
    struct output output;

    struct call *held;
    unsigned running; /* calls in the engine */
    uint64_t running_bytes;
    uint64_t fetching_bytes; /* of those calls; only the pool limits it, as it is seldom used */
    bool exclusive;          /* the one that runs must run alone */
    bool surveying;          /* one of them `surveys` */

    struct pool_share share;
    uint64_t asked_bytes;
    TAILQ_ENTRY(connection) in_waiting;
    struct wait_timer wait_timer;
    int send_buffer_bytes;
    bool is_spare;         /* see shortage_admit() */
    bool held_for_unread;  /* by shortage_holds_back() */
    bool reads_no_further; /* than the held call, for lack of memory */

    bool ended;   /* the client has sent all that it will */
    bool deaf;    /* it takes no more replies */
    bool refused; /* it sent something fatal; the rest is thrown away */
    bool closed;
    uint64_t linger_until_ns; /* of a refused one that has been told; else 0 */

    struct connection *next_due; /* in the list of connection_finish_calls() */
    bool due;
};

/* Takes over the socket. A client that cannot be served is told why and closed, which is false. */
bool connection_open(struct loop *loop, int socket);
/* These two, any thread. */
void connection_refuse(int socket, enum status_code code, const char *message);
void connection_refuse_for_memory(int socket);

/* Does all that can be done now, and then waits for what it needs next. */
void connection_advance(struct connection *connection);
/* Replies to a list of requests that the engine has finished, and starts what they held up. */
void connection_finish_calls(struct request *requests);

/* Only reads are left, which matter to nobody if the client is not there for their replies. */
bool connection_awaits_last_reads(const struct connection *connection);
bool connection_awaits_message(const struct connection *connection);
bool connection_awaits_reading(const struct connection *connection);
/* True while it waits for anything that timeouts.h watches. */
bool connection_needs_ticks(const struct connection *connection);

/* Takes no more messages than the client has sent by now, and closes when they are answered. */
void connection_drain(struct connection *connection);
/* Goes on without its client, and so carries out only the writes. */
void connection_drop_replies(struct connection *connection);
/* Ends it for a client that is too slow. Its unread replies are lost, and then it is not told. */
void connection_give_up(struct connection *connection, enum status_code code, const char *reason);
/* Closes at once, with or without replies. */
void connection_close(struct connection *connection);

#endif
