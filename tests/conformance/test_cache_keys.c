/* The cache stages that find rows: linearise, unique, probe and expand. */
#include <stdlib.h>
#include <string.h>

#include "kernels/keys.h"
#include "tests/support/kernels/rig.h"
#include "tests/support/random.h"

enum {
    MOST_SOURCES = 300
};

static int rounds(void)
{
    return suite_is_small() ? 5 : 24;
}

static void setup(void)
{
    device_setup();
    image_open(MEMORY_DEVICE, 8 << 20);
}

static int64_t draw_id(uint64_t *seed, bool narrow)
{
    static const int64_t edges[] = {-1,        -2,       0, 99, 100, INT32_MIN, INT64_C(1) << 32,
                                    INT64_MAX, INT64_MIN};
    return random_below(seed, 4) ? (int64_t)random_below(seed, 100)
                                 : edges[random_below(seed, narrow ? 6 : 9)];
}

/* It has a row for id 7, and deletes id 99. */
static const struct overlay_view *take_overlay(void)
{
    struct index_entry *entries = image_take(index_size(1) * sizeof *entries);
    struct overlay_view *overlay = image_take(sizeof *overlay);
    for (uint64_t at = 0; at < index_size(1); at++)
        entries[at] = (struct index_entry){(uint64_t)ID_PADDING, INDEX_END, 0};
    entries[0] = (struct index_entry){99, OVERLAY_TAG, UINT32_MAX};
    entries[1] = (struct index_entry){7, OVERLAY_TAG, WORD_PRESENT};
    *overlay = (struct overlay_view){{image_device(entries), 1, 0}, NULL, 1};
    return image_device(overlay);
}

/* Also writes its ids, widened, to `ids`. */
static struct key_source draw_source(uint64_t *seed, uint32_t most, int64_t *ids)
{
    const bool narrow = random_below(seed, 2);
    const uint32_t count = (uint32_t)random_below(seed, most);
    void *data = image_take(count * (narrow ? sizeof(int32_t) : sizeof(int64_t)));
    for (uint32_t i = 0; i < count; i++) {
        ids[i] = draw_id(seed, narrow);
        if (narrow)
            ((int32_t *)data)[i] = (int32_t)ids[i];
        else
            ((int64_t *)data)[i] = ids[i];
    }
    return (struct key_source){.ids = {image_device(data), count, narrow ? 4 : 8},
                               .id_count = random_below(seed, 2) ? 100 : UINT64_MAX,
                               .overlay = random_below(seed, 3) ? NULL : take_overlay(),
                               .table = (uint16_t)random_below(seed, 4096)};
}

static void check_source(const struct key_source *source, const int64_t *ids, struct keys keys,
                         const uint64_t *locations, const struct kernel_counters *counters)
{
    struct kernel_counters expected = {0};
    for (uint32_t i = 0, at = source->first; i < source->ids.count; i++, at++) {
        const bool padding = ids[at] == -1;
        const bool invalid = !padding && source->id_count == 100 && (ids[at] < 0 || ids[at] > 99);
        expected.padding += padding;
        expected.invalid += invalid;
        expected.bad_id = invalid && expected.invalid == 1 ? ~i : expected.bad_id;
        if (padding || invalid)
            REQUIRE(keys.tables[at] == KEY_NONE &&
                        locations[at] == (padding ? LOCATION_PADDING : LOCATION_INVALID),
                    "id %zd became a key", ids[at]);
        else if (source->overlay && (ids[at] == 7 || ids[at] == 99))
            REQUIRE(keys.tables[at] == KEY_NONE && keys.ids[at] == (uint64_t)ids[at] &&
                        locations[at] ==
                            (ids[at] == 7 ? LOCATION_HOST | LOCATION_OVERLAID : LOCATION_MISSING),
                    "id %zd was not found in the overlay", ids[at]);
        else
            REQUIRE(keys.tables[at] == source->table && keys.ids[at] == (uint64_t)ids[at] &&
                        locations[at] == LOCATION_MISS,
                    "id %zd became the wrong key", ids[at]);
    }
    REQUIRE(memcmp(counters, &expected, sizeof expected) == 0,
            "counted %u padding, %u invalid at %u", counters->padding, counters->invalid,
            ~counters->bad_id);
}

