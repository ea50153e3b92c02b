/* A stream and device memory on the backend under test, released after each test.
 * A suite that uses them calls tcase_add_checked_fixture(tests, device_setup, device_teardown). */
#ifndef HOTROW_TESTS_DEVICE_H
#define HOTROW_TESTS_DEVICE_H

#include "tests/support/suite.h"

void device_setup(void);
void device_teardown(void);

const struct backend_ops *device_ops(void);
struct stream *device_stream(void);
void device_wait(void);

/* Filled with DEVICE_POISON, so that an output that was never written shows. */
#define DEVICE_POISON 0xa5
void *device_alloc(enum memory_kind kind, size_t bytes);
void *device_zeroed(size_t bytes);
void *device_upload(const void *data, size_t bytes);
/* Waits, and returns a host copy. */
void *device_download(const void *data, size_t bytes);
/* Releases all memory now, for a test that loops over large cases. */
void device_release(void);

#endif
