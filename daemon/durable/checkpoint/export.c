#include "daemon/durable/checkpoint/export.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/reading/checksum.h"
#include "common/formats/snapshot.h"
#include "daemon/durable/files/disk.h"
#include "daemon/store/capture.h"

/* A tensor's next block, as far as it has been filled. */
struct block {
    uint64_t offset;
    uint64_t bytes;
    uint8_t data[CHECKSUM_BLOCK_BYTES];
};

struct export_job {
    struct capture capture;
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
    const struct capture *capture = &job->capture;
    const struct capture_piece *piece = &capture->piece;
    const uint32_t stride = capture->table->host.format.stride;
    if (capture->table->host.sparse)
        TRY(append(job, SNAPSHOT_IDS, piece->ids + begin, (end - begin) * sizeof *piece->ids));
    if (capture->has_tags)
        TRY(append(job, SNAPSHOT_TAGS, piece->tags + begin, (end - begin) * sizeof *piece->tags));
    return append(job, SNAPSHOT_ROWS, piece->rows + begin * stride, (end - begin) * stride);
}

/* A sparse table's deleted rows are left out. A dense table's are zeros, and listed. */
static enum status_code append_piece(struct export_job *job)
{
    const struct capture *capture = &job->capture;
    const struct capture_piece *piece = &capture->piece;
    const uint32_t stride = capture->table->host.format.stride;
    uint64_t begin = 0;
    for (uint64_t i = 0; capture->deleted && i < piece->count; i++) {
        const uint64_t row = piece->first + i;
        if (!capture_is_deleted(capture, row))
            continue;
        if (capture->table->host.sparse) {
            TRY(append_run(job, begin, i));
            begin = i + 1;
        } else {
            memset(piece->rows + i * stride, 0, stride);
            piece->tags[i] = 0;
            TRY(append(job, SNAPSHOT_DELETED, &row, sizeof row));
        }
    }
    return append_run(job, begin, piece->count);
}

static struct snapshot_shape shape_of(const struct capture *capture)
{
    const struct table *table = capture->table;
    const bool sparse = table->host.sparse;
    return (struct snapshot_shape){
        .table = table->name,
        /* A temporary table's says nothing of the public name's, by which files are judged. */
        .version = table_is_temporary(table) ? 0 : capture->version,
        .format = table->host.format,
        .rows = capture->row_count - (sparse ? capture->deleted_count : 0),
        .deleted = sparse ? 0 : capture->deleted_count,
        .label_bytes = table->labels.bytes,
        .ids = sparse,
        .tags = capture->has_tags,
    };
}

static enum status_code write_file(struct store *store, struct export_job *job,
                                   struct exported *exported)
{
    const struct snapshot_shape shape = shape_of(&job->capture);
    TRY(disk_check_room(job->file.descriptor, snapshot_offset(&shape, SNAPSHOT_TENSOR_COUNT),
                        "write the table", job->status));
    for (int tensor = 0; tensor < SNAPSHOT_TENSOR_COUNT; tensor++)
        job->blocks[tensor].offset = snapshot_offset(&shape, tensor);
    do {
        if (store->closing)
            return status_fail(job->status, STATUS_UNAVAILABLE, "the daemon is stopping");
        TRY(capture_advance(&job->capture, job->status));
        TRY(append_piece(job));
    } while (job->capture.piece.count > 0);
    TRY(append(job, SNAPSHOT_LABELS, job->capture.table->labels.text, shape.label_bytes));
    for (int tensor = 0; tensor < SNAPSHOT_TENSOR_COUNT; tensor++)
        TRY(flush(job, &job->blocks[tensor]));

    char header[SNAPSHOT_HEADER_BYTES];
    *exported =
        (struct exported){job->capture.version, snapshot_make_header(&shape, job->sum, header)};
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
    enum status_code code = capture_begin(&job->capture, table, status);
    store_resume_writes(store);
    if (code == STATUS_OK) {
        code = write_file(store, job, exported);
        capture_end(&job->capture);
    }
    free(job);
    return code;
}
