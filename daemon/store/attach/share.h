/* A share: what a table has once it has been attached, and its writer's duties to those who read it
 * from other processes. attachments.c tells the whole sequence.
 *
 * Unless it says otherwise, each function is for the table's writer, which holds none of its locks,
 * and does nothing for a table without a share. Each takes the same step in its GPU shares. */
#ifndef HOTROW_STORE_ATTACH_SHARE_H
#define HOTROW_STORE_ATTACH_SHARE_H

#include "daemon/store/write/write.h"

struct share {
    struct store *store;
    /* The writer changes these with both of the attachments' locks. */
    struct pages overlay;
    uint64_t key_room; /* the ids of a write that the overlay can take */
    uint32_t overlay_seed;
    struct attached_table told;
    int files[ATTACHED_FILES];

    struct bindings bindings;
};

/* Any thread. Fails `bad_request`, with the reason, for a table that cannot have one. */
enum status_code share_check(const struct table *table, struct status *status);
/* For a table that has no arrays yet: has them made where clients can read them, if some view has
 * its name, and else so that share_open() has little to copy. */
void share_plan(struct store *store, struct table *table);
/* Gives the table a share on a device, or with NULL on the host, for which its arrays move into
 * shared memory. It keeps a backing from writing meanwhile. After a failure it serves as before. */
bool share_is_open(const struct table *table, const struct device *device);
enum status_code share_open(struct store *store, struct table *table, const struct device *device,
                            struct status *status);
/* With the last reference to the table. */
void share_close(struct table *table);
/* Its memory, beside the host tier's. */
uint64_t share_bytes(const struct table *table);

/* With the attachments' `mutex`. Returns how many files it has listed. */
size_t share_describe(const struct table *table, struct attached_table *description, int *files);

/* A write takes these steps. Clients see all of it from the third on, and it is applied in place
 * before the last. Only the first can fail, and gpu_shares_fill() goes with the second. A joint
 * write takes each step in all its tables before the next, and has them marked around the third. */
enum status_code share_reserve(struct table *table, const struct write_batch *batch,
                               struct status *status);
void share_fill_overlay(struct table *table, const struct write_batch *batch);
void share_show_overlay(struct table *table);
void share_begin_write(struct table *table);
void share_end_write(struct table *table);
void share_mark_switching(struct table *table, bool switching);
/* Frees the room that large writes have reserved. */
void share_trim(struct table *table);

/* Arrays of the host tier may have moved. The old ones must not have been freed yet. */
void share_follow_arrays(struct table *table);
/* The table's version or `lacks_rows` has changed without a write. Any locks may be held. */
void share_show(struct table *table);

#endif
