#include "daemon/durable/files/write_record.h"

#include <stdlib.h>
#include <string.h>

#include "common/formats/reading/checksum.h"
#include "daemon/durable/files/logged_attributes.h"

/* Stored checksums depend on these. The last two stand for the memory that applying an id takes. */
#define PIECE_BYTES (UINT64_C(1) << 20)
#define PIECE_BYTES_AN_ID 64
#define PIECE_BYTES_AN_ATTRIBUTE 32

enum {
    WRITE_HAS_ROWS = 1,
    WRITE_HAS_TAGS = 2,
    WRITE_IS_JUMP = 4,
    WRITE_IS_FILED = 8,
    WRITE_HAS_ATTRIBUTES = 16,
    WRITE_HAS_POSITION = 32,
    WRITE_HAS_DELETED = 64,
    WRITE_HAS_TIMES = 128,
    WRITE_FLAGS = 255 & ~WRITE_IS_JUMP, /* that a write may have */
};

const enum column write_columns[WRITE_ATTRIBUTES] = {COLUMN_IDS, COLUMN_TAGS, COLUMN_ROWS};

/* What says that a write has a column. It always has its ids. */
static const uint32_t column_flags[VALUE_COLUMNS] = {
    [COLUMN_ROWS] = WRITE_HAS_ROWS, [COLUMN_TAGS] = WRITE_HAS_TAGS};

static struct write_header header_of(const struct pending_write *write, bool filed)
{
    const struct write_batch *batch = &write->batch;
    uint32_t flags = (batch->attributes.count > 0 ? WRITE_HAS_ATTRIBUTES : 0) |
                     (filed ? WRITE_IS_FILED : 0) |
                     (batch->deleted_count > 0 ? WRITE_HAS_DELETED : 0) |
                     (batch->position.source ? WRITE_HAS_POSITION : 0) |
                     (write->table->host.order.kept ? WRITE_HAS_TIMES : 0);
    for (int column = 0; column < VALUE_COLUMNS; column++)
        flags |= batch->columns[column] ? column_flags[column] : 0;
    return (struct write_header){(uint32_t)batch->count, flags};
}

/* Without its attributes' bytes. */
static struct write_record describe(struct write_header header, const struct table *table)
{
    struct write_record write = {.count = header.count, .filed = header.flags & WRITE_IS_FILED};
    uint64_t id_bytes = 0;
    for (int part = 0; part < WRITE_ATTRIBUTES; part++) {
        const enum column column = write_columns[part];
        if ((column_flags[column] & ~header.flags) == 0)
            id_bytes += write.id_bytes[part] = column_width(table->host.format, column);
    }
    write.bytes = write.count * id_bytes;
    if (header.flags & WRITE_HAS_ATTRIBUTES)
        id_bytes += PIECE_BYTES_AN_ATTRIBUTE * (uint64_t)table->host.schema->total;
    write.piece_ids = max_u64(PIECE_BYTES / (id_bytes + PIECE_BYTES_AN_ID), 1);
    write.pieces = max_u64((write.count + write.piece_ids - 1) / write.piece_ids, 1);
    return write;
}

static uint64_t checksum_of_piece(const struct bytes parts[WRITE_PARTS])
{
    uint64_t checksum = 0;
    for (int part = 0; part < WRITE_PARTS; part++)
        if (parts[part].size > 0)
            checksum = checksum_bytes(parts[part].data, parts[part].size, checksum);
    return checksum;
}

