/* A layout: what a view's names mean for a while, with the daemon's memory mapped. It never changes
 * once gathers use it. The view's thread makes layouts. */
#ifndef HOTROW_CLIENT_ATTACH_LAYOUT_H
#define HOTROW_CLIENT_ATTACH_LAYOUT_H

#include <pthread.h>

#include "clients/c/attach/mapping.h"

#define TABLE_MAPPINGS GPU_PARTS /* which are more than ATTACHED_FILES */

/* On a GPU it has no header and no overlay, and of its view only the format. */
struct mapped_table {
    struct status *refusal; /* NULL if the name has a table to gather from */
    const struct attached_header *header;
    struct table_view view; /* without a fallback row, which may change */
    struct overlay overlay; /* without its number of buckets and its seed, likewise */
    uint64_t generation;
    struct optional fallback_id;
    struct mapping *mappings[TABLE_MAPPINGS];
};

/* A thread that frees a layout, and ends after the sweeper before it. */
struct sweeper {
    bool exists;
    pthread_t thread;
};

struct layout {
    const _Atomic uint32_t *life;
    struct attached_readers *readers;
    struct mapping *mappings[OPENING_FILES];
    struct gpu_reader *reader; /* NULL on the host */
    struct gpu_layout on_gpu;  /* whose tables follow these */
    struct sweeper earlier;    /* once it is being freed */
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
                                struct gpu_reader *reader, struct layout **made,
                                struct status *status);

/* Takes NULL too. */
void layout_free(struct layout *layout);

#endif
