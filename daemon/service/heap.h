/* Gives the heap's free pages back to the kernel, a moment after the last large block was freed.
 * Until then malloc() keeps them, so a stream of large requests takes no page faults. For
 * allocator.c, on any thread. */
#ifndef HOTROW_SERVICE_HEAP_H
#define HOTROW_SERVICE_HEAP_H

#include <stddef.h>

/* Starts the thread that does it. malloc() maps blocks of `mapped_bytes` by themselves. */
void heap_start(size_t mapped_bytes);
/* Makes the calling thread's arena one of those that are trimmed. The first call allocates. */
void heap_note_thread(void);
void heap_note_large_free(size_t bytes);

#endif
