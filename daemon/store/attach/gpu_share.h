/* A GPU share: what a table has on a device for as long as some view there has it, and its writer's
 * duties to those views. share.h calls these at each of its own steps, and says who may. Those that
 * take a table do so for each device on which it has one. */
#ifndef HOTROW_STORE_ATTACH_GPU_SHARE_H
#define HOTROW_STORE_ATTACH_GPU_SHARE_H

#include "daemon/store/attach/export.h"
#include "daemon/store/attach/gpu_overlay.h"

/* What views are told of a table. */
struct gpu_description {
    struct gpu_facts facts;
    struct export *parts[GPU_PARTS];
};

struct gpu_share {
    struct residency *residency;
    LIST_ENTRY(gpu_share) link; /* among its device's */
    struct gpu_overlay overlay; /* is replaced under `folding` */
    bool stays_small;           /* since there was no room for a larger one */

    /* These change under the attachments' `mutex`. */
    struct gpu_description told;
    bool refusal; /* in place of that */
    struct bindings bindings;

    /* These change under the attachments' `lists`. */
    struct gpu_state state; /* that views are shown */
    bool is_written;        /* between the first and the last step of a write */
    bool is_joint;
    bool is_staged; /* It is to show its overlay together with the other tables of a joint write. */
    bool defers;    /* that write */
};

static inline struct gpu_share *binding_gpu_share(const struct binding *binding)
{
    const struct attachment *attachment = binding->attachment;
    return binding->in_share ? residency_on(binding->table, attachment->device)->share : NULL;
}

enum status_code gpu_share_open(struct residency *residency, struct status *status);
/* For one that may have none. With `if_unbound` it stays while some view is bound to it; without,
 * the table must have left all views. */
void gpu_share_close(struct residency *residency, bool if_unbound);

enum status_code gpu_shares_reserve(struct table *table, const struct write_batch *batch,
                                    struct status *status);
/* `deferrable` says that the GPU needs nothing but the rows, and a resident table's new entries. */
enum status_code gpu_shares_fill(struct table *table, const struct streams *streams,
                                 const struct write_batch *batch, bool deferrable,
                                 struct status *status);
void gpu_shares_mark_joint(struct table *table, bool is_joint);
void gpu_shares_show_overlay(struct table *table);
void gpu_shares_begin_write(struct table *table);
void gpu_shares_end_write(struct table *table);
void gpu_shares_trim(struct table *table);
void gpu_shares_follow_arrays(struct table *table);
void gpu_shares_show(struct table *table);

/* Within a write: whether it leaves this device's copy alone. It must then be deferred instead,
 * under the table's write lock. */
bool gpu_share_defers(const struct residency *residency);
void gpu_share_defer(struct residency *residency, const struct deferral *deferral);
/* Before anything else reads or changes the GPUs' copies. For the writer, and for readers once they
 * have their lock. */
void gpu_shares_fold(const struct table *table);

/* For gpu_views.c. The first needs `folding`, and the second the attachments' `mutex` and the
 * budget's. It leaves the views to be told. */
void gpu_share_hide_if_folded(struct gpu_share *share);
void gpu_share_follow_cache(struct gpu_share *share);

#endif
