/* A simulator of S3-FIFO (Yang and others, SOSP 2023), the yardstick for the `auto` policy.
 * Any thread. */
#ifndef HOTROW_TESTS_S3FIFO_H
#define HOTROW_TESTS_S3FIFO_H

#include "tests/support/trace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The rows that an empty cache of `cache_rows`, at least 1, fetches for the ids. They come in
 * requests of `request_ids`, within which a repeated id counts once. */
enum status_code s3fifo_fetched(const int64_t *ids, size_t count, size_t request_ids,
                                size_t cache_rows, uint64_t *fetched, struct status *status);

#ifdef __cplusplus
}
#endif
#endif
