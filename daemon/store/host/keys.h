/* String keys: how a key leads to a row. Any thread; reading a table needs its slow or host lock.
 *
 * A table with string keys is a sparse table that has each row's key as a hidden attribute. A key's
 * id is a hash of it, so that ties, which go by id, do not depend on the order of the writes. If
 * another key has that id, it takes the next of its candidates that is free, and keeps that for as
 * long as it has a row. An id says nothing until the row's key has been compared. */
#ifndef HOTROW_STORE_HOST_KEYS_H
#define HOTROW_STORE_HOST_KEYS_H

#include <string.h>

#include "common/formats/reading/window.h"
#include "daemon/store/host/host_tier.h"

#define KEY_CANDIDATES 16
/* Candidates are not negative, so this id never has a row. */
#define KEY_MISSING ((uint64_t)-2)

/* Follows the name of a key in a message. Only keys that were made to collide come to this. */
#define KEY_NO_PLACE " cannot be stored: each id that its hashes give is another key's"

/* Stored tables depend on this function. */
uint64_t key_candidate(struct slice key, unsigned which);

/* A key whose start is NULL is none, and equals no other. */
static inline bool key_equals(struct slice a, struct slice b)
{
    return a.start && b.start && slice_length(a) == slice_length(b) &&
           memcmp(a.start, b.start, slice_length(a)) == 0;
}

/* Fails, with a message that lacks its subject, if it is too long or holds a NUL. */
enum status_code key_check(struct slice key, struct status *status);

static inline uint32_t keys_attribute(const struct host_tier *host)
{
    return host->schema->count;
}

/* Of a row of that attribute's column; none for ROW_NONE. */
struct slice key_at(const struct attribute_column *keys, uint64_t row);
/* The key that has this id, or none. */
struct slice keys_owner(const struct host_tier *host, uint64_t id);

/* A write that is shown, and is not yet in the host tier: its overlay, and the keys of its rows.
 * Zero is none. */
struct overlaid_keys {
    const struct overlay_view *overlay;
    const struct attribute_values *keys;
};

/* Each key's id, or KEY_MISSING; ID_PADDING for none. */
void keys_find(const struct host_tier *host, struct overlaid_keys overlaid,
               const struct slice *keys, uint64_t count, uint64_t *ids);

#endif
