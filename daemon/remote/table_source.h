/* A local table as what is published, in the place of a file. Nothing may write to it meanwhile;
 * if something does, reading fails `conflict`. */
#ifndef HOTROW_REMOTE_TABLE_SOURCE_H
#define HOTROW_REMOTE_TABLE_SOURCE_H

#include "common/redis/publish.h"
#include "daemon/store/table.h"

struct table_source {
    struct source source; /* for table_source_reader alone */
    struct table *table;
    uint64_t version;
    struct positions positions;
    /* If rows are deleted: the row numbers of a sparse table that are not, or of a dense one that
     * are. */
    uint64_t *listed;
};

/* It reads rows only in the table's own format. */
extern const struct publish_reader table_source_reader;

/* The caller keeps a reference to the table. Close it even if this fails. */
enum status_code table_source_open(struct table_source *source, struct table *table,
                                   struct status *status);
void table_source_close(struct table_source *source);

#endif
