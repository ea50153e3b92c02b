/* Results that are records of figures and names, each described by a list of its fields. */
#include "clients/c/results.h"

#include <string.h>

#include "clients/c/attributes.h"

enum field_kind {
    FIELD_END, /* `offset` is the record's size */
    FIELD_UNSIGNED,
    FIELD_FLAG,
    FIELD_USUAL_FLAG, /* true where it is absent */
    FIELD_REAL,
    FIELD_TEXT,
    FIELD_SCHEMA,  /* its text, from a map */
    FIELD_RECORD,  /* a pointer to one */
    FIELD_RECORDS, /* from a map by name: pointers to records that start with the name; a count */
    FIELD_LIST,    /* the same from an array, whose records have no key */
};

struct field {
    const char *name;
    enum field_kind kind;
    size_t offset;
    const struct field *fields;
    size_t count_offset;
};

#define FIELD(type, member, field_kind, ...)                                                       \
    {                                                                                              \
        .name = #member, .offset = offsetof(struct hotrow_##type, member),                         \
        .kind = FIELD_##field_kind, __VA_ARGS__                                                    \
    }
#define RECORDS(type, member, count, described)                                                    \
    FIELD(type, member, RECORDS, .fields = (described),                                            \
          .count_offset = offsetof(struct hotrow_##type, count))
#define LIST(type, member, count, described)                                                       \
    FIELD(type, member, LIST, .fields = (described),                                               \
          .count_offset = offsetof(struct hotrow_##type, count))
#define END(type)                                                                                  \
    {                                                                                              \
        .kind = FIELD_END, .offset = sizeof(struct hotrow_##type)                                  \
    }

static const struct field limits_fields[] = {
    FIELD(limits, message_bytes, UNSIGNED),
    FIELD(limits, nesting, UNSIGNED),
    FIELD(limits, reply_bytes, UNSIGNED),
    FIELD(limits, ids, UNSIGNED),
    FIELD(limits, dim, UNSIGNED),
    FIELD(limits, k, UNSIGNED),
    FIELD(limits, tables, UNSIGNED),
    FIELD(limits, connections, UNSIGNED),
    FIELD(limits, tickets, UNSIGNED),
    FIELD(limits, ticket_timeout_ms, UNSIGNED),
    FIELD(limits, buffers, UNSIGNED),
    FIELD(limits, buffer_bytes, UNSIGNED),
    FIELD(limits, host_buffer_bytes, UNSIGNED),
    FIELD(limits, connection_bytes, UNSIGNED),
    FIELD(limits, message_values, UNSIGNED),
    FIELD(limits, lookup_values, UNSIGNED),
    FIELD(limits, features, UNSIGNED),
    FIELD(limits, message_timeout_ms, UNSIGNED),
    FIELD(limits, stall_timeout_ms, UNSIGNED),
    FIELD(limits, sources, UNSIGNED),
    END(limits),
};

static const struct field device_fields[] = {
    FIELD(device, name, TEXT),
    FIELD(device, uuid, TEXT),
    END(device),
};

static const struct field hello_fields[] = {
    FIELD(hello_result, protocol, UNSIGNED),
    FIELD(hello_result, version, TEXT),
    FIELD(hello_result, backend, TEXT),
    FIELD(hello_result, device, TEXT),
    FIELD(hello_result, limits, RECORD, .fields = limits_fields),
    FIELD(hello_result, gpu_sharing, TEXT),
    FIELD(hello_result, route, TEXT),
    FIELD(hello_result, durable, FLAG),
    FIELD(hello_result, role, TEXT),
    LIST(hello_result, devices, device_count, device_fields),
    END(hello_result),
};

/* A field without a name is the whole value. */
static const struct field position_fields[] = {
    {.kind = FIELD_UNSIGNED, .offset = offsetof(struct hotrow_position, position)},
    END(position),
};

static const struct field table_fields[] = {
    FIELD(table, rows, UNSIGNED),
    FIELD(table, dim, UNSIGNED),
    FIELD(table, keys, TEXT),
    FIELD(table, row_type, TEXT),
    FIELD(table, placement, TEXT),
    FIELD(table, version, UNSIGNED),
    FIELD(table, generation, UNSIGNED),
    FIELD(table, policy, TEXT),
    FIELD(table, cache_rows, UNSIGNED),
    FIELD(table, labels, FLAG),
    FIELD(table, remote, FLAG),
    FIELD(table, host_rows, UNSIGNED),
    FIELD(table, temporary, FLAG),
    FIELD(table, attributes, SCHEMA),
    FIELD(table, search_copy, TEXT),
    FIELD(table, search_copy_rows, UNSIGNED),
    FIELD(table, search_copy_bytes, UNSIGNED),
    FIELD(table, ttl_s, UNSIGNED),
    FIELD(table, max_rows, UNSIGNED),
    RECORDS(table, positions, position_count, position_fields),
    FIELD(table, applied, USUAL_FLAG),
    END(table),
};

static const struct field write_fields[] = {
    FIELD(write_result, version, UNSIGNED),
    FIELD(write_result, generation, UNSIGNED),
    FIELD(write_result, rows, UNSIGNED),
    FIELD(write_result, dim, UNSIGNED),
    RECORDS(write_result, tables, table_count, table_fields),
    FIELD(write_result, missing, UNSIGNED),
    FIELD(write_result, skipped, TEXT),
    FIELD(write_result, applied, USUAL_FLAG),
    END(write_result),
};

static const struct field tables_fields[] = {
    RECORDS(tables_result, tables, table_count, table_fields),
    END(tables_result),
};

static const struct field prefetch_fields[] = {
    FIELD(prefetch_result, ticket, UNSIGNED),
    FIELD(prefetch_result, unique, UNSIGNED),
    FIELD(prefetch_result, fetched, UNSIGNED),
    END(prefetch_result),
};

static const struct field memory_fields[] = {
    FIELD(memory_stats, host_bytes, UNSIGNED),
    FIELD(memory_stats, gpu_bytes, UNSIGNED),
    FIELD(memory_stats, gpu_budget_bytes, UNSIGNED),
    FIELD(memory_stats, gpu_scratch_bytes, UNSIGNED),
    FIELD(memory_stats, gpu_bookkeeping_bytes, UNSIGNED),
    FIELD(memory_stats, host_buffer_bytes, UNSIGNED),
    FIELD(memory_stats, gpu_buffer_bytes, UNSIGNED),
    FIELD(memory_stats, connection_bytes, UNSIGNED),
    END(memory_stats),
};

static const struct field method_fields[] = {
    FIELD(method_stats, count, UNSIGNED),
    FIELD(method_stats, errors, UNSIGNED),
    FIELD(method_stats, p50_us, REAL),
    FIELD(method_stats, p99_us, REAL),
    END(method_stats),
};

static const struct field counter_fields[] = {
    FIELD(table_stats, ids, UNSIGNED),
    FIELD(table_stats, unique, UNSIGNED),
    FIELD(table_stats, hits, UNSIGNED),
    FIELD(table_stats, misses, UNSIGNED),
    FIELD(table_stats, cpu_routed, UNSIGNED),
    FIELD(table_stats, fetched, UNSIGNED),
    FIELD(table_stats, evictions, UNSIGNED),
    FIELD(table_stats, conflicts, UNSIGNED),
    FIELD(table_stats, locked, UNSIGNED),
    FIELD(table_stats, invalid, UNSIGNED),
    FIELD(table_stats, missing, UNSIGNED),
    FIELD(table_stats, expired, UNSIGNED),
    FIELD(table_stats, displaced, UNSIGNED),
    FIELD(table_stats, on_disk, FLAG),
    FIELD(table_stats, disk_bytes, UNSIGNED),
    FIELD(table_stats, disk_held, UNSIGNED),
    FIELD(table_stats, disk_fetched, UNSIGNED),
    FIELD(table_stats, disk_evictions, UNSIGNED),
    FIELD(table_stats, disk_failures, UNSIGNED),
    FIELD(table_stats, host_bytes, UNSIGNED),
    FIELD(table_stats, gpu_bytes, UNSIGNED),
    FIELD(table_stats, requests, UNSIGNED),
    FIELD(table_stats, p50_us, REAL),
    FIELD(table_stats, p99_us, REAL),
    FIELD(table_stats, remote, FLAG),
    FIELD(table_stats, remote_held, UNSIGNED),
    FIELD(table_stats, remote_lag, UNSIGNED),
    FIELD(table_stats, remote_lag_ms, UNSIGNED),
    FIELD(table_stats, remote_pending, UNSIGNED),
    FIELD(table_stats, remote_fetched, UNSIGNED),
    FIELD(table_stats, remote_evictions, UNSIGNED),
    FIELD(table_stats, remote_applied, UNSIGNED),
    FIELD(table_stats, remote_skipped, UNSIGNED),
    FIELD(table_stats, remote_claimed, UNSIGNED),
    FIELD(table_stats, remote_retries, UNSIGNED),
    FIELD(table_stats, remote_restarts, UNSIGNED),
    FIELD(table_stats, remote_failures, UNSIGNED),
    END(table_stats),
};

static const struct field load_fields[] = {
    FIELD(load_stats, rows_done, UNSIGNED),
    FIELD(load_stats, rows, UNSIGNED),
    END(load_stats),
};

static const struct field device_stats_fields[] = {
    FIELD(device_stats, name, TEXT),
    FIELD(device_stats, requests, UNSIGNED),
    FIELD(device_stats, searches, UNSIGNED),
    FIELD(device_stats, gpu_bytes, UNSIGNED),
    FIELD(device_stats, gpu_budget_bytes, UNSIGNED),
    FIELD(device_stats, gpu_buffer_bytes, UNSIGNED),
    END(device_stats),
};

static const struct field stats_fields[] = {
    FIELD(stats_result, connections, UNSIGNED),
    FIELD(stats_result, tickets, UNSIGNED),
    FIELD(stats_result, buffers, UNSIGNED),
    FIELD(stats_result, memory, RECORD, .fields = memory_fields),
    RECORDS(stats_result, methods, method_count, method_fields),
    RECORDS(stats_result, tables, table_count, counter_fields),
    RECORDS(stats_result, loads, load_count, load_fields),
    LIST(stats_result, devices, device_count, device_stats_fields),
    END(stats_result),
};

static const struct field grant_fields[] = {
    {"buffer", FIELD_UNSIGNED, .offset = offsetof(struct grant, buffer)},
    {"bytes", FIELD_UNSIGNED, .offset = offsetof(struct grant, bytes)},
    {.kind = FIELD_END, .offset = sizeof(struct grant)},
};

void *client_result_alloc(struct arena *arena, size_t count, size_t size, struct status *status)
{
    void *memory = arena_zeroed(arena, count, size);
    if (!memory)
        status_set(status, STATUS_OUT_OF_MEMORY, " does not fit in memory");
    return memory;
}

enum status_code client_read_unsigned(const msgpack_object *value, uint64_t *number,
                                      struct status *status)
{
    if (value && value->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return unpack_mismatch(value, "an unsigned integer", status);
    if (value)
        *number = value->via.u64;
    return STATUS_OK;
}

static enum status_code read_flag(const msgpack_object *value, bool *flag, struct status *status)
{
    if (value && value->type != MSGPACK_OBJECT_BOOLEAN)
        return unpack_mismatch(value, "true or false", status);
    *flag = value && value->via.boolean;
    return STATUS_OK;
}

static enum status_code read_real(const msgpack_object *value, double *number,
                                  struct status *status)
{
    if (value && !unpack_real(value, number))
        return unpack_mismatch(value, "a number", status);
    return STATUS_OK;
}

enum status_code client_read_text(const msgpack_object *value, struct arena *arena,
                                  const char **text, struct status *status)
{
    *text = "";
    if (!value)
        return STATUS_OK;
    if (!unpack_is_text(value))
        return unpack_mismatch(value, "a string", status);
    char *copy = client_result_alloc(arena, (size_t)value->via.str.size + 1, 1, status);
    if (!copy)
        return STATUS_OUT_OF_MEMORY;
    *text = memcpy(copy, unpack_text(value).ptr, value->via.str.size);
    return STATUS_OK;
}

static void *read_record(const msgpack_object *map, const struct field *fields, struct arena *arena,
                         struct status *status);

static enum status_code read_records(const msgpack_object *map, const struct field *field,
                                     struct arena *arena, char *owner, struct status *status)
{
    if (!map)
        return STATUS_OK;
    if (map->type != MSGPACK_OBJECT_MAP)
        return unpack_mismatch(map, "a map", status);
    const size_t count = map->via.map.size;
    void **records = client_result_alloc(arena, count, sizeof *records, status);
    if (!records)
        return STATUS_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[i];
        records[i] = read_record(&entry->val, field->fields, arena, status);
        if (!records[i] || client_read_text(&entry->key, arena, records[i], status) != STATUS_OK)
            return status_prefix(status, "[%s]", unpack_describe(&entry->key).text);
    }
    memcpy(owner + field->offset, &records, sizeof records);
    memcpy(owner + field->count_offset, &count, sizeof count);
    return STATUS_OK;
}

static enum status_code read_list(const msgpack_object *array, const struct field *field,
                                  struct arena *arena, char *owner, struct status *status)
{
    if (!array)
        return STATUS_OK;
    if (array->type != MSGPACK_OBJECT_ARRAY)
        return unpack_mismatch(array, "an array", status);
    const size_t count = array->via.array.size;
    void **records = client_result_alloc(arena, count, sizeof *records, status);
    if (!records)
        return STATUS_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++)
        if (!(records[i] = read_record(&array->via.array.ptr[i], field->fields, arena, status)))
            return status_prefix(status, "[%zu]", i);
    memcpy(owner + field->offset, &records, sizeof records);
    memcpy(owner + field->count_offset, &count, sizeof count);
    return STATUS_OK;
}

static enum status_code read_field(const msgpack_object *value, const struct field *field,
                                   struct arena *arena, char *record, struct status *status)
{
    void *target = record + field->offset;
    switch (field->kind) {
    case FIELD_UNSIGNED:
        return client_read_unsigned(value, target, status);
    case FIELD_FLAG:
        return read_flag(value, target, status);
    case FIELD_USUAL_FLAG:
        *(bool *)target = true;
        return value ? read_flag(value, target, status) : STATUS_OK;
    case FIELD_REAL:
        return read_real(value, target, status);
    case FIELD_TEXT:
        return client_read_text(value, arena, target, status);
    case FIELD_SCHEMA:
        return client_read_schema(value, arena, target, status);
    case FIELD_RECORD: {
        const void *inner = read_record(value, field->fields, arena, status);
        memcpy(target, &inner, sizeof inner);
        return inner ? STATUS_OK : status->code;
    }
    case FIELD_LIST:
        return read_list(value, field, arena, record, status);
    default:
        return read_records(value, field, arena, record, status);
    }
}

/* NULL on failure. An absent map gives a record of defaults. */
static void *read_record(const msgpack_object *map, const struct field *fields, struct arena *arena,
                         struct status *status)
{
    if (map && fields->name && map->type != MSGPACK_OBJECT_MAP) {
        unpack_mismatch(map, "a map", status);
        return NULL;
    }
    const struct field *end = fields;
    while (end->kind != FIELD_END)
        end++;
    char *record = client_result_alloc(arena, 1, end->offset, status);
    for (const struct field *field = fields; record && field < end; field++) {
        const msgpack_object *value = field->name ? unpack_find(map, field->name) : map;
        if (read_field(value, field, arena, record, status) == STATUS_OK)
            continue;
        if (field->name)
            status_prefix(status, ".%s", field->name);
        return NULL;
    }
    return record;
}

enum status_code client_decode_hello(const msgpack_object *map, struct call *call,
                                     struct status *status)
{
    call->reply.hello = read_record(map, hello_fields, &call->arena, status);
    return call->reply.hello ? STATUS_OK : status->code;
}

enum status_code client_decode_write(const msgpack_object *map, struct call *call,
                                     struct status *status)
{
    call->reply.write = read_record(map, write_fields, &call->arena, status);
    return call->reply.write ? STATUS_OK : status->code;
}

enum status_code client_decode_tables(const msgpack_object *map, struct call *call,
                                      struct status *status)
{
    call->reply.tables = read_record(map, tables_fields, &call->arena, status);
    return call->reply.tables ? STATUS_OK : status->code;
}

enum status_code client_decode_prefetch(const msgpack_object *map, struct call *call,
                                        struct status *status)
{
    call->reply.prefetch = read_record(map, prefetch_fields, &call->arena, status);
    return call->reply.prefetch ? STATUS_OK : status->code;
}

enum status_code client_decode_alloc(const msgpack_object *map, struct call *call,
                                     struct status *status)
{
    call->grant = read_record(map, grant_fields, &call->arena, status);
    if (call->grant && (call->grant->buffer == 0 || call->grant->bytes == 0))
        return status_fail(status, STATUS_BAD_REQUEST, " must have a buffer and its bytes");
    return call->grant ? STATUS_OK : status->code;
}

enum status_code client_decode_stats(const msgpack_object *map, struct call *call,
                                     struct status *status)
{
    call->reply.stats = read_record(map, stats_fields, &call->arena, status);
    return call->reply.stats ? STATUS_OK : status->code;
}
