/* Messages that carry descriptors, on a SOCK_SEQPACKET socket. Any thread. Failures leave errno. */
#ifndef HOTROW_BASE_DESCRIPTORS_H
#define HOTROW_BASE_DESCRIPTORS_H

#include <stdbool.h>
#include <sys/types.h>

#define DESCRIPTORS_MOST 16 /* with one message */

struct descriptors {
    int each[DESCRIPTORS_MOST];
    size_t count;
    size_t taken; /* for whoever goes through them */
};

/* It does not block. */
bool descriptors_send(int socket, const void *message, size_t bytes, const int *descriptors,
                      size_t count);
/* As recv(), and gives the message's whole length even if it has no room. `*lost` says that some
 * descriptors did not arrive. Close those that did, whatever the result. */
ssize_t descriptors_receive(int socket, void *message, size_t bytes, int flags,
                            struct descriptors *descriptors, bool *lost);
void descriptors_close(const struct descriptors *descriptors);

#endif