START_TEST(linearise_checks_bounds_and_names_the_table)
{
    static struct key_source sources[MOST_SOURCES];
    static struct kernel_counters counter_sets[MOST_SOURCES];
    static int64_t ids[200000];
    uint64_t seed = 1;
    for (int round = 0; round < rounds(); round++) {
        image_clear();
        const uint32_t count = 1 + (uint32_t)random_below(&seed, round % 2 ? MOST_SOURCES : 4);
        const uint32_t most = (round % 8 == 6 ? 200000 : 3000) / count;
        uint32_t total = 0;
        for (uint32_t i = 0; i < count; total += sources[i++].ids.count) {
            sources[i] = draw_source(&seed, most, ids + total);
            sources[i].first = total;
            sources[i].counters = (uint16_t)(count - 1 - i);
        }
        const struct keys keys = rig_keys_take(total, false);
        uint64_t *locations = image_take(total * sizeof *locations);
        const uint64_t words = random_below(&seed, 5000);
        uint32_t *zeroed = image_take(words * sizeof *zeroed);
        uint32_t *copied = image_take(total * sizeof *copied);
        uint32_t *original = image_take(total * sizeof *original);
        memset(zeroed, 0xff, words * sizeof *zeroed);
        memcpy(original, ids, total * sizeof *original);
        const struct linearise_job job = {sources,
                                          count,
                                          rig_device_keys(keys),
                                          image_device(locations),
                                          {{image_device(copied), image_device(original), total},
                                           {0},
                                           {image_device(zeroed), NULL, words}}};
        struct status status;
        image_upload();
        device_ops()->cache->linearise(device_stream(), &job);
        ASSERT_OK(device_ops()->collect(device_stream(), counter_sets, count, &status), &status);
        image_download();
        for (uint32_t i = 0; i < count; i++)
            check_source(&sources[i], ids, keys, locations, &counter_sets[sources[i].counters]);
        REQUIRE(memcmp(copied, original, total * sizeof *copied) == 0, "the copy differs");
        for (uint64_t i = 0; i < words; i++)
            REQUIRE(zeroed[i] == 0, "word %zu of %zu is not 0", i, words);
        image_allow(zeroed, words * sizeof *zeroed);
        image_allow(copied, total * sizeof *copied);
        image_allow(keys.ids, total * sizeof *keys.ids);
        image_allow(keys.tables, total * sizeof *keys.tables);
        image_allow(locations, total * sizeof *locations);
        image_assert_rest_unchanged();
    }
}

START_TEST(linearise_checks_and_keeps_offsets)
{
    uint64_t seed = 2;
    for (int round = 0; round < 2 * rounds(); round++) {
        image_clear();
        const uint32_t bags = 1 + (uint32_t)random_below(&seed, 2000);
        const uint32_t ids = round % 5 == 0 ? 0 : (uint32_t)random_below(&seed, 2000);
        int64_t *offsets = image_take((bags + 1) * sizeof *offsets);
        for (uint32_t i = 0; i <= bags; i++)
            offsets[i] = (int64_t)ids * i / bags;
        const uint32_t bag = (uint32_t)random_below(&seed, bags);
        const uint32_t bad_bags[] = {0, ~0U, ~(bags - 1), ~bag};
        offsets[0] -= round % 4 == 1;
        offsets[bags] += round % 4 == 2;
        offsets[bag + 1] = round % 4 == 3 ? offsets[bag] - 1 : offsets[bag + 1];
        int64_t *kept = image_take((bags + 1) * sizeof *kept);
        const struct key_source source = {
            .kept_offsets = image_device(kept),
            .ids = {image_device(image_zeroed(ids * sizeof(int32_t))), ids, 4},
            .offsets = {image_device(offsets), bags + 1, 8},
            .id_count = 1};
        const struct keys keys = rig_device_keys(rig_keys_take(ids, false));
        uint64_t *locations = image_device(image_take(ids * sizeof *locations));
        struct rig rig;
        image_upload();
        device_ops()->cache->linearise(
            device_stream(), &(struct linearise_job){&source, 1, keys, .locations = locations});
        rig_collect(&rig);
        ck_assert_uint_eq(rig.counter_sets[0].bad_bag, bad_bags[round % 4]);
        ck_assert_mem_eq(kept, offsets, (bags + 1) * sizeof *kept);
    }
}

