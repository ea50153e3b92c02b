/* get: which ids have a row, and what stands beside those rows, all of one version. */
#include "daemon/engine/browse/browse.h"
#include "daemon/engine/keys.h"

#include <inttypes.h>

#define PREFETCH_DISTANCE 16
#define MEASURED_ROWS 256 /* at a time, so that a reply that is far too large is soon refused */
#define VALUE_BYTES 9 /* the most that a reply takes for a value or a member, without its text */

/* Each id's row number, or ROW_NONE. */
static enum status_code find_rows(struct staging *staging, const struct table *table,
                                  uint64_t *rows)
{
    struct tensor ids;
    TRY(staging_to_host(staging, &staging->request->args.get.ids, &ids));
    TRY(keys_to_ids(staging, table, &ids));
    const uint64_t count = ids.shape[0];
    tensor_read_integers(&ids, 0, count, (int64_t *)rows);
    for (uint64_t i = 0; i < count; i++) {
        host_tier_prefetch(&table->host, rows[min_u64(i + PREFETCH_DISTANCE, count - 1)]);
        rows[i] = host_tier_find(&table->host, rows[i]);
    }
    return STATUS_OK;
}

static enum status_code count_values(struct staging *staging, const struct attribute_column *column,
                                     const uint64_t *rows, uint64_t count)
{
    const uint64_t limit = staging->lane->limits->reply_bytes;
    for (uint64_t first = 0; first < count && staging->out_used <= limit; first += MEASURED_ROWS) {
        const struct row_selection some = {rows + first, 0, min_u64(MEASURED_ROWS, count - first)};
        const struct attribute_extent extent = attribute_measure(column, some);
        staging->out_used += (some.count + extent.members) * VALUE_BYTES + extent.bytes;
    }
    if (staging->out_used <= limit)
        return STATUS_OK;
    return status_fail(&staging->request->status, STATUS_TOO_LARGE,
                       "the attributes of these ids pass the limit of %" PRIu64
                       " bytes for a reply; ask for fewer",
                       limit);
}

static enum status_code read_attributes(struct staging *staging, const struct host_tier *host,
                                        const uint64_t *rows, uint64_t count)
{
    struct request *request = staging->request;
    struct schema *schema = staging_host_alloc(staging, 1, sizeof *schema);
    struct attribute_values *values =
        staging_host_alloc(staging, host->schema->count, sizeof *values);
    if (!schema || !values)
        return request->status.code;
    *schema = *host->schema;
    for (uint32_t i = 0; i < schema->count; i++) {
        const struct attribute_column column = host_tier_attribute(host, i);
        TRY(count_values(staging, &column, rows, count));
        if (!attribute_gather(&column, (struct row_selection){rows, 0, count}, &request->arena,
                              &values[i]))
            return status_fail(&request->status, STATUS_OUT_OF_MEMORY,
                               "cannot allocate the values of attribute \"%s\"",
                               schema->items[i].name);
    }
    request->result.get.schema = schema;
    request->result.get.attributes = values;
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
    return read_attributes(staging, &table->host, rows, count);
}

enum status_code browse_get(struct staging *staging, struct table *table)
{
    struct request *request = staging->request;
    TRY(staging_check_integers(&request->args.get.ids, "ids", &request->status));
    TRY(keys_check(table, &request->args.get.ids, "ids", &request->status));
    const uint64_t count = request->args.get.ids.shape[0];
    TRY(browse_check_count(staging, "ids", count));
    request->result.get =
        (struct get_result){.tags = {.dtype = DTYPE_UINT64, .rank = 1, .shape = {count}}};
    TRY(staging_count_result(staging, &request->result.get.tags));
    return browse_locked(staging, table, count, read_rows);
}
