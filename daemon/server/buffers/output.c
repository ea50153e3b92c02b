#include "daemon/server/buffers/output.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/server/buffers/discard.h"

enum {
    MOST_PIECES = 256,
    /* A turn, so that a huge reply does not hold up other connections. One sendmsg() goes on for as
     * long as the client keeps up. */
    MOST_SENDS = 4,
    MOST_SENT_BYTES = 1 << 20,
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
        arena_clear_by(&kept.arena, discard);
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

void output_pass(struct output *output, int descriptor)
{
    output->has_descriptor = true;
    output->descriptor = descriptor;
}

static void drop_descriptor(struct output *output)
{
    if (output->has_descriptor)
        close(output->descriptor);
    output->has_descriptor = false;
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

/* Returns how many of the pieces are left. */
static size_t cut_to(struct iovec *pieces, size_t count, size_t bytes)
{
    size_t kept = 0;
    for (; kept < count && bytes > 0; kept++) {
        pieces[kept].iov_len = MIN(pieces[kept].iov_len, bytes);
        bytes -= pieces[kept].iov_len;
    }
    return kept;
}

static ssize_t send_some(const struct output *output, int socket, size_t most_bytes)
{
    struct iovec pieces[MOST_PIECES];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr header = {
        .msg_iov = pieces,
        .msg_iovlen =
            cut_to(pieces, pack_pieces(&output->sending.pack, output->sent, pieces, MOST_PIECES),
                   most_bytes),
    };
    if (output->has_descriptor) {
        header.msg_control = control;
        header.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), &output->descriptor, sizeof(int));
    }
    return sendmsg(socket, &header, MSG_NOSIGNAL);
}

enum output_result output_send(struct output *output, int socket)
{
    if (output->filling.pack.failed)
        return OUTPUT_BROKEN;
    const uint64_t turn_end = output->sent_in_all + MOST_SENT_BYTES;
    for (int sends = 0; find_unsent(output); sends++) {
        if (sends == MOST_SENDS || output->sent_in_all == turn_end)
            return OUTPUT_WAITING;
        const ssize_t sent = send_some(output, socket, turn_end - output->sent_in_all);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR ? OUTPUT_WAITING : OUTPUT_BROKEN;
        output->sent += (uint64_t)sent;
        output->sent_in_all += (uint64_t)sent;
        drop_descriptor(output);
    }
    return OUTPUT_EMPTY;
}

void output_clear(struct output *output)
{
    drop_descriptor(output);
    reset_batch(&output->filling);
    reset_batch(&output->sending);
    pack_free(&output->filling.pack);
    pack_free(&output->sending.pack);
    output->sent = 0;
}
