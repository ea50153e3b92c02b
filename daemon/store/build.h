/* New tables: empty, or read from a file. A table starts serving only once it is whole, and a
 * failure leaves nothing behind. Any thread, each with a stream of its own. */
#ifndef HOTROW_STORE_BUILD_H
#define HOTROW_STORE_BUILD_H

#include "daemon/formats/source.h"
#include "daemon/store/store.h"

struct build {
    const char *name;
    struct table_options options;
    const struct source_options *file; /* or NULL, and then the three below */
    uint32_t dim;
    uint64_t rows;
    bool sparse;
};

/* On success `info` describes the table as it started. */
enum status_code build_table(struct store *store, struct stream *stream, const struct build *build,
                             struct table_info *info, struct status *status);

#endif
