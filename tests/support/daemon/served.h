/* Fixtures for tests that talk to a daemon over the wire.
 *
 * A suite shares one daemon, whose data root is the folder of tests/support/files.h. Each test gets
 * a connection, and a table "t" of 8 rows, in which row i is [i, 10 i] and has the tags i. After
 * the test a new connection must find "t" unchanged and nothing locked; then all tables are
 * dropped. */
#ifndef HOTROW_TESTS_SERVED_H
#define HOTROW_TESTS_SERVED_H

#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

extern struct wire served;

void served_add_fixtures(TCase *tests);

/* Makes another table like "t". `options` are arguments of `create`: "'rows':8,'cache_rows':4". */
void served_create(const char *table, const char *options);

#endif
