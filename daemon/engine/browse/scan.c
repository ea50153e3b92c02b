/* scan: a table's ids, a page at a time. The daemon keeps nothing between pages. A cursor names the
 * last id that was looked at, and the order in which it was met; see host_walk.h. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/browse/browse.h"
#include "daemon/engine/keys.h"
#include "daemon/engine/where/where.h"
#include "daemon/store/host/host_walk.h"

#define ID_DIGITS (SCAN_CURSOR_BYTES / 2)
#define TESTS_A_ROW 16 /* take about as long as walking to it */

/* Which rows belong on a page. */
struct page_filter {
    const struct where_program *program; /* NULL for all */
    struct value_column columns[LIMIT_ATTRIBUTES];
};

static void write_cursor(const struct table *table, uint64_t id, char cursor[SCAN_CURSOR_BYTES + 1])
{
    const uint64_t order = mix_u64(mix_u64(table->generation) ^ host_walk_order(&table->host));
    snprintf(cursor, SCAN_CURSOR_BYTES + 1, "%016" PRIx64 "%016" PRIx64, id, mix_u64(order ^ id));
}

static enum status_code read_cursor(const struct table *table, const char *cursor,
                                    struct optional *last, struct status *status)
{
    *last = (struct optional){0};
    if (!cursor)
        return STATUS_OK;
    if (strlen(cursor) != SCAN_CURSOR_BYTES ||
        strspn(cursor, "0123456789abcdef") != SCAN_CURSOR_BYTES)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "cursor must be one that scan has given, or be left out at the start");
    char text[SCAN_CURSOR_BYTES + 1] = "";
    memcpy(text, cursor, ID_DIGITS);
    *last = (struct optional){true, strtoull(text, NULL, 16)};
    write_cursor(table, last->value, text);
    if (strcmp(text, cursor) != 0)
        return status_fail(status, STATUS_CONFLICT,
                           "cursor is not of table \"%s\" as it is now, which may have been "
                           "replaced or read in again since: start the scan anew",
                           table->name);
    return STATUS_OK;
}

static uint64_t limit_of(const struct staging *staging)
{
    const struct optional limit = staging->request->args.scan.limit;
    return limit.given ? limit.value : min_u64(SCAN_DEFAULT_LIMIT, staging->lane->limits->ids);
}

static enum status_code open_filter(struct request *request, const struct table *table,
                                    struct page_filter *filter)
{
    const struct host_tier *host = &table->host;
    struct where where;
    if (request->args.scan.where.listed)
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "where must be one condition, not an array of them");
    TRY(where_compile(&request->args.scan.where, table, host->dictionaries, &request->arena, &where,
                      &request->status));
    filter->program = where.programs;
    for (uint32_t i = 0; i < host->schema->count; i++)
        filter->columns[i] = where_column(host_tier_attribute(host, i), 0);
    return STATUS_OK;
}

/* Fills the page, and gives the id behind which the next one starts, unless there is none. */
static struct optional walk_page(struct host_walk *walk, const struct page_filter *filter,
                                 uint64_t limit, struct tensor *page)
{
    const struct where_program *program = filter->program;
    const uint64_t most_seen = divide_up(max_u64(limit, BROWSE_LIGHT_ROWS),
                                         1 + (program ? program->work / TESTS_A_ROW : 0));
    uint64_t *ids = page->data;
    struct optional last = {0};
    struct walked_row next;
    for (uint64_t seen = 0; host_walk_next(walk, &next); seen++) {
        const bool wanted =
            next.row != ROW_NONE && (!program || where_passes(program, filter->columns, next.row));
        if (seen == most_seen || (wanted && page->shape[0] == limit))
            return last;
        if (wanted)
            ids[page->shape[0]++] = next.id;
        last = walk->last;
    }
    return (struct optional){0};
}

static enum status_code name_page(struct staging *staging, const struct host_tier *host)
{
    struct scan_result *result = &staging->request->result.scan;
    const uint64_t *ids = result->ids.data;
    const uint64_t count = result->ids.shape[0];
    struct slice *names = keys_take_names(staging, count);
    if (!names)
        return staging->request->status.code;
    for (uint64_t i = 0; i < count; i++)
        names[i] = keys_owner(host, ids[i]);
    result->names = (struct word_list){names, count};
    return keys_keep_names(staging, names, count);
}

static enum status_code read_page(struct staging *staging, const struct table *table)
{
    struct request *request = staging->request;
    struct scan_result *result = &request->result.scan;
    const struct host_tier *host = &table->host;
    const uint64_t limit = min_u64(limit_of(staging), host->row_count - host->deleted_count);
    struct optional last;
    struct page_filter filter;
    TRY(open_filter(request, table, &filter));
    TRY(read_cursor(table, request->args.scan.cursor, &last, &request->status));
    *result = (struct scan_result){.version = table->version,
                                   .ids = {.dtype = DTYPE_INT64, .rank = 1, .shape = {limit}}};
    TRY(staging_count_result(staging, &result->ids));
    result->ids.data = staging_host_alloc(staging, limit, sizeof(uint64_t));
    if (!result->ids.data)
        return request->status.code;
    result->ids.shape[0] = 0;
    struct host_walk walk;
    host_walk_begin(&walk, host, last);
    last = walk_page(&walk, &filter, limit, &result->ids);
    if (last.given)
        write_cursor(table, last.value, result->cursor);
    return host->keyed ? name_page(staging, host) : STATUS_OK;
}

enum status_code browse_scan(struct staging *staging, struct table *table)
{
    const uint64_t limit = limit_of(staging);
    const uint64_t most = staging->lane->limits->ids;
    if (limit < 1 || limit > most)
        return status_fail(&staging->request->status, limit ? STATUS_TOO_LARGE : STATUS_BAD_REQUEST,
                           "limit is %" PRIu64 ", but must be 1 to %" PRIu64, limit, most);
    return browse_locked(staging, table, limit, read_page);
}
