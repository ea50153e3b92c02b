/* A second process that drops the generated tables if the first cannot, since a daemon keeps its
 * tables for good. They cannot be temporary: a run has connections of its own, and its updates must
 * cost what a real table's do. The caller's thread only, while the process has no other. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_CLEANER_H
#define HOTROW_CLI_LOADTEST_GENERATOR_CLEANER_H

#include "clients/cli/loadtest/generator/internal.h"

/* Once the load is connected and laid out, and before it makes a table. */
enum status_code cleaner_start(struct load *load, struct status *status);
/* Ends the cleaner if the tables are gone, and otherwise sets it to work. There may be none. */
void cleaner_finish(struct load *load, bool tables_gone);

#endif
