/* The daemon's log: one line a message on standard error, with control characters replaced.
 * Any thread. */
#ifndef HOTROW_BASE_LOG_H
#define HOTROW_BASE_LOG_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
};

/* Indexed by level, and ended by NULL. */
extern const char *const log_level_names[];

/* Gives each line its priority if standard error is the journal. Before any thread starts. */
void log_detect_journal(void);
/* Drops messages less severe than `level`. Call it before any thread starts. */
void log_set_level(enum log_level level);
void log_write(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For messages that clients can cause at will. Zero is a fresh limit. */
struct log_limit {
    _Atomic uint64_t next_ns;
};

/* True at most once a second. */
bool log_allow(struct log_limit *limit);

#endif
