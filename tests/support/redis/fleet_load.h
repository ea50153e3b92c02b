/* Load on the fleet's sparse table "t", with a model of what it may hold.
 *
 * A thread for each sidecar sets rows that only it writes, adds to rows that all write, and looks
 * up any. No row may be torn or missing, and its own must be those that it wrote last, or that a
 * write answered `unavailable` had. Every failure here fails the test. */
#ifndef HOTROW_TESTS_FLEET_LOAD_H
#define HOTROW_TESTS_FLEET_LOAD_H

#include <stdbool.h>

enum {
    FLEET_LOAD_DIM = 3,
    FLEET_LOAD_IDS = 240,
};

/* Writes every row for the first time. */
void fleet_load_open(void);
void fleet_load_close(void);

void fleet_load_start(void);
/* Waits until each thread has had this many more rounds in which nothing failed. */
void fleet_load_await(unsigned rounds);
/* Waits until all sidecars agree with each other and with the store, and checks that against the
 * model. Returns how many requests were answered `unavailable`. */
unsigned fleet_load_stop(void);

#endif
