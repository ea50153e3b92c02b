/* Loads of the operator's tables: at a start, and with `replace` at a reload. For the lane that
 * loads. */
#ifndef HOTROW_ENGINE_ADMIN_CONFIGURED_H
#define HOTROW_ENGINE_ADMIN_CONFIGURED_H

#include "daemon/durable/files/records.h"
#include "daemon/engine/lane.h"

/* What the caller keeps of a table between its loads. It starts as zeros. */
struct load_history {
    struct source_record source; /* stands in for the state directory's, if there is none */
    bool refused;                /* The table is not as its section says. */
    bool section_changed; /* The caller sets it: then a table that was dropped is loaded again. */
    const char *notice;   /* in the request's arena, if that reload has set the table aside */
};

bool configured_takes(const struct lane *lane, const struct load_args *args);
/* The result stays zeros if the table is left as it is. */
enum status_code configured_load(struct lane *lane, struct request *request,
                                 const struct source_options *file);

#endif
