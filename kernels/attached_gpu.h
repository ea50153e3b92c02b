/* What the daemon shares with a process that has attached tables on a GPU, beside attached.h and
 * under the same ATTACHED_LAYOUT. daemon/store/attach/gpu_share.c tells the protocol.
 *
 * Kernels read and write the memory of both kinds that is described here, so it has no atomic
 * types. The host reaches each word through SHARED_LOAD() and SHARED_STORE(). */
#ifndef HOTROW_KERNELS_ATTACHED_GPU_H
#define HOTROW_KERNELS_ATTACHED_GPU_H

#include "common/base/optional.h"
#include "kernels/lookup.h"

#define SHARED_LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define SHARED_STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_SEQ_CST)

/* ---- The overlay, in GPU memory: two images of an index, and then rows. An image is a power of
 * two of entries, and a key lies in the first free one from its home on. ---- */

#define GPU_OVERLAY_DELETED UINT32_MAX /* in place of WORD_PRESENT and a row of the overlay */

/* Which image lookups of a table are to use. */
struct gpu_state {
    uint32_t shift : 6; /* it has 2^this entries; 0 if there is none */
    uint32_t image : 1;
    uint32_t lacks_rows : 1;
    uint32_t seed : 22;
};

PORTABLE uint32_t gpu_overlay_home(struct gpu_state state, uint64_t id)
{
    const uint64_t salt = (uint64_t)state.seed * UINT64_C(0x9e3779b97f4a7c15);
    return (uint32_t)(mix_u64(id ^ salt) >> (64 - state.shift));
}

/* A name's word holds two states, and the last two bits of the number of joint writes that the view
 * has seen. That number's last bit says which state is current. While a joint write changes the
 * words one by one, a lookup goes by the lower number, and so sees it in no table. */
#define GPU_STATE_BITS 30

PORTABLE uint64_t gpu_state_bits(struct gpu_state state)
{
    return (uint32_t)(state.shift | state.image << 6 | state.lacks_rows << 7 | state.seed << 8);
}

PORTABLE uint32_t gpu_word_joints(uint64_t word)
{
    return (uint32_t)(word >> 2 * GPU_STATE_BITS) % 4;
}

PORTABLE struct gpu_state gpu_word_state(uint64_t word, uint32_t joints)
{
    const uint32_t bits = (uint32_t)(word >> joints % 2 * GPU_STATE_BITS);
    const struct gpu_state state = {bits & 63, bits >> 6 & 1, bits >> 7 & 1, bits >> 8 & 0x3fffff};
    return state;
}

PORTABLE uint64_t gpu_word_of(uint32_t joints, struct gpu_state current, struct gpu_state other)
{
    return (uint64_t)(joints % 4) << 2 * GPU_STATE_BITS |
           gpu_state_bits(current) << joints % 2 * GPU_STATE_BITS |
           gpu_state_bits(other) << (joints + 1) % 2 * GPU_STATE_BITS;
}

/* ---- Signals: host memory that the daemon makes for one channel, and writes. ---- */

/* For so long after it has set `cut_off`, the daemon still heeds the pins. */
#define GPU_CUT_OFF_NOTICE_NS 1000000

/* Then come GPU_COLUMNS columns, each with a word for each name. */
struct gpu_signals {
    uint8_t cut_off;      /* where `struct attached_readers` has it */
    uint64_t cache_epoch; /* rises before a shared cache is resized */
    uint64_t miss_tail;   /* the daemon has taken the misses before this one */
    uint64_t unused[13];  /* the rest of a line of the GPU's cache */
};

enum gpu_column {
    GPU_COLUMN_WORDS, /* twice: updates use the two in turn, so that old tables keep their states */
    GPU_COLUMN_VERSIONS = GPU_COLUMN_WORDS + 2,
    GPU_COLUMN_ROWS,
    GPU_COLUMNS,
};

PORTABLE uint64_t *gpu_signals_column(struct gpu_signals *signals, uint64_t names, uint32_t column)
{
    return (uint64_t *)(signals + 1) + names * column;
}

PORTABLE uint64_t gpu_signals_bytes(uint64_t names)
{
    return sizeof(struct gpu_signals) + names * GPU_COLUMNS * sizeof(uint64_t);
}

