#include "daemon/engine/search/topk_reader.h"

void reader_open(struct reader *reader, struct task *task, struct table *table)
{
    *reader = (struct reader){.lane = task->agenda->lane, .task = task};
    pin_begin(&reader->pin, table);
}

void reader_close(struct reader *reader)
{
    pin_end(&reader->pin);
    id_map_free(&reader->saved_by_number);
    id_map_free(&reader->saved_by_id);
}

enum status_code reader_pause(struct reader *reader, struct status *status)
{
    table_read_unlock(reader->pin.table, TABLE_SLOW);
    task_pause(reader->task);
    table_read_lock(reader->pin.table, TABLE_SLOW);
    if (reader->lane->store->closing)
        return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
    return table_check_alive(reader->pin.table, status);
}

enum status_code reader_catch_up(struct reader *reader, struct status *status)
{
    const struct pin *pin = &reader->pin;
    if (reader->indexed == pin->saved_count)
        return STATUS_OK;
    TRY(id_map_reserve(&reader->saved_by_number, pin->saved_count - reader->indexed, status));
    TRY(id_map_reserve(&reader->saved_by_id, pin->saved_count - reader->indexed, status));
    while (reader->indexed < pin->saved_count) {
        const struct saved_row *saved = &pin->saved[reader->indexed++];
        id_map_add(&reader->saved_by_number, saved->number, reader->indexed);
        id_map_add(&reader->saved_by_id, saved->id, reader->indexed);
    }
    return STATUS_OK;
}

static struct pinned_row saved_row(const struct pin *pin, uint64_t place)
{
    const struct saved_row *saved = &pin->saved[place];
    return (struct pinned_row){pin->saved_rows + place * pin->table->host.format.stride,
                               saved->number, saved->id, saved->tags};
}

/* Without its id, which would cost a cache miss. */
static struct pinned_row unwritten_row(const struct pin *pin, uint64_t number)
{
    const struct host_tier *host = &pin->table->host;
    const uint32_t *skip = pin->skip ? pin->skip : host_tier_deleted(host);
    if (number >= pin->row_count || (skip && bitmap_get(skip, number)))
        return (struct pinned_row){0};
    return (struct pinned_row){.data = host_tier_row(host, number),
                               .number = number,
                               .tags = host_tier_tags(host) ? host_tier_tags(host)[number] : 0};
}

struct pinned_row reader_row_at(const struct reader *reader, uint64_t number)
{
    const struct host_tier *host = &reader->pin.table->host;
    const uint64_t saved = id_map_get(&reader->saved_by_number, number);
    if (saved)
        return saved_row(&reader->pin, saved - 1);
    struct pinned_row row = unwritten_row(&reader->pin, number);
    row.id = row.data && host->sparse ? host_tier_ids(host)[number] : number;
    return row;
}

struct pinned_row reader_row_of(const struct reader *reader, uint64_t id)
{
    const uint64_t saved = id_map_get(&reader->saved_by_id, id);
    if (saved)
        return saved_row(&reader->pin, saved - 1);
    struct pinned_row row =
        unwritten_row(&reader->pin, host_tier_find(&reader->pin.table->host, id));
    row.id = id;
    return row;
}
