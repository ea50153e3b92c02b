/* Positions: how far a table has got in each stream that feeds it. A stream's name is its source.
 * Nothing here locks. */
#ifndef HOTROW_PROTOCOL_POSITIONS_H
#define HOTROW_PROTOCOL_POSITIONS_H

#include "common/base/arena.h"
#include "common/base/optional.h"
#include "common/base/status.h"
#include "protocol/limits.h"

/* A batch's place in its stream. The source is NULL if it has none. */
struct source_position {
    const char *source;
    uint64_t position;
};

struct position_entry {
    char source[LIMIT_NAME_BYTES + 1];
    uint64_t position;
};

/* It points into the entry. An empty name is no source. */
static inline struct source_position position_of_entry(const struct position_entry *entry)
{
    return (struct source_position){entry->source[0] ? entry->source : NULL, entry->position};
}

/* Zero is an empty list. */
struct positions {
    struct position_entry *items; /* sorted by source */
    uint32_t count;
    uint32_t capacity;
    uint64_t source_bytes; /* of all their names */
};

/* Of a request's two arguments, which go together. A name that passes needs no escapes in JSON or
 * in a metric's label. Fails `bad_request`. */
enum status_code positions_check(const char *source, struct optional position,
                                 struct source_position *checked, struct status *status);
/* The same for a name that no NUL ends. */
enum status_code positions_make_entry(const char *source, size_t bytes, uint64_t position,
                                      struct position_entry *entry, struct status *status);

/* Fails `conflict` if `if_position` is given, and is not `last`, which is 0 for a new source. */
enum status_code positions_check_last(const char *source, struct optional if_position,
                                      uint64_t last, struct status *status);

struct optional positions_find(const struct positions *positions, const char *source);
/* Makes room for a source, unless it is NULL or listed. Fails `too_large` past the limit. */
enum status_code positions_reserve(struct positions *positions, const char *source,
                                   struct status *status);
/* After that. A position never falls. */
void positions_advance(struct positions *positions, struct source_position to);
/* Both steps. */
enum status_code positions_add(struct positions *positions, struct source_position to,
                               struct status *status);

/* False without memory. A copy in an arena is only read; with NULL for that, free the copy. */
bool positions_copy(const struct positions *from, struct arena *arena, struct positions *copy);
void positions_free(struct positions *positions);

/* No format takes more bytes for them. */
static inline uint64_t positions_most_bytes(const struct positions *positions)
{
    return positions->source_bytes + 32 * (uint64_t)positions->count;
}

#endif
