/* Lists of strings on the wire: string keys in place of ids, and the names in results. Any thread.
 */
#ifndef HOTROW_SERVER_RPC_STRINGS_H
#define HOTROW_SERVER_RPC_STRINGS_H

#include "daemon/server/rpc/call.h"

/* struct tensor: numbers, or an array of strings, in which nil is padding. Their bytes stay in the
 * message. */
argument_reader argument_ids;

/* What one name of a table can add to a result and its reply; 0 unless it has string keys. */
double strings_bound_name(const struct call *call, const char *table);
/* An array, with nil for a name that is none. One that is not UTF-8 is a `bin`. */
void strings_pack_names(struct pack *pack, const struct slice *names, uint64_t count);

#endif
