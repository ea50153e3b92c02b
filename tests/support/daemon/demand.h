/* Requests that take much memory, for a daemon that may refuse them. Each waits for its reply and
 * is true if it was served, and false if the answer was `out_of_memory`. Any other end fails the
 * test. Each wire may have a thread of its own. */
#ifndef HOTROW_TESTS_DEMAND_H
#define HOTROW_TESTS_DEMAND_H

#include "tests/support/daemon/wire.h"

/* Of every table here, whose rows thus take 1 KiB. */
#define DEMAND_DIM 256
#define DEMAND_ROWS_A_MIB UINT64_C(1024)

struct demand_rows {
    const char *table;
    uint64_t first;
    uint64_t count;
};

/* Receives the reply to the wire's last request. */
bool demand_served(struct wire *wire);
bool demand(struct wire *wire, const char *method, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Sets every value of the rows, sent as a tensor or as plain arrays of a byte a number. */
bool demand_update(struct wire *wire, struct demand_rows rows, uint8_t value);
bool demand_plain_update(struct wire *wire, struct demand_rows rows, uint8_t value);
bool demand_delete(struct wire *wire, struct demand_rows rows);
bool demand_prefetch(struct wire *wire, struct demand_rows rows);
/* Looks the rows up, and fails the test unless each ends in this value. */
bool demand_rows(struct wire *wire, struct demand_rows rows, uint8_t value);

#endif
