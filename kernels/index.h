/* How an id leads to a row, on both backends.
 *
 * A word says where a row is. Dense cached tables keep one word an id (the slot map). Other
 * tables hash (table, id) to a bucket of four entries, and a key lies somewhere in the window that
 * starts there. A probe reads until it finds the key or the window ends, so removing a key leaves
 * no tombstone, and no id is set aside as an empty mark. */
#ifndef HOTROW_KERNELS_INDEX_H
#define HOTROW_KERNELS_INDEX_H

#include "common/base/portable.h"

/* With this bit the rest of a word is a row or line number. Without it the row is not here, and
 * the rest is what the cache policy remembers of it: 0 for nothing. */
#define WORD_PRESENT 0x80000000U
/* Beside a line number: the line's `touched` byte is set, so a hit has nothing to write. A hit has
 * to read the word anyway; reaching for the byte as well would add a tenth to its time. */
#define WORD_TOUCHED 0x40000000U
#define WORD_LINE (WORD_TOUCHED - 1)

#define INDEX_BUCKET 4
#define INDEX_WINDOW 64
/* In place of a free entry's tag: no key lies beyond this bucket that belongs in it or before it.
 * Only sparse tables' indexes have it, and a probe need not heed it. */
#define INDEX_END UINT32_MAX

struct index_entry {
    uint64_t id;
    uint32_t table; /* the table's tag, never 0 */
    uint32_t word;
} __attribute__((aligned(16)));

struct index_view {
    struct index_entry *entries; /* index_size() of them; zeros are an empty index */
    uint32_t buckets;
    uint32_t seed;
};

PORTABLE uint64_t index_size(uint32_t buckets)
{
    return (uint64_t)buckets * INDEX_BUCKET + INDEX_WINDOW;
}

/* The first entry of a key's window. */
PORTABLE uint64_t index_home(struct index_view index, uint32_t table, uint64_t id)
{
    const uint64_t salt = ((uint64_t)index.seed << 32 | table) * UINT64_C(0x9e3779b97f4a7c15);
    return ((mix_u64(id ^ salt) >> 32) * index.buckets >> 32) * INDEX_BUCKET;
}

#endif
