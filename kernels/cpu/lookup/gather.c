/* The CPU's gather. The output rows of all features lie end to end, each as long as it costs, and
 * threads take ranges of that line. A thread locates a window of ids, then reads their rows
 * while it prefetches those ahead, across the ends of bags. Bound by memory latency. */
#include <string.h>

#include "common/rows/row_kernels.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/lookup/grain.h"
#include "kernels/locate.h"
#include "protocol/limits.h"

enum {
    WINDOW = PROBE_MOST_KEYS,
    IDS_AHEAD = 24,
    BAGS_AHEAD = 8,
};

struct gather {
    const struct gather_feature *features;
    uint32_t count;
    struct kernel_counters *counter_sets;
    uint64_t starts[KERNEL_COUNTER_SETS + 1]; /* of each feature, on the line of costs */
};

/* One thread's work on one feature. */
struct reader {
    struct gather_feature feature;
    const struct row_kernels *kernels;
    uint64_t out_stride; /* bytes */
    struct kernel_counters counters;
    bool missed; /* The output is void, so only the counting goes on. */

    /* The window holds positions [first, end), less a pooled feature's padding. */
    uint32_t first;
    uint32_t end;
    uint16_t rows_before[WINDOW + 1];
    const uint8_t *rows[WINDOW + ROWS_AHEAD];
    float weights[WINDOW];
};

/* Never written; without `const` it takes no room in the program's file. */
static uint8_t zero_row[LIMIT_DIM * sizeof(float)];

static void prefetch_word(const struct gather_feature *feature, uint32_t position)
{
    const struct table_view *table = &feature->table;
    const uint64_t id = (uint64_t)integers_at(feature->ids, position);
    if (id >= table->id_count)
        return;
    __builtin_prefetch(table->slots
                           ? (const void *)&table->slots[id]
                           : &table->index.entries[index_home(table->index, table->tag, id)]);
    __asm__ volatile(""); /* Or GCC finds that the function has no effect, and drops its calls. */
}

/* Locates a window of ids in a table whose ids are hashed. A line's first hit is found again, to be
 * noted. */
static void locate_keys(const struct gather_feature *feature, uint32_t first, uint32_t count,
                        uint64_t *locations)
{
    const struct table_view table = feature->table;
    const struct integers ids = feature->ids;
    uint32_t words[WINDOW];
    for (uint32_t i = 0; i < count; i++)
        locations[i] = (uint64_t)integers_at(ids, first + i);
    probe_keys(table.index, table.tag, locations, count, words);
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t bounds = locate_bounds(&table, (int64_t)locations[i]);
        if (bounds != LOCATION_MISS)
            locations[i] = bounds;
        else if (table.touched && words[i] && !(words[i] & WORD_TOUCHED))
            locations[i] = locate_key(&feature->table, locations[i]);
        else
            locations[i] = locate_word(&table, (struct found_word){words[i], &words[i]});
    }
}

/* Locates a window of ids in any table that has an overlay. */
static void locate_under_overlay(const struct gather_feature *feature, uint32_t first,
                                 uint32_t count, uint64_t *locations)
{
    const struct table_view *table = &feature->table;
    uint32_t words[WINDOW];
    for (uint32_t i = 0; i < count; i++) {
        locations[i] = (uint64_t)integers_at(feature->ids, first + i);
        if (table->slots || table->index.entries)
            prefetch_word(feature, first + i);
    }
    probe_keys(table->overlay->index, OVERLAY_TAG, locations, count, words);
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t bounds = locate_bounds(table, (int64_t)locations[i]);
        if (bounds != LOCATION_MISS)
            locations[i] = bounds;
        else if (words[i])
            locations[i] = locate_overlay_word(table->overlay, words[i]);
        else
            locations[i] = locate_key(table, locations[i]);
    }
}

