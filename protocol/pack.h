/* Builds a MessagePack message in memory. Large data is borrowed and not copied, so a message
 * leaves as a list of pieces. One thread at a time.
 *
 * No call here fails by itself: without memory, or past what the format can hold, the pack becomes
 * `failed` and ignores the rest. Check that once, before sending. */
#ifndef HOTROW_PROTOCOL_PACK_H
#define HOTROW_PROTOCOL_PACK_H

#include <string.h>
#include <sys/uio.h>

#include "protocol/tensor.h"

/* The first element of a MessagePack-RPC message. */
enum message_type {
    MESSAGE_REQUEST,
    MESSAGE_REPLY,
    MESSAGE_NOTIFICATION,
};

#define PACK_FIXSTR 0xa0
#define PACK_FIXSTR_MOST 31

/* Zero is an empty one. */
struct pack {
    uint64_t bytes; /* of the whole message */
    bool failed;
    char *own; /* all but the borrowed data */
    size_t own_bytes;
    size_t own_capacity;
    struct pack_reference *references;
    size_t reference_count;
    size_t reference_capacity;
};

/* Empties it, and keeps a modest amount of memory for the next message. */
void pack_reset(struct pack *pack);
void pack_free(struct pack *pack);

/* A place in a message, to go back to: also from a failure that came after it. */
struct pack_mark {
    uint64_t bytes;
    size_t own_bytes;
    size_t reference_count;
    bool failed;
};

static inline struct pack_mark pack_mark(const struct pack *pack)
{
    return (struct pack_mark){pack->bytes, pack->own_bytes, pack->reference_count, pack->failed};
}

void pack_rewind(struct pack *pack, struct pack_mark mark);

void pack_nil(struct pack *pack);
void pack_bool(struct pack *pack, bool value);
void pack_unsigned(struct pack *pack, uint64_t value);
void pack_signed(struct pack *pack, int64_t value);
void pack_real(struct pack *pack, double value);
void pack_any_text(struct pack *pack, const char *text, size_t length);
/* A `str` if it is printable UTF-8, and otherwise a `bin`. */
void pack_word(struct pack *pack, const char *word, size_t length);
/* A `str` if it is any UTF-8, and otherwise a `bin`. */
void pack_string(struct pack *pack, const char *string, size_t length);
/* Headers: `count` values, or keys with their values, must follow. */
void pack_array(struct pack *pack, uint64_t count);
void pack_map(struct pack *pack, uint64_t count);
/* These two borrow large data, which must then last until the message has been sent. */
void pack_binary(struct pack *pack, const void *data, uint64_t bytes);
void pack_tensor(struct pack *pack, const struct tensor *tensor);
/* A tensor that lies in a shared buffer: only its description. */
void pack_placed_tensor(struct pack *pack, const struct tensor *tensor, struct place place);

/* Most of a message is short constant keys, and inline each is a few stores. */
static inline void pack_text(struct pack *pack, const char *text)
{
    const size_t length = strlen(text);
    if (length > PACK_FIXSTR_MOST || length >= pack->own_capacity - pack->own_bytes) {
        pack_any_text(pack, text, length);
        return;
    }
    uint8_t *at = (uint8_t *)pack->own + pack->own_bytes;
    pack->own_bytes += 1 + length;
    pack->bytes += 1 + length;
    *at = (uint8_t)(PACK_FIXSTR | length);
    memcpy(at + 1, text, length); /* NOLINT(bugprone-not-null-terminated-result) */
}

/* A key with its value. */
static inline void pack_unsigned_entry(struct pack *pack, const char *key, uint64_t value)
{
    pack_text(pack, key);
    pack_unsigned(pack, value);
}

static inline void pack_text_entry(struct pack *pack, const char *key, const char *text)
{
    pack_text(pack, key);
    pack_text(pack, text);
}

/* The start of a request. Its map of arguments must follow. */
void pack_request(struct pack *pack, uint32_t msgid, const char *method);

/* Lists the message from byte `skip` on, in at most `capacity` pieces. Returns how many. */
size_t pack_pieces(const struct pack *pack, uint64_t skip, struct iovec *pieces, size_t capacity);

#endif
