/* The cache stages that change lines: reserve, fill, publish, unlock, patch, evict and reindex. */
#include <string.h>

#include "tests/support/kernels/rig.h"
#include "tests/support/random.h"

static struct rig rig;

static int rounds(void)
{
    return suite_is_small() ? 4 : 24;
}

static void setup(void)
{
    device_setup();
    image_open(MEMORY_DEVICE, 4 << 20);
}

static void open_warm(int round)
{
    rig_open(&rig, rig_shape_of(round), 100 + (uint64_t)round);
    rig_warm(&rig);
}

static struct rig_batch draw_batch(uint32_t most)
{
    struct rig_batch batch = rig_batch_take(most);
    rig_batch_draw(&rig, &batch, 1 + (uint32_t)random_below(&rig.seed, most));
    return batch;
}

/* The line of every key, at key * RIG_TABLES + table. */
static uint32_t *save_lines(void)
{
    uint32_t *lines = image_take(sizeof *lines * RIG_TABLES * rig.shape.keys);
    for (uint32_t i = 0; i < RIG_TABLES * rig.shape.keys; i++)
        lines[i] = rig_line(&rig, i % RIG_TABLES, i / RIG_TABLES);
    return lines;
}

static void require_lines(const uint32_t *lines)
{
    for (uint32_t i = 0; i < RIG_TABLES * rig.shape.keys; i++)
        REQUIRE(rig_line(&rig, i % RIG_TABLES, i / RIG_TABLES) == lines[i],
                "key %u of table %u is not at line %u", i / RIG_TABLES, i % RIG_TABLES, lines[i]);
    rig_check(&rig);
}

static int32_t locked_lines(void)
{
    int32_t locked = 0;
    for (uint32_t line = 0; line < rig.lines.count; line++)
        locked += rig_locks(&rig, line) > 0;
    return locked;
}

/* Every fifth miss turns out to have no row in the host tier. */
static void lose_some_rows(struct rig_batch *batch)
{
    for (uint32_t i = 4; i < batch->miss_count; i += 5)
        batch->host_rows[i] = ROW_NONE;
}

static void fill_all(struct rig_batch *batch)
{
    rig_fill(&rig, batch, (struct fill_range){.count = batch->miss_count});
}

START_TEST(an_empty_cache_fills_without_evicting)
{
    for (int round = 0; round < 2 * rounds(); round++) {
        rig_open(&rig, rig_shape_of(round), (uint64_t)round);
        struct rig_batch batch = rig_batch_take(rig.lines.count);
        rig.lines.hand = round % 5 == 4 ? random_next(&rig.seed) >> 20 : 0;
        for (uint32_t done = 0; done < rig.lines.count;) {
            const uint32_t left = rig.lines.count - done;
            const uint32_t count = round % 3 ? 1 + (uint32_t)random_below(&rig.seed, left) : left;
            for (rig_batch_clear(&batch); batch.count < count; done++)
                rig_batch_add(&rig, &batch, done % RIG_TABLES, done / RIG_TABLES);
            rig_admit(&rig, &batch);
            REQUIRE(RIG_TOTAL(&rig, evictions) == 0 && RIG_TOTAL(&rig, conflicts) == 0,
                    "round %d: no room for %u rows in %u lines", round, done, rig.lines.count);
            rig_check_batch(&rig, &batch);
            rig_unlock(&rig, &batch);
        }
        ck_assert_uint_eq(rig_check(&rig), rig.lines.count);
    }
}

START_TEST(reserve_takes_distinct_unlocked_lines_and_locks_them)
{
    for (int round = 0; round < rounds(); round++) {
        open_warm(round);
        struct rig_batch batch = draw_batch(rig.shape.keys);
        rig_probe(&rig, &batch, true);
        lose_some_rows(&batch);
        const uint32_t cached = rig_check(&rig);
        const int32_t locked = locked_lines();
        bool *taken = image_take(rig.lines.count);
        for (uint32_t line = 0; line < rig.lines.count; line++)
            taken[line] = rig_locks(&rig, line) > 0;
        rig_reserve(&rig, &batch);
        int32_t reserved = 0;
        for (uint32_t i = 0; i < batch.miss_count; i++) {
            const uint32_t line = batch.reserved[i];
            if (line == LINE_NONE)
                continue;
            REQUIRE(batch.host_rows[i] != ROW_NONE, "a key without a row took line %u", line);
            REQUIRE(line < rig.lines.count && !taken[line], "line %u was not free to take", line);
            REQUIRE(rig_locks(&rig, line) == 1 && !rig.lines.owners[line], "line %u is in use",
                    line);
            taken[line] = true;
            reserved++;
        }
        ck_assert_int_eq(locked_lines(), locked + reserved);
        ck_assert_int_eq(RIG_TOTAL(&rig, locked), reserved);
        ck_assert_uint_eq(RIG_TOTAL(&rig, evictions), cached - rig_check(&rig));
    }
}

