/* A stand-in for a GPU: a backend that runs the CPU's kernels, and is as strict as a device.
 *
 * - Only its own kernels and copies can touch its device memory. Anything else gets SIGSEGV.
 * - A stream's work runs when the stream is waited for, or before a search, which may wait.
 * - Every array that a kernel is given must be pinned or on this device when the kernel runs.
 * - New memory does not begin with zeros.
 *
 * It reports a broken rule on standard error, and aborts. Stand-ins share nothing, so several may
 * be open at once. Kernels run on the thread that waits, without the workers. */
#ifndef HOTROW_TESTS_STAND_IN_H
#define HOTROW_TESTS_STAND_IN_H

#include "kernels/backend.h"

enum status_code stand_in_open(struct workers *workers, struct backend **backend,
                               struct status *status);
/* Several, linked by `next`. They share their pinned memory, and none reaches another's device
 * memory. */
enum status_code stand_in_open_devices(uint32_t count, struct workers *workers,
                                       struct backend **first, struct status *status);

/* Hiding device memory takes one of the processor's 15 protection keys. A stand-in that gets none
 * keeps the other rules. This says whether the next would get one. */
bool stand_in_can_hide(void);

/* How many allocations, pinned ranges and regions it holds, with those after it. */
unsigned stand_in_pieces(const struct backend *backend);

#endif
