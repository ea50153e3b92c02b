/* A schema: the names and types of a table's attributes. An attribute's number is its place in the
 * list. Any thread. Zero is an empty one. */
#ifndef HOTROW_PROTOCOL_SCHEMA_H
#define HOTROW_PROTOCOL_SCHEMA_H

#include "common/base/portable.h"
#include "common/base/status.h"

#define LIMIT_ATTRIBUTES 64
#define LIMIT_ATTRIBUTE_NAME_BYTES 63
#define LIMIT_STRING_BYTES 65535
#define LIMIT_SET_MEMBERS 65535

/* A table's string keys are stored as one more attribute, after those that users see. */
#define SCHEMA_KEY_NAME "$key"
#define SCHEMA_MOST (LIMIT_ATTRIBUTES + 1)

enum attribute_type {
    ATTRIBUTE_INT,
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_INT_SET,
    ATTRIBUTE_STRING_SET,
};

/* Indexed by the enum, and ended by NULL. */
extern const char *const attribute_type_names[];

static inline bool attribute_is_number(enum attribute_type type)
{
    return type == ATTRIBUTE_INT || type == ATTRIBUTE_FLOAT;
}

static inline bool attribute_is_set(enum attribute_type type)
{
    return type == ATTRIBUTE_INT_SET || type == ATTRIBUTE_STRING_SET;
}

static inline bool attribute_has_strings(enum attribute_type type)
{
    return type == ATTRIBUTE_STRING || type == ATTRIBUTE_STRING_SET;
}

struct attribute {
    char name[LIMIT_ATTRIBUTE_NAME_BYTES + 1];
    enum attribute_type type;
};

struct schema {
    uint32_t count; /* that users see */
    uint32_t total; /* with the key, whose number is `count` */
    struct attribute items[SCHEMA_MOST];
};

/* Such as "price:float,brand:string", without the key. */
struct schema_text {
    char text[LIMIT_ATTRIBUTES * (LIMIT_ATTRIBUTE_NAME_BYTES + sizeof ":string_set,")];
};

/* Neither text need end in a zero. Fails `bad_request` or `too_large`. */
enum status_code schema_add(struct schema *schema, const char *name, size_t name_bytes,
                            const char *type, size_t type_bytes, struct status *status);
/* After all the others. */
void schema_add_key(struct schema *schema);
/* The number of an attribute that users see, or -1. */
int schema_find(const struct schema *schema, const char *name, size_t name_bytes);
/* Fails `bad_request` unless it is empty: Redis holds no attributes. */
enum status_code schema_check_remote(const struct schema *schema, bool keyed,
                                     struct status *status);

/* NULL is an empty one. Spaces may stand around names and types. */
enum status_code schema_parse(const char *text, struct schema *schema, struct status *status);
void schema_print(const struct schema *schema, struct schema_text *text);

struct pack;

/* A map from names to types. */
void pack_schema(struct pack *pack, const struct schema *schema);

#endif
