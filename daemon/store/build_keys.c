#include "daemon/store/build_keys.h"

#include <inttypes.h>

#include "daemon/store/attributes/intern.h"
#include "daemon/store/host/keys.h"

#define SHOWN_BYTES 100

static enum status_code refuse_key(uint64_t row, struct status *status)
{
    status->code = STATUS_BAD_FILE;
    return status_prefix(status, "the key of row %" PRIu64, row);
}

static enum status_code add_row(struct table *table, uint64_t row, uint64_t id, struct slice key,
                                struct status *status)
{
    struct host_tier *host = &table->host;
    const struct attribute_values value = {.number = keys_attribute(host),
                                           .type = ATTRIBUTE_STRING,
                                           .present = &(uint8_t){1},
                                           .strings = (uint64_t[]){0, slice_length(key)},
                                           .data = key.start};
    void *code = host_tier_value(host, column_of_values(value.number), row);
    TRY(intern_values(table, &value, 1, code, status));
    host_tier_add(host, id, row);
    return STATUS_OK;
}

static enum status_code add_key(struct table *table, uint64_t row, struct slice key,
                                struct status *status)
{
    if (key_check(key, status) != STATUS_OK)
        return refuse_key(row, status);
    for (unsigned which = 0; which < KEY_CANDIDATES; which++) {
        const uint64_t id = key_candidate(key, which);
        const uint64_t earlier = host_tier_find(&table->host, id);
        if (earlier == ROW_NONE)
            return add_row(table, row, id, key, status);
        if (key_equals(key, labels_name(&table->labels, earlier)))
            return status_fail(status, STATUS_BAD_FILE,
                               "rows %" PRIu64 " and %" PRIu64 " both have the key \"%.*s\"",
                               earlier, row, (int)min_u64(slice_length(key), SHOWN_BYTES),
                               key.start);
    }
    status_set(status, STATUS_BAD_FILE, KEY_NO_PLACE);
    return refuse_key(row, status);
}

enum status_code build_keys_from_labels(struct table *table, struct status *status)
{
    for (uint64_t row = 0; row < table->labels.count; row++)
        TRY(add_key(table, row, labels_name(&table->labels, row), status));
    labels_free(&table->labels);
    return STATUS_OK;
}

enum status_code build_keys_check(const struct host_tier *host, struct status *status)
{
    const struct attribute_column column = host_tier_attribute(host, keys_attribute(host));
    const uint32_t *gaps = host_tier_deleted(host);
    for (uint64_t row = 0; row < host->row_count; row++) {
        const struct slice key = key_at(&column, row);
        uint64_t id;
        if (gaps && bitmap_get(gaps, row))
            continue;
        if (key.start && key_check(key, status) != STATUS_OK)
            return refuse_key(row, status);
        keys_find(host, (struct overlaid_keys){0}, &key, 1, &id);
        if (id != host_tier_ids(host)[row])
            return status_fail(status, STATUS_BAD_FILE,
                               "the key of row %" PRIu64 " is absent, is another row's too, or "
                               "does not go with its id",
                               row);
    }
    return STATUS_OK;
}