/* Staged rows are the host's with their bits flipped, to show where each line came from. */
static const uint8_t *stage_rows(const struct rig_batch *batch, struct fill_range range)
{
    const size_t stride = rig.lines.stride;
    uint8_t *staged = image_take(range.count * stride);
    for (size_t i = 0; i < range.count * stride; i++) {
        const size_t miss = range.first + i / stride;
        if (batch->host_rows[miss] != ROW_NONE)
            staged[i] = ~rig_host_row(&rig, batch->misses[miss].table,
                                      (uint32_t)batch->host_rows[miss])[i % stride];
    }
    return staged;
}

START_TEST(fill_copies_its_range_and_nothing_else)
{
    for (int round = 0; round < 2 * rounds(); round++) {
        open_warm(round / 2);
        struct rig_batch batch = draw_batch(rig.shape.keys);
        rig_probe(&rig, &batch, true);
        lose_some_rows(&batch);
        rig_reserve(&rig, &batch);
        struct fill_range range = {.first = random_below(&rig.seed, batch.miss_count / 2 + 1)};
        range.count = (uint32_t)random_below(&rig.seed, batch.miss_count - range.first + 1);
        range.staged = round % 2 ? stage_rows(&batch, range) : NULL;
        rig_fill(&rig, &batch, range);
        const size_t stride = rig.lines.stride;
        for (uint32_t i = 0, miss = range.first; i < range.count; i++, miss++) {
            if (batch.reserved[miss] == LINE_NONE)
                continue;
            const uint8_t *line = rig.lines.rows + batch.reserved[miss] * stride;
            const uint8_t *source = range.staged ? range.staged + i * stride
                                                 : rig_host_row(&rig, batch.misses[miss].table,
                                                                (uint32_t)batch.host_rows[miss]);
            REQUIRE(memcmp(line, source, stride) == 0, "miss %u has the wrong row", miss);
            image_allow(line, stride);
        }
        image_assert_rest_unchanged();
    }
}

START_TEST(publish_ends_each_miss_at_a_line_a_host_row_or_missing)
{
    for (int round = 0; round < rounds(); round++) {
        open_warm(round);
        struct rig_batch batch = draw_batch(rig.shape.keys);
        rig_probe(&rig, &batch, true);
        lose_some_rows(&batch);
        rig_reserve(&rig, &batch);
        uint32_t conflicts = RIG_TOTAL(&rig, conflicts);
        fill_all(&batch);
        const size_t bytes = batch.keys.capacity * sizeof *batch.locations;
        uint64_t *expected = memcpy(image_take(bytes), batch.locations, bytes);
        uint32_t *lines = save_lines();
        rig_publish(&rig, &batch);
        conflicts += RIG_TOTAL(&rig, conflicts);
        uint32_t losses = 0;
        for (uint32_t i = 0; i < batch.miss_count; i++) {
            const struct miss *miss = &batch.misses[i];
            const uint64_t row = batch.host_rows[i];
            const uint32_t line = batch.reserved[i];
            const uint64_t found = line == LINE_NONE ? LOCATION_HOST | row : LOCATION_ROW | line;
            expected[miss->position] =
                row == ROW_NONE ? LOCATION_MISSING : found | LOCATION_FETCHED;
            /* In the hash index, threads that race for one entry may leave a line unowned. */
            const bool lost =
                line != LINE_NONE && !rig.tables[miss->table].slots && !rig.lines.owners[line];
            lines[rig_key(&rig, miss->table, miss->id) * RIG_TABLES + miss->table] =
                lost ? LINE_NONE : line;
            losses += lost;
            conflicts -= row != ROW_NONE && line == LINE_NONE;
        }
        ck_assert(memcmp(batch.locations, expected, bytes) == 0);
        ck_assert_uint_eq(conflicts, 0);
        ck_assert_uint_le(losses, batch.miss_count / 10);
        require_lines(lines);
    }
}

