#include "daemon/durable/checkpoint/export.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/reading/checksum.h"
#include "common/formats/snapshot.h"
#include "daemon/durable/files/disk.h"
#include "daemon/store/read_view.h"

static const enum snapshot_tensor tensors[VALUE_COLUMNS] = {
    [COLUMN_ROWS] = SNAPSHOT_ROWS,
    [COLUMN_TAGS] = SNAPSHOT_TAGS,
    [COLUMN_IDS] = SNAPSHOT_IDS,
};

/* A tensor's next block, as far as it has been filled. */
struct block {
    uint64_t offset;
    uint64_t bytes;
    uint8_t data[CHECKSUM_BLOCK_BYTES];
};

struct export_job {
    struct read_view view;
    struct disk_stream file;
    uint64_t sum;
    struct status *status;
    struct block blocks[SNAPSHOT_TENSOR_COUNT];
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

static enum status_code append(struct export_job *job, enum snapshot_tensor tensor,
                               const void *data, uint64_t bytes)
{
    struct block *block = &job->blocks[tensor];
    for (uint64_t done = 0, part; done < bytes; done += part) {
        part = min_u64(bytes - done, sizeof block->data - block->bytes);
        memcpy(block->data + block->bytes, (const uint8_t *)data + done, part);
        block->bytes += part;
        if (block->bytes == sizeof block->data)
            TRY(flush(job, block));
    }
    return STATUS_OK;
}

/* Of the piece's rows, counted from its first. */
static enum status_code append_run(struct export_job *job, uint64_t begin, uint64_t end)
{
    const struct read_view *view = &job->view;
    for (int column = 0; column < VALUE_COLUMNS; column++)
        if (view->widths[column] > 0)
            TRY(append(job, tensors[column],
                       view->piece.values[column] + begin * view->widths[column],
                       (end - begin) * view->widths[column]));
    return STATUS_OK;
}

/* A sparse table's deleted rows are left out. A dense table's are zeros, and listed. */
static enum status_code append_piece(struct export_job *job)
{
    const struct read_view *view = &job->view;
    const struct row_copies *piece = &view->piece;
    uint64_t begin = 0;
    for (uint64_t i = 0; view->deleted_count > 0 && i < piece->count; i++) {
        const uint64_t row = view->cursor - piece->count + i;
        if (!bitmap_get(view->skip, row))
            continue;
        if (view->table->host.sparse) {
            TRY(append_run(job, begin, i));
            begin = i + 1;
            continue;
        }
        for (int column = 0; column < VALUE_COLUMNS; column++)
            if (view->widths[column] > 0)
                memset(piece->values[column] + i * view->widths[column], 0, view->widths[column]);
        TRY(append(job, SNAPSHOT_DELETED, &row, sizeof row));
    }
    return append_run(job, begin, piece->count);
}

static struct snapshot_shape shape_of(const struct read_view *view)
{
    const struct table *table = view->table;
    const bool sparse = table->host.sparse;
    return (struct snapshot_shape){
        .table = table->name,
        /* A temporary table's says nothing of the public name's, by which files are judged. */
        .version = table_is_temporary(table) ? 0 : view->version,
        .format = table->host.format,
        .rows = view->row_count - (sparse ? view->deleted_count : 0),
        .deleted = sparse ? 0 : view->deleted_count,
        .label_bytes = table->labels.bytes,
        .ids = sparse,
        .tags = view->widths[COLUMN_TAGS] > 0,
    };
}

static enum status_code write_file(struct store *store, struct export_job *job,
                                   struct exported *exported)
{
    const struct snapshot_shape shape = shape_of(&job->view);
    TRY(disk_check_room(job->file.descriptor, snapshot_offset(&shape, SNAPSHOT_TENSOR_COUNT),
                        "write the table", job->status));
    for (int tensor = 0; tensor < SNAPSHOT_TENSOR_COUNT; tensor++)
        job->blocks[tensor].offset = snapshot_offset(&shape, tensor);
    do {
        if (store->closing)
            return status_fail(job->status, STATUS_UNAVAILABLE, "the daemon is stopping");
        TRY(read_view_advance(&job->view, job->status));
        TRY(append_piece(job));
    } while (job->view.piece.count > 0);
    TRY(append(job, SNAPSHOT_LABELS, job->view.table->labels.text, shape.label_bytes));
    for (int tensor = 0; tensor < SNAPSHOT_TENSOR_COUNT; tensor++)
        TRY(flush(job, &job->blocks[tensor]));

    char header[SNAPSHOT_HEADER_BYTES];
    *exported =
        (struct exported){job->view.version, snapshot_make_header(&shape, job->sum, header)};
    TRY(disk_write(job->file.descriptor, 0, header, sizeof header, job->status));
    return disk_sync(job->file.descriptor, job->status);
}

enum status_code export_table(struct store *store, struct table *table, int descriptor,
                              struct exported *exported, struct status *status)
{
    struct export_job *job = calloc(1, sizeof *job);
    if (!job)
        return disk_fail(ENOMEM, "copy the table out", status);
    job->file.descriptor = descriptor;
    job->status = status;
    store_pause_writes(store);
    enum status_code code = read_view_begin_snapshot(&job->view, table, status);
    store_resume_writes(store);
    if (code == STATUS_OK) {
        code = write_file(store, job, exported);
        read_view_end(&job->view);
    }
    free(job);
    return code;
}