static void count_location(struct reader *reader, uint64_t location, uint32_t position)
{
    struct kernel_counters *counters = &reader->counters;
    counters->padding += location == LOCATION_PADDING;
    counters->invalid += location == LOCATION_INVALID;
    counters->missing += location == LOCATION_MISSING;
    counters->misses += location == LOCATION_MISS || (location & LOCATION_FETCHED);
    reader->missed |= location == LOCATION_MISS;
    if (location == LOCATION_INVALID && counters->bad_id == 0)
        counters->bad_id = ~position;
}

/* The commonest cases, in which ids are row numbers, or a slot map has them, and need no counting.
 * It fills the window up to the first id that takes more, and returns how many that was. */
static uint32_t locate_row_numbers(struct reader *reader, uint32_t first, uint32_t end)
{
    const struct gather_feature *feature = &reader->feature;
    const struct table_view table = feature->table;
    const struct integers ids = feature->ids;
    const uint32_t flags = WORD_PRESENT | (table.touched ? WORD_TOUCHED : 0);
    uint32_t count = 0;
    if (feature->locations || feature->weights || table.overlay ||
        (!table.slots && (table.index.entries || table.deleted)))
        return 0;
    for (; first + count < end; count++) {
        uint64_t number = (uint64_t)integers_at(ids, first + count);
        if (number >= table.id_count)
            break;
        if (table.slots) {
            const uint32_t word = RELAXED_LOAD(&SPAN(table.slots, number, table.id_count));
            if ((word & flags) != flags)
                break;
            number = word & ~flags;
        }
        reader->rows_before[count] = (uint16_t)count;
        reader->rows[count] = SPAN_ROW(table.rows, number, table.row_count, table.format.stride);
    }
    for (uint32_t i = 0; i < min_u64(count, ROWS_AHEAD); i++)
        row_prefetch(reader->rows[i], table.format.stride);
    return count;
}

/* Moves the window to `first`. Each id is read, and counted, once. */
static void locate_window(struct reader *reader, uint32_t first, uint32_t limit)
{
    const struct gather_feature *feature = &reader->feature;
    const struct table_view *table = &feature->table;
    const bool at_once =
        !feature->locations && (table->overlay || (table->index.entries && !table->slots));
    const bool probes = !feature->locations && !at_once && table->slots;
    const uint32_t end = (uint32_t)min_u64((uint64_t)first + WINDOW, limit);
    uint32_t count = locate_row_numbers(reader, first, end);
    uint64_t located[WINDOW];
    if (at_once && end > first)
        (table->overlay ? locate_under_overlay : locate_keys)(feature, first, end - first, located);
    for (uint32_t position = first + count; position < end; position++) {
        if (probes && limit - position > IDS_AHEAD)
            prefetch_word(feature, position + IDS_AHEAD);
        reader->rows_before[position - first] = (uint16_t)count;
        const uint64_t location =
            at_once ? located[position - first] : locate_id(feature, NULL, position);
        if ((location & ~LOCATION_NUMBER) != LOCATION_ROW)
            count_location(reader, location, position);
        if (location == LOCATION_PADDING && feature->pooling != POOLING_NONE)
            continue;
        const uint8_t *row = locate_row(table, location);
        if (feature->weights)
            reader->weights[count] = SPAN(feature->weights, position, feature->ids.count);
        if (row && count < ROWS_AHEAD)
            row_prefetch(row, table->format.stride);
        reader->rows[count++] = row ? row : zero_row;
    }
    reader->rows_before[end - first] = (uint16_t)count;
    for (uint32_t i = 0; i < ROWS_AHEAD; i++)
        reader->rows[count + i] = zero_row;
    reader->first = first;
    reader->end = end;
}

static uint32_t output_rows(const struct gather_feature *feature)
{
    if (feature->pooling == POOLING_NONE)
        return feature->ids.count;
    return feature->offsets.count > 0 ? feature->offsets.count - 1 : 0;
}

static uint8_t *output_row(const struct reader *reader, uint32_t row)
{
    uint8_t *out = reader->feature.out;
    return SPAN_ROW(out, row, output_rows(&reader->feature), reader->out_stride);
}

