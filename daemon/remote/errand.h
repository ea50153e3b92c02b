/* An errand: a step for the remote thread to take, embedded in what it concerns. */
#ifndef HOTROW_REMOTE_ERRAND_H
#define HOTROW_REMOTE_ERRAND_H

#include <stddef.h>

struct remote;

struct errand {
    void (*run)(struct remote *remote, struct errand *errand);
    struct errand *next;
};

#define ERRAND_OWNER(errand, type, field) ((type *)((char *)(errand)-offsetof(type, field)))

#endif
