/* Every method: how its argument struct maps to the wire, and its two public functions. */
#include "clients/c/arguments.h"
#include "clients/c/client.h"

#define PLACE(type, member) offsetof(struct hotrow_##type, member)
#define NAMED(key, type, member, field_kind, ...)                                                  \
    {                                                                                              \
        .name = (key), .offset = PLACE(type, member), .kind = ARGUMENT_##field_kind, __VA_ARGS__   \
    }
#define FIELD(type, member, field_kind, ...) NAMED(#member, type, member, field_kind, __VA_ARGS__)
#define END(type)                                                                                  \
    NAMED(NULL, type, reserved, END, .other = sizeof((struct hotrow_##type *)0)->reserved)
#define DEVICE_FIELD(type) FIELD(type, device, GUARDED, .guard = PLACE(type, has_device))
#define POSITION_FIELDS(type)                                                                      \
    FIELD(type, source, TEXT), FIELD(type, position, POSITION, .other = PLACE(type, source)),      \
        FIELD(type, if_position, GUARDED, .guard = PLACE(type, has_if_position))

static const char *const pool_names[] = {"none", "sum", "mean", "max", NULL};
static const char *const bounds_names[] = {"error", "warn", "ignore", NULL};
static const char *const op_names[] = {"set", "add", "codes", NULL};
static const char *const metric_names[] = {"dot", "cosine", "l2", NULL};
static const char *const memory_names[] = {"host", "gpu", NULL};
static const char *const string_name[] = {"string", NULL};
static const char *const sparse_name[] = {"sparse", NULL};

static const struct client_argument option_fields[] = {
    FIELD(table_options, row_type, TEXT),
    FIELD(table_options, placement, TEXT),
    FIELD(table_options, policy, TEXT),
    FIELD(table_options, cache_rows, UNSIGNED),
    FIELD(table_options, fallback_id, SIGNED, .guard = PLACE(table_options, has_fallback_id)),
    FIELD(table_options, host_rows, UNSIGNED),
    FIELD(table_options, search_copy, TEXT),
    FIELD(table_options, ttl_s, UNSIGNED),
    FIELD(table_options, max_rows, UNSIGNED),
    FIELD(table_options, remote, TRUE),
    FIELD(table_options, temporary, TRUE),
    NAMED("keys", table_options, string_keys, WORD, .names = string_name),
    FIELD(table_options, attributes, SCHEMA),
    END(table_options),
};

static const struct client_argument create_fields[] = {
    FIELD(create_args, table, TEXT),
    FIELD(create_args, dim, UNSIGNED),
    FIELD(create_args, rows, UNSIGNED),
    NAMED("keys", create_args, sparse, WORD, .names = sparse_name),
    FIELD(create_args, options, INLINE, .fields = option_fields),
    END(create_args),
};

static const struct client_argument load_fields[] = {
    FIELD(load_args, table, TEXT),
    FIELD(load_args, path, TEXT),
    FIELD(load_args, format, TEXT),
    FIELD(load_args, tensor, TEXT),
    FIELD(load_args, ids_tensor, TEXT),
    FIELD(load_args, tags_tensor, TEXT),
    FIELD(load_args, options, INLINE, .fields = option_fields),
    FIELD(load_args, replace, TRUE),
    FIELD(load_args, if_generation, UNSIGNED),
    FIELD(load_args, ids_path, TEXT),
    FIELD(load_args, packing, TEXT),
    FIELD(load_args, id_column, TEXT),
    FIELD(load_args, label_column, TEXT),
    FIELD(load_args, skip_columns, TEXT),
    FIELD(load_args, decimal, TEXT),
    FIELD(load_args, header_lines, SIGNED, .guard = PLACE(load_args, has_header_lines)),
    FIELD(load_args, all, TRUE),
    FIELD(load_args, dim, UNSIGNED),
    POSITION_FIELDS(load_args),
    FIELD(load_args, merge, TRUE),
    END(load_args),
};

static const struct client_argument labels_fields[] = {
    FIELD(labels_args, table, TEXT),
    FIELD(labels_args, if_generation, UNSIGNED),
    FIELD(labels_args, ids, TENSOR),
    FIELD(labels_args, names, TEXTS, .other = PLACE(labels_args, name_count)),
    END(labels_args),
};

static const struct client_argument get_fields[] = {
    FIELD(get_args, table, TEXT),
    FIELD(get_args, if_generation, UNSIGNED),
    FIELD(get_args, ids, TENSOR),
    END(get_args),
};

static const struct client_argument scan_fields[] = {
    FIELD(scan_args, table, TEXT),  FIELD(scan_args, if_generation, UNSIGNED),
    FIELD(scan_args, cursor, TEXT), FIELD(scan_args, limit, UNSIGNED),
    FIELD(scan_args, where, JSON),  END(scan_args),
};

static const struct client_argument drop_fields[] = {
    FIELD(drop_args, table, TEXT),
    FIELD(drop_args, if_generation, UNSIGNED),
    END(drop_args),
};

static const struct client_argument rename_fields[] = {
    FIELD(rename_args, tables, RENAMINGS, .other = PLACE(rename_args, table_count)),
    FIELD(rename_args, replace, TRUE),
    END(rename_args),
};

static const struct client_argument snapshot_fields[] = {
    FIELD(snapshot_args, table, TEXT),
    FIELD(snapshot_args, if_generation, UNSIGNED),
    FIELD(snapshot_args, path, TEXT),
    FIELD(snapshot_args, replace, TRUE),
    END(snapshot_args),
};

static const struct client_argument alloc_fields[] = {
    FIELD(alloc_args, bytes, UNSIGNED),
    FIELD(alloc_args, memory, CHOICE, .names = memory_names),
    DEVICE_FIELD(alloc_args),
    END(alloc_args),
};

static const struct client_argument free_fields[] = {
    {.name = "buffer", .kind = ARGUMENT_UNSIGNED},
    {.kind = ARGUMENT_END},
};

#define ATTACH(member, field_kind, ...)                                                            \
    {                                                                                              \
        .name = #member, .offset = offsetof(struct client_attach_args, member),                    \
        .kind = ARGUMENT_##field_kind, __VA_ARGS__                                                 \
    }

static const struct client_argument attach_fields[] = {
    ATTACH(tables, TEXTS, .other = offsetof(struct client_attach_args, table_count)),
    ATTACH(layout, UNSIGNED),
    ATTACH(again, TRUE),
    ATTACH(gpu, TEXT),
    {.kind = ARGUMENT_END},
};

static const struct client_argument out_fields[] = {
    FIELD(out, buffer, UNSIGNED),
    FIELD(out, offset, UNSIGNED),
    FIELD(out, bytes, UNSIGNED),
    {.kind = ARGUMENT_END},
};

static const struct client_argument feature_fields[] = {
    FIELD(feature, table, TEXT),
    FIELD(feature, if_generation, UNSIGNED),
    FIELD(feature, ids, TENSOR),
    FIELD(feature, offsets, TENSOR),
    FIELD(feature, lengths, TENSOR),
    FIELD(feature, weights, TENSOR),
    FIELD(feature, pool, CHOICE, .names = pool_names),
    FIELD(feature, tile, TRUE),
    FIELD(feature, out, MAP, .fields = out_fields),
    FIELD(feature, part, SIGNED, .guard = PLACE(feature, has_part)),
    END(feature),
};

static const struct client_argument jagged_fields[] = {
    FIELD(jagged, ids, TENSOR),
    FIELD(jagged, lengths, TENSOR),
    FIELD(jagged, weights, TENSOR),
    FIELD(jagged, parts, UNSIGNED),
    END(jagged),
};

static const struct client_argument lookup_fields[] = {
    FIELD(lookup_args, features, FEATURES, .fields = feature_fields,
          .other = PLACE(lookup_args, feature_count)),
    FIELD(lookup_args, ticket, UNSIGNED),
    FIELD(lookup_args, dtype, CHOICE, .names = dtype_names),
    FIELD(lookup_args, bounds, CHOICE, .names = bounds_names),
    FIELD(lookup_args, batch, UNSIGNED),
    FIELD(lookup_args, concat, TRUE),
    FIELD(lookup_args, out, MAP, .fields = out_fields),
    FIELD(lookup_args, jagged, POINTER, .fields = jagged_fields),
    DEVICE_FIELD(lookup_args),
    END(lookup_args),
};

static const struct client_argument prefetch_fields[] = {
    FIELD(prefetch_args, features, FEATURES, .fields = feature_fields,
          .other = PLACE(prefetch_args, feature_count)),
    FIELD(prefetch_args, bounds, CHOICE, .names = bounds_names),
    NAMED("lock", prefetch_args, warm_only, FALSE),
    FIELD(prefetch_args, jagged, POINTER, .fields = jagged_fields),
    DEVICE_FIELD(prefetch_args),
    END(prefetch_args),
};

static const struct client_argument release_fields[] = {
    FIELD(release_args, ticket, UNSIGNED),
    END(release_args),
};

static const struct client_argument update_fields[] = {
    FIELD(update_args, table, TEXT),
    FIELD(update_args, if_generation, UNSIGNED),
    FIELD(update_args, ids, TENSOR),
    FIELD(update_args, values, TENSOR),
    FIELD(update_args, tags, TENSOR),
    FIELD(update_args, op, CHOICE, .names = op_names),
    FIELD(update_args, attributes, ATTRIBUTES, .other = PLACE(update_args, attribute_count)),
    NAMED("attributes", update_args, attributes_json, JSON),
    POSITION_FIELDS(update_args),
    END(update_args),
};

static const struct client_argument delete_fields[] = {
    FIELD(delete_args, table, TEXT),
    FIELD(delete_args, if_generation, UNSIGNED),
    FIELD(delete_args, ids, TENSOR),
    POSITION_FIELDS(delete_args),
    END(delete_args),
};

static const struct client_argument id_list_fields[] = {
    FIELD(id_lists, ids, TENSOR),
    FIELD(id_lists, offsets, TENSOR),
    {.kind = ARGUMENT_END},
};

static const struct client_argument filter_fields[] = {
    FIELD(filter, all, UNSIGNED),
    FIELD(filter, any, UNSIGNED),
    FIELD(filter, none, UNSIGNED),
    {.kind = ARGUMENT_END},
};

static const struct client_argument boost_fields[] = {
    FIELD(boost, attribute, TEXT),
    FIELD(boost, weight, REAL),
    {.kind = ARGUMENT_END},
};

static const struct client_argument group_fields[] = {
    FIELD(group, attribute, TEXT),
    FIELD(group, limit, SIGNED),
    {.kind = ARGUMENT_END},
};

static const struct client_argument topk_fields[] = {
    FIELD(topk_args, table, TEXT),
    FIELD(topk_args, if_generation, UNSIGNED),
    FIELD(topk_args, k, SIGNED),
    FIELD(topk_args, queries, TENSOR),
    FIELD(topk_args, query_ids, TENSOR),
    FIELD(topk_args, query_table, TEXT),
    FIELD(topk_args, metric, CHOICE, .names = metric_names),
    FIELD(topk_args, exclude, MAP, .fields = id_list_fields),
    FIELD(topk_args, candidates, MAP, .fields = id_list_fields),
    FIELD(topk_args, filter, MAP, .fields = filter_fields),
    FIELD(topk_args, threshold, REAL, .guard = PLACE(topk_args, has_threshold)),
    FIELD(topk_args, out, MAP, .fields = out_fields),
    FIELD(topk_args, where, JSON),
    FIELD(topk_args, boost, POINTER, .fields = boost_fields),
    FIELD(topk_args, group, POINTER, .fields = group_fields),
    FIELD(topk_args, query_offsets, TENSOR),
    DEVICE_FIELD(topk_args),
    END(topk_args),
};

static const struct client_argument select_fields[] = {
    FIELD(select_args, scores, TENSOR),
    FIELD(select_args, k, SIGNED),
    FIELD(select_args, offsets, TENSOR),
    NAMED("largest", select_args, smallest, FALSE),
    NAMED("sorted", select_args, unsorted, FALSE),
    FIELD(select_args, out, MAP, .fields = out_fields),
    DEVICE_FIELD(select_args),
    END(select_args),
};

static const struct client_method hello_method = {"hello", NULL, client_decode_hello};
static const struct client_method create_method = {"create", create_fields, client_decode_write};
static const struct client_method load_method = {"load", load_fields, client_decode_write};
static const struct client_method drop_method = {"drop", drop_fields, NULL};
static const struct client_method rename_method = {"rename", rename_fields, client_decode_write};
static const struct client_method labels_method = {"labels", labels_fields, client_decode_labels};
static const struct client_method get_method = {"get", get_fields, client_decode_get};
static const struct client_method scan_method = {"scan", scan_fields, client_decode_scan};
static const struct client_method snapshot_method = {"snapshot", snapshot_fields,
                                                     client_decode_write};
static const struct client_method tables_method = {"tables", NULL, client_decode_tables};
static const struct client_method lookup_method = {"lookup", lookup_fields, client_decode_lookup};
static const struct client_method prefetch_method = {"prefetch", prefetch_fields,
                                                     client_decode_prefetch};
static const struct client_method release_method = {"release", release_fields, NULL};
static const struct client_method update_method = {"update", update_fields, client_decode_write};
static const struct client_method delete_method = {"delete", delete_fields, client_decode_write};
static const struct client_method topk_method = {"topk", topk_fields, client_decode_topk};
static const struct client_method select_method = {"select", select_fields, client_decode_select};
static const struct client_method stats_method = {"stats", NULL, client_decode_stats};
const struct client_method client_alloc_method = {"alloc", alloc_fields, client_decode_alloc};
const struct client_method client_attach_method = {"attach", attach_fields, NULL};
const struct client_method client_attach_gpu_method = {"attach_gpu", attach_fields, NULL};
const struct client_method client_free_method = {"free", free_fields, NULL};

/* Defines a method's two public functions: the one that waits for the reply, and the one that only
 * sends. The names are given whole, so that a search for either finds its definition. */
#define FUNCTIONS(method, waiting, sending)                                                        \
    enum hotrow_code waiting(struct hotrow_client *client,                                         \
                             const struct hotrow_##method##_args *args,                            \
                             struct hotrow_reply **reply)                                          \
    {                                                                                              \
        return client_call(client, &method##_method, args, reply);                                 \
    }                                                                                              \
    enum hotrow_code sending(struct hotrow_client *client,                                         \
                             const struct hotrow_##method##_args *args, uint64_t *call)            \
    {                                                                                              \
        return client_send(client, &method##_method, args, call);                                  \
    }

#define FUNCTIONS_WITHOUT_ARGUMENTS(method, waiting, sending)                                      \
    enum hotrow_code waiting(struct hotrow_client *client, struct hotrow_reply **reply)            \
    {                                                                                              \
        return client_call(client, &method##_method, NULL, reply);                                 \
    }                                                                                              \
    enum hotrow_code sending(struct hotrow_client *client, uint64_t *call)                         \
    {                                                                                              \
        return client_send(client, &method##_method, NULL, call);                                  \
    }

FUNCTIONS(create, hotrow_create, hotrow_send_create)
FUNCTIONS(load, hotrow_load, hotrow_send_load)
FUNCTIONS(drop, hotrow_drop, hotrow_send_drop)
FUNCTIONS(rename, hotrow_rename, hotrow_send_rename)
FUNCTIONS(labels, hotrow_labels, hotrow_send_labels)
FUNCTIONS(get, hotrow_get, hotrow_send_get)
FUNCTIONS(scan, hotrow_scan, hotrow_send_scan)
FUNCTIONS(snapshot, hotrow_snapshot, hotrow_send_snapshot)
FUNCTIONS(lookup, hotrow_lookup, hotrow_send_lookup)
FUNCTIONS(prefetch, hotrow_prefetch, hotrow_send_prefetch)
FUNCTIONS(release, hotrow_release, hotrow_send_release)
FUNCTIONS(update, hotrow_update, hotrow_send_update)
FUNCTIONS(delete, hotrow_delete, hotrow_send_delete)
FUNCTIONS(topk, hotrow_topk, hotrow_send_topk)
FUNCTIONS(select, hotrow_select, hotrow_send_select)
FUNCTIONS_WITHOUT_ARGUMENTS(hello, hotrow_hello, hotrow_send_hello)
FUNCTIONS_WITHOUT_ARGUMENTS(tables, hotrow_tables, hotrow_send_tables)
FUNCTIONS_WITHOUT_ARGUMENTS(stats, hotrow_stats, hotrow_send_stats)
