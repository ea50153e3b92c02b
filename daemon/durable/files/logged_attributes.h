/* A write's attributes as the log holds them, which docs/reference/storage.md gives. They are cut
 * into the write's pieces, so that each can be read by itself. Any thread. */
#ifndef HOTROW_DURABLE_FILES_LOGGED_ATTRIBUTES_H
#define HOTROW_DURABLE_FILES_LOGGED_ATTRIBUTES_H

#include "common/formats/attributes/values.h"
#include "daemon/durable/files/database.h"

/* The section starts with `pieces` + 1 offsets of 8 bytes, between which the pieces lie. Free its
 * data, which is NULL without memory. */
struct bytes logged_attributes_pack(struct attribute_batch batch, uint64_t count,
                                    uint64_t piece_ids, uint64_t pieces);

/* Points the items into a piece of so many rows, which is aligned to 8 bytes. Fails `bad_file`
 * unless all of it is sound, and fits the schema. */
enum status_code logged_attributes_unpack(struct bytes piece, uint64_t count,
                                          const struct schema *schema,
                                          struct attribute_values items[SCHEMA_MOST],
                                          struct attribute_batch *batch, struct status *status);

#endif
