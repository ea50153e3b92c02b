/* get: which ids have a row, and what stands beside those rows, all of one version. */
#include "daemon/engine/browse/browse.h"

#define PREFETCH_DISTANCE 16

/* Each id's row number, or ROW_NONE. */
static enum status_code find_rows(struct staging *staging, const struct table *table,
                                  uint64_t *rows)
{
    struct tensor ids;
    TRY(staging_to_host(staging, &staging->request->args.get.ids, &ids));
    const uint64_t count = ids.shape[0];
    tensor_read_integers(&ids, 0, count, (int64_t *)rows);
    for (uint64_t i = 0; i < count; i++) {
        host_tier_prefetch(&table->host, rows[min_u64(i + PREFETCH_DISTANCE, count - 1)]);
        rows[i] = host_tier_find(&table->host, rows[i]);
    }
    return STATUS_OK;
}

static enum status_code read_rows(struct staging *staging, const struct table *table)
{
    struct request *request = staging->request;
    const uint64_t count = request->args.get.ids.shape[0];
    uint64_t *rows = staging_host_alloc(staging, count, sizeof *rows);
    uint64_t *tags = staging_host_alloc(staging, count, sizeof *tags);
    bool *found = staging_host_alloc(staging, count, sizeof *found);
    if (!rows || !tags || !found)
        return request->status.code;
    TRY(find_rows(staging, table, rows));
    const uint64_t *stored_tags = host_tier_tags(&table->host);
    for (uint64_t i = 0; i < count; i++) {
        found[i] = rows[i] != ROW_NONE;
        tags[i] = found[i] && stored_tags ? stored_tags[rows[i]] : 0;
    }
    request->result.get.version = table->version;
    request->result.get.found = found;
    request->result.get.tags.data = tags;
    return STATUS_OK;
}

enum status_code browse_get(struct staging *staging, struct table *table)
{
    struct request *request = staging->request;
    TRY(staging_check_integers(&request->args.get.ids, "ids", &request->status));
    const uint64_t count = request->args.get.ids.shape[0];
    TRY(browse_check_count(staging, "ids", count));
    request->result.get =
        (struct get_result){.tags = {.dtype = DTYPE_UINT64, .rank = 1, .shape = {count}}};
    TRY(staging_count_result(staging, &request->result.get.tags));
    return browse_locked(staging, table, count, read_rows);
}
