/* The ids that a table has in its cache, for warming another one: its next generation's, or its own
 * after a restart. Any thread that holds no lock, with a stream of its own. */
#ifndef HOTROW_STORE_DEVICE_HOT_H
#define HOTROW_STORE_DEVICE_HOT_H

#include "daemon/store/device/streams.h"

struct hot_ids {
    uint64_t *ids; /* the hottest first; from malloc, or NULL */
    uint64_t count;
};

/* Lists at most `most`. A resident or dropped table has none. Requests go on meanwhile, so the list
 * is only advice: it may lack an id, repeat one, or have one that is no longer there. */
enum status_code hot_list(struct residency *residency, struct stream *stream, uint64_t most,
                          struct hot_ids *hot, struct status *status);
/* The same for all devices together: each one's hottest, then each one's next, and so on.
 * For a table on disk, all that it holds in host memory follow. */
enum status_code hot_list_everywhere(const struct table *table, const struct streams *streams,
                                     struct hot_ids *hot, struct status *status);

#endif