static void gather_ids(struct reader *reader, uint32_t begin, uint32_t end)
{
    const struct row_format format = reader->feature.table.format;
    const enum dtype dtype = reader->feature.out_dtype;
    const bool copy = row_holds_dtype(format.type, dtype);
    for (; begin < end; begin = reader->end) {
        locate_window(reader, begin, end);
        for (uint32_t i = 0; i < reader->end - begin && !reader->missed; i++) {
            row_prefetch(reader->rows[i + ROWS_AHEAD], format.stride);
            if (copy)
                memcpy(output_row(reader, begin + i), reader->rows[i], format.stride);
            else
                reader->kernels->convert(format, reader->rows[i], dtype,
                                         output_row(reader, begin + i));
        }
    }
}

struct bag {
    uint32_t begin;
    uint32_t end;
    uint32_t limit; /* where the ids of this thread's last bag end */
    void *out;
};

/* A bag that outlasts the window keeps its float32 results in `carry` meanwhile. */
static void pool_bag(struct reader *reader, struct bag bag, float *carry)
{
    const struct gather_feature *feature = &reader->feature;
    struct row_pool pool = {.format = feature->table.format,
                            .maximum = feature->pooling == POOLING_MAX};
    uint32_t pooled = 0;
    for (uint32_t stop; bag.begin < bag.end; bag.begin = stop, pool.start = carry) {
        if (bag.begin == reader->end)
            locate_window(reader, bag.begin, bag.limit);
        stop = (uint32_t)min_u64(bag.end, reader->end);
        const uint32_t skipped = reader->rows_before[bag.begin - reader->first];
        const bool last = stop == bag.end;
        pool.rows = reader->rows + skipped;
        pool.weights = feature->weights ? reader->weights + skipped : NULL;
        pool.count = reader->rows_before[stop - reader->first] - skipped;
        pooled += pool.count;
        pool.divisor = last && feature->pooling == POOLING_MEAN ? pooled : 0;
        pool.out_dtype = last ? feature->out_dtype : DTYPE_FLOAT32;
        pool.out = last ? bag.out : carry;
        if (!reader->missed)
            reader->kernels->pool(&pool);
    }
    if (pooled == 0)
        memset(bag.out, 0, pool.format.dim * dtype_size(feature->out_dtype));
}

/* All offsets are checked before any row is read, so that a fault costs no pooling. The client may
 * rewrite them meanwhile, so the second reading is not trusted either. */
