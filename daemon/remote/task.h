/* A task: a step for the remote thread to take, embedded in what it concerns. */
#ifndef HOTROW_REMOTE_TASK_H
#define HOTROW_REMOTE_TASK_H

#include <stddef.h>

struct remote;

struct remote_task {
    void (*run)(struct remote *remote, struct remote_task *task);
    struct remote_task *next;
};

#define REMOTE_TASK_OWNER(task, type, field) ((type *)((char *)(task)-offsetof(type, field)))

#endif
