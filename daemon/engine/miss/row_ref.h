/* Row references point to local rows of a bounded table that a waiting lookup will read in place,
 * so that it need not copy them. Nothing keeps such a row from being evicted, so they are checked
 * before use. Each function needs one of the table's locks. */
#ifndef HOTROW_ENGINE_MISS_ROW_REF_H
#define HOTROW_ENGINE_MISS_ROW_REF_H

#include "daemon/store/backing/backing.h"

struct row_ref {
    uint64_t id;
    uint64_t row;
};

struct row_refs {
    struct row_ref *list; /* with room for one an id; NULL if rows are not borrowed */
    uint64_t count;
    uint64_t version; /* of the table before the first */
};

/* Turns each LOCATION_MISS whose id is local into its row's location. At most PROBE_MOST_KEYS. */
void row_refs_take(struct row_refs *row_refs, struct table *table, const uint64_t *ids,
                   uint32_t count, uint64_t *locations);
/* True if each row is still its id's. */
bool row_refs_are_valid(const struct row_refs *row_refs, const struct table *table);

#endif
