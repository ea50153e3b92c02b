/* From the arguments of an update or a delete to a batch of distinct ids and whole, encoded rows.
 * For the write lane. Nothing is changed here, so a refusal leaves the table as it was.
 * The batch builds on the pending writes, of any table, as if they had been applied. */
#ifndef HOTROW_ENGINE_WRITE_UPDATE_H
#define HOTROW_ENGINE_WRITE_UPDATE_H

#include "daemon/engine/staging.h"
#include "daemon/store/write/write.h"

static inline bool update_builds_on_rows(const struct write_args *args)
{
    return args->op == UPDATE_ADD || !tensor_given(&args->values);
}

enum status_code update_prepare(struct staging *staging, const struct table *table,
                                const struct pending_write *pending, size_t pending_count,
                                struct write_batch *batch);
/* The same, but sums are rounded as for a write that makes this version. */
enum status_code update_prepare_as(struct staging *staging, const struct table *table,
                                   uint64_t version, const struct pending_write *pending,
                                   size_t pending_count, struct write_batch *batch);
/* Only its position. */
enum status_code update_check_position(const struct write_args *args,
                                       struct source_position *position, struct status *status);
/* Only the batch's ids, which reads nothing of the table that a write changes. */
enum status_code update_list_ids(struct staging *staging, const struct table *table,
                                 struct write_batch *batch);

#endif
