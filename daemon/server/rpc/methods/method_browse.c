/* get and scan. */
#include "daemon/server/rpc/attributes.h"
#include "daemon/server/rpc/strings.h"

#define GET(field) .offset = offsetof(struct get_args, field)
#define SCAN(field) .offset = offsetof(struct scan_args, field)

const struct argument get_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct get_args),
    {"ids", argument_ids, GET(ids), .required = true},
    {0},
};

const struct argument scan_arguments[] = {
    TABLE_REFERENCE_ARGUMENTS(struct scan_args),
    {"cursor", argument_text, SCAN(cursor)},
    {"limit", argument_optional, SCAN(limit)},
    {"where", argument_where, SCAN(where)},
    {0},
};

/* An id has its row number, its tags, and whether it was found, which the reply has again. */
double bound_get(struct call *call)
{
    return (double)tensor_count(&call->request.args.get.ids) *
           (double)(2 * sizeof(uint64_t) + 2 * sizeof(bool));
}

double bound_scan(struct call *call)
{
    const struct optional limit = call->request.args.scan.limit;
    return (double)(limit.given ? limit.value : SCAN_DEFAULT_LIMIT) *
           ((double)sizeof(uint64_t) +
            strings_bound_name(call, call->request.args.scan.table.name));
}

void pack_get(const struct call *call, struct pack *pack)
{
    const struct get_result *result = &call->request.result.get;
    pack_map(pack, 4);
    pack_text(pack, "found");
    pack_array(pack, result->tags.shape[0]);
    for (uint64_t i = 0; i < result->tags.shape[0]; i++)
        pack_bool(pack, result->found[i]);
    pack_text(pack, "tags");
    pack_tensor(pack, &result->tags);
    pack_text(pack, "attributes");
    pack_map(pack, result->schema->count);
    for (uint32_t i = 0; i < result->schema->count; i++) {
        pack_text(pack, result->schema->items[i].name);
        pack_attribute_values(pack, &result->attributes[i], result->tags.shape[0]);
    }
    pack_unsigned_entry(pack, "version", result->version);
}

void pack_scan(const struct call *call, struct pack *pack)
{
    const struct scan_result *result = &call->request.result.scan;
    pack_map(pack, result->names.words ? 4 : 3);
    pack_text(pack, "ids");
    pack_tensor(pack, &result->ids);
    if (result->names.words) {
        pack_text(pack, "names");
        strings_pack_names(pack, result->names.words, result->names.count);
    }
    pack_text(pack, "cursor");
    if (result->cursor[0])
        pack_text(pack, result->cursor);
    else
        pack_nil(pack);
    pack_unsigned_entry(pack, "version", result->version);
}
