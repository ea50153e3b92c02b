#include "tests/support/kernels/rig.h"

#include <string.h>

#include "tests/support/random.h"

/* As sparse ids, these are the likeliest to be taken for a mark. */
static const int64_t edge_ids[] = {0, -2, INT64_MAX, INT64_MIN};
enum {
    EDGE_IDS = sizeof edge_ids / sizeof *edge_ids
};

struct rig_shape rig_shape_of(int round)
{
    static const uint32_t lines[] = {64, 1, 33, 7, 500, 95, 2, 1100};
    static const uint32_t dims[] = {8, 1, 3, 20, 128};
    static const unsigned hashed[] = {0, 7, 5, 7, 0, 2, 7};
    const uint32_t count = lines[round % 8];
    return (struct rig_shape){count, 2 * count + 20, count > 100 ? 1 + count % 7 : dims[round % 5],
                              (enum policy)(round % 3), hashed[round % 7]};
}

void rig_share_tables(struct rig *rig)
{
    for (int i = 0; i < RIG_TABLES; i++)
        rig->device_tables[i] = image_device_table(rig->tables[i]);
}

static void open_table(struct rig *rig, uint32_t number)
{
    const struct rig_shape *shape = &rig->shape;
    const bool hashed = shape->hashed >> number & 1;
    uint16_t *values = image_take((size_t)shape->keys * rig->lines.stride);
    for (size_t i = 0; i < (size_t)shape->keys * shape->dim; i++)
        values[i] = (uint16_t)random_next(&rig->seed);
    rig->tables[number] =
        (struct table_view){.format = row_format_of(ROW_FLOAT16, shape->dim),
                            .tag = number + 1,
                            .id_count = hashed ? UINT64_MAX : shape->keys,
                            .rows = rig->lines.rows,
                            .row_count = shape->lines,
                            .host_rows = (uint8_t *)values,
                            .host_row_count = shape->keys,
                            .slots = hashed ? NULL : image_zeroed(shape->keys * sizeof(uint32_t)),
                            .index = hashed ? rig->index : (struct index_view){0},
                            .touched = rig->lines.touched};
}

void rig_open(struct rig *rig, struct rig_shape shape, uint64_t seed)
{
    image_clear();
    const uint32_t stride = 2 * shape.dim;
    const uint32_t buckets = shape.lines * 42 / 100 + 1;
    *rig = (struct rig){.shape = shape, .seed = seed};
    rig->lines =
        (struct lines_view){.rows = image_take((size_t)shape.lines * stride),
                            .count = shape.lines,
                            .stride = stride,
                            .owners = (uint32_t **)image_zeroed(shape.lines * sizeof(uint32_t *)),
                            .locks = image_zeroed(divide_up(shape.lines, 2) * sizeof(uint32_t)),
                            .scores = image_zeroed(shape.lines * sizeof(uint16_t)),
                            .touched = image_zeroed(shape.lines),
                            .policy = shape.policy};
    rig->index = (struct index_view){image_zeroed(index_size(buckets) * sizeof(struct index_entry)),
                                     buckets, (uint32_t)seed};
    rig->device_tables = image_take(sizeof rig->tables);
    for (uint32_t i = 0; i < RIG_TABLES; i++)
        open_table(rig, i);
    rig_share_tables(rig);
}

/* Sparse ids differ only above their low 32 bits. */
uint64_t rig_id(const struct rig *rig, uint32_t table, uint32_t key)
{
    if (rig->tables[table].slots)
        return key;
    return key < EDGE_IDS ? (uint64_t)edge_ids[key] : (uint64_t)key << 32;
}

uint32_t rig_key(const struct rig *rig, uint32_t table, uint64_t id)
{
    REQUIRE(table < RIG_TABLES, "there is no table %u", table);
    uint32_t key = (uint32_t)(rig->tables[table].slots ? id : id >> 32);
    for (uint32_t edge = 0; edge < EDGE_IDS; edge++)
        key = rig_id(rig, table, edge) == id ? edge : key;
    REQUIRE(key < rig->shape.keys && rig_id(rig, table, key) == id, "%#zx is no key", id);
    return key;
}

