/* The bytes that a connection has received, cut into messages. Its loop's thread only.
 *
 * Requests read their tensors where they arrived, so the bytes lie in counted chunks, and a chunk
 * that a message still holds is never moved or overwritten. Memory follows the bytes that have
 * come, not those that a header promises. */
#ifndef HOTROW_SERVER_BUFFERS_INPUT_H
#define HOTROW_SERVER_BUFFERS_INPUT_H

#include <stdbool.h>
#include <sys/uio.h>

#include "protocol/limits.h"
#include "protocol/scanner.h"

#define INPUT_CHUNK_BYTES ((size_t)64 << 10)

/* Zero is an empty one. It must outlast its messages. */
struct input {
    struct chunk *chunk;
    size_t start; /* of the next message */
    size_t end;
    struct scanner scanner;
    size_t chunk_bytes; /* of all its chunks, also those that only messages hold */
    uint64_t skipped;   /* bytes of the next message that were thrown away */
};

struct message {
    const char *data;
    size_t bytes;
    uint64_t values;
    uint64_t skipped;    /* bytes that are missing after its envelope; it cannot be unpacked then */
    struct chunk *chunk; /* held until message_release() */
};

/* The memory that the next input_reserve() takes. */
size_t input_growth(const struct input *input);
/* Finds room to receive into; false without memory. Say what arrived with input_commit(). */
bool input_reserve(struct input *input, struct iovec *room);
/* Makes room without more memory, by throwing away the message that input_next() has found to be
 * incomplete, as it arrives. False if that frees too little. */
bool input_skip(struct input *input);
void input_commit(struct input *input, size_t bytes);
size_t input_pending(const struct input *input);
void input_clear(struct input *input);

/* Takes the next message if it is whole. Otherwise `message` shows what there is of it, and holds
 * nothing. */
enum scanner_result input_next(struct input *input, const struct limits *limits,
                               struct message *message);
void message_release(struct message *message);

#endif
