/* What an attachment on a GPU has beyond one on the host: the signals that the daemon writes, the
 * notes that the client's kernels write, and its place in an update. It ends with its attachment.
 */
#ifndef HOTROW_STORE_ATTACH_GPU_VIEW_H
#define HOTROW_STORE_ATTACH_GPU_VIEW_H

#include "daemon/store/attach/attachment.h"
#include "daemon/store/attach/gpu_views.h"

struct gpu_view {
    struct attachment *attachment;
    struct gpu_views *views;
    LIST_ENTRY(gpu_view) link;
    struct gpu_signals *signals;
    _Atomic(struct gpu_notes *) notes; /* NULL until the client has sent them */
    _Atomic uint64_t miss_tail;

    /* These two change under the attachments' `lists`. */
    uint32_t column;
    uint32_t joints;

    /* These are for whoever tells it, under the attachments' `mutex`. */
    int next_part;
    size_t next_piece;
    uint64_t sent[GPU_PARTS]; /* the last memory of each part in this update */
};

/* For a view whose first two fields and signals are set. Neither needs the attachments' locks, and
 * the second needs it to be cut off. */
void gpu_view_open(struct gpu_view *view);
void gpu_view_close(struct gpu_view *view);

/* The steps of an update, with the attachments' `mutex`. False leaves errno, as sending does. */
bool gpu_view_begin_update(struct gpu_view *view);
/* For a binding that is in a share: sends its memories, and then fills in its table. */
bool gpu_view_send_parts(struct gpu_view *view, const struct binding *binding,
                         struct attached_change *change);

/* With the attachments' `lists`. The second shows the present states of all its tables at once. */
void gpu_view_show(const struct binding *binding);
void gpu_view_show_jointly(struct gpu_view *view);

/* Once its signals say that it is cut off, and before anybody stops waiting for it. */
void gpu_view_abandon(struct gpu_view *view);

#define GPU_GATHERS_ROOM 128

/* Gathers that were under way. Those of all views are noted before the wait for any, so that one
 * that stalls takes no time from the others. For any thread that keeps the views from closing. */
struct gpu_gathers {
    const struct attachments *attachments;
    size_t count;
    struct seen_pin {
        struct attachment *attachment;
        const uint32_t *pin;
        uint32_t seen;
    } each[GPU_GATHERS_ROOM];
};

void gpu_gathers_add(struct gpu_gathers *gathers, const struct gpu_view *view);
/* Returns once each has ended, or its view is cut off. */
void gpu_gathers_await(struct gpu_gathers *gathers);

/* For the thread that looks after the views. Of more than `most`, the second takes a sample. */
uint64_t gpu_view_new_misses(const struct gpu_view *view);
void gpu_view_take_misses(struct gpu_view *view, uint64_t most, struct missed *missed);

#endif
