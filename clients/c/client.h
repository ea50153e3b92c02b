/* The inside of a client, shared by the library's files. The client's thread only.
 *
 * A request is encoded (arguments.c) and sent (transport.c). Whenever the client would block, it
 * takes replies in; each is decoded at once (replies.c, results.c) into its call, which waits in
 * `answered` until it is asked for (wait.c). Losing the connection answers every waiting call. */
#ifndef HOTROW_CLIENT_CLIENT_H
#define HOTROW_CLIENT_CLIENT_H

#include <sys/un.h>

#include "clients/c/buffers.h"
#include "clients/c/calls.h"
#include "clients/c/results.h"
#include "protocol/pack.h"
#include "protocol/scanner.h"
#include "protocol/unpack.h"

#define CLIENT_MESSAGE_BYTES 1024
/* A read stops at a descriptor, so only the reply that the last read cut short can still own one.
 */
#define CLIENT_DESCRIPTORS 2
#define CLIENT_NO_DEADLINE UINT64_MAX

struct client_method {
    const char *name;
    const struct client_argument *arguments;
    client_decoder *decode; /* NULL where the result is empty */
};

struct client_input {
    char *data;
    size_t size;
    size_t capacity;
    struct scanner scanner; /* of the message at the start of `data` */
};

struct hotrow_client {
    int socket;                 /* -1 without a connection */
    struct sockaddr_un address; /* all zeros if the options were refused */
    bool loss_told;             /* the caller has had `loss` as a failure */
    bool has_temporaries;       /* The connection may have temporary tables. */
    uint32_t timeout_ms;
    uint64_t spin_ns;
    struct pack output;
    struct client_input input;
    msgpack_zone *zone;
    struct calls calls;
    size_t waiting; /* calls in CALL_WAITING */
    struct call_queue answered;
    struct call_queue orphans; /* calls whose ticket or buffer nobody holds, yet to be released */
    struct client_buffers buffers;
    int descriptors[CLIENT_DESCRIPTORS]; /* ahead of their replies, oldest first; -1 if lost */
    size_t descriptor_count;
    char message[CLIENT_MESSAGE_BYTES];
    char loss[CLIENT_MESSAGE_BYTES]; /* why there is no connection */
};

struct client_attach_args {
    const char *const *tables;
    size_t table_count;
    uint64_t layout;
    bool again;
    const char *gpu;
};

/* methods.c. `free` takes the buffer's id. */
extern const struct client_method client_alloc_method, client_free_method, client_attach_method,
    client_attach_gpu_method;

/* client.c. Both return `code`. */
enum hotrow_code client_fail(struct hotrow_client *client, enum hotrow_code code,
                             const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Closes the socket, and ends each waiting call with this failure. */
enum hotrow_code client_disconnect(struct hotrow_client *client, enum hotrow_code code,
                                   const char *format, ...) __attribute__((format(printf, 3, 4)));

/* For a client without a connection. It makes a new one once the caller has been told of the loss
 * and has taken every call that ended with it, so that nothing overtakes a failure unseen. */
enum hotrow_code client_reconnect(struct hotrow_client *client);
/* As client_fail(), with the reason why there is no connection. */
enum hotrow_code client_tell_loss(struct hotrow_client *client, enum hotrow_code code);
/* As client_fail(), with the outcome of a call. */
enum hotrow_code client_fail_as(struct hotrow_client *client, const struct call *call);

/* transport.c. Deadlines are on clock_ns(). The last two return false when theirs has passed; a
 * lost connection shows in the calls. */
uint64_t client_deadline(int64_t timeout_ms); /* none, if negative */
uint64_t client_own_deadline(const struct hotrow_client *client);
bool client_transmit(struct hotrow_client *client, uint64_t deadline);
/* Returns once some bytes have been taken in, or the connection is lost. */
bool client_receive(struct hotrow_client *client, uint64_t deadline);
/* The oldest descriptor that has come, or -1. */
int client_take_descriptor(struct hotrow_client *client);

/* replies.c: takes one whole message. */
void client_accept(struct hotrow_client *client, const void *data, size_t bytes);
/* Queues a call that has its outcome, or discards it if it was abandoned. */
void client_settle(struct hotrow_client *client, struct call *call);
/* Takes an ended call whose result nobody will see, and has its ticket or its buffer released. */
void client_orphan(struct hotrow_client *client, struct call *call);

/* wait.c */
enum hotrow_code client_send(struct hotrow_client *client, const struct client_method *method,
                             const void *args, uint64_t *number);
enum hotrow_code client_call(struct hotrow_client *client, const struct client_method *method,
                             const void *args, struct hotrow_reply **reply);

#endif