/* ---- Notes: host memory that the client makes once, and its kernels write. The daemon only reads
 * it, and never relies on it. ---- */

#define GPU_PINS 8192
#define GPU_MISS_RING (1 << 18)

/* On the host too. */
enum attached_count {
    ATTACHED_IDS,
    ATTACHED_FOUND, /* apart from the misses */
    ATTACHED_MISSES,
    ATTACHED_INVALID,
    ATTACHED_MISSING,
    ATTACHED_WARNINGS, /* features with a fault, under `bounds: warn` */
    ATTACHED_COUNTS,
};

struct gpu_miss {
    uint64_t id;
    uint64_t name;
} __attribute__((aligned(16)));

/* Then come ATTACHED_COUNTS running totals for each name. */
struct gpu_notes {
    uint64_t miss_head; /* counts every miss that was offered, also those that found no room */
    uint32_t pin_count; /* that have been in use */
    /* Each is 0, or else a number that stays for as long as one gather is under way. */
    uint32_t pins[GPU_PINS] __attribute__((aligned(64)));
    struct gpu_miss misses[GPU_MISS_RING];
};

PORTABLE uint64_t *gpu_notes_counts(struct gpu_notes *notes, uint64_t name)
{
    return (uint64_t *)(notes + 1) + name * ATTACHED_COUNTS;
}

PORTABLE uint64_t gpu_notes_bytes(uint64_t names)
{
    return sizeof(struct gpu_notes) + names * ATTACHED_COUNTS * sizeof(uint64_t);
}

/* ---- Tables. ---- */

enum gpu_part {
    GPU_PART_OVERLAY,
    /* These three are a resident table's copies, or a cached one's host tier. */
    GPU_PART_ROWS,
    GPU_PART_INDEX,
    GPU_PART_DELETED,
    GPU_PART_SLOTS,
    GPU_PART_LINES,
    GPU_PART_TOUCHED,
    GPU_PART_CACHE_INDEX,
    GPU_PARTS,
};

/* All that stays as it is for as long as the table has the same parts. */
struct gpu_facts {
    uint64_t generation;
    struct row_format format;
    uint64_t id_count;
    uint64_t row_room;
    struct optional fallback_id;
    uint32_t tag;
    uint32_t buckets;
    uint32_t seed;
    uint32_t overlay_shift; /* each image has room for 2^this entries */
    uint64_t overlay_row_room;

    bool cached;
    bool cache_is_shared; /* then it may be used only while the signals have this epoch */
    uint64_t cache_epoch;
    uint32_t line_count;
    uint32_t cache_tag;
    uint32_t cache_buckets;
    uint32_t cache_seed;
};

/* ---- The channel. After the opening, the client sends one byte with the descriptor of its notes.
 * In an update, the memory of each of a table's parts comes before the table, unless it was the
 * last to come for that part. ----
 */

#define GPU_MESSAGE_PIECES 16

enum gpu_memory_kind {
    GPU_MEMORY_DRIVER, /* pieces that the driver has exported, of the GPU or of the host */
    GPU_MEMORY_FILE,   /* the start of a sealed file */
};

/* The next pieces of a memory, which lie side by side. Their descriptors come with the message. */
struct gpu_pieces {
    enum gpu_part part;
    uint64_t memory; /* a number that no other memory of this daemon has */
    uint64_t memory_bytes;
    enum gpu_memory_kind kind;
    bool writable;
    uint32_t count;
    uint64_t offset;
    uint64_t bytes[GPU_MESSAGE_PIECES];
};

struct gpu_place {
    uint64_t memory; /* 0 if the table lacks the part */
    uint64_t offset;
};

/* As the method `attach_gpu` takes it. */
struct gpu_name {
    char text[33];
};

static inline struct gpu_name gpu_name_of(const uint8_t *uuid)
{
    struct gpu_name name = {{0}};
    for (int i = 0; i < 32; i++)
        name.text[i] = "0123456789abcdef"[uuid[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return name;
}

struct gpu_change {
    uint32_t column; /* of the names' words from this update on */
    struct gpu_facts facts;
    struct gpu_place parts[GPU_PARTS];
};

#endif
