/* Encodes an argument struct from a description of its fields. A field at its default is left out,
 * so a daemon is never sent an argument that the caller did not use. Any thread.
 * A failure's message is a path and a fault, such as ".features[2].ids has no data". */
#ifndef HOTROW_CLIENT_ARGUMENTS_H
#define HOTROW_CLIENT_ARGUMENTS_H

#include "clients/c/include/hotrow.h"
#include "common/base/status.h"
#include "protocol/pack.h"

#define CLIENT_RESERVED_FAULT                                                                      \
    ".reserved must be zero: clear the struct first, or use a newer libhotrow"

enum argument_kind {
    ARGUMENT_END, /* `offset` and `other` are the reserved space's place and size */
    ARGUMENT_TEXT,
    ARGUMENT_JSON,   /* text, sent as the value that it stands for */
    ARGUMENT_SCHEMA, /* text, sent as a map from names to types */
    ARGUMENT_UNSIGNED,
    ARGUMENT_POSITION, /* unsigned, and sent even as 0 if there is a text at `other` */
    ARGUMENT_GUARDED,  /* unsigned, and sent if its guard is set */
    ARGUMENT_SIGNED,   /* always sent, unless it has a guard */
    ARGUMENT_REAL,     /* likewise */
    ARGUMENT_TRUE,     /* a bool, sent as true */
    ARGUMENT_FALSE,    /* a bool, sent as false */
    ARGUMENT_WORD,     /* a bool, sent as names[0] */
    ARGUMENT_CHOICE,   /* an enum, sent as names[value] */
    ARGUMENT_TENSOR,
    ARGUMENT_MAP,        /* a struct of `fields` */
    ARGUMENT_POINTER,    /* to such a struct, or NULL */
    ARGUMENT_INLINE,     /* a struct whose `fields` join the outer map */
    ARGUMENT_TEXTS,      /* a pointer to strings, with their count at `other` */
    ARGUMENT_RENAMINGS,  /* likewise to renamings, sent as a map */
    ARGUMENT_ATTRIBUTES, /* likewise to attributes */
    ARGUMENT_FEATURES,   /* a pointer to features of `fields`, with their count at `other` */
};

struct client_argument {
    const char *name;
    enum argument_kind kind;
    size_t offset;
    size_t other;
    size_t guard;             /* if not 0, the place of the bool that says whether it is given */
    const char *const *names; /* ended by NULL */
    const struct client_argument *fields;
};

/* Packs one map. Without `fields` it is empty. */
enum status_code client_pack_arguments(struct pack *pack, const struct client_argument *fields,
                                       const void *args, struct status *status);

/* Whether that map would have this key. */
bool client_gives(const struct client_argument *fields, const void *args, const char *name);

enum status_code client_pack_tensor(struct pack *pack, const struct hotrow_tensor *tensor,
                                    struct status *status);
/* Checks its rank, its dtype and its reserved space. */
enum status_code client_check_tensor(const struct hotrow_tensor *tensor, struct status *status);

bool client_is_zero(const void *data, size_t bytes);

#endif
