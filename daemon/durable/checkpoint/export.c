#include "daemon/durable/checkpoint/export.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/disk.h"
#include "common/formats/reading/checksum.h"
#include "common/formats/tensors/snapshot.h"
#include "daemon/durable/checkpoint/unreadable_rows.h"
#include "daemon/store/read_view.h"
#include "daemon/store/write/expiry.h"

#define GATHERED_ROWS 256

static const enum snapshot_tensor tensors[VALUE_COLUMNS] = {
    [COLUMN_ROWS] = SNAPSHOT_ROWS,
    [COLUMN_TAGS] = SNAPSHOT_TAGS,
    [COLUMN_IDS] = SNAPSHOT_IDS,
    [COLUMN_TIMES] = SNAPSHOT_TIMES,
};

/* A tensor's next block, as far as it has been filled. */
struct block {
    uint64_t offset;
    uint64_t bytes;
    uint64_t room;
    uint64_t items; /* of a tensor of offsets: the last one */
    uint8_t *data;
};

struct export_job {
    struct read_view view;
    struct disk_stream file;
    uint64_t sum;
    struct status *status;
    struct snapshot_place places[SNAPSHOT_MOST_TENSORS];
    struct block blocks[SNAPSHOT_MOST_TENSORS];
    bool without_rows;     /* since their home stores them */
    struct arena memory;   /* of the blocks and the header */
    struct arena gathered; /* some rows' values of one attribute */
};

static enum status_code flush(struct export_job *job, struct block *block)
{
    if (block->bytes == 0)
        return STATUS_OK;
    TRY(disk_stream_write(&job->file, block->offset, block->data, block->bytes, job->status));
    job->sum += checksum_bytes(block->data, block->bytes, block->offset);
    block->offset += block->bytes;
    block->bytes = 0;
    return STATUS_OK;
}

static enum status_code refuse_size(const struct export_job *job)
{
    return status_fail(job->status, STATUS_INTERNAL, "a tensor has not the size that was planned");
}

static enum status_code append(struct export_job *job, enum snapshot_tensor tensor,
                               const void *data, uint64_t bytes)
{
    struct block *block = &job->blocks[tensor];
    const struct snapshot_place place = job->places[tensor];
    if (block->offset + block->bytes + bytes > place.offset + place.bytes)
        return refuse_size(job);
    for (uint64_t done = 0, part; done < bytes; done += part) {
        part = min_u64(bytes - done, block->room - block->bytes);
        memcpy(block->data + block->bytes, (const uint8_t *)data + done, part);
        block->bytes += part;
        if (block->bytes == block->room)
            TRY(flush(job, block));
    }
    return STATUS_OK;
}

/* Offsets go on from the tensor's last. */
static enum status_code append_part(struct export_job *job, const struct attribute_values *values,
                                    enum attribute_part part, uint64_t rows)
{
    const enum snapshot_tensor tensor = snapshot_tensor_of(values->number, part);
    const uint64_t count = attribute_part_range(values, part, 0, rows).count;
    if (part == VALUES_PRESENT || part == VALUES_DATA)
        return append(job, tensor, attribute_part(values, part),
                      count * attribute_part_width(values->type, part));
    const uint64_t *offsets = attribute_part(values, part);
    for (uint64_t i = 1; i < count; i++) {
        job->blocks[tensor].items += offsets[i] - offsets[i - 1];
        TRY(append(job, tensor, &job->blocks[tensor].items, sizeof *offsets));
    }
    return STATUS_OK;
}

static enum status_code append_attributes(struct export_job *job, struct row_selection rows)
{
    const struct read_view *view = &job->view;
    for (uint32_t i = 0; i < view->table->host.schema->total; i++) {
        const struct attribute_column column = read_view_attribute(view, &view->piece, i);
        struct attribute_values values;
        arena_rewind(&job->gathered);
        if (!attribute_gather(&column, rows, &job->gathered, &values))
            return disk_fail(ENOMEM, "copy the table out", job->status);
        values.number = i;
        for (int part = 0; part < VALUES_PARTS; part++)
            TRY(append_part(job, &values, part, rows.count));
    }
    return STATUS_OK;
}

/* Of the piece's rows, counted from its first. */
static enum status_code append_run(struct export_job *job, uint64_t begin, uint64_t end)
{
    const struct read_view *view = &job->view;
    const uint32_t *widths = view->table->host.widths;
    for (int column = 0; column < VALUE_COLUMNS; column++)
        if (view->piece.values[column])
            TRY(append(job, tensors[column], view->piece.values[column] + begin * widths[column],
                       (end - begin) * widths[column]));
    for (; begin < end; begin += GATHERED_ROWS)
        TRY(append_attributes(
            job, (struct row_selection){NULL, begin, min_u64(GATHERED_ROWS, end - begin)}));
    return STATUS_OK;
}

static bool keeps_gaps(const struct export_job *job)
{
    return !job->view.table->host.sparse || job->without_rows;
}

