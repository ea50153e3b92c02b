/* Moving rows: copy_rows, replicate, regions, and addresses beyond 32 bits. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/lookup/replicate.h"
#include "tests/support/kernels/image.h"
#include "tests/support/random.h"

static const uint32_t widths[] = {2, 4, 6, 12, 16, 24, 136, 200, 256, 2050, 65536};
enum {
    WIDTHS = sizeof widths / sizeof *widths
};

static uint8_t *random_bytes(size_t count, uint64_t *seed)
{
    uint64_t *words = image_take(round_up(count, 8));
    for (size_t i = 0; i < divide_up(count, 8); i++)
        words[i] = random_next(seed);
    return (uint8_t *)words;
}

/* `count` distinct numbers below 2 * count, in random order. */
static uint64_t *random_rows(uint64_t count, uint64_t *seed)
{
    uint64_t *rows = image_take(count * sizeof *rows);
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t other = random_below(seed, i + 1);
        rows[i] = rows[other];
        rows[other] = 2 * i + random_below(seed, 2);
    }
    return rows;
}

static void check_copy(uint32_t stride, uint64_t count, int lists, uint64_t *seed)
{
    image_clear();
    const uint8_t *from = random_bytes(2 * count * stride, seed);
    uint8_t *to = image_take(2 * count * stride);
    const uint64_t *from_rows = lists & 1 ? random_rows(count, seed) : NULL;
    const uint64_t *to_rows = lists & 2 ? random_rows(count, seed) : NULL;
    const struct row_copy copy = {.to = image_device(to),
                                  .to_rows = image_device(to_rows),
                                  .to_count = 2 * count,
                                  .from = image_device(from),
                                  .from_rows = image_device(from_rows),
                                  .from_count = 2 * count,
                                  .count = count,
                                  .stride = stride};
    image_upload();
    device_ops()->copy_rows(device_stream(), &copy);
    image_download();
    for (uint64_t i = 0; i < count; i++) {
        const uint8_t *row = to + (to_rows ? to_rows[i] : i) * stride;
        REQUIRE(memcmp(row, from + (from_rows ? from_rows[i] : i) * stride, stride) == 0,
                "row %zu of %zu, of %u bytes, lists %d", i, count, stride, lists);
        image_allow(row, stride);
    }
    image_assert_rest_unchanged();
}

START_TEST(rows_are_copied_through_either_list)
{
    uint64_t seed = 1;
    image_open(_i ? MEMORY_PINNED : MEMORY_DEVICE, 4 << 20);
    for (int choice = 0; choice < WIDTHS * 4; choice++) {
        const uint32_t stride = widths[choice / 4];
        const uint64_t most = (suite_is_small() ? 70000 : 700000) / (stride + 16);
        check_copy(stride, random_below(&seed, 3), choice % 4, &seed);
        check_copy(stride, most - random_below(&seed, most / 2 + 1), choice % 4, &seed);
    }
}

static void check_replicate(struct replicate replicate, uint64_t skew, uint64_t *seed)
{
    image_clear();
    const uint8_t *out = random_bytes(skew + replicate.rows * replicate.stride, seed) + skew;
    replicate.out = image_device(out);
    image_upload();
    device_ops()->replicate(device_stream(), &replicate);
    image_download();
    for (uint64_t row = replicate.period; row < replicate.rows; row++) {
        REQUIRE(memcmp(out + row * replicate.stride,
                       out + row % replicate.period * replicate.stride, replicate.row_bytes) == 0,
                "row %zu of %zu, period %zu, %zu bytes in %zu, skew %zu", row, replicate.rows,
                replicate.period, replicate.row_bytes, replicate.stride, skew);
        image_allow(out + row * replicate.stride, replicate.row_bytes);
    }
    image_assert_rest_unchanged();
}

START_TEST(replicated_rows_repeat_their_period)
{
    uint64_t seed = 2;
    image_open(_i ? MEMORY_PINNED : MEMORY_DEVICE, 2 << 20);
    for (int choice = 0; choice < WIDTHS * 12; choice++) {
        struct replicate replicate = {.row_bytes = widths[choice / 12]};
        replicate.stride = replicate.row_bytes + (choice % 3 == 0 ? 0 : choice % 3 == 1 ? 6 : 32);
        const uint64_t most = (suite_is_small() ? 70000 : 1000000) / (replicate.stride + 16);
        replicate.rows = 1 + random_below(&seed, most);
        const uint64_t periods[] = {1, 3, 1 + random_below(&seed, replicate.rows), replicate.rows};
        replicate.period = min_u64(periods[choice % 4], replicate.rows);
        check_replicate(replicate, random_below(&seed, 2) * 2, &seed);
    }
}

START_TEST(replication_doubles_whole_periods)
{
    for (uint64_t period = 1; period < 40; period++) {
        for (uint64_t rows = period; rows < 5000; rows += 1 + rows / 16) {
            const struct replicate replicate = {.period = period, .rows = rows};
            unsigned copies = 0;
            uint64_t valid = period;
            for (uint64_t step; (step = replicate_step(&replicate, valid)) > 0; valid += step) {
                REQUIRE(valid % period == 0 && step <= valid, "a copy starts within a period");
                copies++;
            }
            REQUIRE(valid == rows && period << copies >= rows && period << copies < 2 * rows,
                    "%zu rows from %zu took %u copies", rows, period, copies);
        }
    }
    ck_assert_uint_eq(replicate_step(&(struct replicate){.period = 3, .rows = 100}, 14), 12);
}

