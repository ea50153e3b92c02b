/* The steps of a build and of a write for a table on disk, as row_home.h describes them. Only
 * disk_table.c names them, in `disk_home`. */
#ifndef HOTROW_STORE_DISK_DISK_STEPS_H
#define HOTROW_STORE_DISK_DISK_STEPS_H

#include "daemon/store/disk/disk_table.h"

enum status_code disk_build_open(const struct building *building, uint64_t rows,
                                 struct status *status);
enum status_code disk_build_place(const struct building *building, const struct streams *streams,
                                  struct host_shape shape, enum placement wanted,
                                  struct status *status);
enum status_code disk_build_fill(struct building *building, const struct source *source,
                                 struct status *status);

bool disk_write_may_wait(const struct table *table, uint64_t count, bool builds_on_rows);
enum status_code disk_write_grow(const struct table *table, uint64_t rows, struct status *status);
enum status_code disk_write_reserve(const struct table *table, struct write_batch *batch,
                                    struct lease *lease, struct status *status);
void disk_write_cancel(const struct table *table, const struct write_batch *batch);
const struct write_batch *disk_write_begin(const struct table *table,
                                           const struct write_batch *batch);
void disk_write_stage(const struct write *write);
void disk_write_show(const struct table *table);
void disk_write_end(const struct table *table, const struct write_batch *batch);
void disk_write_settle(const struct table *table, const struct write_batch *batch);

#endif
