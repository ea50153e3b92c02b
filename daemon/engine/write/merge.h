/* load with `merge`: a delta file, applied as one write to one table or to several. */
#ifndef HOTROW_ENGINE_WRITE_MERGE_H
#define HOTROW_ENGINE_WRITE_MERGE_H

#include "daemon/engine/request.h"

static inline bool merge_takes(const struct request *request)
{
    return request->kind == REQUEST_LOAD && request->args.load.merge;
}

/* For any request: refuses a load whose arguments are partly a merge's, and partly a new table's.
 * Any thread. */
enum status_code merge_check(struct request *request);

#endif
