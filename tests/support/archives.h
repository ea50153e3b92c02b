/* Compressed files and zip archives in the folder of files.h. Any failure fails the test. */
#ifndef HOTROW_TESTS_ARCHIVES_H
#define HOTROW_TESTS_ARCHIVES_H

#include "tests/support/files.h"

/* As libarchive names them. */
#define ARCHIVES_METHODS 5
extern const char *const archives_methods[ARCHIVES_METHODS];

/* Each returns the new file's path. */
const char *archives_pack(const char *name, const char *method, const char *path);
/* A zstd file that unpacks to the file at `path`, and then to `filler` over and over, for 16 GiB.
 */
const char *archives_pack_vast(const char *name, const char *path, const char *filler,
                               size_t bytes);
/* Of these files in the folder, whose names end with NULL. */
const char *archives_zip(const char *name, const char *const *members);

#endif
