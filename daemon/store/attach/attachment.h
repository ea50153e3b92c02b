/* An attachment: the daemon's side of one client's view. It has the channel to that client, the
 * memory in which the client pins and counts, and a binding for each of the view's names.
 *
 * All of this needs the attachments' `mutex`. Nothing here blocks, and a client that breaks the
 * protocol is cut off. */
#ifndef HOTROW_STORE_ATTACH_ATTACHMENT_H
#define HOTROW_STORE_ATTACH_ATTACHMENT_H

#include <sys/queue.h>

#include "common/base/spin.h"
#include "daemon/store/table.h"
#include "kernels/attached.h"

struct binding {
    struct attachment *attachment;
    const char *name;
    struct attached_slot *slot;     /* on the host */
    const _Atomic uint64_t *counts; /* NULL until the client can count */
    struct table *table;            /* a reference to the one that has the name, or NULL */
    bool untold;                    /* the client has yet to be sent what the name means */
    bool in_share;
    bool is_shown;                     /* on a GPU: its word is that of `table` */
    LIST_ENTRY(binding) link;          /* among the bindings of that table's share */
    uint64_t counted[ATTACHED_COUNTS]; /* of the counts, those that tables have been given */
};

LIST_HEAD(bindings, binding);

struct attachment {
    LIST_ENTRY(attachment) link;
    struct device *device; /* NULL on the host, like the next */
    struct gpu_view *gpu;
    int channel;
    bool started; /* the client has the other end */
    _Atomic bool cut_off;
    bool is_updating;
    size_t untold_count;
    size_t next_untold; /* no binding before it is */
    bool awaits_answer;
    bool has_advanced; /* in an update, since this was last cleared */
    struct attached_readers *readers;
    uint64_t readers_bytes;
    struct arena arena;
    size_t binding_count;
    struct binding bindings[];
};

/* It is bound to no table yet. `*client_end` is for the caller to pass on or close. */
enum status_code attachment_new(const char *const *names, size_t count, struct device *device,
                                int life_file, struct attachment **made, int *client_end,
                                struct status *status);
/* Unbind it first. */
void attachment_free(struct attachment *attachment);

/* From now on the client's lookups fail, those under way too. These three need no lock. */
void attachment_cut_off(struct attachment *attachment);
/* The same for a client that has held the daemon up, with a line in the log. */
void attachment_give_up(struct attachment *attachment, const char *what_it_did);
bool attachment_has_hung_up(const struct attachment *attachment);

/* Takes a step in telling the client its untold bindings. True once it has answered, or is cut off.
 */
bool attachment_tell(struct attachment *attachment);

void binding_mark_untold(struct binding *binding);
/* These two need the attachments' `lists`. The first takes over a reference, or NULL. */
void binding_set(struct binding *binding, struct table *table);
/* Adds what the client has counted since the last time to the table's counters. */
void binding_count(struct binding *binding);

/* A wait for clients. Set the deadline, and leave the rest zero. */
struct client_wait {
    uint64_t deadline_ns;
    struct spin spin;
    bool sleeps;
};

/* Lets a little time pass, or is false if the deadline has. */
bool client_wait_turn(struct client_wait *wait);

#endif
