/* Frees large heap blocks a piece at a time. Unmapping a message or a reply of 100 MiB takes
 * milliseconds, in which a loop would serve nobody. Each thread has its own list. */
#ifndef HOTROW_SERVER_BUFFERS_DISCARD_H
#define HOTROW_SERVER_BUFFERS_DISCARD_H

#include <stdbool.h>

/* In place of free(). It frees at once a small block, any block while memory is scarce, and any
 * outside the two calls below. */
void discard(void *block);

void discard_begin(void);
/* Frees all that is left. */
void discard_end(void);
/* Frees a piece. False if there was none. */
bool discard_step(void);

#endif
