/* The arguments of the gather: tables as kernels see them, features, and what kernels count. */
#ifndef HOTROW_KERNELS_LOOKUP_H
#define HOTROW_KERNELS_LOOKUP_H

#include "common/rows/row.h"
#include "kernels/index.h"
#include "protocol/tensor.h"

#define ID_PADDING (-1)

/* A location says where an id's row lies: one of these values, or a flag and a number. */
#define LOCATION_PADDING UINT64_C(0)
#define LOCATION_INVALID UINT64_C(1)
#define LOCATION_MISSING UINT64_C(2)
#define LOCATION_MISS UINT64_C(3)         /* not in the cache; the host tier has not been asked */
#define LOCATION_ROW (UINT64_C(1) << 63)  /* in `rows`: a resident row or a cache line */
#define LOCATION_HOST (UINT64_C(1) << 62) /* in `host_rows` */
#define LOCATION_FETCHED (UINT64_C(1) << 61)  /* beside either flag: it was a miss */
#define LOCATION_OVERLAID (UINT64_C(1) << 60) /* beside LOCATION_HOST: in the overlay instead */
#define LOCATION_NUMBER (LOCATION_OVERLAID - 1)

#define OVERLAY_TAG 1

/* The rows of a write that is being applied, which stand in for the table's. The index leads from
 * each of its ids to a row, or for a deletion beyond them, and has INDEX_END in each free entry. */
struct overlay_view {
    struct index_view index;
    const uint8_t *rows; /* 16-byte aligned */
    uint64_t row_count;
};

/* An id that the overlay lacks is found through `slots` if they are given, else through `index` if
 * it has entries, else it is its own row number. An id that is not found is a miss if `touched` is
 * given (the table is cached), and missing if not. kernels/locate.h spells this out. */
struct table_view {
    struct row_format format;
    uint32_t tag;      /* tells this table's index entries from its neighbours' */
    uint64_t id_count; /* ids from here on, taken as unsigned, are invalid; UINT64_MAX if sparse */
    uint8_t *rows;     /* 16-byte aligned, like host_rows and fallback */
    uint64_t row_count;
    const uint8_t *host_rows;
    uint64_t host_row_count;
    const uint8_t *fallback; /* one row, read for invalid and missing ids; NULL for zeros */
    const uint32_t *deleted; /* a bit a row of a dense resident table, or NULL */
    uint32_t *slots;
    struct index_view index;
    uint8_t *touched;                   /* a byte a cache line, set to 1 by each hit */
    const struct overlay_view *overlay; /* where kernels reach it, or NULL */
};

enum pooling {
    POOLING_NONE,
    POOLING_SUM,
    POOLING_MEAN,
    POOLING_MAX,
};

/* Integers of 4 or 8 bytes, signed, aligned to their size. */
struct integers {
    const void *data;
    uint32_t count;
    uint32_t size;
};

/* One feature's work. A pooled row is computed in float32 in the order of its ids, so that both
 * backends give the same bits, NaN payloads aside:
 *
 *   sum    from +0: total = total + value, or with weights total = fmaf(weight, value, total)
 *   mean   the sum, divided by the number of ids that are not padding
 *   max    from the first value: value > best or value is NaN ? value : best
 *
 * Padding is skipped, and a bag with nothing else gives +0. The result rounds to nearest even.
 * After a miss or a fault in the offsets the feature's output and other counts are unspecified. */
struct gather_feature {
    struct table_view table;
    struct integers ids;
    struct integers offsets;   /* pooled features: one more than there are bags */
    const float *weights;      /* one an id, or NULL */
    const uint64_t *locations; /* one an id, read in place of the ids; or NULL */
    void *out;                 /* aligned to its element */
    uint64_t out_stride;       /* elements from one output row to the next */
    enum dtype out_dtype;      /* float32, float16 or bfloat16 */
    enum pooling pooling;
    bool loose_ends; /* offsets need not start at 0 or end at the number of ids */
};

/* What kernels count, for a feature or for a table. Each stream keeps KERNEL_COUNTER_SETS sets. */
struct kernel_counters {
    uint32_t padding;
    uint32_t invalid;
    uint32_t missing;
    uint32_t misses; /* ids located at LOCATION_MISS or with LOCATION_FETCHED */
    /* The complement of the lowest position at fault, so that 0 means none. For offsets it is the
     * lowest bag that falls, leaves the ids or has a wrong outer end, though not every such bag
     * need be seen once one is. */
    uint32_t bad_id;
    uint32_t bad_bag;
    uint32_t found; /* keys that a probe found */
    uint32_t evictions;
    uint32_t conflicts;
    int32_t locked; /* lines that became locked, less those that became free */
};

#define KERNEL_COUNTER_SETS 4096

/* to[to_rows[i]] = from[from_rows[i]] for i below `count`. A list that is NULL stands for i. */
struct row_copy {
    void *to;
    const uint64_t *to_rows; /* distinct, or else their rows are equal */
    uint64_t to_count;
    const void *from;
    const uint64_t *from_rows;
    uint64_t from_count;
    uint64_t count;
    uint32_t stride; /* bytes, even; both bases are aligned to it or to 16 */
};

/* Repeats the first `period` rows of an output until it has `rows`. */
struct replicate {
    void *out;
    uint64_t period;
    uint64_t rows;
    uint64_t row_bytes; /* even, like `out` and `stride` */
    uint64_t stride;    /* bytes; what lies between rows is left alone */
};

#endif
