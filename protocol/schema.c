#include "protocol/schema.h"

#include <stdio.h>
#include <string.h>

#include "protocol/pack.h"

const char *const attribute_type_names[] = {"int",     "float",      "string",
                                            "int_set", "string_set", NULL};

static bool is_text(const char *known, const char *text, size_t bytes)
{
    return strlen(known) == bytes && memcmp(known, text, bytes) == 0;
}

/* So a name needs no escapes in JSON, in a schema's text or on a command line. */
static enum status_code check_name(const char *name, size_t bytes, struct status *status)
{
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_./- ";
    bool sound = bytes > 0 && name[0] != ' ' && name[bytes - 1] != ' ';
    for (size_t i = 0; sound && i < bytes; i++)
        sound = memchr(allowed, name[i], sizeof allowed - 1) != NULL;
    if (sound && bytes <= LIMIT_ATTRIBUTE_NAME_BYTES)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_REQUEST,
                       "\"%.*s\" cannot name an attribute: use 1 to %d of A-Z a-z 0-9 _ . / - and "
                       "inner spaces",
                       (int)min_u64(bytes, 80), name, LIMIT_ATTRIBUTE_NAME_BYTES);
}

enum status_code schema_add(struct schema *schema, const char *name, size_t name_bytes,
                            const char *type, size_t type_bytes, struct status *status)
{
    TRY(check_name(name, name_bytes, status));
    if (schema->count == LIMIT_ATTRIBUTES)
        return status_fail(status, STATUS_TOO_LARGE, "a table has at most %d attributes",
                           LIMIT_ATTRIBUTES);
    struct attribute added = {0};
    memcpy(added.name, name, name_bytes);
    if (schema_find(schema, name, name_bytes) >= 0)
        return status_fail(status, STATUS_BAD_REQUEST, "attribute \"%s\" is given twice",
                           added.name);
    while (attribute_type_names[added.type] &&
           !is_text(attribute_type_names[added.type], type, type_bytes))
        added.type++;
    if (!attribute_type_names[added.type])
        return status_fail(status, STATUS_BAD_REQUEST,
                           "attribute \"%s\" has type \"%.*s\", but must have %s", added.name,
                           (int)min_u64(type_bytes, 40), type,
                           status_list_choices(attribute_type_names).text);
    schema->items[schema->count] = added;
    schema->total = ++schema->count;
    return STATUS_OK;
}

void schema_add_key(struct schema *schema)
{
    schema->items[schema->count] = (struct attribute){SCHEMA_KEY_NAME, ATTRIBUTE_STRING};
    schema->total = schema->count + 1;
}

int schema_find(const struct schema *schema, const char *name, size_t name_bytes)
{
    for (uint32_t number = 0; number < schema->count; number++)
        if (is_text(schema->items[number].name, name, name_bytes))
            return (int)number;
    return -1;
}

enum status_code schema_check_remote(const struct schema *schema, bool keyed, struct status *status)
{
    if (keyed || schema->total > schema->count)
        return status_fail(status, STATUS_BAD_REQUEST, "a remote table cannot have string keys");
    if (schema->count == 0)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_REQUEST,
                       "a remote table cannot have attributes, such as \"%s\"",
                       schema->items[0].name);
}

/* Of the text up to `end`, without the spaces around it. */
static size_t trim(const char **text, const char *end)
{
    while (*text < end && **text == ' ')
        ++*text;
    while (end > *text && end[-1] == ' ')
        end--;
    return (size_t)(end - *text);
}

enum status_code schema_parse(const char *text, struct schema *schema, struct status *status)
{
    schema->count = schema->total = 0;
    for (const char *name = text, *end; name && *name; name = end + (*end == ',')) {
        end = name + strcspn(name, ",");
        const char *colon = memchr(name, ':', (size_t)(end - name));
        if (!colon)
            return status_fail(
                status, STATUS_BAD_REQUEST,
                "\"%.*s\" needs a type: give attributes as NAME:TYPE, with commas between them",
                (int)min_u64((size_t)(end - name), 80), name);
        const char *type = colon + 1;
        const size_t name_bytes = trim(&name, colon);
        const size_t type_bytes = trim(&type, end);
        TRY(schema_add(schema, name, name_bytes, type, type_bytes, status));
    }
    return STATUS_OK;
}

void schema_print(const struct schema *schema, struct schema_text *text)
{
    char *end = text->text;
    *end = '\0';
    for (const struct attribute *item = schema->items; item < schema->items + schema->count; item++)
        end += sprintf(end, "%s%s:%s", item == schema->items ? "" : ",", item->name,
                       attribute_type_names[item->type]);
}

void pack_schema(struct pack *pack, const struct schema *schema)
{
    pack_map(pack, schema->count);
    for (uint32_t i = 0; i < schema->count; i++)
        pack_text_entry(pack, schema->items[i].name, attribute_type_names[schema->items[i].type]);
}
