/* The stages of the cache pipeline. A batch whose ids all hit needs none of them: the gather probes
 * by itself. Any other batch goes through
 *
 *   linearise   check bounds, and turn each feature's ids into (table, id) keys
 *   unique      the distinct keys, and the way back
 *   probe       keys to locations; lock the hits, list the misses
 *               (the host now finds the misses' rows in the host tier)
 *   reserve     evict a line for each miss, and lock it
 *   fill        copy rows into those lines
 *   publish     enter the lines in the index, and in the unique keys' locations
 *   expand      enter them in the locations of all keys
 *   unlock      when the gather has read them
 *
 * All tables of a job share one set of lines, or are all resident (then nothing is locked, and
 * nothing misses). A stage takes a host array of jobs, which write nothing in common and may run
 * side by side: one for each cache that the batch uses. Probe, reserve, publish, patch, evict,
 * reindex and a probing gather must not run beside each other on the same lines; the rest may run
 * beside anything. Stages count into the counters of a key's table, except linearise, which counts
 * into its feature's. Every array lies where kernels reach it. */
#ifndef HOTROW_KERNELS_CACHE_H
#define HOTROW_KERNELS_CACHE_H

#include "kernels/lookup.h"

struct stream;

enum policy {
    POLICY_AUTO,
    POLICY_LRU,
    POLICY_LFU,
};

/* Cache lines of one width. Zeros in every array but `rows` are an empty cache. */
struct lines_view {
    uint8_t *rows;
    uint32_t count; /* 1 to 2^30 */
    uint32_t stride;
    uint32_t **owners; /* the slot or index word that points at each line; NULL if none does */
    uint32_t *locks;   /* a 16-bit count a line, two to a word, the even line in the low half */
    uint16_t *scores;  /* the policy's; 0 for a free line */
    uint8_t *touched;
    enum policy policy;
    uint64_t hand; /* misses that came before this batch: the policy's place and its clock */
};

#define KEY_NONE 0xffffU /* in place of a table, for padding, invalid and overlaid ids */

struct keys {
    uint64_t *ids;
    uint16_t *tables; /* positions in the batch's array of tables */
    uint32_t *count;  /* how many there are, if only the device knows; NULL means `capacity` */
    uint32_t capacity;
};

/* One feature's share of a batch's keys. */
struct key_source {
    struct integers ids;
    struct integers offsets; /* checked as the gather checks them; `count` is 0 if there are none */
    int64_t *kept_offsets;   /* out: a copy of the offsets, or NULL */
    uint64_t id_count;       /* of its table, as in table_view */
    const struct overlay_view *overlay; /* likewise; its ids are located at once */
    uint32_t first;                     /* the position of its first key */
    uint16_t table;
    uint16_t counters;
};

/* Words that are copied, or zeroed if `from` is NULL. */
struct word_run {
    uint32_t *to;
    const uint32_t *from;
    uint64_t count;
};

#define LINEARISE_RUNS 3

struct linearise_job {
    const struct key_source *sources; /* a host array */
    uint32_t source_count;
    struct keys keys;    /* out */
    uint64_t *locations; /* out: as locate_first() gives them */
    /* What the later stages need set first. Each would be a launch of its own. */
    struct word_run runs[LINEARISE_RUNS];
};

/* In `inverse`: the rest is the position of an equal key, whose entry lacks this bit. */
#define INVERSE_FOLLOWS 0x80000000U

struct unique_job {
    struct keys keys;   /* all of them: `count` is NULL */
    struct keys unique; /* out, in any order; the same capacity, and a `count` of 0 */
    uint32_t *inverse;  /* out, for key_unique_position(); unspecified for KEY_NONE */
    uint32_t *scratch;  /* unique_scratch_words() of zeros */
};

/* A key that is not in the cache. */
struct miss {
    uint64_t id;
    uint32_t position; /* among the keys that were probed */
    uint32_t table;
} __attribute__((aligned(16)));

struct probe_job {
    const struct table_view *tables;
    uint32_t table_count;
    struct keys keys;
    uint64_t *locations; /* out: written for each key that is not KEY_NONE, and nowhere else */
    uint32_t *locks;     /* of the lines, to lock each hit; or NULL */
    /* Out, in any order; room for every key. NULL lists none. The counters' `misses` add up to how
     * many there are. */
    struct miss *misses;
    struct miss *host_misses; /* a second copy of that list, or NULL */
    uint32_t *miss_count;     /* one word of scratch, which is 0 */
};

#define LINE_NONE 0xffffffffU
#define ROW_NONE UINT64_MAX

/* Distinct keys that missed, on their way into the cache. */
struct admit_job {
    const struct table_view *tables;
    uint32_t table_count;
    struct lines_view lines;
    const struct miss *misses;
    /* Each one's row in its host tier, or ROW_NONE if it has none. NULL if the ids are the rows. */
    const uint64_t *host_rows;
    uint32_t count;
    uint32_t *reserved;  /* each one's line, or LINE_NONE: written by reserve, read by the rest */
    uint64_t *locations; /* of the keys that were probed; publish writes those of the misses */
    uint32_t location_count;
};

/* Misses [first, first + count), from their host tiers, or from `staged` if that is given: the same
 * rows, side by side. */
struct fill_range {
    uint32_t first;
    uint32_t count;
    const uint8_t *staged;
};

struct fill_job {
    struct admit_job admit;
    struct fill_range range;
};

/* Where locations[i] is LOCATION_MISS, it becomes that of the key's place among the distinct ones.
 */
struct expand_job {
    const uint32_t *inverse;
    const uint64_t *unique_locations;
    uint64_t *locations;
    uint32_t count;
};

/* Releases one lock of each line among the locations. */
struct unlock_job {
    struct lines_view lines;
    struct keys keys;
    const uint64_t *locations;
};

/* Gives the cached ones among distinct ids their new rows, or drops them if `rows` is NULL. */
struct patch_job {
    struct table_view table;
    struct lines_view lines;
    const uint64_t *ids;
    const uint8_t *rows;
    uint32_t count;
};

struct cache_ops {
    void (*linearise)(struct stream *stream, const struct linearise_job *job);
    void (*unique)(struct stream *stream, const struct unique_job *jobs, uint32_t count);
    void (*probe)(struct stream *stream, const struct probe_job *jobs, uint32_t count);
    void (*reserve)(struct stream *stream, const struct admit_job *jobs, uint32_t count);
    void (*fill)(struct stream *stream, const struct fill_job *jobs, uint32_t count);
    /* A miss ends at its line, at its host row if it found none, or as LOCATION_MISSING. If another
     * batch cached the key meanwhile, the line serves this batch alone and is then free. */
    void (*publish)(struct stream *stream, const struct admit_job *jobs, uint32_t count);
    void (*expand)(struct stream *stream, const struct expand_job *jobs, uint32_t count);
    void (*unlock)(struct stream *stream, const struct unlock_job *jobs, uint32_t count);

    void (*patch)(struct stream *stream, const struct patch_job *job);
    /* Frees the lines from `first` on: those of `table`, or all if it is NULL. Locks stay. */
    void (*evict)(struct stream *stream, const struct lines_view *lines, uint32_t first,
                  const struct table_view *table);
    /* Moves the keys of the lines that `from` points at into `to`, or frees those whose keys
     * have a line there already. `lines` may be a part of the cache, with its arrays moved on. */
    void (*reindex)(struct stream *stream, const struct lines_view *lines, struct index_view from,
                    struct index_view to);
};

PORTABLE uint64_t unique_scratch_words(uint32_t keys)
{
    return 2 * (uint64_t)keys + 1;
}

#endif
