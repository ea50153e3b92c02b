#include "daemon/server/input.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    LEAST_ROOM = 4096,
    MOST_GROWTH = 16, /* How far a declared length is trusted, in multiples of what has come. */
};

struct chunk {
    size_t references;
    size_t capacity;
    char data[];
};

static void chunk_release(struct chunk *chunk)
{
    if (chunk && --chunk->references == 0)
        free(chunk);
}

size_t input_pending(const struct input *input)
{
    return input->end - input->start;
}

/* Puts the pending bytes at the start of a chunk that nobody else holds. */
static bool relocate(struct input *input, size_t capacity)
{
    struct chunk *old = input->chunk;
    const size_t pending = input_pending(input);
    const bool in_place = old && old->references == 1 && input->start == 0;
    struct chunk *chunk = realloc(in_place ? old : NULL, sizeof *chunk + capacity);
    if (!chunk)
        return false;
    if (old && !in_place) {
        memcpy(chunk->data, old->data + input->start, pending);
        chunk_release(old);
    }
    chunk->references = 1;
    chunk->capacity = capacity;
    input->chunk = chunk;
    input->start = 0;
    input->end = pending;
    return true;
}

bool input_reserve(struct input *input, struct iovec *room)
{
    const size_t pending = input_pending(input);
    if (input->chunk && input->chunk->references == 1 && pending == 0)
        input->start = input->end = 0;
    if (!input->chunk || input->chunk->capacity - input->end < LEAST_ROOM) {
        const size_t declared = MIN(scanner_least_bytes(&input->scanner), MOST_GROWTH * pending);
        if (!relocate(input, MAX(declared, 2 * pending) + INPUT_CHUNK_BYTES))
            return false;
    }
    *room = (struct iovec){input->chunk->data + input->end, input->chunk->capacity - input->end};
    return true;
}

void input_commit(struct input *input, size_t bytes)
{
    input->end += bytes;
}

void input_clear(struct input *input)
{
    chunk_release(input->chunk);
    *input = (struct input){0};
}

enum scanner_result input_next(struct input *input, const struct limits *limits,
                               struct message *message)
{
    *message = (struct message){.bytes = input_pending(input)};
    if (message->bytes == 0)
        return SCANNER_MORE;
    struct scanner *scanner = &input->scanner;
    message->data = input->chunk->data + input->start;
    const enum scanner_result result = scanner_resume(scanner, message->data, message->bytes,
                                                      limits->message_bytes, limits->nesting);
    if (result != SCANNER_DONE)
        return result;
    message->bytes = scanner->bytes;
    message->values = scanner->values;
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
