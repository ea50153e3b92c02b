/* A table's clock, by which its rows expire. It is set from the time of day when the table is made
 * or restored, and from then on goes by the host's uptime. So a step of the time of day makes no
 * row older or younger: it only changes how far the table's clock is ahead of that. This is stored
 * with the table, and tells the next start how long the daemon was down. Any thread, once it is
 * set. */
#ifndef HOTROW_STORE_WRITE_TABLE_CLOCK_H
#define HOTROW_STORE_WRITE_TABLE_CLOCK_H

#include <stdint.h>
#include <time.h>

struct table_clock {
    uint64_t offset; /* from the uptime, modulo 2^64 */
};

/* Reads a clock of the system's, in nanoseconds. Tests put their own here. */
extern uint64_t (*table_clock_source)(clockid_t clock);

static inline uint64_t table_clock_uptime(void)
{
    return table_clock_source(CLOCK_BOOTTIME);
}

/* To so far ahead of the time of day, but to no earlier time than `least`. */
void table_clock_set(struct table_clock *clock, int64_t ahead_ns, uint64_t least);

static inline uint64_t table_clock_at(struct table_clock clock, uint64_t uptime_ns)
{
    const int64_t time = (int64_t)(uptime_ns + clock.offset);
    return time < 0 ? 0 : (uint64_t)time;
}

/* Rounded, so that it stays the same between steps. */
int64_t table_clock_ahead(struct table_clock clock);

#endif
