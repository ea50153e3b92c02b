/* Orphans: host buffers that the daemon has freed, but that a client still maps or has a descriptor
 * of. Their pages stay charged to the daemon, so they count as buffers' memory until the kernel
 * says, through inotify, that the file is gone. Where it cannot, they count no longer than the
 * buffer. One thread at a time, unless marked. */
#ifndef HOTROW_SERVER_BUFFERS_ORPHANS_H
#define HOTROW_SERVER_BUFFERS_ORPHANS_H

#include <stddef.h>
#include <stdint.h>

/* Each ends with two events, and inotify's queue holds 16,384. */
#define ORPHANS_MOST 4096

struct orphans {
    int inotify; /* or -1 */
    size_t count;
    uint64_t bytes;
    struct {
        int watch;
        uint64_t bytes;
    } files[ORPHANS_MOST];
};

void orphans_open(struct orphans *orphans);
void orphans_close(struct orphans *orphans);

/* Starts to watch a memfd. Returns -1 if it cannot. Any thread. */
int orphans_watch(const struct orphans *orphans, int descriptor);
/* Counts a watched file from now on. It comes before the daemon lets go of that. */
void orphans_add(struct orphans *orphans, int watch, uint64_t bytes);
/* Of the files that are still there. */
uint64_t orphans_bytes(struct orphans *orphans);

#endif
