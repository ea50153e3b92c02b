/* create, load, drop, rename, update, delete and snapshot. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/config/load_keys.h"
#include "daemon/server/rpc/attributes.h"
#include "daemon/server/rpc/strings.h"

const char *const keys_names[] = {"dense", "sparse", "string", NULL};
static const char *const op_names[] = {
    [UPDATE_SET] = "set", [UPDATE_ADD] = "add", [UPDATE_CODES] = "codes", NULL};

#define CREATE(field) .offset = offsetof(struct create_args, field)
#define LOAD(field) .offset = offsetof(struct load_args, field)
#define RENAME(field) .offset = offsetof(struct rename_args, field)
#define SNAPSHOT(field) .offset = offsetof(struct snapshot_args, field)
#define WRITE(field) .offset = offsetof(struct write_args, field)
/* clang-format off */
#define CREATE_KEY(key, field, words, reader, ...) {key, reader, CREATE(field), .choices = words}
#define LOAD_KEY(key, field, words, reader, ...) {key, reader, LOAD(field), .choices = words}
/* clang-format on */

/* Its field is the whole of struct create_args. */
static enum status_code read_keys(const struct reading *reading, struct status *status)
{
    struct create_args *args = reading->field;
    unsigned choice;
    TRY(unpack_choice(reading->value, keys_names, &choice, status));
    args->sparse = choice > 0;
    args->keyed = choice > 1;
    return STATUS_OK;
}

const struct argument create_arguments[] = {
    {"table", argument_text, CREATE(table), .required = true},
    {"dim", argument_unsigned, CREATE(dim)},
    {"rows", argument_optional, CREATE(rows)},
    {"keys", read_keys, .offset = 0},
    {"attributes", argument_schema, CREATE(attributes)},
    TABLE_OPTION_KEYS(CREATE_KEY),
    {"temporary", argument_flag, CREATE(options.temporary)},
    {0},
};

/* A column is a name or a number, and the engine takes either as text. */
static enum status_code append_column(const msgpack_object *column, char *text,
                                      struct status *status)
{
    const size_t used = strlen(text);
    const char *comma = used ? "," : "";
    int length;
    if (column->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        length = snprintf(text + used, PATH_MAX - used, "%s%" PRIu64, comma, column->via.u64);
    else if (unpack_is_text(column) && column->via.str.size < PATH_MAX)
        length = snprintf(text + used, PATH_MAX - used, "%s%.*s", comma, (int)column->via.str.size,
                          unpack_text(column).ptr);
    else
        return unpack_mismatch(column, "a column's name, or its number from 1", status);
    return used + (size_t)length < PATH_MAX
               ? STATUS_OK
               : status_fail(status, STATUS_BAD_REQUEST, " is too long");
}

static enum status_code read_columns(const struct reading *reading, const msgpack_object *columns,
                                     size_t count, struct status *status)
{
    char *text = arena_zeroed(reading->arena, PATH_MAX, 1);
    if (!text)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
    for (size_t i = 0; i < count; i++)
        TRY(append_column(&columns[i], text, status));
    *(const char **)reading->field = text;
    return STATUS_OK;
}

static enum status_code read_column(const struct reading *reading, struct status *status)
{
    return read_columns(reading, reading->value, 1, status);
}

static enum status_code read_column_list(const struct reading *reading, struct status *status)
{
    const msgpack_object *value = reading->value;
    if (value->type != MSGPACK_OBJECT_ARRAY)
        return read_column(reading, status);
    return read_columns(reading, value->via.array.ptr, value->via.array.size, status);
}

const struct argument load_arguments[] = {
    {"table", argument_text, LOAD(table), .required = true},
    {"path", argument_text, LOAD(file.path), .required = true},
    LOAD_FILE_KEYS(LOAD_KEY),
    {"all", argument_flag, LOAD(all)},
    {"replace", argument_flag, LOAD(replace)},
    {"merge", argument_flag, LOAD(merge)},
    {"source", argument_text, LOAD(source)},
    {"position", argument_optional, LOAD(position)},
    {"if_position", argument_optional, LOAD(if_position)},
    {"if_generation", argument_optional, LOAD(if_generation)},
    TABLE_OPTION_KEYS(LOAD_KEY),
    {"temporary", argument_flag, LOAD(options.temporary)},
    {0},
};

const struct argument drop_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct write_args),
    {0},
};

static enum status_code read_name(const struct reading *outer, const msgpack_object *value,
                                  const char **name, struct status *status)
{
    struct reading reading = *outer;
    reading.value = value;
    reading.field = name;
    return argument_text(&reading, status);
}

