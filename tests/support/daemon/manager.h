/* A stand-in for the service manager: a notify socket in the test's folder (files.h), which this
 * process and the daemons that it starts then use. Every failure here fails the test. */
#ifndef HOTROW_TESTS_MANAGER_H
#define HOTROW_TESTS_MANAGER_H

#include <stdbool.h>

void manager_open(void);
void manager_close(void);

/* Reads messages until one holds these words. False if none has within that time. */
bool manager_hears(const char *words, int milliseconds);
void manager_await(const char *words);

/* For a suite that needs libsystemd. */
const char *manager_skip_reason(void);

#endif
