/* The file is read a piece at a time. A piece's rows are sorted by bucket, and go out as one HSET
 * for each, to all nodes at once. At the end each bucket must hold as many rows as it was sent,
 * which finds both a repeated id and rows that a failover lost; and a count is answered only once
 * the replicas have those rows. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/redis/generations.h"
#include "common/redis/publish.h"

enum {
    PIECE_BYTES = 32 << 20,
    PIECE_ROWS = 1 << 18,
    COMMAND_BYTES = 64 << 10, /* a node serves no lookup while it runs a command */
    WINDOW_BYTES = 4 << 20,
    ROW_OVERHEAD = 64,
    RENEWAL_MS = 5000,
};

struct placed {
    uint64_t key; /* what it is sorted by */
    uint64_t row;
};

struct writer {
    const struct publish *publish;
    const struct publish_reader *reader;
    const struct layout_head *head;
    struct arena arena;
    uint64_t piece_rows;
    uint64_t *ids, *tags;
    uint8_t *rows;
    struct placed *order;
    uint64_t *counts; /* rows sent to each bucket */
    uint64_t rows_done;
    uint64_t open_rows; /* in commands that are not answered yet */
    uint64_t renewed_ns;
    struct optional short_bucket;
    struct status failure;
};

static uint64_t rows_in(const struct writer *writer, uint64_t bytes)
{
    return max_u64(bytes / (writer->head->format.stride + ROW_OVERHEAD), 1);
}

static int compare_placed(const void *first, const void *second)
{
    const struct placed *a = first;
    const struct placed *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->row > b->row) - (a->row < b->row);
}

/* Waits until at most this many rows are unanswered. */
static enum status_code pace(struct writer *writer, uint64_t open_rows, struct status *status)
{
    const struct publish *publish = writer->publish;
    while (writer->open_rows > open_rows && !writer->failure.code)
        redis_wait(publish->client, redis_counters(publish->client)->in_flight - 1);
    if (writer->failure.code) {
        *status = writer->failure;
        return status->code;
    }
    if (publish->progress && !publish->progress(publish->context, writer->rows_done))
        return status_fail(status, STATUS_UNAVAILABLE, "interrupted; the table is as it was");
    if (clock_coarse_ns() - writer->renewed_ns < RENEWAL_MS * UINT64_C(1000000))
        return STATUS_OK;
    writer->renewed_ns = clock_coarse_ns();
    return generations_renew(publish->client, writer->head, status);
}

static void stored(const struct redis_result *result)
{
    struct writer *writer = result->context;
    writer->open_rows -= result->tag;
    if (result->failure && !writer->failure.code)
        writer->failure = *result->failure;
}

static void counted(const struct redis_result *result)
{
    struct writer *writer = result->context;
    uint64_t count;
    writer->open_rows--;
    if (result->failure)
        writer->failure = *result->failure;
    else if (!redis_number(result->reply, &count) || count != writer->counts[result->tag])
        writer->short_bucket = (struct optional){true, result->tag};
}

static struct redis_command *start(const struct writer *writer, const char *name, uint64_t bucket)
{
    struct redis_command *command = redis_command(writer->publish->client, name);
    layout_add_bucket_key(command, writer->head, bucket);
    return command;
}

static enum status_code send_rows(struct writer *writer, struct redis_command *command,
                                  uint64_t rows, struct status *status)
{
    const struct redis_call call = {
        .done = stored, .context = writer, .tag = rows, .repeatable = true};
    TRY(redis_send(command, &call, status));
    writer->open_rows += rows;
    return pace(writer, rows_in(writer, WINDOW_BYTES), status);
}

struct reading {
    struct writer *writer;
    uint64_t first;
    _Atomic bool failed;
};

static enum status_code read_rows(const struct reading *reading, uint64_t begin, uint64_t end,
                                  struct status *status)
{
    const struct writer *writer = reading->writer;
    const struct row_format format = writer->head->format;
    return writer->reader->rows(writer->publish->source, reading->first + begin, end - begin,
                                format, writer->rows + begin * format.stride, status);
}

static void read_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    struct reading *reading = context;
    if (read_rows(reading, begin, end, &(struct status){0}) != STATUS_OK)
        reading->failed = true;
}

static enum status_code read_piece(struct writer *writer, uint64_t first, uint64_t count,
                                   struct status *status)
{
    const struct source *source = writer->publish->source;
    if (source->has_ids)
        TRY(writer->reader->ids(source, first, count, writer->ids, status));
    if (source->has_tags)
        TRY(writer->reader->tags(source, first, count, writer->tags, status));
    for (uint64_t i = 0; i < count; i++) {
        if (!source->has_ids)
            writer->ids[i] = first + i;
        if (!layout_has_id(writer->head, writer->ids[i]))
            return status_fail(status, STATUS_BAD_FILE,
                               "row %" PRIu64 " has id -1, which is kept for padding", first + i);
        writer->order[i] = (struct placed){layout_bucket(writer->head, writer->ids[i]), i};
    }
    qsort(writer->order, count, sizeof *writer->order, compare_placed);
    struct reading reading = {.writer = writer, .first = first};
    workers_run(writer->publish->workers, count, rows_in(writer, 2 << 20), read_task, &reading);
    /* Again in order, so that the error is always the first. */
    return reading.failed ? read_rows(&reading, 0, count, status) : STATUS_OK;
}