/* Deleted rows are left out, or else are zeros, and listed. */
static enum status_code append_piece(struct export_job *job)
{
    const struct read_view *view = &job->view;
    const struct row_copies *piece = &view->piece;
    const uint32_t *widths = view->table->host.widths;
    uint64_t begin = 0;
    for (uint64_t i = 0; view->deleted_count > 0 && i < piece->count; i++) {
        const uint64_t row = view->cursor - piece->count + i;
        if (!bitmap_get(view->skip, row))
            continue;
        if (!keeps_gaps(job)) {
            TRY(append_run(job, begin, i));
            begin = i + 1;
            continue;
        }
        for (int column = 0; column < view->table->host.column_count; column++)
            if (piece->values[column])
                memset(piece->values[column] + i * widths[column], 0, widths[column]);
        TRY(append(job, SNAPSHOT_DELETED, &row, sizeof row));
    }
    return append_run(job, begin, piece->count);
}

static struct snapshot_shape shape_of(const struct export_job *job)
{
    const struct read_view *view = &job->view;
    const struct table *table = view->table;
    return (struct snapshot_shape){
        .table = table->name,
        /* A temporary table's says nothing of the public name's, by which files are judged. */
        .version = table_is_temporary(table) ? 0 : view->version,
        .format = table->host.format,
        .rows = view->row_count - (keeps_gaps(job) ? 0 : view->deleted_count),
        .deleted = keeps_gaps(job) ? view->deleted_count : 0,
        .label_bytes = table->labels.bytes,
        .without_rows = job->without_rows,
        .ids = table->host.sparse,
        .tags = view->widths[COLUMN_TAGS] > 0,
        .times = table->host.order.kept,
        .clock_ahead_ns = (int64_t)expiry_clock_ahead(table).value,
        .schema = table->host.schema,
        .extents = view->extents,
        .positions = &view->positions,
    };
}

static enum status_code start_tensors(struct export_job *job)
{
    for (int tensor = 0; tensor < SNAPSHOT_MOST_TENSORS; tensor++) {
        const uint64_t room = min_u64(job->places[tensor].bytes, CHECKSUM_BLOCK_BYTES);
        uint8_t *data = room > 0 ? arena_alloc(&job->memory, room, 1) : NULL;
        if (room > 0 && !data)
            return disk_fail(ENOMEM, "copy the table out", job->status);
        job->blocks[tensor] =
            (struct block){.offset = job->places[tensor].offset, .room = room, .data = data};
    }
    for (uint32_t i = 0; i < job->view.table->host.schema->total; i++)
        for (int part = VALUES_MEMBERS; part <= VALUES_STRINGS; part++)
            if (job->blocks[snapshot_tensor_of(i, part)].room > 0)
                TRY(append(job, snapshot_tensor_of(i, part), &(uint64_t){0}, sizeof(uint64_t)));
    return STATUS_OK;
}

static enum status_code end_tensors(struct export_job *job)
{
    for (int tensor = 0; tensor < SNAPSHOT_MOST_TENSORS; tensor++) {
        TRY(flush(job, &job->blocks[tensor]));
        if (job->blocks[tensor].offset != job->places[tensor].offset + job->places[tensor].bytes)
            return refuse_size(job);
    }
    return STATUS_OK;
}

static enum status_code write_file(struct store *store, struct export_job *job,
                                   struct exported *exported)
{
    const struct snapshot_shape shape = shape_of(job);
    TRY(disk_check_room(job->file.descriptor, snapshot_lay_out(&shape, job->places),
                        "write the table", job->status));
    char *header = arena_alloc(&job->memory, snapshot_header_bytes(&shape), 1);
    if (!header)
        return disk_fail(ENOMEM, "copy the table out", job->status);
    TRY(start_tensors(job));
    do {
        if (store->closing)
            return status_fail(job->status, STATUS_UNAVAILABLE, "the daemon is stopping");
        if (read_view_advance(&job->view, job->status) != STATUS_OK)
            return unreadable_rows_report(store, &job->view, job->status);
        TRY(append_piece(job));
    } while (job->view.piece.count > 0);
    TRY(append(job, SNAPSHOT_LABELS, job->view.table->labels.text, shape.label_bytes));
    TRY(end_tensors(job));
    *exported =
        (struct exported){job->view.version, snapshot_make_header(&shape, job->sum, header)};
    TRY(disk_write(job->file.descriptor, 0, header, snapshot_header_bytes(&shape), job->status));
    return disk_sync(job->file.descriptor, job->status);
}

static enum status_code write_out(struct store *store, struct table *table, int descriptor,
                                  bool without_rows, struct exported *exported,
                                  struct status *status)
{
    struct export_job *job = calloc(1, sizeof *job);
    if (!job)
        return disk_fail(ENOMEM, "copy the table out", status);
    job->file.descriptor = descriptor;
    job->status = status;
    job->without_rows = without_rows;
    store_pause_writes(store);
    enum status_code code = read_view_begin_snapshot(&job->view, table, status);
    store_resume_writes(store);
    if (code == STATUS_OK) {
        if (without_rows)
            read_view_unpin(&job->view);
        code = write_file(store, job, exported);
        read_view_end(&job->view);
    }
    arena_clear(&job->memory);
    arena_clear(&job->gathered);
    free(job);
    return code;
}

enum status_code export_table(struct store *store, struct table *table, int descriptor,
                              struct exported *exported, struct status *status)
{
    return write_out(store, table, descriptor, false, exported, status);
}

enum status_code export_checkpoint(struct store *store, struct table *table, int descriptor,
                                   struct exported *exported, struct status *status)
{
    const struct row_storing_ops *storing = table->home->storing;
    TRY(write_out(store, table, descriptor, storing != NULL, exported, status));
    return storing ? storing->sync(table, &store->closing, status) : STATUS_OK;
}