static struct bytes checksum_pieces(const struct write_record *write,
                                    const struct bytes whole[WRITE_PARTS])
{
    uint64_t *checksums = malloc(record_all_pieces(write) * sizeof *checksums);
    const uint64_t *offsets = whole[WRITE_ATTRIBUTES].data;
    for (uint64_t piece = 0; checksums && piece < write->pieces; piece++) {
        const uint64_t first = piece * write->piece_ids;
        const uint64_t count = min_u64(write->piece_ids, write->count - first);
        struct bytes parts[WRITE_PARTS] = {0};
        for (int part = 0; part < WRITE_ATTRIBUTES; part++)
            if (whole[part].size > 0)
                parts[part] = (struct bytes){(const uint8_t *)whole[part].data +
                                                 first * write->id_bytes[part],
                                             count * write->id_bytes[part]};
        if (offsets)
            parts[WRITE_ATTRIBUTES] = (struct bytes){(const uint8_t *)offsets + offsets[piece],
                                                     offsets[piece + 1] - offsets[piece]};
        checksums[piece] = checksum_of_piece(parts);
    }
    for (uint64_t piece = write->pieces; checksums && piece < record_all_pieces(write); piece++) {
        const struct part_range range = record_deleted_piece(write, piece);
        const uint64_t *ids = whole[WRITE_DELETED].data;
        checksums[piece] = checksum_of_piece(
            (struct bytes[WRITE_PARTS]){{ids + range.first, range.count * sizeof *ids}});
    }
    return (struct bytes){checksums, record_all_pieces(write) * sizeof *checksums};
}

static uint64_t position_bytes(struct write_header header, const struct logged_position *position)
{
    return header.flags & WRITE_HAS_POSITION
               ? offsetof(struct logged_position, source) + position->source_bytes
               : 0;
}

static void put_position(struct source_position position, struct logged_position *logged)
{
    logged->position = position.position;
    logged->source_bytes = (uint8_t)strlen(position.source);
    memcpy(logged->source, position.source, logged->source_bytes);
}

bool record_make_content(const struct pending_write *write, bool filed,
                         struct write_content *content)
{
    const struct write_batch *batch = &write->batch;
    *content = (struct write_content){.start.header = header_of(write, filed)};
    if (batch->position.source)
        put_position(batch->position, &content->position);
    content->times = batch->times;
    struct write_record record = describe(content->start.header, write->table);
    content->deleted_count = record.deleted_count = batch->deleted_count;
    content->parts[WRITE_DELETED] =
        (struct bytes){batch->deleted, batch->deleted_count * sizeof *batch->deleted};
    for (int part = 0; part < WRITE_ATTRIBUTES; part++)
        content->parts[part] = (struct bytes){batch->columns[write_columns[part]],
                                              batch->count * record.id_bytes[part]};
    if (batch->attributes.count > 0) {
        content->parts[WRITE_ATTRIBUTES] = logged_attributes_pack(batch->attributes, batch->count,
                                                                  record.piece_ids, record.pieces);
        content->start.attribute_bytes = content->parts[WRITE_ATTRIBUTES].size;
        if (!content->parts[WRITE_ATTRIBUTES].data)
            return false;
    }
    if (filed)
        content->checksums = checksum_pieces(&record, content->parts);
    return !filed || content->checksums.data;
}

void record_free_content(struct write_content *content)
{
    free((void *)content->parts[WRITE_ATTRIBUTES].data);
    free((void *)content->checksums.data);
}

bool record_piece_is_sound(const struct write_record *write, uint64_t piece,
                           const struct bytes parts[WRITE_PARTS])
{
    const uint64_t checksum = checksum_of_piece(parts);
    return memcmp(write->content + piece * sizeof checksum, &checksum, sizeof checksum) == 0;
}

static uint64_t start_bytes(struct write_header header)
{
    return sizeof header + (header.flags & WRITE_HAS_ATTRIBUTES ? sizeof(uint64_t) : 0);
}

static uint64_t times_bytes(struct write_header header)
{
    return header.flags & WRITE_HAS_TIMES ? sizeof(struct write_times) : 0;
}

struct change record_put_write(const struct pending_write *write,
                               const struct write_content *content)
{
    _Static_assert(CHANGE_PARTS >= 4 + WRITE_PARTS, "a change has room for all of a write");
    struct change change = {
        record_write_key(write->table->generation, write->version),
        {{&content->start, start_bytes(content->start.header)},
         {&content->position, position_bytes(content->start.header, &content->position)},
         {&content->deleted_count, content->deleted_count > 0 ? sizeof(uint64_t) : 0},
         {&content->times, times_bytes(content->start.header)},
         content->checksums}};
    if (!content->checksums.data)
        memcpy(change.parts + 4, content->parts, sizeof content->parts);
    return change;
}

