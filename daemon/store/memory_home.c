/* The home of rows that are a column of the host tier. They are built, written and stored with the
 * other columns, so most steps have nothing to add. */
#include "daemon/store/build.h"
#include "daemon/store/device/placement.h"

static enum status_code open_rows(const struct building *building, uint64_t rows,
                                  struct status *status)
{
    (void)building, (void)rows, (void)status;
    return STATUS_OK;
}

static enum status_code place(const struct building *building, const struct streams *streams,
                              struct host_shape shape, enum placement wanted, struct status *status)
{
    (void)streams;
    struct table *table = building->table;
    TRY(placement_choose(table, shape, wanted, status));
    table->host.columns[COLUMN_ROWS].pinned = table->cached;
    return STATUS_OK;
}

static enum status_code fill(struct building *building, const struct source *source,
                             struct status *status)
{
    (void)building, (void)source, (void)status;
    return STATUS_OK;
}

static bool write_may_wait(const struct table *table, uint64_t count, bool builds_on_rows)
{
    (void)table, (void)count, (void)builds_on_rows;
    return false;
}

static enum status_code grow(const struct table *table, uint64_t rows, struct status *status)
{
    (void)table, (void)rows, (void)status;
    return STATUS_OK;
}

static enum status_code reserve_write(const struct table *table, struct write_batch *batch,
                                      struct lease *lease, struct status *status)
{
    (void)table, (void)batch, (void)lease, (void)status;
    return STATUS_OK;
}

static const struct write_batch *begin_write(const struct table *table,
                                             const struct write_batch *batch)
{
    (void)table, (void)batch;
    return NULL;
}

static void stage_write(const struct write *write)
{
    (void)write;
}

static void pass_batch(const struct table *table, const struct write_batch *batch)
{
    (void)table, (void)batch;
}

static void pass(const struct table *table)
{
    (void)table;
}

static struct home_bytes measure(const struct table *table)
{
    (void)table;
    return (struct home_bytes){0};
}

const struct row_home memory_home = {
    .open = open_rows,
    .place = place,
    .fill = fill,
    .write_may_wait = write_may_wait,
    .grow = grow,
    .reserve_write = reserve_write,
    .cancel_write = pass_batch,
    .begin_write = begin_write,
    .stage_write = stage_write,
    .show_write = pass,
    .end_write = pass_batch,
    .settle_write = pass_batch,
    .measure = measure,
    .close = pass,
};
