#include "daemon/store/attributes/dictionary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/id_map.h"
#include "common/base/memory/host_memory.h"
#include "common/formats/reading/checksum.h"

#define MOST_CODES (UINT32_MAX - 1)
#define MOST_BYTES (UINT64_C(1) << (64 - DICTIONARY_LENGTH_BITS))
#define FIRST_OFFSET 8 /* so that no entry in use is 0 */
#define SPARE_CODES 64
#define SPARE_BYTES 1024

static _Atomic uint64_t last_serial;

/* The slot that has the entry's code, or the free one where it belongs. */
static _Atomic uint32_t *seek(const struct dictionary *self, const void *data, size_t bytes,
                              uint32_t *code)
{
    uint64_t at = checksum_bytes(data, bytes, self->seed) % self->slot_count;
    while ((*code = atomic_load_explicit(&self->slots[at], memory_order_acquire)) != CODE_NONE) {
        const struct dictionary_entry entry = dictionary_get(self, *code);
        if (entry.data && entry.bytes == bytes &&
            (bytes == 0 || memcmp(entry.data, data, bytes) == 0))
            break;
        at = at + 1 == self->slot_count ? 0 : at + 1;
    }
    return &self->slots[at];
}

uint32_t dictionary_find(const struct dictionary *dictionary, const void *data, size_t bytes)
{
    uint32_t code = CODE_NONE;
    if (dictionary)
        seek(dictionary, data, bytes, &code);
    return code;
}

struct dictionary *dictionary_retain(struct dictionary *dictionary)
{
    if (dictionary)
        dictionary->references++;
    return dictionary;
}

void dictionary_release(struct dictionary *dictionary)
{
    if (dictionary && --dictionary->references == 0)
        free(dictionary);
}

bool dictionary_has_room(const struct dictionary *dictionary, uint64_t count, uint64_t bytes)
{
    return dictionary && dictionary->count + count <= dictionary->most_count &&
           dictionary->used_bytes + round_up(bytes, dictionary->alignment) <=
               dictionary->most_bytes;
}

/* In the order in which a reader may come upon its parts. */
static void put(struct dictionary *self, uint32_t code, const void *data, uint32_t bytes)
{
    if (bytes > 0)
        memcpy(self->bytes + self->used_bytes, data, bytes);
    atomic_store_explicit(&self->entries[code], self->used_bytes << DICTIONARY_LENGTH_BITS | bytes,
                          memory_order_release);
    if (code >= dictionary_code_end(self))
        atomic_store_explicit(&self->code_end, code + 1, memory_order_release);
    atomic_store_explicit(seek(self, data, bytes, &(uint32_t){0}), code, memory_order_release);
    self->used_bytes += round_up(bytes, self->alignment);
    self->count++;
}

uint32_t dictionary_add(struct dictionary *dictionary, const void *data, uint32_t bytes)
{
    while (
        dictionary->lowest_free < dictionary_code_end(dictionary) &&
        atomic_load_explicit(&dictionary->entries[dictionary->lowest_free], memory_order_relaxed))
        dictionary->lowest_free++;
    put(dictionary, dictionary->lowest_free, data, bytes);
    return dictionary->lowest_free++;
}

static struct dictionary_entry kept_entry(const struct dictionary *from, const uint32_t *kept,
                                          uint32_t code)
{
    return dictionary_get(from, !kept || bitmap_get(kept, code) ? code : CODE_NONE);
}

/* One block holds the struct, the bytes, the entries and the slots. */
static uint64_t block_bytes(const struct dictionary *self, uint64_t entry_count)
{
    return sizeof *self + self->most_bytes + entry_count * sizeof *self->entries +
           self->slot_count * sizeof *self->slots;
}

enum status_code dictionary_copy(const struct dictionary *from, const uint32_t *kept,
                                 uint32_t alignment, uint64_t more_bytes, struct dictionary **copy,
                                 struct status *status)
{
    uint64_t count = 0, bytes = 0, highest = 0;
    for (uint32_t code = 1; code < dictionary_code_end(from); code++) {
        const struct dictionary_entry entry = kept_entry(from, kept, code);
        count += entry.data != NULL;
        bytes += round_up(entry.bytes, alignment);
        highest = entry.data ? code : highest;
    }
    const uint64_t most_count = min_u64(count + count / 2 + SPARE_CODES, MOST_CODES);
    const struct dictionary plan = {
        .slot_count = most_count + most_count / 2,
        .seed = id_map_secret(),
        .serial = ++last_serial,
        .code_end = 1,
        .references = 1,
        .alignment = alignment,
        .lowest_free = 1,
        .most_count = most_count,
        .used_bytes = FIRST_OFFSET,
        .most_bytes = round_up(bytes + bytes / 2 + more_bytes + SPARE_BYTES, sizeof(uint64_t))};
    if (count == MOST_CODES || plan.most_bytes > MOST_BYTES)
        return status_fail(status, STATUS_TOO_LARGE, "it has too many distinct values");
    const uint64_t entry_count = max_u64(highest, most_count) + 1;
    const uint64_t size = block_bytes(&plan, entry_count);
    TRY(host_memory_check(size, status));
    struct dictionary *self = calloc(1, size);
    if (!self)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "cannot allocate %" PRIu64 " bytes for its values", size);
    memcpy(self, &plan, sizeof plan);
    self->bytes = (uint8_t *)(self + 1);
    self->entries = (_Atomic uint64_t *)(self->bytes + self->most_bytes);
    self->slots = (_Atomic uint32_t *)(self->entries + entry_count);
    for (uint32_t code = 1; code <= highest; code++) {
        const struct dictionary_entry entry = kept_entry(from, kept, code);
        if (entry.data)
            put(self, code, entry.data, entry.bytes);
    }
    *copy = self;
    return STATUS_OK;
}

uint64_t dictionary_memory(const struct dictionary *dictionary)
{
    if (!dictionary)
        return 0;
    const uint8_t *end = (const uint8_t *)(dictionary->slots + dictionary->slot_count);
    return (uint64_t)(end - (const uint8_t *)dictionary);
}
