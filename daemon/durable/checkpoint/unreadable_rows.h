/* A snapshot fails at the first row that the disk does not give. So that one more try is enough, it
 * first finds the others too, and the log names them all. For the snapshot's thread. */
#ifndef HOTROW_DURABLE_CHECKPOINT_UNREADABLE_ROWS_H
#define HOTROW_DURABLE_CHECKPOINT_UNREADABLE_ROWS_H

#include "daemon/store/read_view.h"
#include "daemon/store/store.h"

/* Once read_view_advance() has failed with this status, for any reason. Returns its code. */
enum status_code unreadable_rows_report(const struct store *store, struct read_view *view,
                                        struct status *status);

#endif