/* Keys with repeats, a tenth of them KEY_NONE, located as linearise leaves them. */
static struct rig_batch draw_keys(struct rig *rig, uint32_t count, uint32_t spread)
{
    struct rig_batch batch = rig_batch_take(count);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t pick = (uint32_t)random_below(&rig->seed, spread);
        rig_batch_add(rig, &batch, pick % RIG_TABLES, pick / RIG_TABLES);
        const bool none = random_below(&rig->seed, 10) == 0;
        batch.keys.tables[i] = none ? KEY_NONE : batch.keys.tables[i];
        batch.locations[i] = !none ? LOCATION_MISS : i % 2 ? LOCATION_PADDING : LOCATION_INVALID;
    }
    batch.keys.count = NULL;
    return batch;
}

/* Returns the inverse. */
static uint32_t *run_unique(struct rig *rig, const struct rig_batch *all, struct rig_batch *unique)
{
    *unique = rig_batch_take(all->count);
    *unique->keys.count = 0;
    const size_t scratch_bytes = unique_scratch_words(all->count) * sizeof(uint32_t);
    uint32_t *scratch = image_zeroed(scratch_bytes);
    uint32_t *inverse = image_take(all->count * sizeof *inverse);
    const struct unique_job job = {rig_device_keys(all->keys), rig_device_keys(unique->keys),
                                   image_device(inverse), image_device(scratch)};
    image_upload();
    device_ops()->cache->unique(device_stream(), &job, 1);
    rig_collect(rig);
    unique->count = *unique->keys.count;
    ck_assert_uint_le(unique->count, all->count);
    image_allow(scratch, scratch_bytes);
    image_allow(inverse, all->count * sizeof *inverse);
    image_allow(unique->keys.count, sizeof *unique->keys.count);
    image_allow(unique->keys.ids, unique->count * sizeof *unique->keys.ids);
    image_allow(unique->keys.tables, unique->count * sizeof *unique->keys.tables);
    image_assert_rest_unchanged();
    return inverse;
}

START_TEST(unique_keeps_each_pair_once_and_the_way_back)
{
    for (int round = 0; round < rounds(); round++) {
        struct rig rig;
        struct rig_batch unique;
        const uint32_t spread = round % 3 == 0 ? 12 : round % 3 == 1 ? 600 : 90000;
        rig_open(&rig, (struct rig_shape){1, spread / RIG_TABLES, 1, .hashed = round % 8U}, round);
        const uint32_t count = (uint32_t)random_below(&rig.seed, round % 8 == 7 ? 70000 : 3000);
        const struct rig_batch all = draw_keys(&rig, round < 2 ? (uint32_t)round : count, spread);
        const uint32_t *inverse = run_unique(&rig, &all, &unique);
        bool *seen = image_zeroed(spread);
        uint32_t distinct = 0;
        for (uint32_t i = 0; i < all.count; i++) {
            const uint32_t table = all.keys.tables[i];
            if (table == KEY_NONE)
                continue;
            const uint32_t place = key_unique_position(inverse, all.count, i);
            REQUIRE(place < unique.count && unique.keys.tables[place] == table &&
                        unique.keys.ids[place] == all.keys.ids[i],
                    "key %u of %u leads to another", i, all.count);
            bool *mark = &seen[rig_key(&rig, table, all.keys.ids[i]) * RIG_TABLES + table];
            distinct += !*mark;
            *mark = true;
        }
        ck_assert_uint_eq(unique.count, distinct);
    }
}

