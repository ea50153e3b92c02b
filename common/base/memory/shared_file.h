/* Files of memory that processes share. Any thread. Failures are told by errno. */
#ifndef HOTROW_BASE_MEMORY_SHARED_FILE_H
#define HOTROW_BASE_MEMORY_SHARED_FILE_H

#include <stdbool.h>
#include <stdint.h>

/* Makes a file of so many bytes, a whole number of pages, and maps it for writing. It has no memory
 * yet. NULL after a failure, which leaves nothing open. */
void *shared_file_make(uint64_t bytes, int *file);

/* Makes it fit to be passed on: it is cut to `bytes`, and nobody can change its size again. With
 * `read_only`, the maker's mapping is the only way to write to it, and no page can be freed. */
bool shared_file_seal(int file, uint64_t bytes, bool read_only);

/* Gives memory to a part of it, on huge pages where the system can. */
bool shared_file_fill(int file, uint8_t *data, uint64_t begin, uint64_t end);
/* Whether the system can. */
bool shared_files_get_huge_pages(void);

/* The mapping starts at a huge page, so that all of it can use them, and a child of fork() does not
 * inherit it. NULL after a failure. */
void *shared_file_map(int file, uint64_t bytes, bool writable);

#endif
