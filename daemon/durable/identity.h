/* The identity of a configured table's file: its bytes, and what they are taken to mean. Touching
 * or copying the file leaves it the same, and so does spelling out a default. Any thread. */
#ifndef HOTROW_DURABLE_IDENTITY_H
#define HOTROW_DURABLE_IDENTITY_H

#include "common/formats/source.h"
#include "daemon/durable/files/records.h"

/* What the operator says about a table. */
struct configured_source {
    const char *name;
    const struct source_options *file;
    const struct table_options *options;
};

/* Gives `found` the name, the stamp, the checksum and the reading, and otherwise zeros; after a
 * failure, those that could be had. `known` is what the table was last loaded from, or has no
 * generation. If that is the same, `found` gets its generation and version too. */
enum status_code identity_find(const struct configured_source *source,
                               const struct source_record *known, struct source_record *found,
                               struct status *status);

static inline bool identity_is_known(const struct source_record *found)
{
    return found->generation != 0;
}

/* Of the checksum and the reading. */
uint64_t identity_hash(const struct source_record *found);

/* After a load has read the file: fails if that may not be the one that was found. */
enum status_code identity_confirm(const struct configured_source *source,
                                  const struct source_record *found, struct status *status);

#endif
