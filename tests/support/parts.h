/* Dealing the tests out among processes that run side by side, as --part I/N asks. */
#ifndef HOTROW_TESTS_PARTS_H
#define HOTROW_TESTS_PARTS_H

#include <stdbool.h>

/* From now on, only every Nth test that a suite adds is kept, starting with the Ith. False unless
 * the text is "I/N" with I from 1 to N. */
bool parts_choose(const char *text);

/* How many tests the suites have added so far, kept or not. */
unsigned parts_dealt(void);

#endif
