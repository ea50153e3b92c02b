#include "daemon/server/buffers/leftovers.h"

#include <stdio.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    EVENTS_A_READ = 64,
};

int leftovers_watch(const struct leftovers *leftovers, int descriptor)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return inotify_add_watch(leftovers->inotify, path, IN_DELETE_SELF);
}

static void forget(struct leftovers *leftovers, int watch)
{
    for (size_t i = 0; i < leftovers->count; i++) {
        if (leftovers->files[i].watch == watch) {
            leftovers->bytes -= leftovers->files[i].bytes;
            leftovers->files[i] = leftovers->files[--leftovers->count];
            return;
        }
    }
}

/* An event of a watched file has no name, so all have one size. */
uint64_t leftovers_bytes(struct leftovers *leftovers)
{
    _Alignas(struct inotify_event) char events[EVENTS_A_READ * sizeof(struct inotify_event)];
    for (ssize_t bytes;
         leftovers->count > 0 && (bytes = read(leftovers->inotify, events, sizeof events)) > 0;)
        for (size_t at = 0; at < (size_t)bytes; at += sizeof(struct inotify_event))
            forget(leftovers, ((const struct inotify_event *)(events + at))->wd);
    return leftovers->bytes;
}

void leftovers_add(struct leftovers *leftovers, int watch, uint64_t bytes)
{
    if (watch < 0)
        return;
    leftovers_bytes(leftovers);
    if (leftovers->count == LEFTOVERS_MOST) {
        inotify_rm_watch(leftovers->inotify, watch);
        return;
    }
    leftovers->files[leftovers->count].watch = watch;
    leftovers->files[leftovers->count++].bytes = bytes;
    leftovers->bytes += bytes;
}

/* A kernel that took the watch and never told of the end would use up the memory for good. */
void leftovers_open(struct leftovers *leftovers)
{
    leftovers->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    leftovers->count = leftovers->bytes = 0;
    const int trial = memfd_create("hotrow-trial", MFD_CLOEXEC);
    const int watch = leftovers_watch(leftovers, trial);
    leftovers_add(leftovers, watch, 1);
    if (trial >= 0)
        close(trial);
    if (watch < 0 || leftovers_bytes(leftovers) > 0)
        leftovers_close(leftovers);
}

void leftovers_close(struct leftovers *leftovers)
{
    if (leftovers->inotify >= 0)
        close(leftovers->inotify);
    leftovers->inotify = -1;
    leftovers->count = leftovers->bytes = 0;
}