struct change record_put_jump(uint64_t generation, uint64_t from, uint64_t to, struct jump *jump)
{
    *jump = (struct jump){{.flags = WRITE_IS_JUMP}, from};
    return (struct change){record_write_key(generation, to), {{jump, sizeof *jump}}};
}

bool record_get_jump(struct bytes value, uint64_t *from)
{
    struct jump jump;
    if (value.size != sizeof jump)
        return false;
    memcpy(&jump, value.data, sizeof jump);
    *from = jump.from;
    return jump.header.count == 0 && jump.header.flags == WRITE_IS_JUMP;
}

/* Each of these takes a field off the front of `rest`. False if that has no sound one. */

static bool take(struct bytes *rest, void *field, uint64_t bytes)
{
    if (bytes > rest->size)
        return false;
    memcpy(field, rest->data, bytes);
    *rest = (struct bytes){(const uint8_t *)rest->data + bytes, rest->size - bytes};
    return true;
}

static bool take_attribute_bytes(struct bytes *rest, struct write_record *write)
{
    return take(rest, &write->attribute_bytes, sizeof write->attribute_bytes) &&
           write->attribute_bytes / sizeof(uint64_t) > write->pieces &&
           !__builtin_add_overflow(write->bytes, write->attribute_bytes, &write->bytes);
}

static bool take_position(struct bytes *rest, struct write_record *write)
{
    struct logged_position logged = {0};
    return take(rest, &logged, offsetof(struct logged_position, source)) &&
           take(rest, logged.source, logged.source_bytes) &&
           positions_make_entry(logged.source, logged.source_bytes, logged.position,
                                &write->position, &(struct status){0}) == STATUS_OK;
}

static bool take_deleted_count(struct bytes *rest, struct write_record *write)
{
    return take(rest, &write->deleted_count, sizeof write->deleted_count) &&
           write->deleted_count > 0 && write->deleted_count <= UINT32_MAX &&
           !__builtin_add_overflow(write->bytes, write->deleted_count * sizeof(uint64_t),
                                   &write->bytes);
}

static bool take_times(struct bytes *rest, struct write_record *write)
{
    write->has_times = true;
    return take(rest, &write->times, sizeof write->times) &&
           max_u64(write->times.first, write->times.floor) <= INT64_MAX;
}

/* Those that may follow the header, in their order. */
static const struct {
    uint32_t flag;
    uint32_t needs; /* other flags */
    bool (*take)(struct bytes *rest, struct write_record *write);
} fields[] = {
    {WRITE_HAS_ATTRIBUTES, WRITE_HAS_ROWS, take_attribute_bytes},
    {WRITE_HAS_POSITION, 0, take_position},
    {WRITE_HAS_DELETED, WRITE_HAS_ROWS, take_deleted_count},
    {WRITE_HAS_TIMES, 0, take_times},
};

enum status_code record_get_write(struct bytes value, const struct table *table,
                                  struct write_record *write, struct status *status)
{
    struct write_header header = {0};
    bool sound = take(&value, &header, sizeof header) && (header.flags & ~WRITE_FLAGS) == 0;
    *write = describe(header, table);
    for (size_t i = 0; sound && i < sizeof fields / sizeof *fields; i++)
        if (header.flags & fields[i].flag)
            sound = (fields[i].needs & ~header.flags) == 0 && fields[i].take(&value, write);
    if (!sound ||
        value.size != (write->filed ? record_all_pieces(write) * sizeof(uint64_t) : write->bytes))
        return status_fail(status, STATUS_BAD_FILE, "the log has a write of another shape");
    write->content = value.data;
    return STATUS_OK;
}
