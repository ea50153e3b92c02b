#include "daemon/engine/search/topk/topk_columns.h"

#include <string.h>

#include "daemon/store/device/mirror.h"

#define COPY_BYTES (UINT64_C(64) << 20)

struct opening {
    const struct lane *lane;
    struct row_span rows;
    struct residency *residency;
    struct uploads uploads;
};

static bool needs_mirror(const struct lane *lane)
{
    return !lane->device->backend->shares_host_memory;
}

static uint32_t lowest_attribute(attribute_set attributes)
{
    return (uint32_t)__builtin_ctzll(attributes);
}

bool columns_have_ids(const struct lane *lane, const struct read_view *view)
{
    return !needs_mirror(lane) || mirror_has(residency_on(view->table, lane->device), COLUMN_IDS);
}

/* What the rest of a scan may have to copy. */
struct copy_size {
    uint64_t bytes;
    uint64_t row_bytes;
};

static void prepare_column(const struct lane *lane, const struct read_view *view,
                           enum column column, struct copy_size *size)
{
    const uint32_t width = view->widths[column];
    uint64_t rows = view->row_count;
    if (width > 0 && needs_mirror(lane))
        rows = min_u64(rows, mirror_reserve(residency_on(view->table, lane->device), column));
    const uint64_t missing = view->row_count - (view->saved.count > 0 ? 0 : rows);
    size->bytes += missing * width;
    size->row_bytes += missing > 0 ? width : 0;
}

uint64_t columns_prepare(const struct lane *lane, const struct read_view *view,
                         struct column_order order)
{
    struct copy_size size = {0};
    if (order.ids && needs_mirror(lane))
        prepare_column(lane, view, COLUMN_IDS, &size);
    for (attribute_set left = order.attributes; left != 0; left &= left - 1) {
        prepare_column(lane, view, column_of_values(lowest_attribute(left)), &size);
        prepare_column(lane, view, column_of_presence(lowest_attribute(left)), &size);
    }
    for (attribute_set left = order.members; needs_mirror(lane) && left != 0; left &= left - 1)
        if (view->dictionaries[lowest_attribute(left)].sets)
            mirror_reserve_sets(residency_on(view->table, lane->device), lowest_attribute(left),
                                view->dictionaries[lowest_attribute(left)].sets);
    const uint64_t most =
        needs_mirror(lane) ? min_u64(lane->scratch->device_bytes / 4, COPY_BYTES) : COPY_BYTES;
    return size.bytes <= most ? UINT32_MAX : max_u64(most / size.row_bytes, 1);
}

/* A saved row's place among the rows, which is not below their count if it lies outside. */
static uint64_t place_of(struct row_span rows, uint64_t saved)
{
    return rows.view->saved.numbers[saved] - rows.first;
}

/* Most writes leave a row's id, and many its attributes. */
static bool has_changed(struct row_span rows, enum column column, const uint8_t *values)
{
    const struct row_copies *saved = &rows.view->saved;
    const uint64_t width = rows.view->widths[column];
    for (uint64_t i = 0; i < saved->count; i++)
        if (place_of(rows, i) < rows.count && memcmp(values + place_of(rows, i) * width,
                                                     saved->values[column] + i * width, width) != 0)
            return true;
    return false;
}

/* NULL on failure, as for the next two. */
static const uint8_t *restore(const struct opening *opening, enum column column,
                              const uint8_t *values)
{
    const struct row_span rows = opening->rows;
    const uint64_t width = rows.view->widths[column];
    uint8_t *copy = lease_take(opening->uploads.lease, MEMORY_PINNED, rows.count * width,
                               opening->uploads.status);
    if (!copy)
        return NULL;
    memcpy(copy, values, rows.count * width);
    for (uint64_t i = 0; i < rows.view->saved.count; i++)
        if (place_of(rows, i) < rows.count)
            memcpy(copy + place_of(rows, i) * width, rows.view->saved.values[column] + i * width,
                   width);
    return copy;
}

static const uint8_t *present_values(const struct opening *opening, enum column column)
{
    return host_tier_value(&opening->rows.view->table->host, column, opening->rows.first);
}

static const void *on_host(const struct opening *opening, enum column column)
{
    const uint8_t *values = present_values(opening, column);
    return has_changed(opening->rows, column, values) ? restore(opening, column, values) : values;
}

static const void *on_device(const struct opening *opening, enum column column, const void *values)
{
    const struct row_span rows = opening->rows;
    const uint64_t width = rows.view->widths[column];
    if (!values || !needs_mirror(opening->lane))
        return values;
    const uint8_t *mirrored =
        mirror_column(opening->residency, column, rows.first + rows.count, opening->uploads.stream);
    if (mirrored && values == present_values(opening, column))
        return mirrored + rows.first * width;
    void *copy = lease_take(opening->uploads.lease, MEMORY_DEVICE, rows.count * width,
                            opening->uploads.status);
    if (copy)
        opening->lane->ops->copy(opening->uploads.stream, copy, values, rows.count * width);
    return copy;
}

static enum status_code open_attribute(const struct opening *opening, uint32_t attribute,
                                       struct chunk_columns *columns)
{
    struct value_column *host = &columns->host.attributes[attribute];
    struct value_column *device = &columns->device.attributes[attribute];
    *device = *host = where_column(read_view_attribute(opening->rows.view, NULL, attribute), 0);
    host->values = on_host(opening, column_of_values(attribute));
    device->values = on_device(opening, column_of_values(attribute), host->values);
    if (!device->values)
        return opening->uploads.status->code;
    if (!attribute_is_number(host->type))
        return STATUS_OK;
    host->present = on_host(opening, column_of_presence(attribute));
    device->present = on_device(opening, column_of_presence(attribute), host->present);
    return device->present ? STATUS_OK : opening->uploads.status->code;
}

static enum status_code open_members(const struct opening *opening, uint32_t attribute,
                                     struct value_column *column)
{
    const struct dictionary *sets = opening->rows.view->dictionaries[attribute].sets;
    struct device_sets copy;
    if (!sets || !needs_mirror(opening->lane))
        return STATUS_OK;
    TRY(mirror_sets(opening->residency, attribute, sets, opening->uploads, &copy));
    column->sets = copy.entries;
    column->members = copy.members;
    return STATUS_OK;
}

enum status_code columns_open(const struct lane *lane, struct row_span rows,
                              struct column_order order, struct lease *lease,
                              struct chunk_columns *columns, struct status *status)
{
    const struct opening opening = {
        lane, rows, residency_on(rows.view->table, lane->device), {lane->stream, lease, status}};
    *columns = (struct chunk_columns){0};
    TRY(mirror_hold(opening.residency, opening.uploads));
    if (rows.count == 0)
        return STATUS_OK;
    for (attribute_set left = order.attributes; left != 0; left &= left - 1)
        TRY(open_attribute(&opening, lowest_attribute(left), columns));
    for (attribute_set left = order.members; left != 0; left &= left - 1)
        TRY(open_members(&opening, lowest_attribute(left),
                         &columns->device.attributes[lowest_attribute(left)]));
    if (!rows.view->table->host.sparse)
        return STATUS_OK;
    columns->host.ids = on_host(&opening, COLUMN_IDS);
    if (order.ids)
        columns->device.ids = on_device(&opening, COLUMN_IDS, columns->host.ids);
    return (order.ids ? columns->device.ids : columns->host.ids) ? STATUS_OK : status->code;
}

void columns_close(const struct lane *lane, const struct read_view *view, bool has_failed)
{
    mirror_release(residency_on(view->table, lane->device), has_failed);
}
