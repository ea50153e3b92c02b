/* Checks a log's file before LMDB opens it. LMDB trusts its own pages, which have no checksums: a
 * flipped bit there can crash it, make it write over live pages, or take it back a commit.
 * One thread, while nothing else has the file open. */
#ifndef HOTROW_DURABLE_FILES_VERIFY_H
#define HOTROW_DURABLE_FILES_VERIFY_H

#include "daemon/durable/files/database.h"

/* Says whether a record is sound. It sees only those that are small enough to lie in a leaf. */
typedef bool verify_record(struct bytes key, struct bytes value);

/* Fails `bad_file` unless LMDB can safely use the last commit. A commit's number that is damaged is
 * mended in the file. Keys that are merely `misplaced` can be walked, but not searched. */
enum status_code verify_log(const char *path, verify_record *is_sound, bool *misplaced,
                            struct status *status);

#endif
