/* Finds where a MessagePack value ends in a stream, without allocating.
 *
 * msgpack-c reserves memory from a declared length before the bytes arrive, so nothing from a peer
 * is unpacked until the scanner has seen all of it. One thread at a time. */
#ifndef HOTROW_PROTOCOL_SCANNER_H
#define HOTROW_PROTOCOL_SCANNER_H

#include <stddef.h>
#include <stdint.h>

/* The deepest that msgpack-c unpacks. */
#define SCANNER_MAX_NESTING 32

enum scanner_result {
    SCANNER_MORE,
    SCANNER_DONE,
    SCANNER_MALFORMED, /* the byte at `bytes` starts no value */
    SCANNER_TOO_LARGE, /* scanner_least_bytes() is past the limit */
    SCANNER_TOO_DEEP,
};

/* Zero is the start of a message. */
struct scanner {
    uint64_t bytes;  /* where the next value starts; when done, the message's size */
    uint64_t values; /* seen so far; each takes a msgpack_object to unpack */
    uint64_t owed;   /* values that the open arrays and maps still lack */
    unsigned depth;
    uint64_t owed_outside[SCANNER_MAX_NESTING]; /* `owed` at which each open one is complete */
};

/* Goes on from where the last call stopped. `data` is the message from its first byte, as far as it
 * has arrived: it may have moved, and may run on into the next message. Arrays and maps may be
 * nested `max_nesting` deep. A length past `max_bytes` is refused as soon as it is declared. */
enum scanner_result scanner_resume(struct scanner *scanner, const void *data, size_t size,
                                   uint64_t max_bytes, uint64_t max_nesting);

/* The smallest that the message can turn out to be. */
static inline uint64_t scanner_least_bytes(const struct scanner *scanner)
{
    return scanner->bytes + scanner->owed;
}

#endif
