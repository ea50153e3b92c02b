/* Searches in bounded tables. The candidates, and the rows of `query_ids`, are collected in
 * fetch buffers. Each is made into a small cached table, which stands in for the real one in that
 * search. */
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/miss/deferred.h"

static const char *query_table_of(const struct topk_args *args)
{
    if (!tensor_given(&args->query_ids))
        return NULL;
    return args->query_table ? args->query_table : args->table.name;
}

static int compare_ids(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left;
    const uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Leaves it to the search to refuse a list that is malformed or too long. */
static bool is_list(const struct lane *lane, const struct tensor *ids)
{
    struct status ignored;
    return staging_check_integers(ids, "ids", &ignored) == STATUS_OK &&
           ids->shape[0] <= lane->limits->ids;
}

/* Rows lie in the order of their ids, since ties fall by row number. */
static enum status_code list_for(struct deferred *deferred, struct table *table)
{
    const struct lane *lane = deferred->staging.lane;
    const struct topk_args *args = &deferred->staging.request->args.topk;
    const char *query_table = query_table_of(args);
    const struct tensor *lists[2];
    size_t count = 0;
    uint64_t most_ids = 0;
    if (strcmp(table->name, args->table.name) == 0) {
        if (!tensor_given(&args->candidates.ids))
            return status_fail(&deferred->staging.request->status, STATUS_BAD_REQUEST,
                               "table \"%s\" has host_rows, so only part of it is here: topk needs "
                               "candidates",
                               table->name);
        if (is_list(lane, &args->candidates.ids))
            lists[count++] = &args->candidates.ids;
    }
    if (query_table && strcmp(table->name, query_table) == 0 && is_list(lane, &args->query_ids))
        lists[count++] = &args->query_ids;
    for (size_t i = 0; i < count; i++)
        most_ids += lists[i]->shape[0];
    struct fetch_buffer *buffer = fetch_buffer_open(deferred, table, most_ids);
    if (!buffer)
        return STATUS_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++)
        TRY(fetch_buffer_add(deferred, buffer, lists[i], NULL));
    qsort(buffer->set.ids, buffer->set.count, sizeof(uint64_t), compare_ids);
    return STATUS_OK;
}

static enum status_code list_if_bounded(struct deferred *deferred, struct table_reference reference)
{
    struct table *table;
    TRY(store_find(deferred->staging.lane->store, request_owner(deferred->staging.request),
                   reference.name, reference.if_generation, &table,
                   &deferred->staging.request->status));
    const enum status_code code = table_is_bounded(table) ? list_for(deferred, table) : STATUS_OK;
    table_release(table);
    return code;
}

static enum status_code make_stand_in(struct deferred *deferred, struct fetch_buffer *buffer)
{
    const struct row_set *set = &buffer->set;
    const struct table *real = buffer->table;
    const uint32_t buckets = (uint32_t)(2 * set->count / INDEX_BUCKET + 1);
    struct index_entry *entries =
        staging_host_alloc(&deferred->staging, index_size(buckets), sizeof *entries);
    struct table *table = entries ? table_new(real->residencies->device, real->residency_count,
                                              real->name, real->host.format, true)
                                  : NULL;
    if (!table)
        return status_fail(&deferred->staging.request->status, STATUS_OUT_OF_MEMORY,
                           "cannot allocate an index of the candidates");
    buffer->stand_in = table;
    table->generation = real->generation;
    table->version = buffer->miss->version;
    table->cached = true;
    struct host_tier *host = &table->host;
    host->row_count = host->capacity = set->count;
    host->columns[COLUMN_ROWS].base = set->rows;
    host->columns[COLUMN_IDS].base = (uint8_t *)set->ids;
    host->columns[COLUMN_TAGS].base = (uint8_t *)set->tags;
    host->index.view = (struct index_view){entries, buckets, (uint32_t)id_map_secret()};
    for (uint64_t row = 0; row < set->count; row++)
        if (set->states[row] == ROW_PRESENT)
            host_index_insert(&host->index, set->ids[row], row);
    return STATUS_OK;
}

static bool resume_search(struct deferred *deferred)
{
    for (struct fetch_buffer *buffer = deferred->buffers;
         buffer && deferred->staging.request->status.code == STATUS_OK; buffer = buffer->next)
        make_stand_in(deferred, buffer);
    return deferred_hand_on(deferred, LANE_TOPK);
}

static void ask_search(struct deferred *deferred)
{
    struct request *request = deferred->staging.request;
    const struct topk_args *args = &request->args.topk;
    const char *query_table = query_table_of(args);
    if (list_if_bounded(deferred, args->table) == STATUS_OK && query_table &&
        strcmp(query_table, args->table.name) != 0 &&
        list_if_bounded(deferred, (struct table_reference){.name = query_table}) != STATUS_OK)
        status_prefix(&request->status, "query_table: ");
}

bool read_through_takes_topk(struct lane *lane, struct request *request)
{
    static const struct deferred_kind kind = {
        .size = sizeof(struct deferred), .ask = ask_search, .resume = resume_search};
    const struct topk_args *args = &request->args.topk;
    return read_through_takes(lane, request, args->table.name, &kind) ||
           read_through_takes(lane, request, query_table_of(args), &kind);
}

enum status_code read_through_keep(struct lane *lane, struct request *request,
                                   struct table_reference reference, struct table **table)
{
    for (struct fetch_buffer *buffer = request->deferred ? request->deferred->buffers : NULL;
         buffer; buffer = buffer->next) {
        if (strcmp(buffer->table->name, reference.name) == 0) {
            *table = table_retain(buffer->stand_in);
            (*table)->keep_count++;
            return STATUS_OK;
        }
    }
    TRY(store_keep(lane->store, request_owner(request), reference.name, reference.if_generation,
                   table, &request->status));
    if (!table_is_bounded(*table))
        return STATUS_OK;
    /* It has been joined since the request arrived. */
    table_let_go(*table);
    return table_not_found(reference.name, &request->status);
}