/* Holds a probe's locations, list of misses and counts against the index, and allows its writes. */
static void check_probe(const struct rig *rig, const struct rig_batch *batch)
{
    struct kernel_counters expected[RIG_TABLES] = {0};
    for (uint32_t i = 0; i < batch->count; i++) {
        const uint32_t table = batch->keys.tables[i];
        if (table == KEY_NONE)
            continue;
        const uint32_t line = rig_line(rig, table, rig_key(rig, table, batch->keys.ids[i]));
        const bool hit = line != LINE_NONE;
        REQUIRE(batch->locations[i] == (hit ? LOCATION_ROW | line : LOCATION_MISS),
                "key %u is located at %#zx, but its line is %u", i, batch->locations[i], line);
        REQUIRE(!hit || rig->lines.touched[line] == 1, "line %u was not touched", line);
        image_allow(&batch->locations[i], sizeof *batch->locations);
        image_allow(hit ? &rig->lines.touched[line] : NULL, 1);
        image_allow(hit ? image_host(rig->lines.owners[line]) : NULL, sizeof(uint32_t));
        expected[table].found += hit;
        expected[table].misses += !hit;
    }
    for (int table = 0; table < RIG_TABLES; table++) {
        ck_assert_uint_eq(rig->counter_sets[table].found, expected[table].found);
        ck_assert_uint_eq(rig->counter_sets[table].misses, expected[table].misses);
    }
    image_allow(batch->misses, batch->miss_count * sizeof *batch->misses);
    image_allow(batch->host_misses, batch->miss_count * sizeof *batch->misses);
    image_allow(batch->host_rows, batch->miss_count * sizeof *batch->host_rows);
    image_allow(batch->miss_scratch, sizeof *batch->miss_scratch);
}

static void check_miss_list(const struct rig_batch *batch)
{
    ck_assert(memcmp(batch->misses, batch->host_misses, batch->miss_count * sizeof(struct miss)) ==
              0);
    bool *listed = image_zeroed(batch->count);
    for (uint32_t i = 0; i < batch->miss_count; i++) {
        const struct miss *miss = &batch->misses[i];
        REQUIRE(miss->position < batch->count && !listed[miss->position] &&
                    batch->locations[miss->position] == LOCATION_MISS &&
                    batch->keys.ids[miss->position] == miss->id &&
                    batch->keys.tables[miss->position] == miss->table,
                "miss %u, at position %u, is wrong", i, miss->position);
        listed[miss->position] = true;
    }
}

static void open_warm(struct rig *rig, int round)
{
    rig_open(rig, rig_shape_of(round), (uint64_t)round);
    rig_warm(rig);
    for (uint32_t line = 0; line < rig->lines.count; line++) {
        if (rig->lines.touched[line])
            *(uint32_t *)image_host(rig->lines.owners[line]) &= ~WORD_TOUCHED;
        rig->lines.touched[line] = 0;
    }
}

static struct rig_batch draw_any_keys(struct rig *rig, int round)
{
    const uint32_t count = 1 + (uint32_t)random_below(&rig->seed, round == 7 ? 50000 : 2000);
    return draw_keys(rig, count, RIG_TABLES * rig->shape.keys);
}

START_TEST(probe_locates_every_key_and_lists_the_misses)
{
    for (int round = 0; round < rounds(); round++) {
        struct rig rig;
        open_warm(&rig, round);
        struct rig_batch all = draw_any_keys(&rig, round);
        rig_probe(&rig, &all, false);
        check_probe(&rig, &all);
        image_assert_rest_unchanged();
        check_miss_list(&all);
    }
}

START_TEST(probe_writes_only_its_first_outputs)
{
    for (int round = 0; round < rounds(); round++) {
        struct rig rig;
        open_warm(&rig, round);
        struct rig_batch batch = rig_batch_take(2 * rig.shape.keys);
        rig_batch_draw(&rig, &batch, batch.keys.capacity);
        batch.count = *batch.keys.count = round % 5 ? random_below(&rig.seed, batch.count) : 0;
        rig_probe(&rig, &batch, false);
        check_probe(&rig, &batch);
        image_assert_rest_unchanged();
        check_miss_list(&batch);
    }
}

