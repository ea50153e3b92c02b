#include "tests/support/kernels/gather_case.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/half.h"
#include "kernels/locate.h"
#include "tests/support/kernels/reference.h"
#include "tests/support/random.h"

enum {
    TAG = 7,
    ABSENT_IDS = 5, /* of a dense table that is cached or has deletions */
    OVERLAY_DELETIONS = 2,
};

struct builder {
    struct gather_case *built;
    uint64_t *seed;
    int64_t *row_ids; /* the id of each row, and then ABSENT_IDS that have none */
    /* What each position reads: a row, or NULL for padding. */
    const uint8_t **reads;
    const uint8_t *zeros;
    int64_t overlaid_ids[INDEX_WINDOW]; /* The last OVERLAY_DELETIONS of them have no row. */
    uint32_t overlaid_count;
    const uint8_t *overlay_rows;
};

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}

static bool flip(uint64_t *seed)
{
    return random_next(seed) & 1;
}

struct gather_shape gather_shape_random(uint64_t *seed)
{
    struct gather_shape shape = {0};
    shape.type = (enum row_type)random_below(seed, ROW_TYPE_COUNT);
    shape.dim = (uint32_t)(flip(seed) ? 1 + random_below(seed, 150) : 4U << random_below(seed, 7));
    shape.dtype = (enum dtype)random_below(seed, DTYPE_BFLOAT16 + 1);
    shape.pooling = (enum pooling)random_below(seed, POOLING_MAX + 1);
    shape.weighted = shape.pooling == POOLING_SUM && flip(seed);
    shape.path = (enum case_path)random_below(seed, PATH_COUNT);
    shape.table_rows = 1 + (uint32_t)random_below(seed, 40);
    shape.outputs = (uint32_t)random_below(seed, 40);
    shape.longest_bag = (uint32_t)random_below(seed, 12);
    shape.out_gap = flip(seed) ? (uint32_t)random_below(seed, 9) : 0;
    shape.out_skew = flip(seed) ? (uint32_t)random_below(seed, 8) : 0;
    shape.rowless = flip(seed) ? 25 : 0;
    shape.narrow_ids = flip(seed);
    shape.narrow_offsets = flip(seed);
    shape.fallback = flip(seed);
    shape.overlaid = random_below(seed, 3) == 0;
    return shape;
}

static float random_value(const struct builder *builder)
{
    static const float specials[] = {NAN,   -NAN,   INFINITY,  -INFINITY, 0.0F,     -0.0F,
                                     -0.0F, -0.0F,  0x1p-149F, 0x1p-130F, 0x1p-24F, -0x1p-25F,
                                     65504, -65520, 3e38F,     -3e38F};
    if (builder->built->shape.specials && random_below(builder->seed, 3) == 0)
        return specials[random_below(builder->seed, sizeof specials / sizeof *specials)];
    return 4 * random_float(builder->seed);
}

static void fill_row(const struct builder *builder, struct row_format format, uint8_t *row)
{
    if (row_is_quantised(format.type)) {
        memset(row, 0, format.stride);
        for (uint32_t i = 0; i < format.dim; i++) {
            const uint8_t code = (uint8_t)random_next(builder->seed);
            row[format.type != ROW_INT4 ? i : i / 2] |=
                format.type != ROW_INT4 ? code : code & (i % 2 ? 0xf0 : 0x0f);
        }
        const float scale = fabsf(random_value(builder)) / 64;
        const float bias = random_value(builder);
        const struct row_scale tail = {scale, format.type == ROW_FLOAT8 ? -0.0F : bias};
        memcpy(row + format.stride - sizeof tail, &tail, sizeof tail);
        return;
    }
    for (uint32_t i = 0; i < format.dim; i++) {
        const float value = random_value(builder);
        if (format.type == ROW_FLOAT32)
            ((float *)row)[i] = value;
        else
            ((uint16_t *)row)[i] =
                format.type == ROW_FLOAT16 ? float16_narrow(value) : bfloat16_narrow(value);
    }
}

static uint8_t *random_rows(const struct builder *builder, struct row_format format, size_t count)
{
    uint8_t *rows = image_take(count * format.stride);
    for (size_t i = 0; i < count; i++)
        fill_row(builder, format, rows + i * format.stride);
    return rows;
}

/* Most keys go to the first free entry of their window; some to the last, to be probed for long. */
static void index_put(const struct builder *builder, struct index_entry entry)
{
    const struct index_view index = builder->built->feature.table.index;
    struct index_entry *window = index.entries + index_home(index, entry.table, entry.id);
    const bool far = random_below(builder->seed, 8) == 0;
    for (int i = 0; i < INDEX_WINDOW; i++) {
        struct index_entry *place = &window[far ? INDEX_WINDOW - 1 - i : i];
        if (place->table == 0) {
            *place = entry;
            return;
        }
    }
    ck_abort_msg("the index is too full");
}

