#include "daemon/server/buffers/orphans.h"

#include <stdio.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    EVENTS_A_READ = 64,
};

int orphans_watch(const struct orphans *orphans, int descriptor)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return inotify_add_watch(orphans->inotify, path, IN_DELETE_SELF);
}

static void forget(struct orphans *orphans, int watch)
{
    for (size_t i = 0; i < orphans->count; i++) {
        if (orphans->files[i].watch == watch) {
            orphans->bytes -= orphans->files[i].bytes;
            orphans->files[i] = orphans->files[--orphans->count];
            return;
        }
    }
}

/* An event of a watched file has no name, so all have one size. */
uint64_t orphans_bytes(struct orphans *orphans)
{
    _Alignas(struct inotify_event) char events[EVENTS_A_READ * sizeof(struct inotify_event)];
    for (ssize_t bytes;
         orphans->count > 0 && (bytes = read(orphans->inotify, events, sizeof events)) > 0;)
        for (size_t at = 0; at < (size_t)bytes; at += sizeof(struct inotify_event))
            forget(orphans, ((const struct inotify_event *)(events + at))->wd);
    return orphans->bytes;
}

void orphans_add(struct orphans *orphans, int watch, uint64_t bytes)
{
    if (watch < 0)
        return;
    orphans_bytes(orphans);
    if (orphans->count == ORPHANS_MOST) {
        inotify_rm_watch(orphans->inotify, watch);
        return;
    }
    orphans->files[orphans->count].watch = watch;
    orphans->files[orphans->count++].bytes = bytes;
    orphans->bytes += bytes;
}

/* A kernel that took the watch and never told of the end would use up the memory for good. */
void orphans_open(struct orphans *orphans)
{
    orphans->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    orphans->count = orphans->bytes = 0;
    const int trial = memfd_create("hotrow-trial", MFD_CLOEXEC);
    const int watch = orphans_watch(orphans, trial);
    orphans_add(orphans, watch, 1);
    if (trial >= 0)
        close(trial);
    if (watch < 0 || orphans_bytes(orphans) > 0)
        orphans_close(orphans);
}

void orphans_close(struct orphans *orphans)
{
    if (orphans->inotify >= 0)
        close(orphans->inotify);
    orphans->inotify = -1;
    orphans->count = orphans->bytes = 0;
}
