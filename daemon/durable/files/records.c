/* Writes are binary. The other values are JSON objects of strings, with numbers in decimal, since
 * they take all 64 bits. */
#include "daemon/durable/files/records.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/reading/checksum.h"
#include "daemon/durable/files/disk.h"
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
};

/* A uint64_t of a record, or with `optional` a struct optional, or with `room` a text that needs no
 * escapes, and is left out if it is empty. */
struct member {
    const char *name;
    size_t offset;
    bool optional;
    const char *const *words; /* stand for its values */
    size_t room;
};

#define MEMBER(type, field) .name = #field, .offset = offsetof(struct type##_record, field)
#define OPTION(field)                                                                              \
    .name = #field, .offset = offsetof(struct table_record, options.field), .optional = true

static const struct member counters_members[] = {
    {MEMBER(counters, tables)},
    {MEMBER(counters, last_generation)},
    {MEMBER(counters, dropped_version)},
    {0},
};

static const struct member table_members[] = {
    {MEMBER(table, generation)},
    {MEMBER(table, version)},
    {MEMBER(table, last_version)},
    {MEMBER(table, dim)},
    {MEMBER(table, rows)},
    {MEMBER(table, file)},
    {MEMBER(table, checksum)},
    {OPTION(row_type), .words = row_type_names},
    {OPTION(placement), .words = placement_names},
    {OPTION(policy), .words = policy_names},
    {OPTION(cache_rows)},
    {OPTION(fallback_id)},
    {OPTION(search_copy), .words = search_copy_names},
    {OPTION(ttl_s)},
    {OPTION(max_rows)},
    {OPTION(timed_from)},
    {OPTION(clock_ahead)},
    {.name = "keys",
     .offset = offsetof(struct table_record, keyed),
     .optional = true,
     .words = (const char *const[]){"string", NULL}},
    {MEMBER(table, attributes), .room = sizeof(struct schema_text)},
    {0},
};

static const struct member source_members[] = {
    {MEMBER(source, generation)},
    {MEMBER(source, version)},
    {MEMBER(source, stamp)},
    {MEMBER(source, checksum)},
    {MEMBER(source, reading)},
    {MEMBER(source, refused), .optional = true},
    {0},
};

static const struct member garbage_members[] = {
    {MEMBER(garbage, file)},
    {MEMBER(garbage, generation)},
    {MEMBER(garbage, version)},
    {0},
};

struct key record_key(enum record_kind kind, const char *name)
{
    struct key key = {1 + strlen(name), {kind}};
    memcpy(key.bytes + 1, name, key.size - 1);
    return key;
}

struct key_range record_range(enum record_kind kind)
{
    return (struct key_range){record_key(kind, ""), record_key(kind, "\xff")};
}

static struct key numbered_key(enum record_kind kind, uint64_t first, uint64_t second)
{
    const uint64_t numbers[] = {htobe64(first), htobe64(second)};
    struct key key = {1 + sizeof numbers, {kind}};
    memcpy(key.bytes + 1, numbers, sizeof numbers);
    return key;
}

struct key record_write_key(uint64_t generation, uint64_t version)
{
    return numbered_key(RECORD_WRITE, generation, version);
}

uint64_t record_write_version(const struct key *key)
{
    uint64_t version;
    memcpy(&version, key->bytes + 1 + sizeof(uint64_t), sizeof version);
    return be64toh(version);
}

struct key_range record_writes_of(const struct table_record *table)
{
    return (struct key_range){record_write_key(table->generation, table->version + 1),
                              record_write_key(table->generation, table->last_version)};
}

bool record_needs_write(const struct table_record *table, uint64_t generation, uint64_t version)
{
    return generation == table->generation && version > table->version &&
           version <= table->last_version;
}

struct key record_garbage_key(uint64_t file, uint64_t generation)
{
    return numbered_key(RECORD_GARBAGE, file, generation);
}

struct key_range record_garbage_range(uint64_t first_file, uint64_t last_file)
{
    return (struct key_range){record_garbage_key(first_file, 0),
                              record_garbage_key(last_file, UINT64_MAX)};
}

