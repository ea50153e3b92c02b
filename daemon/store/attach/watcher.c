#include "daemon/store/attach/watcher.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TICK_MS 1000

/* A robust mutex would do the same, but a client could not read it without writing to it. */
static bool tie_life_to_thread(struct watcher *self)
{
    self->robust_entry.next = &self->robust_head.list;
    self->robust_head = (struct robust_list_head){
        .list.next = &self->robust_entry,
        .futex_offset = (long)((uintptr_t)self->life.base - (uintptr_t)&self->robust_entry)};
    *(_Atomic uint32_t *)self->life.base = (uint32_t)gettid();
    return syscall(SYS_set_robust_list, &self->robust_head, sizeof self->robust_head) == 0;
}

static void *watch(void *context)
{
    struct watcher *self = context;
    const bool running = self->running = tie_life_to_thread(self);
    sem_post(&self->alive);
    for (struct epoll_event event = {0}; running; event.data.ptr = NULL) {
        epoll_wait(self->epoll, &event, 1, TICK_MS);
        if (event.data.ptr == self)
            break;
        self->notice(self->context, event.data.ptr);
    }
    return NULL;
}

static bool add(struct watcher *self, int descriptor, uint32_t events, void *owner)
{
    struct epoll_event event = {.events = events | EPOLLONESHOT, .data.ptr = owner};
    return epoll_ctl(self->epoll, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

bool watcher_add(struct watcher *watcher, int channel, void *owner)
{
    return add(watcher, channel, EPOLLRDHUP, owner);
}

static void release(struct watcher *self, struct backend *backend)
{
    if (self->epoll >= 0)
        close(self->epoll);
    if (self->stop >= 0)
        close(self->stop);
    sem_destroy(&self->alive);
    pages_free(&self->life, backend);
    self->running = false;
}

/* Returns 0 or an errno. */
static int start_thread(struct watcher *self)
{
    self->epoll = epoll_create1(EPOLL_CLOEXEC);
    self->stop = eventfd(0, EFD_CLOEXEC);
    sem_init(&self->alive, 0, 0);
    if (self->epoll < 0 || self->stop < 0 || !add(self, self->stop, EPOLLIN, self))
        return errno;
    const int error = pthread_create(&self->thread, NULL, watch, self);
    if (error != 0)
        return error;
    pthread_setname_np(self->thread, "views");
    while (sem_wait(&self->alive) != 0)
        ;
    if (self->running)
        return 0;
    pthread_join(self->thread, NULL);
    return ENOSYS;
}

enum status_code watcher_start(struct watcher *watcher, struct backend *backend,
                               watcher_notice *notice, void *context, struct status *status)
{
    if (watcher->running)
        return STATUS_OK;
    *watcher = (struct watcher){.notice = notice, .context = context, .life.shared = true};
    TRY(pages_grow(&watcher->life, backend, sizeof(uint32_t), status));
    const int error = start_thread(watcher);
    if (error == 0)
        return STATUS_OK;
    release(watcher, backend);
    return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot watch over views: %s",
                       strerror(error));
}

void watcher_stop(struct watcher *watcher, struct backend *backend)
{
    if (!watcher->running)
        return;
    eventfd_write(watcher->stop, 1);
    pthread_join(watcher->thread, NULL);
    release(watcher, backend);
}
