/* sum_lengths: the offsets and the total of each part of a jagged batch. */
#include "tests/support/kernels/image.h"
#include "tests/support/random.h"

static int64_t draw_length(uint32_t size, bool wild, uint64_t *seed)
{
    const int64_t extremes[] = {-1, INT32_MIN, INT32_MAX, INT64_C(1) << 32, INT64_MIN, INT64_MAX};
    if (wild && random_below(seed, 100) == 0)
        return extremes[random_below(seed, size == 4 ? 3 : 6)];
    return (int64_t)random_below(seed, 9);
}

static void check_sums(uint32_t parts, uint64_t bags, uint32_t size, bool wild, uint64_t seed)
{
    image_clear();
    uint64_t again = seed;
    void *lengths = image_take(parts * bags * size);
    uint32_t *offsets = image_take(parts * (bags + 1) * sizeof *offsets);
    uint64_t *totals = image_take(parts * sizeof *totals);
    for (uint64_t at = 0; at < parts * bags; at++)
        if (size == 4)
            ((int32_t *)lengths)[at] = (int32_t)draw_length(size, wild, &seed);
        else
            ((int64_t *)lengths)[at] = draw_length(size, wild, &seed);
    const struct length_sums job = {{image_device(lengths), (uint32_t)(parts * bags), size},
                                    parts,
                                    image_device(offsets),
                                    image_device(totals)};
    image_upload();
    device_ops()->sum_lengths(device_stream(), &job);
    image_download();
    for (uint32_t part = 0; part < parts; part++) {
        const uint32_t *ends = offsets + part * (bags + 1);
        uint64_t total = 0;
        REQUIRE(ends[0] == 0, "part %u does not start at 0", part);
        for (uint64_t bag = 0; bag < bags; bag++) {
            const int64_t length = draw_length(size, wild, &again);
            total += length < 0 || length > UINT32_MAX ? UINT32_MAX : (uint64_t)length;
            REQUIRE(ends[bag + 1] == (uint32_t)total, "part %u, bag %zu of %zu", part, bag, bags);
        }
        REQUIRE(totals[part] == total, "the total of part %u, with %zu bags", part, bags);
    }
    image_allow(offsets, parts * (bags + 1) * sizeof *offsets);
    image_allow(totals, parts * sizeof *totals);
    image_assert_rest_unchanged();
}

START_TEST(each_part_is_summed_from_zero)
{
    static const uint32_t shapes[][2] = {{1, 0},    {3, 0},    {1, 1},     {4096, 3}, {5, 255},
                                         {2, 2047}, {3, 2049}, {26, 2048}, {1, 70001}};
    image_open(MEMORY_DEVICE, 2 << 20);
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        check_sums(shapes[i][0], shapes[i][1], _i % 2 ? 8 : 4, _i >= 2, i);
}
END_TEST

SUITE(lengths)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, each_part_is_summed_from_zero, 0, 4);
}
