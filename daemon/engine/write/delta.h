/* A delta: one table's changes, read whole from a file into memory. It keeps the file's own row
 * type, keys and attribute names, so it fits whichever table has the name when it is written, and
 * the one that a swap then brings. It never changes, and any thread may hold a reference. */
#ifndef HOTROW_ENGINE_WRITE_DELTA_H
#define HOTROW_ENGINE_WRITE_DELTA_H

#include "daemon/engine/staging.h"
#include "daemon/store/write/write.h"

struct delta {
    _Atomic unsigned references;
    uint64_t count;
    uint64_t deleted_count;
    /* Of the rows, and then of the deletions. One of the two is NULL. */
    uint64_t *ids;
    struct slice *keys;
    struct row_format format;
    uint8_t *rows;
    uint64_t *tags; /* or NULL */
    struct schema schema;
    struct attribute_values attributes[SCHEMA_MOST];
    uint64_t stamp; /* its source's */

    struct lease lease;
    struct arena arena;
    struct labels words;
    struct labels deleted_words;
};

/* For a lane that holds no lock. The table says how to read the file, and a file that plainly does
 * not fit it is refused before it is read. */
enum status_code delta_read(struct lane *lane, const struct source_options *file,
                            const struct table *table, struct delta **delta, struct status *status);
struct delta *delta_retain(struct delta *delta);
/* It may be NULL. */
void delta_release(struct delta *delta);
/* About the memory that it holds. */
uint64_t delta_bytes(const struct delta *delta);
/* Makes a write's arguments those of this delta, without taking a reference. */
void delta_give(struct delta *delta, struct write_args *args);

/* update_prepare() for such a write. The batch points into the delta. */
enum status_code delta_prepare(struct staging *staging, const struct table *table,
                               const struct pending_write *pending, size_t pending_count,
                               struct write_batch *batch);

/* For both: fails unless the table has such keys and, unless `dim` is 0, such rows. */
enum status_code delta_check_fit(const struct table *table, bool keyed, uint32_t dim,
                                 struct status *status);

#endif
