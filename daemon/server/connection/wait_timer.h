/* How long a connection has waited for its client. Its loop's thread only.
 * Time is counted in ticks, so a daemon that was itself held up blames nobody. */
#ifndef HOTROW_SERVER_CONNECTION_WAIT_TIMER_H
#define HOTROW_SERVER_CONNECTION_WAIT_TIMER_H

#include <stdbool.h>
#include <stdint.h>

/* A client that sends or reads less than this in a time-out has stalled. */
#define WAIT_TIMER_LEAST_BYTES (UINT64_C(256) << 10)

/* Zero is a fresh one. */
struct wait_timer {
    uint64_t message_ms; /* for the rest of a message */
    uint64_t stall_ms;
    uint64_t moved_bytes;
};

static inline void wait_timer_note_bytes(struct wait_timer *wait_timer, uint64_t bytes)
{
    wait_timer->moved_bytes += bytes;
    if (wait_timer->moved_bytes >= WAIT_TIMER_LEAST_BYTES)
        wait_timer->stall_ms = wait_timer->moved_bytes = 0;
}

static inline void wait_timer_tick(struct wait_timer *wait_timer, uint64_t passed_ms,
                                   bool awaits_message, bool awaits_reading)
{
    wait_timer->message_ms = awaits_message ? wait_timer->message_ms + passed_ms : 0;
    wait_timer->stall_ms = awaits_message || awaits_reading ? wait_timer->stall_ms + passed_ms : 0;
}

#endif
