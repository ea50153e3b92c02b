/* Host buffers that the daemon has freed, but that a client still maps or has a descriptor of.
 * Their pages stay charged to the daemon, so they count as buffers' memory until the kernel says,
 * through inotify, that the file is gone. Where it cannot, they count no longer than the buffer.
 * One thread at a time, unless marked. */
#ifndef HOTROW_SERVER_BUFFERS_LEFTOVERS_H
#define HOTROW_SERVER_BUFFERS_LEFTOVERS_H

#include <stddef.h>
#include <stdint.h>

/* Each ends with two events, and inotify's queue holds 16,384. */
#define LEFTOVERS_MOST 4096

struct leftovers {
    int inotify; /* or -1 */
    size_t count;
    uint64_t bytes;
    struct {
        int watch;
        uint64_t bytes;
    } files[LEFTOVERS_MOST];
};

void leftovers_open(struct leftovers *leftovers);
void leftovers_close(struct leftovers *leftovers);

/* Starts to watch a memfd. Returns -1 if it cannot. Any thread. */
int leftovers_watch(const struct leftovers *leftovers, int descriptor);
/* Counts a watched file from now on. It comes before the daemon lets go of that. */
void leftovers_add(struct leftovers *leftovers, int watch, uint64_t bytes);
/* Of the files that are still there. */
uint64_t leftovers_bytes(struct leftovers *leftovers);

#endif
