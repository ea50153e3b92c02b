/* What the rows of one table must hold. Any thread, once it is set up.
 *
 * In a table that the generator made, a row follows from its id and its edition, which updates
 * advance. Updates of one row that overlap in time all write the same edition, so their order does
 * not matter. Of any other table there is a copy of some rows, which holds for one version. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_TRUTH_H
#define HOTROW_CLI_LOADTEST_GENERATOR_TRUTH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct truth_row {
    uint32_t since;       /* the low bits of a version at which the row had this edition */
    uint32_t edition : 8; /* it wraps */
    uint32_t pending : 1; /* the next edition may have been written */
    uint32_t writers : 23;
};

struct truth {
    uint64_t dim;
    uint64_t salt;
    bool quantised;                 /* each row has both extremes, so that it is stored exactly */
    _Atomic struct truth_row *rows; /* zeros at first; NULL if there are no updates */
    _Atomic uint64_t version;       /* the highest that a reply to a write has given */

    const int64_t *copied_ids; /* a set; NULL for the generator's own table */
    const float *copied_rows;
    size_t copied_count;
    bool copied_missing; /* some of those ids have no row */
};

/* The editions that a row may have: `newest`, and the `count` - 1 before it. */
struct truth_span {
    uint8_t newest;
    uint32_t count; /* 0: the row is not known */
};

struct truth_span truth_span(const struct truth *truth, int64_t id, uint64_t version);
/* Of a row that is known. Generated values are eighths from -1 up, exact in every float type. */
void truth_read(const struct truth *truth, int64_t id, uint8_t edition, float *row);

/* Returns the edition to write. Each call is matched by an end, with 0 if no version came back. */
uint8_t truth_begin_write(struct truth *truth, int64_t id);
void truth_end_write(struct truth *truth, const int64_t *ids, size_t count, uint64_t version);

#endif
