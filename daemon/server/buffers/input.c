#include "daemon/server/buffers/input.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/server/buffers/discard.h"

enum {
    LEAST_ROOM = 4096,
    ENVELOPE_BYTES = 32, /* It holds the type and the msgid, in any encoding. */
    MOST_GROWTH = 16,    /* How far a declared length is trusted, in multiples of what has come. */
    MOST_SPARE = 4 << 20,
};

struct chunk {
    struct input *input;
    size_t references;
    size_t capacity;
    char data[];
};

static void chunk_release(struct chunk *chunk)
{
    if (!chunk || --chunk->references > 0)
        return;
    chunk->input->chunk_bytes -= chunk->capacity;
    discard(chunk);
}

size_t input_pending(const struct input *input)
{
    return input->end - input->start;
}

static bool grows_in_place(const struct input *input)
{
    return input->chunk && input->chunk->references == 1 && input->start == 0;
}

/* Puts the pending bytes at the start of a chunk that nobody else holds. */
static bool relocate(struct input *input, size_t capacity)
{
    struct chunk *old = input->chunk;
    const size_t pending = input_pending(input);
    const bool in_place = grows_in_place(input);
    struct chunk *chunk = realloc(in_place ? old : NULL, sizeof *chunk + capacity);
    if (!chunk)
        return false;
    input->chunk_bytes += capacity - (in_place ? chunk->capacity : 0);
    if (old && !in_place) {
        memcpy(chunk->data, old->data + input->start, pending);
        chunk_release(old);
    }
    chunk->input = input;
    chunk->references = 1;
    chunk->capacity = capacity;
    input->chunk = chunk;
    input->start = 0;
    input->end = pending;
    return true;
}

static bool can_rewind(const struct input *input)
{
    return input->chunk && input->chunk->references == 1 && input_pending(input) == 0;
}

/* Of the chunk that must replace this one, or 0. */
static size_t next_capacity(const struct input *input)
{
    if (can_rewind(input) || (input->chunk && input->chunk->capacity - input->end >= LEAST_ROOM))
        return 0;
    const size_t pending = input_pending(input);
    const size_t declared = scanner_least_bytes(&input->scanner);
    const size_t trusted = MOST_GROWTH * pending;
    /* Growing may copy, while the loop waits. So the last step starts as early as it can, and
     * leaves room for the small tensors that follow a large one, such as the offsets of its ids. */
    const size_t whole = declared + MIN(declared / 8, MOST_SPARE);
    const size_t wanted = declared <= trusted ? whole : MIN(trusted, declared / MOST_GROWTH);
    return MAX(wanted, 2 * pending) + INPUT_CHUNK_BYTES;
}

size_t input_growth(const struct input *input)
{
    const size_t capacity = next_capacity(input);
    const size_t reused = grows_in_place(input) ? input->chunk->capacity : 0;
    return capacity - MIN(capacity, reused);
}

bool input_reserve(struct input *input, struct iovec *room)
{
    const size_t capacity = next_capacity(input);
    if (can_rewind(input))
        input->start = input->end = 0;
    if (capacity > 0 && !relocate(input, capacity))
        return false;
    *room = (struct iovec){input->chunk->data + input->end, input->chunk->capacity - input->end};
    return true;
}

/* Leaves the envelope, and then what the scanner has yet to read. */
static void cut_scanned(struct input *input)
{
    const size_t pending = input_pending(input);
    const size_t scanned = MIN(input->scanner.bytes, pending);
    if (scanned <= ENVELOPE_BYTES)
        return;
    char *message = input->chunk->data + input->start;
    const size_t cut = scanned - ENVELOPE_BYTES;
    memmove(message + ENVELOPE_BYTES, message + scanned, pending - scanned);
    input->end -= cut;
    input->scanner.bytes -= cut;
    input->skipped += cut;
}

bool input_skip(struct input *input)
{
    if (input_pending(input) < (size_t)2 * LEAST_ROOM)
        return false;
    cut_scanned(input);
    /* If a smaller chunk cannot be had, this one has room now. */
    relocate(input, INPUT_CHUNK_BYTES);
    return true;
}

void input_commit(struct input *input, size_t bytes)
{
    input->end += bytes;
}

void input_clear(struct input *input)
{
    chunk_release(input->chunk);
    *input = (struct input){.chunk_bytes = input->chunk_bytes};
}

enum scanner_result input_next(struct input *input, const struct limits *limits,
                               struct message *message)
{
    *message = (struct message){.bytes = input_pending(input), .skipped = input->skipped};
    if (message->bytes == 0)
        return SCANNER_MORE;
    struct scanner *scanner = &input->scanner;
    message->data = input->chunk->data + input->start;
    const enum scanner_result result =
        scanner_resume(scanner, message->data, message->bytes,
                       limits->message_bytes - input->skipped, limits->nesting);
    if (result == SCANNER_MORE && input->skipped > 0) {
        cut_scanned(input);
        message->bytes = input_pending(input);
        message->skipped = input->skipped;
    }
    if (result != SCANNER_DONE)
        return result;
    input->skipped = 0;
    message->bytes = scanner->bytes;
    message->values = message->skipped > 0 ? 0 : scanner->values;
    message->chunk = input->chunk;
    message->chunk->references++;
    input->start += message->bytes;
    *scanner = (struct scanner){0};
    /* A large chunk ends with its message. If the rest cannot move out, it does no harm there. */
    if (message->bytes > INPUT_CHUNK_BYTES)
        relocate(input, input_pending(input) + INPUT_CHUNK_BYTES);
    return SCANNER_DONE;
}

void message_release(struct message *message)
{
    chunk_release(message->chunk);
    *message = (struct message){0};
}
