#include "daemon/store/host/keys.h"

#include "common/formats/reading/checksum.h"
#include "kernels/locate.h"
#include "protocol/limits.h"

#define BLOCK_KEYS 32 /* whose cache misses overlap */

uint64_t key_candidate(struct slice key, unsigned which)
{
    return checksum_bytes(key.start, slice_length(key), which) >> 1;
}

enum status_code key_check(struct slice key, struct status *status)
{
    if (slice_length(key) > LIMIT_KEY_BYTES)
        return status_fail(status, STATUS_TOO_LARGE, " has %zu bytes, but a key has at most %d",
                           slice_length(key), LIMIT_KEY_BYTES);
    if (memchr(key.start, '\0', slice_length(key)))
        return status_fail(status, STATUS_BAD_REQUEST, " holds a NUL byte, which no key may");
    return STATUS_OK;
}

struct slice key_at(const struct attribute_column *keys, uint64_t row)
{
    if (row == ROW_NONE)
        return (struct slice){0};
    const struct dictionary_entry entry = attribute_string(keys, row);
    const char *start = entry.data;
    return start ? (struct slice){start, start + entry.bytes} : (struct slice){0};
}

struct slice keys_owner(const struct host_tier *host, uint64_t id)
{
    const struct attribute_column column = host_tier_attribute(host, keys_attribute(host));
    return key_at(&column, host_tier_find(host, id));
}

/* False if the write leaves the id alone. Otherwise the table's row for it must not be read. */
static bool find_overlaid(struct overlaid_keys overlaid, uint64_t id, struct slice *owner)
{
    const uint64_t location = locate_first(UINT64_MAX, overlaid.overlay, (int64_t)id);
    *owner = (struct slice){0};
    if (location & LOCATION_OVERLAID) {
        const uint64_t *ends = overlaid.keys->strings + (location & LOCATION_NUMBER);
        const char *text = overlaid.keys->data;
        *owner = (struct slice){text + ends[0], text + ends[1]};
    }
    return location != LOCATION_MISS;
}

/* For a key that does not have its first candidate. Most such keys are missing, and the dictionary
 * tells that at once. */
static uint64_t find_displaced(const struct host_tier *host, struct overlaid_keys overlaid,
                               const struct attribute_column *column, struct slice key)
{
    if (dictionary_find(column->strings, key.start, slice_length(key)) == CODE_NONE)
        return KEY_MISSING;
    for (unsigned which = 1; which < KEY_CANDIDATES; which++) {
        const uint64_t id = key_candidate(key, which);
        struct slice owner;
        if (!find_overlaid(overlaid, id, &owner))
            owner = key_at(column, host_tier_find(host, id));
        if (key_equals(key, owner))
            return id;
    }
    return KEY_MISSING;
}

static void find_block(const struct host_tier *host, struct overlaid_keys overlaid,
                       const struct slice *keys, uint64_t count, uint64_t *ids)
{
    const struct attribute_column column = host_tier_attribute(host, keys_attribute(host));
    uint64_t rows[BLOCK_KEYS];
    struct slice owners[BLOCK_KEYS];
    for (uint64_t i = 0; i < count; i++) {
        ids[i] = keys[i].start ? key_candidate(keys[i], 0) : (uint64_t)ID_PADDING;
        host_tier_prefetch(host, ids[i]);
    }
    for (uint64_t i = 0; i < count; i++)
        rows[i] = host_tier_find(host, ids[i]);
    for (uint64_t i = 0; i < count; i++) {
        if (!find_overlaid(overlaid, ids[i], &owners[i]))
            owners[i] = key_at(&column, rows[i]);
        __builtin_prefetch(owners[i].start);
    }
    for (uint64_t i = 0; i < count; i++)
        if (keys[i].start && !key_equals(keys[i], owners[i]))
            ids[i] = find_displaced(host, overlaid, &column, keys[i]);
}

void keys_find(const struct host_tier *host, struct overlaid_keys overlaid,
               const struct slice *keys, uint64_t count, uint64_t *ids)
{
    for (uint64_t first = 0; first < count; first += BLOCK_KEYS)
        find_block(host, overlaid, keys + first, min_u64(count - first, BLOCK_KEYS), ids + first);
}
