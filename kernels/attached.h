/* What the daemon shares with a process that has attached tables: the memory that both map, and the
 * messages that describe it. It is private to the two, and ATTACHED_LAYOUT rises with any change to
 * it, to the rows or to the index. daemon/store/attach/attachments.c tells the protocol. */
#ifndef HOTROW_KERNELS_ATTACHED_H
#define HOTROW_KERNELS_ATTACHED_H

#include <linux/futex.h>
#include <stdatomic.h>

#include "common/base/optional.h"
#include "common/base/status.h"
#include "kernels/attached_gpu.h"

#define ATTACHED_LAYOUT 3

/* ---- Pins. Of two copies of something, an epoch's last bit says which is current. Readers count
 * themselves in the pins of that one, and a writer changes a copy only while it has none. ---- */

struct pins {
    _Atomic uint32_t counts[2];
};

/* Returns the copy that it has pinned. It goes round again only if a writer has got on. */
static inline unsigned pins_take(struct pins *pins, const _Atomic uint64_t *epoch)
{
    for (;;) {
        const uint64_t seen = *epoch;
        pins->counts[seen & 1]++;
        if (*epoch == seen)
            return seen & 1;
        pins->counts[seen & 1]--;
    }
}

static inline void pins_give(struct pins *pins, unsigned copy)
{
    pins->counts[copy]--;
}

/* ---- Memory that only the daemon can write. ---- */

/* The daemon's life is a robust futex, which the kernel marks however the daemon ends. */
static inline bool attached_daemon_lives(const _Atomic uint32_t *life)
{
    return !(*life & FUTEX_OWNER_DIED);
}

/* The two images of a table. */
enum {
    IMAGE_PLAIN,    /* its arrays alone */
    IMAGE_OVERLAID, /* its arrays, which are being changed, under the overlay */
};

/* The start of a table's overlay file. Then come the overlay's rows, and its index. */
struct attached_header {
    _Alignas(64) _Atomic uint64_t epoch;
    _Atomic uint64_t versions[2]; /* of each image */
    _Atomic uint64_t rows;        /* as `tables` gives them */
    _Atomic uint64_t moves;       /* see struct overlay */
    _Atomic uint32_t overlay_buckets;
    _Atomic uint32_t overlay_seed;
    _Atomic bool lacks_rows;
    /* Set in all the tables of a joint write before the epoch of any rises, and until all have. */
    _Atomic bool switching;
};

static inline uint64_t attached_overlay_index_offset(uint64_t row_room, uint32_t stride)
{
    return sizeof(struct attached_header) + round_up(row_room * stride, 64);
}

/* The rows of one write, which stand in for the table's while it is applied. A table_view has
 * them as its `host_rows`. */
struct overlay {
    /* Leads from each id of the write to its row; or, for a deletion, to OVERLAY_DELETED. */
    struct index_view index;
    /* Rises around each move of a key within the table's index. A probe that sees it rise may have
     * gone wrong. */
    const _Atomic uint64_t *moves;
};

#define OVERLAY_DELETED (~WORD_PRESENT)

/* ---- Memory that the client writes, and the daemon never relies on. ---- */

struct attached_slot {
    _Alignas(64) struct pins pins;
    _Atomic uint64_t counts[ATTACHED_COUNTS];
};

struct attached_readers {
    _Atomic bool cut_off;         /* set by the daemon once it no longer heeds the pins */
    struct attached_slot slots[]; /* one for each name; none on a GPU */
};

/* ---- The channel, a SOCK_SEQPACKET socket. The first message is an attached_opening. Then come
 * updates, each a series of attached_change, and the client answers each update with one byte. ----
 */

enum opening_file {
    OPENING_LIFE,
    OPENING_READERS, /* on a GPU, the signals */
    OPENING_FILES,
};

struct attached_opening {
    uint64_t name_count;
};

enum attached_file {
    ATTACHED_OVERLAY,
    ATTACHED_ROWS,
    ATTACHED_INDEX,   /* of a sparse table */
    ATTACHED_DELETED, /* of a dense one, once a row is deleted */
    ATTACHED_FILES,
};

/* All that stays as it is for as long as the table has the same files. */
struct attached_table {
    uint64_t generation;
    struct row_format format;
    uint32_t tag;
    uint64_t id_count;
    struct optional fallback_id;
    uint32_t buckets;
    uint32_t seed;
    uint64_t overlay_row_room;
    bool has_file[ATTACHED_FILES]; /* their descriptors come with the message, in this order */
};

/* What a name means from now on; or, on a GPU, some of the memory for that. */
struct attached_change {
    uint32_t position; /* among the names */
    bool last;         /* of its update */
    bool has_pieces;
    union {
        struct attached_table table;
        struct gpu_change on_gpu;
        struct gpu_pieces pieces;
    };
    struct status refusal; /* unless its code is STATUS_OK, there is no table */
};

#endif
