/* Opens the files that clients name, which must lie under a data root. Any thread.
 * Nothing outside the roots is ever looked at, so `denied` says nothing about what is there. */
#ifndef HOTROW_FORMATS_ROOTS_H
#define HOTROW_FORMATS_ROOTS_H

#include <limits.h>

#include "daemon/formats/file.h"

/* Like file_open(). A relative path starts at the first root, and links are followed for as long
 * as they stay under the roots. */
enum status_code roots_open(const char *const *roots, size_t root_count, const char *path,
                            struct file *file, struct status *status);
/* For a file that need not exist yet: opens the folder that it belongs in, and gives its name. */
enum status_code roots_open_folder(const char *const *roots, size_t root_count, const char *path,
                                   int *folder, char name[NAME_MAX + 1], struct status *status);

#endif