uint8_t *rig_host_row(const struct rig *rig, uint32_t table, uint32_t key)
{
    return (uint8_t *)rig->tables[table].host_rows + (size_t)key * rig->lines.stride;
}

/* The word that says that the key is present, if one does. */
static const uint32_t *present_word(const struct rig *rig, uint32_t table, uint32_t key)
{
    const struct table_view *view = &rig->tables[table];
    if (view->slots)
        return view->slots[key] & WORD_PRESENT ? &view->slots[key] : NULL;
    const uint64_t id = rig_id(rig, table, key);
    const struct index_entry *window = view->index.entries + index_home(view->index, view->tag, id);
    const uint32_t *word = NULL;
    for (int i = 0; i < INDEX_WINDOW; i++) {
        if (window[i].id == id && window[i].table == view->tag && window[i].word & WORD_PRESENT) {
            REQUIRE(!word, "key %u of table %u is present twice", key, table);
            word = &window[i].word;
        }
    }
    return word;
}

uint32_t rig_line(const struct rig *rig, uint32_t table, uint32_t key)
{
    const uint32_t *word = present_word(rig, table, key);
    return word ? *word & WORD_LINE : LINE_NONE;
}

uint32_t rig_locks(const struct rig *rig, uint32_t line)
{
    return rig->lines.locks[line / 2] >> line % 2 * 16 & 0xffff;
}

static bool check_key(const struct rig *rig, uint32_t table, uint32_t key)
{
    const struct lines_view *lines = &rig->lines;
    const uint32_t *word = present_word(rig, table, key);
    if (!word)
        return false;
    const uint32_t line = *word & WORD_LINE;
    REQUIRE(line < lines->count && image_host(lines->owners[line]) == word,
            "key %u of table %u does not own its line %u", key, table, line);
    REQUIRE(!(*word & WORD_TOUCHED) == !lines->touched[line],
            "line %u and its word disagree on whether it was touched", line);
    REQUIRE(memcmp(lines->rows + (size_t)line * lines->stride, rig_host_row(rig, table, key),
                   lines->stride) == 0,
            "line %u does not hold key %u of table %u", line, key, table);
    return true;
}

uint32_t rig_check(const struct rig *rig)
{
    uint32_t cached = 0;
    for (uint32_t i = 0; i < RIG_TABLES * rig->shape.keys; i++)
        cached += check_key(rig, i % RIG_TABLES, i / RIG_TABLES);
    uint32_t owned = 0;
    for (uint32_t line = 0; line < rig->lines.count; line++) {
        const bool has_owner = rig->lines.owners[line] != NULL;
        REQUIRE(has_owner == (rig->lines.scores[line] != 0) || rig_locks(rig, line) > 0,
                "line %u has %s owner and score %u", line, has_owner ? "an" : "no",
                rig->lines.scores[line]);
        owned += has_owner;
    }
    REQUIRE(owned == cached, "%u lines have owners, but %u keys are cached", owned, cached);
    return cached;
}

struct lines_view rig_device_lines(const struct rig *rig)
{
    struct lines_view lines = rig->lines;
    lines.rows = image_device(lines.rows);
    lines.owners = (uint32_t **)image_device((void *)lines.owners);
    lines.locks = image_device(lines.locks);
    lines.scores = image_device(lines.scores);
    lines.touched = image_device(lines.touched);
    return lines;
}

struct keys rig_device_keys(struct keys keys)
{
    return (struct keys){image_device(keys.ids), image_device(keys.tables),
                         image_device(keys.count), keys.capacity};
}

void rig_collect(struct rig *rig)
{
    struct status status;
    REQUIRE(device_ops()->collect(device_stream(), rig->counter_sets, RIG_TABLES, &status) ==
                STATUS_OK,
            "%s", status.message);
    image_download();
}
