/* Decodes a map of arguments into a struct, as a table describes it. Any thread.
 *
 * An argument that is nil is absent, and leaves its field as it was. One that is unknown, repeated,
 * of the wrong type, or required and absent is `bad_request`, named by its path: features[2].ids.
 * What the values mean together is for the engine to check. */
#ifndef HOTROW_SERVER_RPC_ARGUMENTS_H
#define HOTROW_SERVER_RPC_ARGUMENTS_H

#include "daemon/server/buffers/ranges.h"
#include "protocol/unpack.h"

struct argument;

/* One argument being read. */
struct reading {
    const struct argument *argument;
    const msgpack_object *value;
    void *field;
    struct arena *arena;
    struct ranges *ranges;
};

/* A failure's message lacks its subject, like those of protocol/unpack.h. */
typedef enum status_code argument_reader(const struct reading *reading, struct status *status);

/* A table has at most 64 rows, and then one without a name. */
struct argument {
    const char *name;
    argument_reader *read;
    size_t offset; /* of the field */
    bool required;
    const char *const *choices;     /* for the readers of choices; ended by NULL */
    const struct argument *members; /* for argument_map() */
};

/* `map` may be NULL, for none. Strings and plain arrays are copied into `arena`; the data of inline
 * tensors stays in the message. What lies in a shared buffer is added to `ranges`. */
enum status_code arguments_decode(const struct argument *arguments, const msgpack_object *map,
                                  void *target, struct arena *arena, struct ranges *ranges,
                                  struct status *status);

/* The readers, each with the type of its field. */
argument_reader argument_text;            /* const char * */
argument_reader argument_flag;            /* bool */
argument_reader argument_negated_flag;    /* bool: set by false */
argument_reader argument_unsigned;        /* uint64_t */
argument_reader argument_signed;          /* int64_t */
argument_reader argument_bits;            /* uint64_t: an id or a mask, of either sign */
argument_reader argument_choice;          /* an enum */
argument_reader argument_second_choice;   /* bool: set by the second of two choices */
argument_reader argument_optional;        /* struct optional: not negative */
argument_reader argument_optional_bits;   /* struct optional */
argument_reader argument_optional_choice; /* struct optional */
argument_reader argument_tensor;          /* struct tensor */
argument_reader argument_real_tensor;     /* struct tensor: a plain array becomes float64 */
argument_reader argument_out;             /* struct out_range */
argument_reader argument_where;           /* struct where_args */
argument_reader argument_device;          /* none: it becomes the request's `device` */
argument_reader argument_map;             /* the struct that `members` describes */

#endif