START_TEST(more_misses_than_lines_and_then_all_lines_locked)
{
    for (int round = 0; round < rounds(); round++) {
        rig_open(&rig, rig_shape_of(round), (uint64_t)round);
        struct rig_batch batches[] = {rig_batch_take(2 * rig.shape.keys),
                                      draw_batch(rig.shape.keys)};
        rig_batch_draw(&rig, &batches[0], batches[0].keys.capacity);
        rig_admit(&rig, &batches[0]);
        ck_assert_uint_eq(RIG_TOTAL(&rig, conflicts), batches[0].count - rig.lines.count);
        ck_assert_int_eq(locked_lines(), rig.lines.count);
        const uint32_t *lines = save_lines();
        rig_admit(&rig, &batches[1]);
        ck_assert_uint_eq(RIG_TOTAL(&rig, conflicts), batches[1].miss_count);
        require_lines(lines);
        for (int i = 0; i < 2; i++) {
            rig_check_batch(&rig, &batches[i]);
            rig_unlock(&rig, &batches[i]);
        }
        ck_assert_int_eq(locked_lines(), 0);
    }
}

static void count_locks(uint32_t *locks, const struct rig_batch *batch, int change)
{
    for (uint32_t i = 0; i < batch->count; i++)
        if (batch->locations[i] & LOCATION_ROW)
            locks[batch->locations[i] & LOCATION_NUMBER] += (uint32_t)change;
    for (uint32_t line = 0; line < rig.lines.count; line++)
        REQUIRE(rig_locks(&rig, line) == locks[line], "line %u has %u locks, not %u", line,
                rig_locks(&rig, line), locks[line]);
}

START_TEST(batches_in_flight_keep_their_lines_until_they_unlock)
{
    enum {
        BATCHES = 5,
        STEPS = 30
    };
    for (int round = 0; round < rounds(); round++) {
        open_warm(round);
        struct rig_batch batches[BATCHES];
        for (int i = 0; i < BATCHES; i++)
            batches[i] = rig_batch_take(rig.lines.count / 2 + 2);
        uint32_t *locks = image_zeroed(rig.lines.count * sizeof *locks);
        int32_t locked = 0;
        for (int step = 0; step < STEPS + BATCHES; step++) {
            struct rig_batch *batch =
                &batches[step < STEPS ? random_below(&rig.seed, BATCHES) : (size_t)step - STEPS];
            rig_check_batch(&rig, batch);
            rig_unlock(&rig, batch);
            locked += RIG_TOTAL(&rig, locked);
            count_locks(locks, batch, -1);
            rig_batch_draw(&rig, batch,
                           step < STEPS ? random_below(&rig.seed, batch->keys.capacity) : 0);
            rig_admit(&rig, batch);
            locked += RIG_TOTAL(&rig, locked);
            count_locks(locks, batch, 1);
            REQUIRE(locked == locked_lines(), "%d lines counted as locked", locked);
        }
        ck_assert_int_eq(locked, 0);
        rig_check(&rig);
    }
}

START_TEST(two_batches_that_fetch_one_key_cache_it_once)
{
    for (int round = 0; round < rounds(); round++) {
        open_warm(round);
        struct rig_batch batches[2];
        const uint64_t seed = rig.seed;
        for (int i = 0; i < 2; i++) {
            rig.seed = seed;
            batches[i] = draw_batch(rig.lines.count / 2 + 1);
            rig_probe(&rig, &batches[i], true);
            rig_reserve(&rig, &batches[i]);
        }
        for (int i = 0; i < 2; i++) {
            fill_all(&batches[(i + round) % 2]);
            rig_publish(&rig, &batches[(i + round) % 2]);
            rig_check(&rig);
        }
        for (int i = 0; i < 2; i++) {
            rig_check_batch(&rig, &batches[i]);
            rig_unlock(&rig, &batches[i]);
        }
        ck_assert_int_eq(locked_lines(), 0);
        rig_check(&rig);
    }
}

START_TEST(patch_replaces_or_drops_only_cached_rows)
{
    for (int round = 0; round < 2 * rounds(); round++) {
        open_warm(round / 2);
        const bool drop = round % 2;
        const size_t stride = rig.lines.stride;
        const uint32_t table = (uint32_t)random_below(&rig.seed, RIG_TABLES);
        uint32_t *lines = save_lines();
        uint64_t *ids = image_take(rig.shape.keys * sizeof *ids);
        uint8_t *rows = image_take(rig.shape.keys * stride);
        struct patch_job job = {image_device_table(rig.tables[table]), rig_device_lines(&rig),
                                image_device(ids), drop ? NULL : image_device(rows), 0};
        for (uint32_t key = 0; key < rig.shape.keys; key += 1 + random_below(&rig.seed, 2)) {
            uint8_t *row = rig_host_row(&rig, table, key);
            for (size_t i = 0; i < stride; i++)
                rows[job.count * stride + i] = row[i] ^= 0x55;
            ids[job.count++] = rig_id(&rig, table, key);
            if (drop)
                lines[key * RIG_TABLES + table] = LINE_NONE;
        }
        image_upload();
        device_ops()->cache->patch(device_stream(), &job);
        rig_collect(&rig);
        require_lines(lines);
    }
}

