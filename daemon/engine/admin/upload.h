/* The first half of a client's `load` of a remote table: its file is published, on the load lane.
 * The join lane then makes the local copy. A temporary table that is to be remote takes the same
 * way when it is renamed. */
#ifndef HOTROW_ENGINE_ADMIN_UPLOAD_H
#define HOTROW_ENGINE_ADMIN_UPLOAD_H

#include "daemon/engine/lane.h"

/* A configured table only joins, or each start of each sidecar would publish it anew. */
static inline bool upload_takes(const struct request *request)
{
    const struct load_args *args = &request->args.load;
    return request->kind == REQUEST_LOAD && args->options.remote && !args->file.trusted;
}

/* Gives the request its result, but for the version. */
enum status_code upload_run(struct lane *lane, struct request *request,
                            const struct source_options *file);

/* Takes the request over if it renames such a table, and no other. If the table cannot be
 * published, it stays as it was. */
bool upload_takes_rename(struct lane *lane, struct request *request);

#endif
