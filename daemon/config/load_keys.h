/* The keys of a load, which are the same on the wire and in a [table] section. Each has its name,
 * its field, the words that it may be, its reader for the wire, and its reader for the file. */
#ifndef HOTROW_CONFIG_LOAD_KEYS_H
#define HOTROW_CONFIG_LOAD_KEYS_H

/* clang-format off */
#define LOAD_FILE_KEYS(KEY)                                                                        \
    KEY("format", file.format, NULL, argument_text, setting_text),                                 \
    KEY("tensor", file.tensor, NULL, argument_text, setting_text),                                 \
    KEY("ids_tensor", file.ids_tensor, NULL, argument_text, setting_text),                         \
    KEY("tags_tensor", file.tags_tensor, NULL, argument_text, setting_text),                       \
    KEY("ids_path", file.ids_path, NULL, argument_text, setting_path),                             \
    KEY("attributes", file.attributes, NULL, argument_schema, setting_text),                       \
    KEY("keys", file.keys, source_keys_names, argument_choice, setting_choice),                    \
    KEY("packing", file.packing, packing_names, argument_choice, setting_choice),                  \
    KEY("dim", file.dim, NULL, argument_optional, setting_optional_number),                        \
    KEY("id_column", file.text.id_column, NULL, read_column, setting_text),                        \
    KEY("label_column", file.text.label_column, NULL, read_column, setting_text),                  \
    KEY("skip_columns", file.text.skip_columns, NULL, read_column_list, setting_text),             \
    KEY("header_lines", file.text.header_lines, NULL, argument_optional, setting_optional_number,  \
        .zero = true),                                                                             \
    KEY("decimal", file.text.decimal, decimal_names, argument_choice, setting_choice)

/* `create` takes these too. */
#define TABLE_OPTION_KEYS(KEY)                                                                     \
    KEY("row_type", options.row_type, row_type_names, argument_optional_choice,                    \
        setting_optional_choice),                                                                  \
    KEY("placement", options.placement, placement_names, argument_optional_choice,                 \
        setting_optional_choice),                                                                  \
    KEY("policy", options.policy, policy_names, argument_optional_choice,                          \
        setting_optional_choice),                                                                  \
    KEY("cache_rows", options.cache_rows, NULL, argument_optional, setting_optional_number),       \
    KEY("fallback_id", options.fallback_id, NULL, argument_optional_bits, setting_optional_id),    \
    KEY("search_copy", options.search_copy, search_copy_names, argument_optional_choice,           \
        setting_optional_choice),                                                                  \
    KEY("ttl_s", options.ttl_s, NULL, argument_optional, setting_optional_number), \
    KEY("max_rows", options.max_rows, NULL, argument_optional, setting_optional_number), \
    KEY("remote", options.remote, NULL, argument_flag, setting_boolean),                           \
    KEY("host_rows", options.host_rows, NULL, argument_optional, setting_optional_number)
/* clang-format on */

#endif
