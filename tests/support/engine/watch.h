/* An engine whose use of the backend a test can count, stop, slow down and make fail. The CPU route
 * has a backend of its own, and is not watched. Add this fixture in place of engine.h's. */
#ifndef HOTROW_TESTS_WATCH_H
#define HOTROW_TESTS_WATCH_H

#include "tests/support/engine/model.h"

enum watched {
    WATCH_GATHER,
    WATCH_PROBE,
    WATCH_FILL,
    WATCH_PATCH,
    WATCH_COPY_ROWS,
    WATCH_LARGE_COPY, /* of 512 KiB or more */
    WATCH_WAIT,
    WATCH_MAPPING, /* pinning, unpinning, and all that is done to a region */
    WATCH_COUNT,
};

struct watch_memory {
    uint64_t pieces; /* allocations, regions and pinned ranges that are held now */
    uint64_t device_bytes;
    uint64_t most_device_bytes;
};

void watch_add_fixture(TCase *tests);
void watch_open(struct engine_config config);
/* With fixture_config() and this budget. */
void watch_open_within(uint64_t budget);

/* Calls since the last reading. */
uint64_t watch_calls(enum watched operation);
/* Likewise, the lines, ids and words that the cache's upkeep, copies and clears have gone through.
 */
uint64_t watch_work(void);
struct watch_memory watch_memory(void);

/* Submits a request, and returns once it has stopped before this operation. Each later call of the
 * operation stops too. watch_release() fails the test if they had to be let go after a long time,
 * which means that the test itself was held up. */
void watch_stop_at(enum watched operation, struct request *request);
void watch_release(void);
/* Lets the stopped request go on to the next such operation. False, and released, if it ends first.
 */
bool watch_step(const struct request *request);

/* From now on each wait for a stream takes this much longer. */
void watch_delay(uint64_t microseconds);
/* From now on the router is told that each ping took this long, whoever else uses the GPU. */
void watch_round_trip(uint64_t nanoseconds);

/* Lets `successes` allocations and pinnings pass, then fails `failures` of them. */
void watch_fail_after(int successes, int failures);
/* Ends that. True if any failed. */
bool watch_stop_failing(void);

#endif
