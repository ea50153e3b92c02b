/* Pins: how a long reader stays on one version of a table without holding writes back.
 *
 * The reader walks the row numbers in steps, and holds the table's slow lock only during a step.
 * A write in between first saves the rows that it changes and the reader has yet to reach, and
 * marks them in `skip`. So the pinned version is the table without those, plus the saved rows.
 * What a pin may save is bounded; a write past that waits for the pins to end.
 *
 * A pin's fields may be used while its reader holds the slow lock. Only one thread pins. Between
 * the steps of one pin it may begin others, which share the first one's hold on `pinning`. */
#ifndef HOTROW_STORE_PIN_H
#define HOTROW_STORE_PIN_H

#include "daemon/store/table.h"

struct saved_row {
    uint64_t number;
    uint64_t id;
    uint64_t tags;
};

struct pin {
    struct table *table;
    uint64_t version;
    uint64_t row_count; /* rows from here on came later */
    uint64_t cursor;    /* set by the reader: it is done with the rows below */
    /* NULL until a write comes. Then a bit a row, set for rows that were deleted in the pinned
     * version or have been saved; it replaces the table's own deleted bitmap. */
    uint32_t *skip;
    struct saved_row *saved; /* in the order of the writes */
    uint8_t *saved_rows;
    uint64_t saved_count;
    uint64_t saved_capacity;
    struct pin *next;
};

/* Pins the current version. Returns with the slow lock held; check that the table is alive. */
void pin_begin(struct pin *pin, struct table *table);
/* Needs the slow lock, and releases it. */
void pin_end(struct pin *pin);

/* For a writer that holds the write lock: saves these rows (ROW_NONE is passed over) for every pin.
 * False if a pin cannot take them. The writer then unlocks, takes `pinning` for writing, which
 * waits for the pins to end, and locks again. */
bool pins_save(struct table *table, const uint64_t *rows, uint64_t count);

#endif