static struct change put(struct key key, const struct member *members, const void *record,
                         struct record_text *text)
{
    char *end = text->text;
    for (const struct member *member = members; member->name; member++) {
        const void *field = (const char *)record + member->offset;
        if (member->room) {
            end += *(const char *)field
                       ? sprintf(end, ",\"%s\":\"%s\"", member->name, (const char *)field)
                       : 0;
            continue;
        }
        const struct optional number = member->optional
                                           ? *(const struct optional *)field
                                           : (struct optional){true, *(const uint64_t *)field};
        if (!number.given)
            continue;
        end += sprintf(end, "%c\"%s\":", member == members ? '{' : ',', member->name);
        end += member->words ? sprintf(end, "\"%s\"", member->words[number.value])
                             : sprintf(end, "\"%" PRIu64 "\"", number.value);
    }
    *end++ = '}';
    return (struct change){key, {{text->text, (uint64_t)(end - text->text)}}};
}

struct change record_put_counters(const struct counters_record *counters, struct record_text *text)
{
    return put(record_key(RECORD_COUNTERS, ""), counters_members, counters, text);
}

struct change record_put_table(const struct table_record *table, struct record_text *text)
{
    return put(record_key(RECORD_TABLE, table->name), table_members, table, text);
}

struct change record_put_source(const struct source_record *source, struct record_text *text)
{
    return put(record_key(RECORD_SOURCE, source->name), source_members, source, text);
}

struct change record_put_garbage(const struct garbage_record *garbage, struct record_text *text)
{
    return put(record_garbage_key(garbage->file, garbage->generation), garbage_members, garbage,
               text);
}

static bool parse(const char *text, const char *const *words, uint64_t *number)
{
    char *end;
    if (!words) {
        *number = strtoull(text, &end, 10);
        return end > text && *end == '\0';
    }
    for (*number = 0; words[*number] && strcmp(words[*number], text) != 0;)
        ++*number;
    return words[*number] != NULL;
}

/* Takes the members out of the object. */
static enum status_code take(json_t *object, const struct member *member, void *record,
                             struct status *status)
{
    for (; member->name; member++) {
        const char *text = json_string_value(json_object_get(object, member->name));
        void *field = (char *)record + member->offset;
        struct optional number = {.given = text != NULL};
        if (member->room
                ? (size_t)snprintf(field, member->room, "%s", text ? text : "") >= member->room
            : text ? !parse(text, member->words, &number.value)
                   : !member->optional)
            return status_fail(status, STATUS_BAD_FILE,
                               "a record of the log has no %s that this release knows",
                               member->name);
        if (member->optional)
            *(struct optional *)field = number;
        else if (!member->room)
            *(uint64_t *)field = number.value;
        if (text)
            json_object_del(object, member->name);
    }
    return STATUS_OK;
}

/* A member that is left over would be passed over now, and lost when the record is next written. */
static enum status_code get(struct bytes value, const struct member *members, void *record,
                            struct status *status)
{
    json_t *object = json_loadb(value.data, value.size, 0, NULL);
    if (!object) /* The text has passed its checksum. */
        return disk_fail(ENOMEM, "read the log", status);
    enum status_code code = take(object, members, record, status);
    if (code == STATUS_OK && json_object_size(object) > 0)
        code = status_fail(status, STATUS_BAD_FILE,
                           "a record of the log has \"%.64s\", from a newer release",
                           json_object_iter_key(json_object_iter(object)));
    json_decref(object);
    return code;
}

static void get_name(const struct key *key, char name[LIMIT_NAME_BYTES + 1])
{
    memcpy(name, key->bytes + 1, key->size - 1);
    name[key->size - 1] = '\0';
}

enum status_code record_get_counters(struct bytes value, struct counters_record *counters,
                                     struct status *status)
{
    return get(value, counters_members, counters, status);
}

enum status_code record_get_table(const struct key *key, struct bytes value,
                                  struct table_record *table, struct status *status)
{
    get_name(key, table->name);
    return get(value, table_members, table, status);
}

enum status_code record_get_source(const struct key *key, struct bytes value,
                                   struct source_record *source, struct status *status)
{
    get_name(key, source->name);
    return get(value, source_members, source, status);
}

enum status_code record_get_garbage(struct bytes value, struct garbage_record *garbage,
                                    struct status *status)
{
    return get(value, garbage_members, garbage, status);
}

const enum column write_columns[WRITE_ATTRIBUTES] = {COLUMN_IDS, COLUMN_TAGS, COLUMN_ROWS};

/* What says that a write has a column. It always has its ids. */
static const uint32_t column_flags[VALUE_COLUMNS] = {
    [COLUMN_ROWS] = WRITE_HAS_ROWS, [COLUMN_TAGS] = WRITE_HAS_TAGS};

