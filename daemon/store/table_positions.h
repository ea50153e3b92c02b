/* A table's positions. Its writer moves one while it has the table locked for the batch, so whoever
 * holds the slow lock sees the positions that go with the rows. Any thread may read them. */
#ifndef HOTROW_STORE_TABLE_POSITIONS_H
#define HOTROW_STORE_TABLE_POSITIONS_H

#include <pthread.h>

#include "protocol/positions.h"

struct table;

struct table_positions {
    pthread_mutex_t mutex;
    struct positions list;
};

struct optional table_position(const struct table *table, const char *source);
/* True if a batch lies at or below the table's position, and so is to change nothing. */
bool table_has_had(const struct table *table, struct source_position batch);
/* These two are as in protocol/positions.h. */
bool table_copy_positions(const struct table *table, struct arena *arena, struct positions *copy);
uint64_t table_positions_most_bytes(const struct table *table);

/* For its writer, with one new source at a time. Both do nothing without a source. */
enum status_code table_reserve_position(struct table *table, const char *source,
                                        struct status *status);
void table_advance_position(struct table *table, struct source_position to);
/* For a table that does not serve yet. `positions` may be NULL. */
enum status_code table_start_positions(struct table *table, const struct positions *positions,
                                       struct status *status);

#endif