static void resize(struct region *region, size_t bytes)
{
    struct status status;
    device_wait();
    ASSERT_OK(device_ops()->region_resize(suite_backend(), region, bytes, &status), &status);
    ck_assert(region->bytes >= bytes && region->bytes % REGION_UNIT == 0);
}

static struct region open_region(size_t reserved)
{
    struct region region;
    struct status status;
    ASSERT_OK(device_ops()->region_open(suite_backend(), &region, reserved, &status), &status);
    return region;
}

static void put_word(void *device, uint64_t word)
{
    device_ops()->copy(device_stream(), device, &word, sizeof word);
    device_wait();
}

static uint64_t word_at(const void *device)
{
    return *(const uint64_t *)device_download(device, sizeof(uint64_t));
}

START_TEST(a_region_keeps_its_place_and_its_bytes)
{
    struct region region = open_region(16 * REGION_UNIT);
    const uint8_t *base = region.base;
    ck_assert_uint_eq(region.bytes, 0);
    for (size_t units = 0; units < 4; units++) {
        resize(&region, units * REGION_UNIT + 1);
        ck_assert_uint_eq(region.bytes, (units + 1) * REGION_UNIT);
        put_word(region.base + region.bytes - 8, units);
    }
    struct status status;
    ck_assert_int_eq(
        device_ops()->region_resize(suite_backend(), &region, 17 * REGION_UNIT, &status),
        STATUS_OUT_OF_MEMORY);
    ck_assert_uint_eq(region.bytes, 4 * REGION_UNIT);
    resize(&region, 2 * REGION_UNIT);
    ck_assert_uint_lt(region.bytes, 4 * REGION_UNIT);
    resize(&region, 16 * REGION_UNIT);
    put_word(region.base + region.bytes - 8, 7);
    ck_assert_ptr_eq(region.base, base);
    ck_assert_uint_eq(word_at(base + REGION_UNIT - 8), 0);
    ck_assert_uint_eq(word_at(base + 2 * REGION_UNIT - 8), 1);
    resize(&region, 0);
    ck_assert_uint_eq(region.bytes, 0);
    device_ops()->region_close(suite_backend(), &region);
}

/* Rows of 16 bytes. Arithmetic in 32 bits would reach the start of the region instead. */
START_TEST(byte_offsets_pass_32_bits)
{
    const uint64_t far = UINT64_C(1) << 32;
    const uint64_t word = UINT64_C(0x4040000040000000); /* 2.0 and 3.0 */
    struct region region = open_region(far + REGION_UNIT);
    resize(&region, far + REGION_UNIT);
    uint8_t *base = region.base;
    device_ops()->clear(device_stream(), base, 256);
    device_ops()->clear(device_stream(), base + far, 256);
    put_word(base + far, word);
    const uint64_t *rows = device_upload((uint64_t[]){far / 16, far / 16, far / 16 + 1}, 24);
    const uint64_t count = region.bytes / 16;

    const struct row_copy copy = {base, rows + 2, count, base, rows, count, 1, 16};
    device_ops()->copy_rows(device_stream(), &copy);
    ck_assert_uint_eq(word_at(base + far + 16), word);

    struct gather_feature feature = {.table = {row_format_of(ROW_FLOAT32, 4), .id_count = count,
                                               .rows = base, .row_count = count},
                                     .ids = {rows, 2, 8},
                                     .offsets = {device_upload((int64_t[]){0, 1, 2}, 24), 3, 8},
                                     .out_stride = far / 4};
    for (size_t pooling = POOLING_NONE; pooling <= POOLING_SUM; pooling++) {
        feature.pooling = (enum pooling)pooling;
        feature.out = base + 32 + 16 * pooling;
        device_ops()->gather(device_stream(), &feature, 1);
        ck_assert_uint_eq(word_at(base + far + 32 + 16 * pooling), word);
    }

    put_word(base + 64, word);
    device_ops()->replicate(device_stream(), &(struct replicate){base + 64, 1, 2, 16, far});
    ck_assert_uint_eq(word_at(base + far + 64), word);
    device_ops()->region_close(suite_backend(), &region);
}

START_TEST(a_copy_spans_memory_that_was_pinned_in_pieces)
{
    const size_t piece = 3 << 16;
    const size_t bytes = 3 * piece - 10;
    struct status status;
    uint8_t *host = aligned_alloc(1 << 16, 3 * piece);
    ck_assert_ptr_nonnull(host);
    for (size_t at = 0; at < 3 * piece; at++)
        host[at] = (uint8_t)mix_u64(at);
    for (size_t i = 0; i < 3; i++)
        ASSERT_OK(device_ops()->pin(suite_backend(), host + i * piece, piece, &status), &status);
    void *copy = device_alloc(MEMORY_DEVICE, bytes);
    device_ops()->copy(device_stream(), copy, host + 5, bytes);
    ck_assert(memcmp(device_download(copy, bytes), host + 5, bytes) == 0);
    for (size_t i = 0; i < 3; i++)
        device_ops()->unpin(suite_backend(), host + i * piece);
    free(host);
}
END_TEST

SUITE(rows)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, rows_are_copied_through_either_list, 0, 2);
    tcase_add_loop_test(tests, replicated_rows_repeat_their_period, 0, 2);
    tcase_add_test(tests, replication_doubles_whole_periods);
    tcase_add_test(tests, a_region_keeps_its_place_and_its_bytes);
    tcase_add_test(tests, a_copy_spans_memory_that_was_pinned_in_pieces);
    if (!suite_is_small())
        tcase_add_test(tests, byte_offsets_pass_32_bits);
}