static enum status_code read_renamings(const struct reading *reading, struct status *status)
{
    if (reading->value->type != MSGPACK_OBJECT_MAP)
        return unpack_mismatch(reading->value, "a map from names to new names", status);
    const msgpack_object_map map = reading->value->via.map;
    struct renaming *items = arena_alloc(reading->arena, map.size, sizeof *items);
    if (!items)
        return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
    for (uint32_t i = 0; i < map.size; i++) {
        if (read_name(reading, &map.ptr[i].key, &items[i].from, status) != STATUS_OK)
            return status_prefix(status, ": a key");
        if (read_name(reading, &map.ptr[i].val, &items[i].to, status) != STATUS_OK)
            return status_prefix(status, "[%s]", unpack_describe(&map.ptr[i].key).text);
    }
    *(struct renaming_list *)reading->field = (struct renaming_list){items, map.size};
    return STATUS_OK;
}

const struct argument rename_arguments[] = {
    {"tables", read_renamings, RENAME(tables), .required = true},
    {"replace", argument_flag, RENAME(replace)},
    {0},
};

const struct argument update_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct write_args),
    {"ids", argument_ids, WRITE(ids), .required = true},
    {"values", argument_real_tensor, WRITE(values)},
    {"op", argument_choice, WRITE(op), .choices = op_names},
    {"tags", argument_tensor, WRITE(tags)},
    {"attributes", argument_attributes, WRITE(attributes)},
    {"source", argument_text, WRITE(source)},
    {"position", argument_optional, WRITE(position)},
    {"if_position", argument_optional, WRITE(if_position)},
    {0},
};

const struct argument delete_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct write_args),
    {"ids", argument_ids, WRITE(ids), .required = true},
    {"source", argument_text, WRITE(source)},
    {"position", argument_optional, WRITE(position)},
    {"if_position", argument_optional, WRITE(if_position)},
    {0},
};

const struct argument snapshot_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct snapshot_args),
    {"path", argument_text, SNAPSHOT(path), .required = true},
    {"replace", argument_flag, SNAPSHOT(replace)},
    {0},
};

void pack_version(const struct call *call, struct pack *pack)
{
    pack_map(pack, 1);
    pack_unsigned_entry(pack, "version", call->request.result.write.version);
}

static void pack_applied(const struct call *call, struct pack *pack)
{
    pack_text(pack, "applied");
    pack_bool(pack, !call->request.result.write.repeated);
}

void pack_deleted(const struct call *call, struct pack *pack)
{
    pack_map(pack, 2);
    pack_unsigned_entry(pack, "version", call->request.result.write.version);
    pack_applied(call, pack);
}

void pack_updated(const struct call *call, struct pack *pack)
{
    pack_map(pack, 3);
    pack_unsigned_entry(pack, "version", call->request.result.write.version);
    pack_unsigned_entry(pack, "missing", call->request.result.write.missing);
    pack_applied(call, pack);
}

static void pack_table(struct write_result result, bool merged, struct pack *pack)
{
    pack_map(pack, 4 + merged);
    if (merged) {
        pack_text(pack, "applied");
        pack_bool(pack, !result.repeated);
    }
    pack_unsigned_entry(pack, "version", result.version);
    pack_unsigned_entry(pack, "generation", result.generation);
    pack_unsigned_entry(pack, "rows", result.rows);
    pack_unsigned_entry(pack, "dim", result.dim);
}

void pack_built(const struct call *call, struct pack *pack)
{
    const struct write_result *result = &call->request.result.write;
    const bool merged = call->request.kind == REQUEST_LOAD && call->request.args.load.merge;
    if (!result->tables) {
        pack_table(*result, merged, pack);
        return;
    }
    pack_map(pack, 1 + merged + (result->skipped != NULL));
    if (merged)
        pack_applied(call, pack);
    if (result->skipped) {
        pack_text(pack, "skipped");
        pack_text(pack, result->skipped);
    }
    pack_text(pack, "tables");
    pack_map(pack, result->table_count);
    for (size_t i = 0; i < result->table_count; i++) {
        const struct table_info *table = &result->tables[i];
        pack_text(pack, table->name);
        pack_table((struct write_result){.version = table->version,
                                         .generation = table->generation,
                                         .rows = table->rows,
                                         .dim = table->dim,
                                         .repeated = merged && result->repeats[i]},
                   merged, pack);
    }
}
