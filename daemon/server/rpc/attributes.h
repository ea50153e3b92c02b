/* Attributes on the wire: a schema, and values for some rows. Any thread. */
#ifndef HOTROW_SERVER_RPC_ATTRIBUTES_H
#define HOTROW_SERVER_RPC_ATTRIBUTES_H

#include "daemon/server/rpc/arguments.h"

argument_reader argument_schema;     /* const char *: the text of protocol/schema.h */
argument_reader argument_attributes; /* struct given_attributes */

/* An array with an entry for each row: nil, a number, a string, or an array for a set. */
void pack_attribute_values(struct pack *pack, const struct attribute_values *values,
                           uint64_t count);

#endif
