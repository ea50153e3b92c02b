/* For tests that put a daemon of their own under strain. Every failure here fails the test. */
#ifndef HOTROW_TESTS_STRAIN_H
#define HOTROW_TESTS_STRAIN_H

#include "tests/support/daemon/wire.h"
#include "tests/support/suite.h"

#define MIB (UINT64_C(1) << 20)

/* A sanitizer keeps freed memory, and much of its own, so figures mean nothing under one. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define STRAIN_MEASURES false
#else
#define STRAIN_MEASURES true
#endif

extern struct daemon strained;
/* A client that behaves. */
extern struct wire polite;

/* Starts the daemon with these flags, and with a table "wide" of one row: 1,024 times 7. */
void strain_start(const char *const *flags);
/* Also the teardown of a fixture. */
void strain_stop(void);

/* Makes the daemon's present memory its peak; the second gives the peak's rise since. */
void strain_mark_memory(void);
uint64_t strain_memory_rise(void);

/* A request of some 70 bytes for this many rows of "wide", of 4 KiB each. */
void strain_send_lookup(struct wire *wire, uint64_t rows);
void strain_expect_rows(struct wire *wire, uint64_t rows);
/* A `select` of the best of this many zeros, as `bytes` of float32. They last until the stop. */
struct pack strain_pack_select(uint64_t bytes);
/* Sends what the socket takes of a message's bytes from `start` to `end`. Returns where it got. */
uint64_t strain_offer(const struct wire *wire, const struct pack *pack, uint64_t start,
                      uint64_t end);

#endif
