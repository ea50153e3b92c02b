/* A call: one message from a client, from its decoding to its reply. Its loop's thread only, though
 * the engine has the request while it runs. A message that is refused is a call too, with its
 * request's status already set, so that every reply takes the same way out. */
#ifndef HOTROW_SERVER_RPC_CALL_H
#define HOTROW_SERVER_RPC_CALL_H

#include "daemon/server/buffers/input.h"
#include "daemon/server/buffers/output.h"
#include "daemon/server/rpc/method.h"
#include "daemon/server/shared.h"

/* Of alloc and free. */
struct buffer_args {
    uint64_t id;
    uint64_t bytes;
    bool on_gpu;
    struct buffer *made;
};

struct batch_size {
    uint64_t rows;
    uint64_t features;
};

/* What the calls of one connection share. */
struct caller {
    struct peer peer;
    struct session *session;
    struct buffers buffers;
    struct batch_size largest_prefetch; /* bounds the reply to a ticket's lookup */
    double most_prefetched_ids;         /* bounds what that may fetch */
};

struct call {
    struct request request;     /* its `owner` is the call */
    struct engine_stats survey; /* the result of `tables` and `stats` */
    struct buffer_args buffer;
    struct ranges ranges;
    struct server *server;
    struct loop *loop;
    struct caller *caller;
    struct connection *connection; /* for its own use */
    const struct method *method;   /* NULL if there is no such method */
    struct message message;
    uint64_t msgid;
    bool notification;
    bool fatal; /* the connection closes after the reply */
    bool decoded;
    bool decoding;       /* on the thread pool, which has its request and its envelope meanwhile */
    uint64_t most_bytes; /* of memory besides the message's, once it is decoded */
    uint64_t result_bytes;   /* the most that its result adds to that, when it starts */
    uint64_t fetching_bytes; /* see fetching.h */
    uint64_t start_ns;
    struct call *next_spare;
};

/* Takes over `message`. NULL without memory, and the message is released. */
struct call *call_open(struct loop *loop, struct caller *caller, struct message *message);
/* The loop keeps some closed calls for their memory, until call_free_spares(). */
void call_close(struct call *call);
void call_free_spares(struct loop *loop);

/* The `most_bytes` that it will have. */
uint64_t call_decoded_bytes(const struct call *call);
/* Reads the message into the request, or sets its status. */
void call_decode(struct call *call);
/* True if that would keep the loop from its other connections for more than a millisecond or so. */
bool call_is_slow_to_decode(const struct call *call);
/* call_decode() in two parts. Any thread may run the first, with a zone that is its own, while the
 * connection's buffers stay as they are. */
void call_read(struct call *call, msgpack_zone *zone);
void call_end_decoding(struct call *call);
/* Each makes the call a fatal error about a message that will never be whole. */
void call_give_up(struct call *call, enum status_code code, const char *reason);
void call_refuse_stream(struct call *call, enum scanner_result fault,
                        const struct scanner *scanner);

/* Starts a method that `surveys`. */
void call_start_survey(struct call *call);

/* Fails the call for the fault of kernels/fault.h, which has happened. */
void call_blame_fault(struct call *call);

/* Counts finished calls, whose requests form a list. It comes before their replies. */
void call_record(const struct request *requests);
/* Adds a finished call's reply to `output` unless that is NULL. */
void call_reply(struct call *call, struct output *output);

/* A whole error reply. */
void call_pack_error(struct pack *pack, uint64_t msgid, struct status *status);

#endif