/* Beside the table's own keys: ghosts of the absent ones, and a neighbour with the same ids. */
static void build_index(const struct builder *builder, struct table_view *table)
{
    static const int64_t edges[] = {0, -2, INT64_MAX, INT64_MIN};
    const uint32_t count = (uint32_t)table->row_count + ABSENT_IDS;
    const bool narrow = builder->built->shape.narrow_ids;
    table->id_count = UINT64_MAX;
    table->index = (struct index_view){image_zeroed(index_size(count) * sizeof(struct index_entry)),
                                       count, (uint32_t)random_next(builder->seed)};
    for (uint32_t i = 0; i < count; i++) {
        const int64_t spread = narrow ? (int32_t)(i * 0x9e3779b1U) : (int64_t)mix_u64(i);
        builder->row_ids[i] = i < (narrow ? 2 : 4) ? edges[i] : spread;
        const uint64_t id = (uint64_t)builder->row_ids[i];
        if (i % 4 == 0 || i >= table->row_count)
            index_put(builder, (struct index_entry){id, TAG + 1, WORD_PRESENT});
        if (i < table->row_count || i % 2)
            index_put(builder,
                      (struct index_entry){id, TAG, i < table->row_count ? WORD_PRESENT | i : i});
    }
}

static void build_slots(const struct builder *builder, struct table_view *table)
{
    table->id_count = table->row_count + ABSENT_IDS;
    table->slots = image_take(table->id_count * sizeof *table->slots);
    for (uint32_t i = 0; i < table->id_count; i++) {
        builder->row_ids[i] = (int64_t)(table->id_count - 1 - i);
        table->slots[builder->row_ids[i]] = i < table->row_count ? WORD_PRESENT | i : i % 2 * i;
    }
}

/* The last row is never deleted; every third one before it is. */
static bool is_deleted(const struct gather_shape *shape, uint32_t row)
{
    return shape->path == PATH_DELETED && row % 3 == 0 && row + 1 < shape->table_rows;
}

static void build_table(const struct builder *builder, struct table_view *table)
{
    const struct gather_shape *shape = &builder->built->shape;
    *table = (struct table_view){.format = row_format_of(shape->type, shape->dim),
                                 .tag = TAG,
                                 .id_count = shape->table_rows,
                                 .row_count = shape->table_rows};
    table->rows = random_rows(builder, table->format, shape->table_rows);
    table->fallback = shape->fallback ? random_rows(builder, table->format, 1) : NULL;
    for (uint32_t i = 0; i < shape->table_rows; i++)
        builder->row_ids[i] = i;
    if (shape->path == PATH_DELETED) {
        uint32_t *deleted = image_zeroed(bitmap_words(shape->table_rows) * sizeof *deleted);
        for (uint32_t i = 0; i < shape->table_rows; i++)
            bitmap_put(deleted, i, is_deleted(shape, i));
        table->deleted = deleted;
    } else if (shape->path == PATH_HASH || shape->path == PATH_CACHED_HASH) {
        build_index(builder, table);
    } else if (shape->path == PATH_CACHED_SLOTS) {
        build_slots(builder, table);
    } else if (shape->path == PATH_SAVED) {
        table->host_row_count = shape->table_rows;
        table->host_rows = random_rows(builder, table->format, shape->table_rows);
    }
    if (shape->path == PATH_CACHED_SLOTS || shape->path == PATH_CACHED_HASH)
        table->touched = image_zeroed(shape->table_rows);
}

/* It has every other id, with or without a row in the table, and some that are never drawn. Half
 * the time they fill the only window. */
static void build_overlay(struct builder *builder, struct table_view *table)
{
    const bool is_full = flip(builder->seed);
    const uint32_t count = builder->overlaid_count = is_full ? INDEX_WINDOW : 8;
    const uint64_t known =
        table->row_count + (table->slots || table->index.entries ? ABSENT_IDS : 0);
    struct index_view index = {NULL, is_full ? 1 : 4, (uint32_t)random_next(builder->seed)};
    index.entries = image_take(index_size(index.buckets) * sizeof *index.entries);
    for (uint64_t at = 0; at < index_size(index.buckets); at++)
        index.entries[at] = (struct index_entry){(uint64_t)ID_PADDING, INDEX_END, 0};
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t number = 2 * (uint64_t)(count - 1 - i);
        const int64_t id =
            number < known ? builder->row_ids[known - 1 - number] : INT32_MAX - 1 - (int64_t)i;
        struct index_entry *entry = index.entries + index_home(index, OVERLAY_TAG, (uint64_t)id);
        while (entry->word)
            entry++;
        *entry = (struct index_entry){(uint64_t)id, OVERLAY_TAG, WORD_PRESENT | i};
        builder->overlaid_ids[i] = id;
    }
    struct overlay_view *overlay = image_take(sizeof *overlay);
    builder->overlay_rows = random_rows(builder, table->format, count - OVERLAY_DELETIONS);
    index.entries = image_device(index.entries);
    *overlay = (struct overlay_view){index, image_device(builder->overlay_rows),
                                     count - OVERLAY_DELETIONS};
    table->overlay = overlay;
}

