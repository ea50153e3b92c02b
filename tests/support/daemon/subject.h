/* A daemon with a state directory that each test starts and crashes, and a connection to it. */
#ifndef HOTROW_TESTS_SUBJECT_H
#define HOTROW_TESTS_SUBJECT_H

#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"
#include "tests/support/suite.h"

extern struct daemon subject;
extern struct wire subject_wire;

/* Its own, and that of files.h. */
void subject_add_fixtures(TCase *tests);

/* The directory lies in files_folder(), which is the data root. The flag may be NULL. */
void subject_start(const char *directory, const char *flag, const char *value);
void subject_crash(void);
/* The ids and the rows are JSON. */
void subject_expect_rows(const char *table, const char *ids, const char *rows, int version);

#endif
