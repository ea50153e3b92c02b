/* Attributes between the caller's structs and the wire: schemas as text, and values as tensors.
 * Any thread. A failure's message lacks its subject. */
#ifndef HOTROW_CLIENT_ATTRIBUTES_H
#define HOTROW_CLIENT_ATTRIBUTES_H

#include "clients/c/include/hotrow.h"
#include "protocol/pack.h"
#include "protocol/unpack.h"

enum status_code client_pack_schema(struct pack *pack, const char *text, struct status *status);
enum status_code client_pack_attributes(struct pack *pack,
                                        const struct hotrow_attribute *attributes, size_t count,
                                        struct status *status);

/* For both, `map` may be NULL. */
enum status_code client_read_schema(const msgpack_object *map, struct arena *arena,
                                    const char **text, struct status *status);
/* The result has its count. */
enum status_code client_read_attributes(const msgpack_object *map, struct arena *arena,
                                        struct hotrow_get_result *result, struct status *status);

#endif
