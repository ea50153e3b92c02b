/* The tests of test_attach_lookups.c that hold for a view on a GPU too. */
#ifndef HOTROW_TESTS_ATTACH_LOOKUPS_H
#define HOTROW_TESTS_ATTACH_LOOKUPS_H

#include "tests/support/suite.h"

/* They use the shared daemon. */
void attach_lookups_add_shared(TCase *tests, bool is_emulated);

#endif