/* Where an id lies that the table has at `location`. */
static uint64_t overlay_location(const struct builder *builder, int64_t id, uint64_t location)
{
    if (builder->built->shape.path == PATH_SAVED && builder->overlaid_count > 0 &&
        (location & ~LOCATION_NUMBER) == LOCATION_HOST)
        id = builder->overlaid_ids[random_below(builder->seed, builder->overlaid_count)];
    for (uint32_t i = 0; i < builder->overlaid_count; i++)
        if (builder->overlaid_ids[i] == id)
            return i + OVERLAY_DELETIONS < builder->overlaid_count
                       ? LOCATION_HOST | LOCATION_OVERLAID | i
                       : LOCATION_MISSING;
    return location;
}

static void integers_put(struct integers integers, uint32_t position, int64_t value)
{
    if (integers.size == 4)
        ((int32_t *)integers.data)[position] = (int32_t)value;
    else
        ((int64_t *)integers.data)[position] = value;
}

/* Aligned to their size and no more. */
static struct integers integers_take(uint32_t count, bool narrow)
{
    const size_t size = narrow ? 4 : 8;
    return (struct integers){(uint8_t *)image_take((count + 1) * size) + size, count, size};
}

void gather_case_set_offset(struct gather_case *built, uint32_t position, int64_t offset)
{
    integers_put(built->feature.offsets, position, offset);
}

/* Returns the number of ids. Loose ends leave one outside the bags on each side. */
static uint32_t build_offsets(const struct builder *builder)
{
    struct gather_case *built = builder->built;
    uint32_t count = built->shape.loose_ends;
    built->feature.offsets = integers_take(built->shape.outputs + 1, built->shape.narrow_offsets);
    gather_case_set_offset(built, 0, count);
    for (uint32_t bag = 1; bag <= built->shape.outputs; bag++) {
        count += (uint32_t)random_below(builder->seed, (uint64_t)built->shape.longest_bag + 1);
        gather_case_set_offset(built, bag, count);
    }
    return count + built->shape.loose_ends;
}

static uint64_t draw_location(const struct builder *builder)
{
    const struct gather_shape *shape = &builder->built->shape;
    const struct table_view *table = &builder->built->feature.table;
    const bool saved = shape->path == PATH_SAVED;
    if (shape->misses && (saved || table->touched) && random_below(builder->seed, 10) == 0)
        return LOCATION_MISS;
    if (random_below(builder->seed, 100) < shape->rowless) {
        const uint64_t kind = random_below(builder->seed, 3);
        if (kind == 0 && table->id_count != UINT64_MAX)
            return LOCATION_INVALID;
        if (kind == 1 && (saved || shape->path == PATH_HASH || is_deleted(shape, 0)))
            return LOCATION_MISSING;
        return LOCATION_PADDING;
    }
    uint32_t row = (uint32_t)random_below(builder->seed, shape->table_rows);
    row += is_deleted(shape, row);
    const uint64_t tier = saved && flip(builder->seed) ? LOCATION_HOST : LOCATION_ROW;
    return tier | (saved && flip(builder->seed) ? LOCATION_FETCHED : 0) | row;
}

static int64_t id_for(const struct builder *builder, uint64_t location)
{
    const struct gather_shape *shape = &builder->built->shape;
    /* The wide ones would be valid if they were cut to 32 bits. */
    const int64_t invalid[] = {(int64_t)builder->built->feature.table.id_count,
                               -2,
                               INT32_MAX,
                               INT32_MIN,
                               INT64_C(1) << 32,
                               INT64_MIN};
    if (location == LOCATION_PADDING || shape->path == PATH_SAVED)
        return ID_PADDING;
    if (location == LOCATION_INVALID)
        return invalid[random_below(builder->seed, shape->narrow_ids ? 4 : 6)];
    if (location != LOCATION_MISSING && location != LOCATION_MISS)
        return builder->row_ids[location & LOCATION_NUMBER];
    if (shape->path == PATH_DELETED)
        return (int64_t)random_below(builder->seed, shape->table_rows - 1) / 3 * 3;
    return builder->row_ids[shape->table_rows + random_below(builder->seed, ABSENT_IDS)];
}

