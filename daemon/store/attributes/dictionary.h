/* A dictionary: distinct strings of bytes, each under a code from 1. Its arrays are flat, never
 * move, and are only added to. So one thread may add while any others read, with no lock.
 *
 * One that is full, or holds much that no row uses, is replaced by a copy, in which the entries
 * keep their codes. Codes that were left out are then used again. A reader that holds a reference
 * to the old one is not disturbed. NULL is an empty one. */
#ifndef HOTROW_STORE_ATTRIBUTES_DICTIONARY_H
#define HOTROW_STORE_ATTRIBUTES_DICTIONARY_H

#include <stdatomic.h>

#include "common/base/portable.h"
#include "common/base/status.h"

#define CODE_NONE 0
#define DICTIONARY_LENGTH_BITS 24

struct dictionary {
    /* By code: an offset in `bytes`, shifted left, and a length. 0 for a code that is not in use.
     */
    _Atomic uint64_t *entries;
    uint8_t *bytes;
    _Atomic uint32_t *slots; /* a hash table of the codes */
    uint64_t slot_count;
    uint64_t seed;
    uint64_t serial;           /* that no other has had */
    _Atomic uint32_t code_end; /* no code is as high */
    _Atomic unsigned references;
    uint32_t alignment; /* of each entry's bytes */

    /* The writer's. */
    uint32_t lowest_free;
    uint64_t count;
    uint64_t most_count;
    uint64_t used_bytes;
    uint64_t most_bytes;
    bool outgrew; /* It took the place of a full one, garbage and all. */
    bool starved; /* There was no memory to replace it before it is full. */
};

/* An entry's bytes, which do not end in a zero. */
struct dictionary_entry {
    const void *data;
    uint32_t bytes;
};

static inline uint32_t dictionary_code_end(const struct dictionary *dictionary)
{
    return dictionary ? atomic_load_explicit(&dictionary->code_end, memory_order_acquire) : 1;
}

/* Its `data` is NULL for any code that is not in use, CODE_NONE included. */
static inline struct dictionary_entry dictionary_get(const struct dictionary *dictionary,
                                                     uint32_t code)
{
    const uint64_t entry =
        dictionary && code < dictionary_code_end(dictionary)
            ? atomic_load_explicit(&dictionary->entries[code], memory_order_acquire)
            : 0;
    return (struct dictionary_entry){entry ? dictionary->bytes + (entry >> DICTIONARY_LENGTH_BITS)
                                           : NULL,
                                     (uint32_t)entry & ((1U << DICTIONARY_LENGTH_BITS) - 1)};
}

/* CODE_NONE if it has no such entry. */
uint32_t dictionary_find(const struct dictionary *dictionary, const void *data, size_t bytes);

struct dictionary *dictionary_retain(struct dictionary *dictionary);
void dictionary_release(struct dictionary *dictionary);

/* The rest is for the thread that adds. */

bool dictionary_has_room(const struct dictionary *dictionary, uint64_t count, uint64_t bytes);
/* The entry must be new, and have room. */
uint32_t dictionary_add(struct dictionary *dictionary, const void *data, uint32_t bytes);
/* A copy with one reference, of the entries whose bits are set in `kept`, or with NULL of all. It
 * has room for half as much again, and for one more entry of `more_bytes`. */
enum status_code dictionary_copy(const struct dictionary *from, const uint32_t *kept,
                                 uint32_t alignment, uint64_t more_bytes, struct dictionary **copy,
                                 struct status *status);
uint64_t dictionary_memory(const struct dictionary *dictionary);

#endif
