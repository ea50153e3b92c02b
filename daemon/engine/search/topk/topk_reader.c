#include "daemon/engine/search/topk/topk_reader.h"

#include "daemon/engine/where/where.h"

void reader_find_columns(const struct reader *reader, struct viewed_columns *columns)
{
    const struct read_view *view = &reader->view;
    for (uint32_t i = 0; i < view->table->host.schema->count; i++) {
        columns->own[i] = where_column(read_view_attribute(view, NULL, i), 0);
        columns->saved[i] = where_column(read_view_attribute(view, &view->saved, i), 0);
    }
}

void reader_close(struct reader *reader)
{
    read_view_end(&reader->view);
    id_map_free(&reader->saved_by_number);
    id_map_free(&reader->saved_by_id);
}

static struct viewed_row saved_row(const struct read_view *view, uint64_t place)
{
    const struct row_copies *saved = &view->saved;
    const uint64_t *ids = (const uint64_t *)saved->values[COLUMN_IDS];
    const uint64_t *tags = (const uint64_t *)saved->values[COLUMN_TAGS];
    return (struct viewed_row){
        .exists = true,
        .data =
            view->pinned ? NULL : saved->values[COLUMN_ROWS] + place * view->widths[COLUMN_ROWS],
        .number = saved->numbers[place],
        .id = ids ? ids[place] : saved->numbers[place],
        .tags = tags ? tags[place] : 0,
        .saved = true,
        .place = place,
    };
}

enum status_code reader_catch_up(struct reader *reader, struct status *status)
{
    const struct read_view *view = &reader->view;
    if (reader->indexed == view->saved.count)
        return STATUS_OK;
    TRY(id_map_reserve(&reader->saved_by_number, view->saved.count - reader->indexed, status));
    TRY(id_map_reserve(&reader->saved_by_id, view->saved.count - reader->indexed, status));
    while (reader->indexed < view->saved.count) {
        const struct viewed_row saved = saved_row(view, reader->indexed++);
        id_map_add(&reader->saved_by_number, saved.number, reader->indexed);
        id_map_add(&reader->saved_by_id, saved.id, reader->indexed);
    }
    return STATUS_OK;
}

/* Without its id, which would cost a cache miss. */
static struct viewed_row unwritten_row(const struct read_view *view, uint64_t number)
{
    const struct host_tier *host = &view->table->host;
    const uint32_t *skip = view->skip ? view->skip : host_tier_deleted(host);
    if (number >= view->row_count || (skip && bitmap_get(skip, number)))
        return (struct viewed_row){0};
    return (struct viewed_row){.exists = true,
                               .data = view->pinned ? NULL : host_tier_row(host, number),
                               .number = number,
                               .place = number,
                               .tags = host_tier_tags(host) ? host_tier_tags(host)[number] : 0};
}

struct viewed_row reader_row_at(const struct reader *reader, uint64_t number)
{
    const struct host_tier *host = &reader->view.table->host;
    const uint64_t saved = id_map_get(&reader->saved_by_number, number);
    if (saved)
        return saved_row(&reader->view, saved - 1);
    struct viewed_row row = unwritten_row(&reader->view, number);
    row.id = row.exists && host->sparse ? host_tier_ids(host)[number] : number;
    return row;
}

struct viewed_row reader_first_row(const struct reader *reader, uint64_t first, uint64_t end)
{
    const struct read_view *view = &reader->view;
    const uint32_t *deleted = view->skip ? NULL : host_tier_deleted(&view->table->host);
    struct viewed_row row = {0};
    for (uint64_t number = first; number < end && !row.exists; number++) {
        if (deleted && deleted[number / 32] == UINT32_MAX)
            number |= 31;
        else
            row = reader_row_at(reader, number);
    }
    return row;
}

struct viewed_row reader_row_of(const struct reader *reader, uint64_t id)
{
    const uint64_t saved = id_map_get(&reader->saved_by_id, id);
    if (saved)
        return saved_row(&reader->view, saved - 1);
    struct viewed_row row =
        unwritten_row(&reader->view, host_tier_find(&reader->view.table->host, id));
    row.id = id;
    return row;
}
