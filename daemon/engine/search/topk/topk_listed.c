#include "daemon/engine/search/topk/topk_listed.h"

#include <string.h>

#include "common/base/memory/host_memory.h"
#include "kernels/cpu/interface.h"

static uint64_t number_of(uint64_t pair)
{
    return pair >> LISTED_QUERY_BITS;
}

static uint32_t query_of(uint64_t pair)
{
    return pair & ((1U << LISTED_QUERY_BITS) - 1);
}

enum status_code listed_begin(struct listed_rows *listed, const struct reader *reader,
                              uint64_t most, struct lease *lease, struct status *status)
{
    const uint64_t bytes = 2 * most * sizeof *listed->pairs; /* The second half is for sorting. */
    *listed = (struct listed_rows){.reader = reader};
    reader_find_columns(reader, &listed->columns);
    TRY(host_memory_check_request(bytes, status));
    listed->pairs = lease_take(lease, MEMORY_PINNED, bytes, status);
    return listed->pairs ? STATUS_OK : status->code;
}

static enum status_code note_excluded(struct listed_rows *listed, struct row_list exclude,
                                      struct status *status)
{
    if (exclude.numbers == listed->exclude.numbers && exclude.count == listed->exclude.count)
        return STATUS_OK;
    id_map_free(&listed->excluded);
    TRY(id_map_reserve(&listed->excluded, exclude.count, status));
    for (uint64_t i = 0; i < exclude.count; i++)
        id_map_add(&listed->excluded, (uint64_t)exclude.numbers[i], 1);
    listed->exclude = exclude;
    return STATUS_OK;
}

enum status_code listed_add(struct listed_rows *listed, uint32_t which,
                            const struct search_query *query, const struct search_options *options,
                            struct row_list rows, struct status *status)
{
    if (rows.count > 0)
        TRY(note_excluded(listed, query->exclude, status));
    for (uint64_t i = 0; i < rows.count; i++) {
        const struct viewed_row row = reader_row_at(listed->reader, (uint64_t)rows.numbers[i]);
        if (row.exists && tag_filter_passes(query->filter, row.tags) &&
            !id_map_get(&listed->excluded, row.number) &&
            (!options->where ||
             where_passes(options->where, viewed_columns_of(&listed->columns, row), row.place)))
            listed->pairs[listed->count++] = row.number << LISTED_QUERY_BITS | which;
    }
    return STATUS_OK;
}

void listed_end(struct listed_rows *listed)
{
    id_map_free(&listed->excluded);
    if (listed->count > 0)
        keys_sort(listed->pairs, (uint32_t)listed->count, listed->pairs + listed->count);
}

/* The window's pairs are counted from the lowest row on. */
static uint64_t pair_at(const struct listed_rows *listed, uint64_t nth)
{
    return listed->pairs[listed->count - 1 - nth];
}

static bool starts_row(const struct listed_rows *listed, uint64_t nth)
{
    return nth == 0 || number_of(pair_at(listed, nth)) != number_of(pair_at(listed, nth - 1));
}

void listed_fill_window(struct listed_rows *listed, struct row_window *window)
{
    for (listed->in_window = 0; listed->in_window < listed->count; listed->in_window++) {
        if (!starts_row(listed, listed->in_window))
            continue;
        if (window->count == window->capacity)
            return;
        window_want(window, number_of(pair_at(listed, listed->in_window)));
    }
}

static void deal_places(const struct listed_rows *listed, struct search_query *queries,
                        uint32_t query_count, int64_t *places)
{
    for (uint32_t i = 0; i < query_count; i++)
        queries[i].candidates.count = 0;
    for (uint64_t nth = 0; nth < listed->in_window; nth++)
        queries[query_of(pair_at(listed, nth))].candidates.count++;
    for (uint64_t i = 0, first = 0; i < query_count; i++) {
        const uint64_t count = queries[i].candidates.count;
        queries[i].candidates = (struct row_list){places + first, 0};
        first += count;
    }
    int64_t place = -1;
    for (uint64_t nth = 0; nth < listed->in_window; nth++) {
        struct row_list *own = &queries[query_of(pair_at(listed, nth))].candidates;
        place += starts_row(listed, nth);
        places[own->numbers - places + own->count++] = place;
    }
}

static attribute_set scored_attributes(const struct search_options *options, uint32_t query_count)
{
    attribute_set attributes = 0;
    for (uint32_t i = 0; options && i < query_count; i++)
        attributes |= (attribute_set)(options[i].boost.weight != 0) << options[i].boost.attribute |
                      (attribute_set)(options[i].group.limit > 0) << options[i].group.attribute;
    return attributes;
}

static enum status_code gather_attribute(const struct listed_rows *listed, uint32_t attribute,
                                         const struct viewed_row *rows, uint64_t count,
                                         struct lease *lease, struct value_column *column,
                                         struct status *status)
{
    const struct host_tier *host = &listed->reader->view.table->host;
    const uint64_t width = host->widths[column_of_values(attribute)];
    const bool has_presence = host->widths[column_of_presence(attribute)] > 0;
    uint8_t *values = lease_take(lease, MEMORY_PINNED, count * (width + 1), status);
    if (!values)
        return status->code;
    uint8_t *present = values + count * width;
    for (uint64_t i = 0; i < count; i++) {
        const struct value_column *from = &viewed_columns_of(&listed->columns, rows[i])[attribute];
        memcpy(values + i * width, (const uint8_t *)from->values + rows[i].place * width, width);
        present[i] = has_presence && from->present[rows[i].place];
    }
    *column = (struct value_column){.type = host->schema->items[attribute].type,
                                    .values = values,
                                    .present = has_presence ? present : NULL};
    return STATUS_OK;
}

enum status_code listed_take_window(struct listed_rows *listed, const struct row_window *window,
                                    struct search_query *queries,
                                    const struct search_options *options, uint32_t query_count,
                                    struct lease *lease, struct column_set *columns,
                                    struct status *status)
{
    const uint64_t count = window->count;
    int64_t *ids = lease_take(
        lease, MEMORY_PINNED,
        (count + listed->in_window) * sizeof *ids + count * sizeof(struct viewed_row), status);
    if (!ids)
        return status->code;
    struct viewed_row *rows = (struct viewed_row *)(ids + count + listed->in_window);
    for (uint64_t nth = 0, place = 0; nth < listed->in_window; nth++) {
        if (!starts_row(listed, nth))
            continue;
        rows[place] = reader_row_at(listed->reader, number_of(pair_at(listed, nth)));
        ids[place] = (int64_t)rows[place].id;
        place++;
    }
    deal_places(listed, queries, query_count, ids + count);
    listed->count -= listed->in_window;
    columns->ids = ids;
    reader_find_columns(listed->reader, &listed->columns);
    for (attribute_set left = scored_attributes(options, query_count); left; left &= left - 1) {
        const uint32_t attribute = (uint32_t)__builtin_ctzll(left);
        TRY(gather_attribute(listed, attribute, rows, count, lease, &columns->attributes[attribute],
                             status));
    }
    return STATUS_OK;
}
