/* A batch as it is applied, for store/write/ and the homes of rows. write.c gets its memory and
 * fills its overlays. show.c then takes the locks, under which host.c and device.c change the
 * table. Under an overlay, device.c takes the brief lock itself for its steps. For the table's
 * writer. */
#ifndef HOTROW_STORE_WRITE_CHANGE_H
#define HOTROW_STORE_WRITE_CHANGE_H

#include "daemon/store/read_view.h"
#include "daemon/store/write/overlay.h"

#define WRITE_PIECE_BYTES (UINT64_C(512) << 10) /* that one worker copies */

/* Either rows or deletions. */
struct write {
    struct store *store;
    const struct streams *streams;
    struct table *table;
    const struct write_batch *batch;
    uint64_t *numbers; /* each id's row; ROW_NONE for a deleted id that had none */
    /* Positions in the batch of the ids whose rows come or go, and the index entry of each. */
    uint64_t *changes;
    uint64_t *entries;
    uint64_t change_count;
    uint32_t *codes; /* `count` for each of the batch's attributes; numbers leave theirs unused */
    struct attribute_extent *extents; /* that the table will have */
    /* Where a resident table's small arrays are patched from: three parts of `count` items. */
    struct index_entry *staged;
    /* Where each device reads the rows, and their ids or, for a resident table, their numbers. */
    const uint8_t *gpu_rows[DEVICE_LIMIT];
    const uint64_t *gpu_places[DEVICE_LIMIT];
    uint64_t pending_additions;
    uint64_t copied_from; /* rows with this number or a higher one have been copied ahead */
};

/* One table's batch, as it is applied. Its `deleted` are a second part, whose arrays follow the
 * first's. Rows are added before those go, so none takes the number of another. */
struct table_change {
    struct table *table;
    const struct write_batch *batch;
    struct write parts[2];
    int part_count;
    struct write_batch deletions;
    struct attribute_extent extents[SCHEMA_MOST];
    struct changed_rows rows;
    struct table_overlay overlay;
    bool is_large;        /* together with the rest of its joint write */
    bool has_changed_ids; /* ahead of its version */
    bool has_ended;       /* in its table's home */
    struct lease
        *leases; /* one for each device while it is applied; the first gives pinned memory */
};

static inline bool is_overlaid(const struct table_change *change)
{
    return change->overlay.batch != NULL;
}

/* What the batch stores in a column, or NULL. Its ids are stored only as rows are added. */
static inline const uint8_t *values_of(const struct write_batch *batch, enum column column)
{
    return column == COLUMN_IDS ? NULL : batch->columns[column];
}

/* In host.c. These two change nothing that a reader sees. */
void write_find_rows(struct write *write);
enum status_code write_intern_attributes(const struct write *write, struct status *status);
/* Before any row is copied. Those that are to be added have no values yet. */
void write_find_extents(const struct write *write);
/* No reader looks beyond the table's end, so the rows that go there need no lock. */
void write_copy_ahead(struct write *write);
/* Which ids have a row, for a range of the `changes`; all else; and both. */
void write_change_ids(const struct write *write, uint64_t begin, uint64_t end);
void write_change_values(const struct write *write);
void write_change_host(const struct write *write);

/* In device.c. */
/* Does what it can before lookups have to wait: brings the batch onto the GPUs, and the rows into
 * this core's cache. That also takes the first launch after a sleep, which is ten times slower. */
enum status_code write_bring_near(struct write *write, struct lease *leases, struct status *status);
/* In the place of that, for a change that has an overlay. */
enum status_code write_bring_overlay_near(struct table_change *change, struct status *status);
/* The GPUs do this while the host changes its own rows. */
void write_start_on_gpu(const struct write *write);
/* It ends with a wait, even for an empty batch: the fallback row may be on its way. */
enum status_code write_finish_on_gpu(const struct write *write, struct status *status);

/* In write.c. */
uint64_t write_workspace_bytes(uint64_t ids, uint32_t attributes);

/* In show.c. Ends a change in its table's home, unless that has been done. */
void write_end_in_home(struct table_change *change);
/* Makes the changes, which have their memory and their overlays, and are in the order of their
 * tables' addresses, so that each reader sees all or none. It fails only with the GPU. */
enum status_code write_show(struct table_change *changes, const struct table_change *end,
                            struct status *status);

#endif
