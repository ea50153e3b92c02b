/* These values are JSON objects of strings, with numbers in decimal, since they take all 64 bits.
 */
#include "daemon/durable/files/records.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/disk.h"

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
    {OPTION(host_rows)},
    {OPTION(row_file)},
    {OPTION(timed_from)},
    {OPTION(clock_ahead)},
    {MEMBER(table, floor), .optional = true},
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
