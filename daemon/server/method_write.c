/* create, load, drop, update, delete and snapshot. */
#include "daemon/server/call.h"

const char *const keys_names[] = {"dense", "sparse", NULL};
static const char *const op_names[] = {[UPDATE_SET] = "set", [UPDATE_ADD] = "add", NULL};

/* clang-format off */
#define OPTION(type, field) .offset = offsetof(type, options.field)
#define OPTION_ARGUMENTS(type)                                                                     \
    {"row_type", argument_optional_choice, OPTION(type, row_type), .choices = row_type_names},     \
    {"placement", argument_optional_choice, OPTION(type, placement), .choices = placement_names},  \
    {"policy", argument_optional_choice, OPTION(type, policy), .choices = policy_names},           \
    {"cache_rows", argument_optional, OPTION(type, cache_rows)},                                   \
    {"fallback_id", argument_optional_bits, OPTION(type, fallback_id)}
/* clang-format on */

#define CREATE(field) .offset = offsetof(struct create_args, field)
#define LOAD(field) .offset = offsetof(struct load_args, field)
#define SNAPSHOT(field) .offset = offsetof(struct snapshot_args, field)
#define WRITE(field) .offset = offsetof(struct write_args, field)

const struct argument create_arguments[] = {
    {"table", argument_text, CREATE(table), .required = true},
    {"dim", argument_unsigned, CREATE(dim), .required = true},
    {"rows", argument_optional, CREATE(rows)},
    {"keys", argument_second_choice, CREATE(sparse), .choices = keys_names},
    OPTION_ARGUMENTS(struct create_args),
    {0},
};

const struct argument load_arguments[] = {
    {"table", argument_text, LOAD(table), .required = true},
    {"path", argument_text, LOAD(path), .required = true},
    {"format", argument_text, LOAD(format)},
    {"tensor", argument_text, LOAD(tensor)},
    {"ids_tensor", argument_text, LOAD(ids_tensor)},
    {"tags_tensor", argument_text, LOAD(tags_tensor)},
    {"replace", argument_flag, LOAD(replace)},
    {"if_generation", argument_optional, LOAD(if_generation)},
    OPTION_ARGUMENTS(struct load_args),
    {0},
};

const struct argument drop_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct write_args),
    {0},
};

const struct argument update_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct write_args),
    {"ids", argument_tensor, WRITE(ids), .required = true},
    {"values", argument_real_tensor, WRITE(values)},
    {"op", argument_choice, WRITE(op), .choices = op_names},
    {"tags", argument_tensor, WRITE(tags)},
    {0},
};

const struct argument delete_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct write_args),
    {"ids", argument_tensor, WRITE(ids), .required = true},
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

void pack_created(const struct call *call, struct pack *pack)
{
    pack_map(pack, 2);
    pack_unsigned_entry(pack, "version", call->request.result.write.version);
    pack_unsigned_entry(pack, "generation", call->request.result.write.generation);
}

void pack_loaded(const struct call *call, struct pack *pack)
{
    const struct write_result *result = &call->request.result.write;
    pack_map(pack, 4);
    pack_unsigned_entry(pack, "version", result->version);
    pack_unsigned_entry(pack, "generation", result->generation);
    pack_unsigned_entry(pack, "rows", result->rows);
    pack_unsigned_entry(pack, "dim", result->dim);
}
