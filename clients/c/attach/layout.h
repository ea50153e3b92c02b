/* A layout: what a view's names mean for a while, with the daemon's memory mapped. It never changes
 * once gathers use it. Only the view's thread makes and frees layouts. */
#ifndef HOTROW_CLIENT_ATTACH_LAYOUT_H
#define HOTROW_CLIENT_ATTACH_LAYOUT_H

#include <sys/types.h>

#include "kernels/attached.h"

/* Layouts share the mapping of a file that stays, and so its page tables. */
struct mapping {
    void *data;
    uint64_t bytes;
    ino_t inode;
    unsigned references;
};

struct mapped_table {
    const struct attached_header *header; /* NULL if the name has no table to gather from */
    struct table_view view;               /* without a fallback row, which may change */
    struct overlay overlay;               /* without its number of buckets, likewise */
    uint64_t generation;
    struct optional fallback_id;
    struct mapping *mappings[ATTACHED_FILES];
    struct status *refusal; /* in place of a header */
};

struct layout {
    const _Atomic uint32_t *life;
    struct attached_readers *readers;
    struct mapping *mappings[OPENING_FILES];
    size_t table_count;
    struct mapped_table tables[];
};

/* False for NULL, and once the daemon has ended or has cut the view off. */
static inline bool layout_is_sound(const struct layout *layout)
{
    return layout && attached_daemon_lives(layout->life) && !layout->readers->cut_off;
}

/* Reads a whole update from the channel, and gives the layout that it makes of `old`. Without one
 * it reads the opening first. It blocks, and fails `unavailable` once the channel has hung up. */
enum status_code layout_receive(int channel, const struct layout *old, size_t name_count,
                                struct layout **made, struct status *status);

/* Takes NULL too. */
void layout_free(struct layout *layout);

#endif
