/* What the key stages of the cache pipeline do for one key, on both backends. */
#ifndef HOTROW_KERNELS_KEYS_H
#define HOTROW_KERNELS_KEYS_H

#include "kernels/admit.h"

PORTABLE uint32_t keys_count(struct keys keys)
{
    return keys.count ? *keys.count : keys.capacity;
}

/* Linearises one id, and returns its location. */
PORTABLE uint64_t key_linearise(const struct key_source *source, uint32_t at, struct keys keys,
                                uint64_t *locations)
{
    const int64_t id = integers_at(source->ids, at);
    const uint64_t location = locate_first(source->id_count, source->overlay, id);
    const uint64_t position = (uint64_t)source->first + at;
    SPAN(keys.ids, position, keys.capacity) = (uint64_t)id;
    keys.tables[position] = location == LOCATION_MISS ? source->table : KEY_NONE;
    locations[position] = location;
    return location;
}

PORTABLE void word_run_set(struct word_run run, uint64_t at)
{
    SPAN(run.to, at, run.count) = run.from ? run.from[at] : 0;
}

PORTABLE void key_keep_offset(const struct key_source *source, uint32_t at)
{
    SPAN(source->kept_offsets, at, source->offsets.count) = integers_at(source->offsets, at);
}

PORTABLE bool key_bag_is_sound(const struct key_source *source, uint32_t bag)
{
    uint32_t begin;
    uint32_t end;
    return offsets_bag(source->offsets, source->ids.count, false, bag, &begin, &end);
}

/* The position of the first key equal to this one that entered the set: the job's scratch, cleared,
 * and never more than half full. The seed keeps a client from choosing ids that collide. */
PORTABLE uint32_t key_representative(const struct unique_job *job, uint32_t position, uint64_t seed)
{
    const uint64_t id = SPAN(job->keys.ids, position, job->keys.capacity);
    const uint16_t table = job->keys.tables[position];
    const uint64_t size = unique_scratch_words(job->keys.capacity);
    const uint64_t hash = mix_u64(id ^ (seed + table) * UINT64_C(0x9e3779b97f4a7c15));
    for (uint64_t at = (hash >> 32) * size >> 32;; at = at + 1 == size ? 0 : at + 1) {
        uint32_t *slot = &SPAN(job->scratch, at, size);
        if (word_load(slot) == 0 && word_replace(slot, 0, position + 1))
            return position;
        const uint32_t other = word_load(slot) - 1;
        if (SPAN(job->keys.ids, other, job->keys.capacity) == id &&
            job->keys.tables[other] == table)
            return other;
    }
}

PORTABLE void key_put_unique(const struct unique_job *job, uint32_t position, uint32_t place)
{
    SPAN(job->unique.ids, place, job->unique.capacity) = job->keys.ids[position];
    job->unique.tables[place] = job->keys.tables[position];
    SPAN(job->inverse, position, job->keys.capacity) = place;
}

struct probe_outcome {
    bool found;
    bool missed;
    bool locked; /* a line that was free */
};

PORTABLE struct probe_outcome key_probe(const struct probe_job *job, uint32_t position)
{
    const uint16_t number = SPAN(job->keys.tables, position, job->keys.capacity);
    const struct table_view *table = &SPAN(job->tables, number, job->table_count);
    const uint64_t location = locate_key(table, job->keys.ids[position]);
    struct probe_outcome outcome = {(location & LOCATION_ROW) != 0, location == LOCATION_MISS,
                                    false};
    job->locations[position] = location;
    if (outcome.found && job->locks)
        outcome.locked = line_lock(job->locks, table->row_count, location & LOCATION_NUMBER, 1);
    return outcome;
}

PORTABLE void key_put_miss(const struct probe_job *job, uint32_t position, uint32_t place)
{
    const struct miss miss = {job->keys.ids[position], position, job->keys.tables[position]};
    SPAN(job->misses, place, job->keys.capacity) = miss;
    if (job->host_misses)
        job->host_misses[place] = miss;
}

/* Where a key stands among the distinct ones. */
PORTABLE uint32_t key_unique_position(const uint32_t *inverse, uint32_t count, uint32_t position)
{
    const uint32_t entry = SPAN(inverse, position, count);
    return entry & INVERSE_FOLLOWS ? SPAN(inverse, entry & ~INVERSE_FOLLOWS, count) : entry;
}

PORTABLE void key_expand(const struct expand_job *job, uint32_t position)
{
    if (SPAN(job->locations, position, job->count) == LOCATION_MISS)
        job->locations[position] =
            SPAN(job->unique_locations, key_unique_position(job->inverse, job->count, position),
                 job->count);
}

/* True if that freed the key's line. */
PORTABLE bool key_unlock(const struct unlock_job *job, uint32_t position)
{
    const uint64_t location = SPAN(job->locations, position, job->keys.capacity);
    return (location & LOCATION_ROW) &&
           line_lock(job->lines.locks, job->lines.count, location & LOCATION_NUMBER, -1);
}

#endif
