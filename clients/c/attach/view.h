/* The inside of a view. daemon/store/attach/attachments.c tells the protocol.
 *
 * The view's own thread follows the daemon (follow.c): it makes each new layout (layout.c), and
 * attaches again after a loss. Gathers (gather.c) pin the current layout as they pin a table's
 * image, so the thread can switch them over without a lock, and tell when the old one is unused.
 * On a GPU (gpu_gather.c) the reader has a copy of the layout, which its kernels pin. */
#ifndef HOTROW_CLIENT_ATTACH_VIEW_H
#define HOTROW_CLIENT_ATTACH_VIEW_H

#include <pthread.h>
#include <sys/queue.h>
#include <sys/un.h>

#include "clients/c/attach/layout.h"
#include "clients/c/include/hotrow.h"
#include "common/base/arena.h"

struct failure_note {
    enum hotrow_code code;
    struct status status; /* only its message counts */
};

struct hotrow_view {
    struct pins pins;
    _Atomic uint64_t epoch;
    struct layout *layouts[2]; /* NULL while it is not attached */

    /* These never change. */
    const char **names; /* sorted and distinct, as the daemon is given them */
    size_t name_count;
    size_t *asked; /* for each name that the caller gave, its position among those */
    size_t asked_count;
    struct sockaddr_un address;
    struct arena arena;
    bool is_on_gpu;
    struct gpu_reader *reader; /* NULL on the host, and in a child of fork() */
    struct gpu_notes *notes;   /* these three go with it */
    int notes_file;
    struct gpu_name gpu;
    struct sweeper sweeper; /* the last; for the view's thread */

    LIST_ENTRY(hotrow_view) link;
    pthread_mutex_t mutex; /* guards the rest, and changes to the layouts */
    pthread_cond_t changed;
    bool has_thread; /* not in a child of fork(), until that uses it */
    pthread_t thread;
    int channel; /* or -1 */
    bool detaching;
    uint64_t attempts;   /* to attach again, that have ended */
    uint64_t attempt_ns; /* when the one under way began, or 0 */
    bool attempt_wanted;
    struct failure_note loss; /* why it is not attached */
};

/* Notes this thread's failure for hotrow_view_message(), and returns `code`. */
enum hotrow_code view_fail(enum hotrow_code code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
enum hotrow_code view_fail_as(const struct status *status);
/* The same for failures that both the host and kernels find. */
enum hotrow_code view_refuse_lost(bool is_cut_off);
enum hotrow_code view_refuse_lacking(const char *name);
enum hotrow_code view_refuse_generation(const char *name, uint64_t asked, uint64_t found);

/* A layout that is pinned. */
struct held_layout {
    const struct layout *layout;
    unsigned copy;
};

enum hotrow_code view_enter(struct hotrow_view *view, struct held_layout *held);
/* Returns `code`, unless the daemon has gone or cut the view off meanwhile: then all that was read
 * is void. */
enum hotrow_code view_leave(struct hotrow_view *view, struct held_layout held,
                            enum hotrow_code code);

/* The position of a name, or SIZE_MAX. */
size_t view_find(const struct hotrow_view *view, const char *name);
/* Fails unless gathers from a name's table can succeed. */
enum hotrow_code view_check_table(const struct hotrow_view *view, const struct layout *layout,
                                  size_t position);

#endif