START_TEST(evict_frees_a_table_or_a_tail_and_keeps_locks)
{
    for (int round = 0; round < 2 * rounds(); round++) {
        open_warm(round / 2);
        struct rig_batch held = draw_batch(rig.lines.count);
        rig_admit(&rig, &held);
        const int32_t locked = locked_lines();
        const uint32_t table = (uint32_t)random_below(&rig.seed, RIG_TABLES);
        const uint32_t first = round % 3 ? random_below(&rig.seed, rig.lines.count + 1) : 0;
        uint32_t *lines = save_lines();
        for (uint32_t i = 0; i < RIG_TABLES * rig.shape.keys; i++)
            if (lines[i] >= first && (round % 2 || i % RIG_TABLES == table))
                lines[i] = LINE_NONE;
        const struct lines_view view = rig_device_lines(&rig);
        const struct table_view only = image_device_table(rig.tables[table]);
        image_upload();
        device_ops()->cache->evict(device_stream(), &view, first, round % 2 ? NULL : &only);
        rig_collect(&rig);
        require_lines(lines);
        ck_assert_int_eq(locked_lines(), locked);
        rig_check_batch(&rig, &held);
        rig_unlock(&rig, &held);
        rig_check(&rig);
    }
}

START_TEST(reindex_keeps_every_key_at_its_line)
{
    for (int round = 0; round < rounds(); round++) {
        open_warm(round);
        const uint32_t *lines = save_lines();
        const struct lines_view view = rig_device_lines(&rig);
        struct index_view from = rig.index;
        const uint32_t buckets = from.buckets + (uint32_t)random_below(&rig.seed, 100);
        struct index_view to = {image_zeroed(index_size(buckets) * sizeof *to.entries), buckets, 9};
        for (int i = 0; i < RIG_TABLES; i++)
            if (!rig.tables[i].slots)
                rig.tables[i].index = to;
        rig_share_tables(&rig);
        from.entries = image_device(from.entries);
        to.entries = image_device(to.entries);
        image_upload();
        device_ops()->cache->reindex(device_stream(), &view, from, to);
        rig_collect(&rig);
        require_lines(lines);
        rig_warm(&rig);
        rig_check(&rig);
    }
}

/* Lookups have used the new index meanwhile, and the lines are moved in two parts. */
START_TEST(reindex_frees_the_lines_of_keys_that_were_fetched_again)
{
    for (int round = 0; round < rounds(); round++) {
        open_warm(round);
        struct index_view from = rig.index;
        struct index_view to = {image_zeroed(index_size(from.buckets) * sizeof *to.entries),
                                from.buckets, 9};
        for (int i = 0; i < RIG_TABLES; i++)
            if (!rig.tables[i].slots)
                rig.tables[i].index = to;
        rig_share_tables(&rig);
        struct rig_batch batch = draw_batch(rig.lines.count / 3 + 1);
        rig_admit(&rig, &batch);
        rig_unlock(&rig, &batch);

        from.entries = image_device(from.entries);
        to.entries = image_device(to.entries);
        struct lines_view part = rig_device_lines(&rig);
        const uint32_t half = part.count / 2;
        image_upload();
        part.count -= half;
        device_ops()->cache->reindex(device_stream(), &part, from, to);
        part.owners += part.count;
        part.scores += part.count;
        part.touched += part.count;
        part.count = half;
        if (half > 0)
            device_ops()->cache->reindex(device_stream(), &part, from, to);
        rig_collect(&rig);
        rig_check(&rig);
    }
}
END_TEST

SUITE(cache_lines)
{
    tcase_add_checked_fixture(tests, setup, device_teardown);
    tcase_add_test(tests, an_empty_cache_fills_without_evicting);
    tcase_add_test(tests, reserve_takes_distinct_unlocked_lines_and_locks_them);
    tcase_add_test(tests, fill_copies_its_range_and_nothing_else);
    tcase_add_test(tests, publish_ends_each_miss_at_a_line_a_host_row_or_missing);
    tcase_add_test(tests, more_misses_than_lines_and_then_all_lines_locked);
    tcase_add_test(tests, batches_in_flight_keep_their_lines_until_they_unlock);
    tcase_add_test(tests, two_batches_that_fetch_one_key_cache_it_once);
    tcase_add_test(tests, patch_replaces_or_drops_only_cached_rows);
    tcase_add_test(tests, evict_frees_a_table_or_a_tail_and_keeps_locks);
    tcase_add_test(tests, reindex_keeps_every_key_at_its_line);
    tcase_add_test(tests, reindex_frees_the_lines_of_keys_that_were_fetched_again);
}
