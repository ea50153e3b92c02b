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

/* Any thread that keeps the view from closing. Returns once the gathers that are under way have
 * ended, or the view is cut off. */
void gpu_view_await(struct gpu_view *view, struct client_wait *wait);

/* For the thread that looks after the views. Of more than `most`, the second takes a sample. */
uint64_t gpu_view_new_misses(const struct gpu_view *view);
void gpu_view_take_misses(struct gpu_view *view, uint64_t most, struct missed *missed);

#endif
