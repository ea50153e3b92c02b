/* Reads values out of an unpacked message. Any thread.
 *
 * Text, binary data and inline tensors point into the message's bytes, at any alignment.
 * A failure's message lacks its subject (" must be a string, not 7", "[3] must be a number"): the
 * caller puts the value's name before it with status_prefix(), so no path is built on success. */
#ifndef HOTROW_PROTOCOL_UNPACK_H
#define HOTROW_PROTOCOL_UNPACK_H

#include <msgpack.h>

#include "common/base/arena.h"
#include "common/base/status.h"
#include "protocol/tensor.h"

/* Unpacks a message that the scanner has passed, into `zone`. False only without memory. */
bool unpack_message(const void *data, size_t bytes, msgpack_zone *zone, msgpack_object *message);

/* Text is a `str` or a `bin`, and has no final NUL. */
static inline bool unpack_is_text(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_STR || value->type == MSGPACK_OBJECT_BIN;
}

/* Its pointer is never NULL, which msgpack-c's can be for empty text. */
msgpack_object_str unpack_text(const msgpack_object *value);

/* Inline, since most keys are told apart by their first letter. */
static inline bool unpack_equals(const msgpack_object *value, const char *text)
{
    if (!unpack_is_text(value))
        return false;
    const msgpack_object_str given = value->via.str;
    uint32_t i = 0;
    while (i < given.size && text[i] == given.ptr[i] && text[i] != '\0')
        i++;
    return i == given.size && text[i] == '\0';
}

/* False if it is no number. */
bool unpack_real(const msgpack_object *value, double *real);

/* The value under `key`. NULL if it is absent or nil, or if `map` is NULL or no map. */
const msgpack_object *unpack_find(const msgpack_object *map, const char *key);

/* A value in a few printable words, for a message: 7, "abc", an array of 3. */
struct description {
    char text[96];
};

struct description unpack_describe(const msgpack_object *value);

/* Fails with " must be <expected>, not <value>". */
enum status_code unpack_mismatch(const msgpack_object *value, const char *expected,
                                 struct status *status);

/* The position of `value` in `names`, which ends with NULL. */
enum status_code unpack_choice(const msgpack_object *value, const char *const *names,
                               unsigned *choice, struct status *status);

enum unpack_flags {
    UNPACK_REALS = 1,   /* A plain array becomes float64 even if it holds only integers. */
    UNPACK_LENIENT = 2, /* Unknown keys are passed over, as they must be in results. */
};

/* An inline tensor, or a plain array of numbers. The latter is copied into `arena`: as int64 if it
 * holds only integers (those from 2^63 keep their bits), else as float64. */
enum status_code unpack_tensor(const msgpack_object *value, unsigned flags, struct arena *arena,
                               struct tensor *tensor, struct status *status);
/* The same, or one in a shared buffer: its data is NULL, and `place` says where it lies. */
enum status_code unpack_any_tensor(const msgpack_object *value, unsigned flags, struct arena *arena,
                                   struct tensor *tensor, struct place *place,
                                   struct status *status);

#endif
