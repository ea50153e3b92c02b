/* Writing files so that they survive a power cut. A failure of the disk is `unavailable`, with the
 * cause. Any thread. */
#ifndef HOTROW_STATE_DISK_H
#define HOTROW_STATE_DISK_H

#include <stdint.h>

#include "protocol/status.h"

#define DISK_DRAFT_SUFFIX ".new"

/* Fills `status` with "cannot <action>: " and an errno value's text. */
enum status_code disk_fail(int error, const char *action, struct status *status);

enum status_code disk_write(int descriptor, uint64_t offset, const void *data, uint64_t bytes,
                            struct status *status);
/* Of a file's content, or of the names in a folder. */
enum status_code disk_sync(int descriptor, struct status *status);

/* Opens a folder, as in openat(). It is made, for the daemon's user alone, if it is not there. */
enum status_code disk_make_folder(int parent, const char *name, int *folder, struct status *status);
/* Renames within a folder, replacing what is there, and syncs that. */
enum status_code disk_rename(int folder, const char *from, const char *to, struct status *status);
/* Gives `name` this content, at once or not at all, by way of a draft beside it. */
enum status_code disk_replace(int folder, const char *name, const void *data, uint64_t bytes,
                              struct status *status);

/* Calls `visit` with each name in a folder but "." and "..", until that fails. */
typedef enum status_code disk_visit(void *context, const char *name, struct status *status);
enum status_code disk_list(int folder, disk_visit *visit, void *context, struct status *status);

void disk_close(int descriptor); /* takes -1 too */

#endif
