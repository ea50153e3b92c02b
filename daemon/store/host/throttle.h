/* How loads give way to lookups. Any thread.
 *
 * While the driver pins or unpins host memory it launches no kernel. So as long as lookups are
 * coming in, a load does that in pieces, with long pauses between them. */
#ifndef HOTROW_STORE_HOST_THROTTLE_H
#define HOTROW_STORE_HOST_THROTTLE_H

#include "daemon/store/store.h"

void throttle_note_lookups(struct store *store);
/* True if there have been lookups in the last second. */
bool throttle_is_due(const struct store *store);

enum status_code throttle_pin(struct store *store, struct pages *pages, struct status *status);
void throttle_unpin(struct store *store, struct pages *pages);

#endif