START_TEST(a_resident_table_has_missing_keys_and_no_misses)
{
    struct rig rig;
    open_warm(&rig, 1 + 7 * 5);
    for (int table = 0; table < RIG_TABLES; table++)
        rig.tables[table].touched = NULL;
    rig_share_tables(&rig);
    struct rig_batch batch = rig_batch_take(rig.shape.keys);
    rig_batch_draw(&rig, &batch, batch.keys.capacity);
    batch.misses = batch.host_misses = NULL;
    rig_probe(&rig, &batch, false);
    ck_assert_uint_eq(batch.miss_count, 0);
    uint32_t found = 0;
    for (uint32_t i = 0; i < batch.count; i++) {
        const uint32_t table = batch.keys.tables[i];
        const uint32_t row = rig_line(&rig, table, rig_key(&rig, table, batch.keys.ids[i]));
        REQUIRE(batch.locations[i] == (row == LINE_NONE ? LOCATION_MISSING : LOCATION_ROW | row),
                "key %u is located at %#zx", i, batch.locations[i]);
        found += row != LINE_NONE;
    }
    ck_assert_uint_eq(RIG_TOTAL(&rig, found), found);
}

static void run_expand(struct rig *rig, const uint32_t *inverse, const struct rig_batch *unique,
                       struct rig_batch *all)
{
    const struct expand_job job = {image_device(inverse), image_device(unique->locations),
                                   image_device(all->locations), all->count};
    image_upload();
    device_ops()->cache->expand(device_stream(), &job, 1);
    rig_collect(rig);
    image_allow(all->locations, all->count * sizeof *all->locations);
    image_assert_rest_unchanged();
}

static uint64_t *save_locations(const struct rig_batch *batch)
{
    const size_t bytes = batch->count * sizeof *batch->locations;
    return memcpy(image_take(bytes), batch->locations, bytes);
}

START_TEST(a_unique_probe_expanded_equals_a_full_probe)
{
    for (int round = 0; round < rounds(); round++) {
        struct rig rig;
        struct rig_batch unique;
        open_warm(&rig, round);
        struct rig_batch all = draw_any_keys(&rig, round);
        struct rig_batch full = all;
        full.locations = save_locations(&all);
        rig_probe(&rig, &full, false);
        const uint32_t *inverse = run_unique(&rig, &all, &unique);
        rig_probe(&rig, &unique, false);
        run_expand(&rig, inverse, &unique, &all);
        ck_assert(memcmp(all.locations, full.locations, all.count * sizeof *all.locations) == 0);
    }
}

START_TEST(a_locations_update_leaves_earlier_hits)
{
    for (int round = 0; round < rounds(); round++) {
        struct rig rig;
        struct rig_batch unique;
        open_warm(&rig, round);
        struct rig_batch all = draw_any_keys(&rig, round);
        rig_probe(&rig, &all, false);
        const uint64_t *before = save_locations(&all);
        const uint32_t *inverse = run_unique(&rig, &all, &unique);
        rig_admit(&rig, &unique);
        rig_check_batch(&rig, &unique);
        /* The unique hits must be as they were. Spoiling them shows if expand copies them. */
        const uint64_t *published = save_locations(&unique);
        for (uint32_t i = 0; i < all.count; i++) {
            if (before[i] & LOCATION_ROW) {
                REQUIRE(published[key_unique_position(inverse, all.count, i)] == before[i],
                        "publish moved the hit at %u", i);
                unique.locations[key_unique_position(inverse, all.count, i)] = LOCATION_MISSING;
            }
        }
        run_expand(&rig, inverse, &unique, &all);
        for (uint32_t i = 0; i < all.count; i++)
            REQUIRE(all.locations[i] == (before[i] == LOCATION_MISS
                                             ? published[key_unique_position(inverse, all.count, i)]
                                             : before[i]),
                    "expand turned %#zx into %#zx", before[i], all.locations[i]);
    }
}

SUITE(cache_keys)
{
    tcase_add_checked_fixture(tests, setup, device_teardown);
    tcase_add_test(tests, linearise_checks_bounds_and_names_the_table);
    tcase_add_test(tests, linearise_checks_and_keeps_offsets);
    tcase_add_test(tests, unique_keeps_each_pair_once_and_the_way_back);
    tcase_add_test(tests, probe_locates_every_key_and_lists_the_misses);
    tcase_add_test(tests, probe_writes_only_its_first_outputs);
    tcase_add_test(tests, a_resident_table_has_missing_keys_and_no_misses);
    tcase_add_test(tests, a_unique_probe_expanded_equals_a_full_probe);
    tcase_add_test(tests, a_locations_update_leaves_earlier_hits);
}
