/* Checksums of files. A range of a file is cut into blocks, and its checksum is the sum of
 * theirs, so blocks can be written or checked in any order. Stored files depend on this rule. Any
 * thread. */
#ifndef HOTROW_FORMATS_READING_CHECKSUM_H
#define HOTROW_FORMATS_READING_CHECKSUM_H

#include "common/base/workers.h"
#include "common/formats/reading/file.h"

#define CHECKSUM_BLOCK_BYTES (UINT64_C(1) << 20)

/* XXH3 of 64 bits. A block's seed is its offset in the file. */
uint64_t checksum_bytes(const void *data, uint64_t bytes, uint64_t seed);

/* Adds the checksum of a range to `sum`. */
enum status_code checksum_add_range(const struct file *file, uint64_t offset, uint64_t bytes,
                                    struct workers *workers, uint64_t *sum, struct status *status);

#endif