static void gather_bags(struct reader *reader, uint32_t begin, uint32_t end)
{
    float carry[LIMIT_DIM];
    struct bag bag = {0};
    const uint32_t row_bytes =
        reader->feature.table.format.dim * (uint32_t)dtype_size(reader->feature.out_dtype);
    for (uint32_t at = begin; at < end; at++) {
        if (!locate_bag(&reader->feature, at, &bag.begin, &bag.limit)) {
            reader->counters.bad_bag = ~at;
            return;
        }
        if (at == begin)
            reader->first = reader->end = bag.end = bag.begin;
    }
    for (uint32_t at = begin; at < end; at++) {
        const uint32_t expected = bag.end;
        if (!locate_bag(&reader->feature, at, &bag.begin, &bag.end) || bag.begin != expected ||
            bag.end > bag.limit) {
            reader->counters.bad_bag = ~at;
            return;
        }
        if (end - at > BAGS_AHEAD)
            row_prefetch(output_row(reader, at + BAGS_AHEAD), row_bytes);
        bag.out = output_row(reader, at);
        pool_bag(reader, bag, carry);
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the built-in writes through it. */
static void add_count(uint32_t *total, uint32_t count)
{
    if (count > 0)
        __atomic_fetch_add(total, count, __ATOMIC_RELAXED);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): likewise. */
static void add_fault(uint32_t *lowest, uint32_t fault)
{
    uint32_t seen = __atomic_load_n(lowest, __ATOMIC_RELAXED);
    while (seen < fault && !__atomic_compare_exchange_n(lowest, &seen, fault, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
}

static void gather_rows(const struct gather_feature *feature, struct kernel_counters *counters,
                        uint32_t begin, uint32_t end)
{
    /* Stopping behind a fault keeps offsets such as 0, n, 0, n from costing n for each bag. */
    if (begin >= end || __atomic_load_n(&counters->bad_bag, __ATOMIC_RELAXED) > ~begin)
        return;
    struct reader reader; /* An initialiser would clear the whole window. */
    reader.feature = *feature;
    reader.kernels = row_kernels();
    reader.out_stride = feature->out_stride * dtype_size(feature->out_dtype);
    reader.counters = (struct kernel_counters){0};
    reader.missed = false;
    (feature->pooling == POOLING_NONE ? gather_ids : gather_bags)(&reader, begin, end);
    add_count(&counters->padding, reader.counters.padding);
    add_count(&counters->invalid, reader.counters.invalid);
    add_count(&counters->missing, reader.counters.missing);
    add_count(&counters->misses, reader.counters.misses);
    add_fault(&counters->bad_id, reader.counters.bad_id);
    add_fault(&counters->bad_bag, reader.counters.bad_bag);
}

struct kernel_counters gather_on_caller(const struct gather_feature *feature)
{
    struct kernel_counters counters = {0};
    gather_rows(feature, &counters, 0, output_rows(feature));
    return counters;
}

/* Loose offsets may cover few of the ids. */
static uint64_t ids_read(const struct gather_feature *feature)
{
    const struct integers offsets = feature->offsets;
    if (!feature->loose_ends || offsets.count == 0)
        return feature->ids.count;
    return min_u64((uint64_t)integers_at(offsets, offsets.count - 1) -
                       (uint64_t)integers_at(offsets, 0),
                   feature->ids.count);
}

/* Of one output row, on average. Ask once, since the client may rewrite its offsets. */
static uint64_t row_cost(const struct gather_feature *feature)
{
    const struct row_format format = feature->table.format;
    const uint64_t rows = max_u64(output_rows(feature), 1);
    return divide_up(ids_read(feature) * cpu_row_cost(format.stride), rows) +
           format.dim * dtype_size(feature->out_dtype) / 2;
}

/* The last feature that starts at or before `place`. */
static uint32_t feature_at(const struct gather *gather, uint64_t place)
{
    uint32_t low = 0;
    for (uint32_t high = gather->count; high - low > 1;) {
        const uint32_t middle = (low + high) / 2;
        *(gather->starts[middle] <= place ? &low : &high) = middle;
    }
    return low;
}

/* A range owns the output rows that start within it. */
static void gather_range(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct gather *gather = context;
    for (uint32_t i = feature_at(gather, begin); gather->starts[i] < end; i++) {
        const uint64_t start = gather->starts[i];
        const uint64_t stop = min_u64(end, gather->starts[i + 1]);
        const uint32_t rows = output_rows(&gather->features[i]);
        if (rows == 0 || start == stop)
            continue;
        const uint64_t cost = (gather->starts[i + 1] - start) / rows;
        gather_rows(&gather->features[i], &gather->counter_sets[i],
                    (uint32_t)divide_up(max_u64(begin, start) - start, cost),
                    (uint32_t)divide_up(stop - start, cost));
    }
}

void cpu_gather(struct stream *stream, const struct gather_feature *features, uint32_t count)
{
    struct cpu_stream *self = cpu_stream(stream);
    if (count > KERNEL_COUNTER_SETS)
        status_set(&self->failure, STATUS_INTERNAL, "a gather has %u features, but %d counter sets",
                   count, KERNEL_COUNTER_SETS);
    if (self->failure.code != STATUS_OK)
        return;
    struct gather gather; /* An initialiser would clear all of `starts`. */
    gather.features = features;
    gather.count = count;
    gather.counter_sets = self->counter_sets;
    uint64_t cost = gather.starts[0] = 0;
    for (uint32_t i = 0; i < count; i++) {
        cost += output_rows(&features[i]) * row_cost(&features[i]);
        gather.starts[i + 1] = cost;
    }
    workers_run(self->workers, cost, grain_of(self->workers, cost), gather_range, &gather);
}
