/* The hot ids of each table that is cached or on disk, kept for the next start: the ids, hottest
 * first, and their checksum. They are only advice, so a file that is missing or damaged just means
 * a cold cache, and none is worth a sync. */
#include <stdlib.h>

#include "common/base/disk.h"
#include "common/formats/reading/checksum.h"
#include "daemon/durable/catalogue.h"
#include "daemon/store/backing/backing.h"

static enum status_code write_hot(struct state *state, struct table *table, struct status *status)
{
    struct hot_ids hot = {0};
    TRY(hot_list_everywhere(table, &state->streams, &hot, status));
    const uint64_t bytes = hot.count * sizeof *hot.ids;
    uint64_t *ids = realloc(hot.ids, bytes + sizeof *ids);
    if (!ids) {
        free(hot.ids);
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for the list");
    }
    ids[hot.count] = checksum_bytes(ids, bytes, 0);
    const enum status_code code = disk_replace(state->directory.checkpoints,
                                               directory_name(table->generation, SUFFIX_HOT).text,
                                               ids, bytes + sizeof *ids, false, status);
    free(ids);
    return code;
}

/* Rises when the list may have changed. It is 0 where there is none, or the stored one is better.
 */
static uint64_t count_fetches(const struct table *table)
{
    const uint64_t by_gpus = table->stats.counters[COUNTER_FETCHED];
    if (!table->held)
        return table->cached ? by_gpus : 0;
    const struct backing *backing = table->held->backing;
    return backing->is_cold ? 0 : by_gpus + backing->figures[REMOTE_FETCHED];
}

void hot_ids_save(struct state *state)
{
    for (struct stored_table *stored = state->tables; stored;) {
        const uint64_t fetched = count_fetches(stored->table);
        const uint64_t next = stored->record.generation + 1;
        if (fetched == stored->saved_fetches) {
            stored = stored->next;
            continue;
        }
        struct table *table = table_retain(stored->table);
        struct status status;
        stored->saved_fetches = fetched;
        pthread_mutex_unlock(&state->mutex);
        if (write_hot(state, table, &status) != STATUS_OK)
            log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot keep its hot ids: %s", table->name,
                      status.message);
        table_release(table);
        catalogue_lock(state);
        stored = catalogue_from(state, next);
    }
}

struct hot_ids state_recall_hot(struct state *state, const struct table *table)
{
    struct file file;
    struct status status;
    if (file_open(state->directory.checkpoints, directory_name(table->generation, SUFFIX_HOT).text,
                  false, &file, &status) != STATUS_OK)
        return (struct hot_ids){0};
    const uint64_t count = file.bytes / sizeof(uint64_t) - 1;
    uint64_t *ids = file.bytes >= sizeof *ids ? malloc(file.bytes) : NULL;
    const bool sound = ids && file_read(&file, 0, file.bytes, ids, &status) == STATUS_OK &&
                       ids[count] == checksum_bytes(ids, count * sizeof *ids, 0);
    file_close(&file);
    if (sound)
        return (struct hot_ids){ids, count};
    log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot read its hot ids, so it starts cold",
              table->name);
    free(ids);
    return (struct hot_ids){0};
}
