#include "protocol/pack.h"

#include <msgpack.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/plain.h"

enum {
    FIRST_CAPACITY = 256,
    KEPT_CAPACITY = 16384,
    LEAST_REFERENCE_BYTES = 2048, /* Below this a copy costs less than a piece of its own. */
};

struct pack_reference {
    size_t position; /* it comes before own[position] */
    const void *data;
    size_t bytes;
};

void pack_reset(struct pack *pack)
{
    if (pack->own_capacity > KEPT_CAPACITY)
        pack_free(pack);
    pack->bytes = pack->own_bytes = pack->reference_count = 0;
    pack->failed = false;
}

void pack_free(struct pack *pack)
{
    free(pack->own);
    free(pack->references);
    *pack = (struct pack){0};
}

void pack_rewind(struct pack *pack, struct pack_mark mark)
{
    pack->bytes = mark.bytes;
    pack->own_bytes = mark.own_bytes;
    pack->reference_count = mark.reference_count;
    pack->failed = mark.failed;
}

static bool grow(struct pack *pack, size_t extra)
{
    const size_t capacity = 2 * pack->own_bytes + extra + FIRST_CAPACITY;
    char *own = realloc(pack->own, capacity);
    if (!own) {
        pack->failed = true;
        return false;
    }
    pack->own = own;
    pack->own_capacity = capacity;
    return true;
}

static inline int append(void *context, const char *data, size_t bytes)
{
    struct pack *pack = context;
    if (bytes == 0 || pack->failed ||
        (bytes > pack->own_capacity - pack->own_bytes && !grow(pack, bytes)))
        return 0;
    memcpy(pack->own + pack->own_bytes, data, bytes);
    pack->own_bytes += bytes;
    pack->bytes += bytes;
    return 0;
}

#define PACKER(pack) (&(msgpack_packer){.data = (pack), .callback = append})

static void borrow(struct pack *pack, const void *data, size_t bytes)
{
    if (pack->failed)
        return;
    if (pack->reference_count == pack->reference_capacity) {
        const size_t capacity = 2 * pack->reference_capacity + 4;
        struct pack_reference *references =
            realloc(pack->references, capacity * sizeof *references);
        if (!references) {
            pack->failed = true;
            return;
        }
        pack->references = references;
        pack->reference_capacity = capacity;
    }
    pack->references[pack->reference_count++] =
        (struct pack_reference){pack->own_bytes, data, bytes};
    pack->bytes += bytes;
}

/* msgpack-c would cut a length of 2^32 or more without a word. */
static size_t checked_length(struct pack *pack, uint64_t length)
{
    if (length > UINT32_MAX)
        pack->failed = true;
    return length;
}

void pack_nil(struct pack *pack)
{
    msgpack_pack_nil(PACKER(pack));
}

void pack_bool(struct pack *pack, bool value)
{
    if (value)
        msgpack_pack_true(PACKER(pack));
    else
        msgpack_pack_false(PACKER(pack));
}

void pack_unsigned(struct pack *pack, uint64_t value)
{
    msgpack_pack_uint64(PACKER(pack), value);
}

void pack_signed(struct pack *pack, int64_t value)
{
    msgpack_pack_int64(PACKER(pack), value);
}

void pack_real(struct pack *pack, double value)
{
    msgpack_pack_double(PACKER(pack), value);
}

void pack_any_text(struct pack *pack, const char *text, size_t length)
{
    msgpack_pack_str(PACKER(pack), checked_length(pack, length));
    append(pack, text, length);
}

static void pack_bytes(struct pack *pack, const char *bytes, size_t length, bool as_text)
{
    if (as_text)
        msgpack_pack_str(PACKER(pack), checked_length(pack, length));
    else
        msgpack_pack_bin(PACKER(pack), checked_length(pack, length));
    append(pack, bytes, length);
}

void pack_word(struct pack *pack, const char *word, size_t length)
{
    pack_bytes(pack, word, length, plain_holds(word, length));
}

void pack_string(struct pack *pack, const char *string, size_t length)
{
    pack_bytes(pack, string, length, plain_is_utf8(string, length));
}

void pack_array(struct pack *pack, uint64_t count)
{
    msgpack_pack_array(PACKER(pack), checked_length(pack, count));
}

void pack_map(struct pack *pack, uint64_t count)
{
    msgpack_pack_map(PACKER(pack), checked_length(pack, count));
}

void pack_binary(struct pack *pack, const void *data, uint64_t bytes)
{
    msgpack_pack_bin(PACKER(pack), checked_length(pack, bytes));
    if (bytes < LEAST_REFERENCE_BYTES)
        append(pack, data, bytes);
    else
        borrow(pack, data, bytes);
}

static void pack_dtype_and_shape(struct pack *pack, const struct tensor *tensor)
{
    pack_text_entry(pack, "dtype", dtype_names[tensor->dtype]);
    pack_text(pack, "shape");
    pack_array(pack, tensor->rank);
    for (unsigned i = 0; i < tensor->rank; i++)
        pack_unsigned(pack, tensor->shape[i]);
}

void pack_tensor(struct pack *pack, const struct tensor *tensor)
{
    pack_map(pack, 3);
    pack_dtype_and_shape(pack, tensor);
    pack_text(pack, "data");
    pack_binary(pack, tensor->data, tensor_bytes(tensor));
}

void pack_placed_tensor(struct pack *pack, const struct tensor *tensor, struct place place)
{
    pack_map(pack, 4);
    pack_dtype_and_shape(pack, tensor);
    pack_unsigned_entry(pack, "buffer", place.buffer);
    pack_unsigned_entry(pack, "offset", place.offset);
}

void pack_request(struct pack *pack, uint32_t msgid, const char *method)
{
    pack_array(pack, 4);
    pack_unsigned(pack, MESSAGE_REQUEST);
    pack_unsigned(pack, msgid);
    pack_text(pack, method);
    pack_array(pack, 1);
}

size_t pack_pieces(const struct pack *pack, uint64_t skip, struct iovec *pieces, size_t capacity)
{
    size_t count = 0;
    size_t position = 0;
    /* Stretches of own bytes alternate with the references. */
    for (size_t i = 0; pack->own && i <= 2 * pack->reference_count && count < capacity; i++) {
        struct iovec piece;
        if (i % 2 == 1) {
            piece =
                (struct iovec){(void *)pack->references[i / 2].data, pack->references[i / 2].bytes};
        } else {
            const size_t end =
                i / 2 < pack->reference_count ? pack->references[i / 2].position : pack->own_bytes;
            piece = (struct iovec){pack->own + position, end - position};
            position = end;
        }
        if (skip >= piece.iov_len) {
            skip -= piece.iov_len;
            continue;
        }
        pieces[count++] = (struct iovec){(char *)piece.iov_base + skip, piece.iov_len - skip};
        skip = 0;
    }
    return count;
}