static enum status_code write_piece(struct writer *writer, uint64_t count, struct status *status)
{
    const uint64_t most = rows_in(writer, COMMAND_BYTES);
    for (uint64_t i = 0; i < count;) {
        const uint64_t bucket = writer->order[i].key;
        struct redis_command *command = start(writer, "HSET", bucket);
        uint64_t rows = 0;
        for (; i < count && writer->order[i].key == bucket && rows < most; i++, rows++) {
            const uint64_t row = writer->order[i].row;
            layout_add_row(command, writer->head, writer->ids[row],
                           writer->rows + row * writer->head->format.stride, writer->tags[row]);
        }
        writer->counts[bucket] += rows;
        writer->rows_done += rows;
        TRY(send_rows(writer, command, rows, status));
    }
    /* No deadline runs while the file is read, however slow that is. */
    return pace(writer, 0, status);
}

static enum status_code write_deleted(struct writer *writer, struct status *status)
{
    const struct source *source = writer->publish->source;
    for (uint64_t i = 0; i < source->deleted; i++) {
        if (i % writer->piece_rows == 0)
            TRY(writer->reader->deleted(source, i, min_u64(writer->piece_rows, source->deleted - i),
                                        writer->ids, status));
        const uint64_t id = writer->ids[i % writer->piece_rows];
        if (writer->head->sparse || !layout_has_id(writer->head, id))
            return status_fail(status, STATUS_BAD_FILE,
                               "deleted[%" PRIu64 "] is %" PRId64 ", which has no row", i,
                               (int64_t)id);
        struct redis_command *command = start(writer, "HSET", layout_bucket(writer->head, id));
        layout_add_row(command, writer->head, id, NULL, 0);
        TRY(send_rows(writer, command, 1, status));
    }
    return pace(writer, 0, status);
}

/* Fails if two of the bucket's rows have the same id. */
static enum status_code find_repeat(struct writer *writer, uint64_t bucket, struct status *status)
{
    const struct source *source = writer->publish->source;
    struct placed *rows = arena_alloc(&writer->arena, writer->counts[bucket], sizeof *rows);
    uint64_t count = 0;
    for (uint64_t row = 0; rows && row < source->rows && count < writer->counts[bucket]; row++) {
        if (row % writer->piece_rows == 0)
            TRY(writer->reader->ids(source, row, min_u64(writer->piece_rows, source->rows - row),
                                    writer->ids, status));
        const uint64_t id = writer->ids[row % writer->piece_rows];
        if (layout_bucket(writer->head, id) == bucket)
            rows[count++] = (struct placed){id, row};
    }
    if (count > 0)
        qsort(rows, count, sizeof *rows, compare_placed);
    for (uint64_t i = 1; i < count; i++)
        if (rows[i].key == rows[i - 1].key)
            return status_fail(status, STATUS_BAD_FILE,
                               "rows %" PRIu64 " and %" PRIu64 " both have id %" PRId64,
                               rows[i - 1].row, rows[i].row, (int64_t)rows[i].key);
    return STATUS_OK;
}

static enum status_code count_rows(struct writer *writer, struct status *status)
{
    const struct redis_counters *counters = redis_counters(writer->publish->client);
    uint64_t failovers;
    do {
        failovers = counters->failovers;
        for (uint64_t bucket = 0; bucket < writer->head->buckets; bucket++) {
            const struct redis_call call = {.done = counted,
                                            .context = writer,
                                            .tag = bucket,
                                            .repeatable = true,
                                            .replicated = true};
            TRY(redis_send(start(writer, "HLEN", bucket), &call, status));
            writer->open_rows++;
            TRY(pace(writer, WINDOW_BYTES / 1024, status));
        }
        TRY(pace(writer, 0, status));
    } while (failovers != counters->failovers);
    if (!writer->short_bucket.given)
        return STATUS_OK;
    if (writer->head->sparse)
        TRY(find_repeat(writer, writer->short_bucket.value, status));
    return status_fail(status, STATUS_UNAVAILABLE,
                       "the store has lost some of the new rows, by a failover or by eviction; "
                       "the table is as it was");
}

static enum status_code write_all(struct writer *writer, struct status *status)
{
    const struct source *source = writer->publish->source;
    struct arena *arena = &writer->arena;
    const uint64_t rows =
        min_u64(min_u64(rows_in(writer, PIECE_BYTES), PIECE_ROWS), max_u64(source->rows, 1));
    writer->piece_rows = rows;
    if (!(writer->ids = arena_alloc(arena, rows, sizeof *writer->ids)) ||
        !(writer->tags = arena_zeroed(arena, rows, sizeof *writer->tags)) ||
        !(writer->rows = arena_alloc(arena, rows, writer->head->format.stride)) ||
        !(writer->order = arena_alloc(arena, rows, sizeof *writer->order)) ||
        !(writer->counts = arena_zeroed(arena, writer->head->buckets, sizeof *writer->counts)))
        return status_fail(status, STATUS_OUT_OF_MEMORY, "out of memory");
    for (uint64_t first = 0; first < source->rows; first += rows) {
        const uint64_t count = min_u64(rows, source->rows - first);
        TRY(read_piece(writer, first, count, status));
        TRY(write_piece(writer, count, status));
    }
    TRY(write_deleted(writer, status));
    return count_rows(writer, status);
}

enum status_code publish_rows(const struct publish *publish, struct status *status)
{
    static const struct publish_reader file = {source_read_rows, source_read_ids, source_read_tags,
                                               source_read_deleted};
    struct writer writer = {.publish = publish,
                            .reader = publish->reader ? publish->reader : &file,
                            .head = &publish->head,
                            .renewed_ns = clock_coarse_ns()};
    const enum status_code code = write_all(&writer, status);
    redis_wait(publish->client, 0);
    arena_clear(&writer.arena);
    return code;
}