/* Notes what a location counts and touches, and returns what it reads. */
static const uint8_t *expect_location(const struct builder *builder, uint64_t location,
                                      uint32_t position)
{
    struct gather_case *built = builder->built;
    const struct table_view *table = &built->feature.table;
    built->counters.padding += location == LOCATION_PADDING;
    built->counters.invalid += location == LOCATION_INVALID;
    built->counters.missing += location == LOCATION_MISSING;
    built->counters.misses += location == LOCATION_MISS || location & LOCATION_FETCHED;
    built->missed |= location == LOCATION_MISS;
    if (location == LOCATION_INVALID && built->counters.invalid == 1)
        built->counters.bad_id = ~position;
    if (location == LOCATION_PADDING)
        return NULL;
    if (!(location & (LOCATION_ROW | LOCATION_HOST)))
        return table->fallback ? table->fallback : builder->zeros;
    if (location & LOCATION_OVERLAID)
        return builder->overlay_rows + (location & LOCATION_NUMBER) * table->format.stride;
    built->touched[location & LOCATION_NUMBER] = 1;
    return (location & LOCATION_ROW ? table->rows : table->host_rows) +
           (location & LOCATION_NUMBER) * table->format.stride;
}

static void build_ids(const struct builder *builder, uint32_t count)
{
    const struct gather_shape *shape = &builder->built->shape;
    struct gather_feature *feature = &builder->built->feature;
    uint64_t *locations = shape->path == PATH_SAVED ? image_take(count * sizeof *locations) : NULL;
    float *weights = shape->weighted ? image_take(count * sizeof *weights) : NULL;
    feature->ids = integers_take(count, shape->narrow_ids);
    for (uint32_t i = 0; i < count; i++) {
        const bool outside = shape->loose_ends && (i == 0 || i == count - 1);
        const uint64_t drawn =
            outside ? LOCATION_ROW | (shape->table_rows - 1) : draw_location(builder);
        const int64_t id = id_for(builder, drawn);
        const uint64_t location = overlay_location(builder, id, drawn);
        integers_put(feature->ids, i, id);
        builder->reads[i] = outside ? NULL : expect_location(builder, location, i);
        if (locations)
            locations[i] = location;
        if (weights)
            weights[i] = random_value(builder);
    }
    feature->locations = locations;
    feature->weights = weights;
}

static void expect_output(const struct builder *builder, uint32_t row)
{
    const struct gather_feature *feature = &builder->built->feature;
    const struct row_format format = feature->table.format;
    const bool pooled = feature->pooling != POOLING_NONE;
    const int64_t begin = pooled ? integers_at(feature->offsets, row) : row;
    const int64_t end = pooled ? integers_at(feature->offsets, row + 1) : row + 1;
    for (uint32_t column = 0; column < format.dim; column++) {
        struct reference_pool pool = {0};
        for (int64_t i = begin; i < end; i++)
            if (builder->reads[i])
                reference_pool_add(&pool, feature->pooling,
                                   reference_row_value(format, builder->reads[i], column),
                                   feature->weights ? &feature->weights[i] : NULL);
        builder->built->expected[(size_t)row * format.dim + column] =
            reference_pool_bits(&pool, feature->pooling, feature->out_dtype);
    }
}

void gather_case_build(struct gather_case *built, struct gather_shape shape, uint64_t *seed)
{
    *built = (struct gather_case){
        .shape = shape,
        .feature = {.out_stride = shape.dim + shape.out_gap,
                    .out_dtype = shape.dtype,
                    .pooling = shape.pooling,
                    .loose_ends = shape.loose_ends},
        .expected = allocate((size_t)shape.outputs * shape.dim, sizeof *built->expected),
        .touched = allocate(shape.table_rows, 1)};
    uint8_t *zeros = allocate(shape.dim + 2, sizeof(float));
    struct builder builder = {.built = built, .zeros = zeros};
    builder.seed = seed;
    builder.row_ids = allocate(shape.table_rows + ABSENT_IDS, sizeof *builder.row_ids);
    build_table(&builder, &built->feature.table);
    if (shape.overlaid)
        build_overlay(&builder, &built->feature.table);
    const uint32_t ids = shape.pooling == POOLING_NONE ? shape.outputs : build_offsets(&builder);
    builder.reads = allocate(ids, sizeof *builder.reads);
    build_ids(&builder, ids);
    const size_t size = dtype_size(shape.dtype);
    uint8_t *out = image_take((shape.out_skew + shape.outputs * built->feature.out_stride) * size);
    built->feature.out = out + shape.out_skew * size;
    for (uint32_t row = 0; row < shape.outputs; row++)
        expect_output(&builder, row);
    free(builder.reads);
    free(builder.row_ids);
    free(zeros);
}
