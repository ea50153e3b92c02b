/* Many arrays in one allocation of the backend, with a host copy that a test reads and writes.
 * Allocating on a GPU is slow, so a test opens one image and clears it between its cases.
 * It needs the fixture of device.h, which also releases it. */
#ifndef HOTROW_TESTS_IMAGE_H
#define HOTROW_TESTS_IMAGE_H

#include "tests/support/kernels/device.h"

void image_open(enum memory_kind kind, size_t capacity);
void image_clear(void);

/* Host bytes, aligned to 16 and no more. They and their surroundings hold DEVICE_POISON. */
void *image_take(size_t bytes);
void *image_zeroed(size_t bytes);

/* From the host copy's address to the backend's, and back. NULL stays NULL. */
void *image_device(const void *host);
void *image_host(const void *device);
struct table_view image_device_table(struct table_view table);

void image_upload(void);
/* Waits, and replaces the host copy. */
void image_download(void);

/* Says that the kernels were allowed to write these bytes since the last upload. */
void image_allow(const void *host, size_t bytes);
/* Fails the test if any other byte differs from what was uploaded. */
void image_assert_rest_unchanged(void);
/* Takes the host copy back to what was uploaded. */
void image_revert(void);

/* As ck_assert_msg(), but fast enough for inner loops: Check logs each assertion that passes. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : (void)ck_abort_msg(__VA_ARGS__))

/* For a loop from 0 over the CPU levels: false past the last. Other backends have one level. */
bool image_enter_level(int level);

#endif