static struct write_header header_of(const struct write_batch *batch, bool filed)
{
    uint32_t flags = (batch->attributes.count > 0 ? WRITE_HAS_ATTRIBUTES : 0) |
                     (filed ? WRITE_IS_FILED : 0) |
                     (batch->deleted_count > 0 ? WRITE_HAS_DELETED : 0) |
                     (batch->position.source ? WRITE_HAS_POSITION : 0);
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

/* Takes it off the front of `rest`. False if that has no sound one. */
static bool take_position(struct write_header header, struct bytes *rest,
                          struct position_entry *position)
{
    struct logged_position logged = {0};
    if (!(header.flags & WRITE_HAS_POSITION))
        return true;
    memcpy(&logged, rest->data, min_u64(rest->size, sizeof logged));
    const uint64_t bytes = position_bytes(header, &logged);
    if (bytes > rest->size)
        return false;
    *rest = (struct bytes){(const uint8_t *)rest->data + bytes, rest->size - bytes};
    return positions_make_entry(logged.source, logged.source_bytes, logged.position, position,
                                &(struct status){0}) == STATUS_OK;
}

/* The same for the number of deleted ids. */
static bool take_deleted_count(struct write_header header, struct bytes *rest,
                               struct write_record *write)
{
    uint64_t count;
    if (!(header.flags & WRITE_HAS_DELETED))
        return true;
    if (rest->size < sizeof count || !(header.flags & WRITE_HAS_ROWS))
        return false;
    memcpy(&count, rest->data, sizeof count);
    *rest = (struct bytes){(const uint8_t *)rest->data + sizeof count, rest->size - sizeof count};
    write->deleted_count = count;
    return count > 0 && count <= UINT32_MAX &&
           !__builtin_add_overflow(write->bytes, count * sizeof(uint64_t), &write->bytes);
}

static uint64_t times_bytes(struct write_header header)
{
    return header.flags & WRITE_HAS_TIMES ? sizeof(struct write_times) : 0;
}

/* The same for the times. */
static bool take_times(struct write_header header, struct bytes *rest, struct write_record *write)
{
    const uint64_t bytes = times_bytes(header);
    if (bytes > rest->size)
        return false;
    write->has_times = bytes > 0;
    memcpy(&write->times, rest->data, bytes);
    *rest = (struct bytes){(const uint8_t *)rest->data + bytes, rest->size - bytes};
    return max_u64(write->times.first, write->times.floor) <= INT64_MAX;
}

bool record_make_content(const struct pending_write *write, bool filed,
                         struct write_content *content)
{
    const struct write_batch *batch = &write->batch;
    *content = (struct write_content){.start.header = header_of(batch, filed)};
    if (batch->position.source)
        put_position(batch->position, &content->position);
    content->start.header.flags |= write->table->host.order.kept ? WRITE_HAS_TIMES : 0;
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

enum status_code record_get_write(struct bytes value, const struct table *table,
                                  struct write_record *write, struct status *status)
{
    const uint32_t known = WRITE_HAS_TIMES | WRITE_HAS_ROWS | WRITE_HAS_TAGS | WRITE_IS_FILED |
                           WRITE_HAS_ATTRIBUTES | WRITE_HAS_POSITION | WRITE_HAS_DELETED;
    struct write_content content = {0};
    memcpy(&content.start, value.data, min_u64(value.size, sizeof content.start));
    const struct write_header header = content.start.header;
    const bool has_attributes = header.flags & WRITE_HAS_ATTRIBUTES;
    *write = describe(header, table);
    write->attribute_bytes = has_attributes ? content.start.attribute_bytes : 0;
    write->bytes += write->attribute_bytes;
    const uint64_t start = min_u64(start_bytes(header), value.size);
    struct bytes rest = {(const uint8_t *)value.data + start, value.size - start};
    if ((header.flags & ~known) != 0 || write->bytes < write->attribute_bytes ||
        (has_attributes && (!(header.flags & WRITE_HAS_ROWS) ||
                            write->attribute_bytes / sizeof(uint64_t) <= write->pieces)) ||
        value.size < start_bytes(header) || !take_position(header, &rest, &write->position) ||
        !take_deleted_count(header, &rest, write) || !take_times(header, &rest, write) ||
        rest.size != (write->filed ? record_all_pieces(write) * sizeof(uint64_t) : write->bytes))
        return status_fail(status, STATUS_BAD_FILE, "the log has a write of another shape");
    write->content = rest.data;
    return STATUS_OK;
}
