/* How long a connection has waited for its client. Its loop's thread only.
 * Time is counted in sweeps, so a daemon that was itself held up blames nobody. */
#ifndef HOTROW_SERVER_CONNECTION_PATIENCE_H
#define HOTROW_SERVER_CONNECTION_PATIENCE_H

#include <stdbool.h>
#include <stdint.h>

/* A client that sends or reads less than this in a time-out has stalled. */
#define PATIENCE_LEAST_BYTES (UINT64_C(256) << 10)

/* Zero is a fresh one. */
struct patience {
    uint64_t message_ms; /* for the rest of a message */
    uint64_t stall_ms;
    uint64_t moved_bytes;
};

static inline void patience_note_bytes(struct patience *patience, uint64_t bytes)
{
    patience->moved_bytes += bytes;
    if (patience->moved_bytes >= PATIENCE_LEAST_BYTES)
        patience->stall_ms = patience->moved_bytes = 0;
}

static inline void patience_sweep(struct patience *patience, uint64_t passed_ms,
                                  bool awaits_message, bool awaits_reading)
{
    patience->message_ms = awaits_message ? patience->message_ms + passed_ms : 0;
    patience->stall_ms = awaits_message || awaits_reading ? patience->stall_ms + passed_ms : 0;
}

#endif
