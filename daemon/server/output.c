#include "daemon/server/output.h"

#include <errno.h>
#include <sys/socket.h>

enum {
    MOST_PIECES = 256,
    MOST_SENDS = 4, /* a turn, so that a huge reply does not hold up other connections */
};

/* It lies in the arena that it describes. */
struct kept_arena {
    struct arena arena;
    struct kept_arena *next;
};

static void reset_batch(struct output_batch *batch)
{
    while (batch->arenas) {
        struct kept_arena kept = *batch->arenas;
        batch->arenas = kept.next;
        arena_clear(&kept.arena);
    }
    batch->kept_bytes = 0;
    pack_reset(&batch->pack);
}

void output_keep(struct output *output, struct arena *arena, uint64_t other_bytes)
{
    struct output_batch *batch = &output->filling;
    struct kept_arena *kept = arena_alloc(arena, 1, sizeof *kept);
    if (!kept) {
        batch->pack.failed = true;
        return;
    }
    *kept = (struct kept_arena){*arena, batch->arenas};
    *arena = (struct arena){0};
    batch->arenas = kept;
    batch->kept_bytes += other_bytes;
}

uint64_t output_bytes(const struct output *output)
{
    return output->filling.pack.bytes + output->filling.kept_bytes + output->sending.pack.bytes +
           output->sending.kept_bytes;
}

/* Moves on from a batch that has been sent. False if there is nothing more to send. */
static bool find_unsent(struct output *output)
{
    if (output->sent < output->sending.pack.bytes)
        return true;
    reset_batch(&output->sending);
    const struct output_batch empty = output->sending;
    output->sending = output->filling;
    output->filling = empty;
    output->sent = 0;
    return output->sending.pack.bytes > 0;
}

enum output_result output_send(struct output *output, int socket)
{
    if (output->filling.pack.failed)
        return OUTPUT_BROKEN;
    for (int sends = 0; find_unsent(output); sends++) {
        if (sends == MOST_SENDS)
            return OUTPUT_WAITING;
        struct iovec pieces[MOST_PIECES];
        const struct msghdr header = {
            .msg_iov = pieces,
            .msg_iovlen = pack_pieces(&output->sending.pack, output->sent, pieces, MOST_PIECES),
        };
        const ssize_t sent = sendmsg(socket, &header, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR ? OUTPUT_WAITING : OUTPUT_BROKEN;
        output->sent += (uint64_t)sent;
    }
    return OUTPUT_EMPTY;
}

void output_clear(struct output *output)
{
    reset_batch(&output->filling);
    reset_batch(&output->sending);
    pack_free(&output->filling.pack);
    pack_free(&output->sending.pack);
    output->sent = 0;
}
