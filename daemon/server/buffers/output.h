/* The replies that a connection has yet to send. Its loop's thread only.
 *
 * Replies are packed one after another into a batch, which leaves in as few sendmsg() calls as the
 * socket allows. Large tensors stay where the engine put them, and their arenas are kept until the
 * batch has gone. While one batch is being sent, the next one fills. */
#ifndef HOTROW_SERVER_BUFFERS_OUTPUT_H
#define HOTROW_SERVER_BUFFERS_OUTPUT_H

#include "common/base/arena.h"
#include "protocol/pack.h"

struct output_batch {
    struct pack pack;
    struct kept_arena *arenas;
    uint64_t kept_bytes; /* in them, besides what the pack borrows */
};

/* Zero is an empty one. */
struct output {
    struct output_batch filling;
    struct output_batch sending;
    uint64_t sent; /* of `sending` */
    uint64_t sent_in_all;
    bool has_descriptor;
    int descriptor;
};

enum output_result {
    OUTPUT_EMPTY,
    OUTPUT_WAITING, /* call again when the socket is writable */
    OUTPUT_BROKEN,  /* the client no longer reads, or a reply found no memory */
};

/* Where the next reply goes. */
static inline struct pack *output_pack(struct output *output)
{
    return &output->filling.pack;
}

/* Takes over an arena that the last reply borrows from, with about `other_bytes` of other data. */
void output_keep(struct output *output, struct arena *arena, uint64_t other_bytes);
/* Takes over a descriptor, which leaves with the next byte. Nothing else may be unsent. */
void output_pass(struct output *output, int descriptor);
/* The memory that it holds; 0 once all is sent. */
uint64_t output_bytes(const struct output *output);
enum output_result output_send(struct output *output, int socket);
void output_clear(struct output *output);

#endif
