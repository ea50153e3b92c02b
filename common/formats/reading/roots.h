/* Opens the files that clients name, which must lie under a data root. Any thread.
 * Nothing outside the roots is ever looked at, so `denied` says nothing about what is there. */
#ifndef HOTROW_FORMATS_READING_ROOTS_H
#define HOTROW_FORMATS_READING_ROOTS_H

#include <limits.h>

#include "common/formats/reading/file.h"

/* Tells the files under the roots that are not for clients all the same. Zero allows all. */
struct roots_guard {
    bool (*forbids)(const void *context, int folder, const char *name);
    const void *context;
};

/* Fails `denied` if the guard forbids this name in this folder. */
enum status_code roots_check_guard(struct roots_guard guard, int folder, const char *name,
                                   struct status *status);

/* Like file_open(). A relative path starts at the first root, and links are followed for as long
 * as they stay under the roots. */
enum status_code roots_open(const char *const *roots, size_t root_count, const char *path,
                            struct roots_guard guard, struct file *file, struct status *status);
/* For a file that need not exist yet: opens the folder that it belongs in, and gives its name. */
enum status_code roots_open_folder(const char *const *roots, size_t root_count, const char *path,
                                   int *folder, char name[NAME_MAX + 1], struct status *status);

#endif
