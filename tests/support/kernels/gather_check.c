/* The second half of gather_case.h: running the cases, and judging what comes back. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/kernels/gather_case.h"
#include "tests/support/kernels/reference.h"

static struct gather_feature on_device(struct gather_feature feature)
{
    feature.table = image_device_table(feature.table);
    feature.ids.data = image_device(feature.ids.data);
    feature.offsets.data = image_device(feature.offsets.data);
    feature.weights = image_device(feature.weights);
    feature.locations = image_device(feature.locations);
    feature.out = image_device(feature.out);
    return feature;
}

static void check_output(const struct gather_case *built, bool specified, const char *name)
{
    const struct gather_shape *shape = &built->shape;
    const size_t size = dtype_size(shape->dtype);
    for (size_t row = 0; row < shape->outputs; row++) {
        const uint8_t *out = (uint8_t *)built->feature.out + row * built->feature.out_stride * size;
        image_allow(out, shape->dim * size);
        for (uint32_t column = 0; specified && column < shape->dim; column++) {
            const uint32_t bits = reference_bits_at(shape->dtype, out, column);
            const uint32_t expected = built->expected[row * shape->dim + column];
            REQUIRE(bits == expected || (isnan(reference_widen(shape->dtype, bits)) &&
                                         isnan(reference_widen(shape->dtype, expected))),
                    "%s: [%zu, %u] is %#x, not %#x", name, row, column, bits, expected);
        }
    }
}

/* A word may change only by gaining the mark of a line that was touched. */
static void allow_mark(const struct table_view *table, const uint32_t *word)
{
    if (*word & WORD_PRESENT && *word & WORD_TOUCHED && table->touched[*word & WORD_LINE])
        image_allow((const uint8_t *)word + 3, 1);
}

static void allow_marks(const struct table_view *table)
{
    for (uint64_t id = 0; table->slots && id < table->id_count; id++)
        allow_mark(table, &table->slots[id]);
    for (uint64_t at = 0; table->index.entries && at < index_size(table->index.buckets); at++)
        allow_mark(table, &table->index.entries[at].word);
}

static void check_touched(const struct gather_case *built, bool specified, const char *name)
{
    if (built->feature.table.touched)
        allow_marks(&built->feature.table);
    const uint8_t *touched = built->feature.table.touched;
    image_allow(touched, built->shape.table_rows);
    for (uint32_t line = 0; touched && line < built->shape.table_rows; line++)
        REQUIRE(touched[line] == built->touched[line] || (!specified && touched[line] == 0),
                "%s: touched[%u] is %u", name, line, touched[line]);
}

#define REQUIRE_COUNT(field)                                                                       \
    REQUIRE(counters->field == built->counters.field, "%s: " #field " is %#x, not %#x", name,      \
            counters->field, built->counters.field)

static void check_case(const struct gather_case *built, const struct kernel_counters *counters,
                       int level)
{
    const struct gather_shape *shape = &built->shape;
    char name[200];
    snprintf(name, sizeof name,
             "level %d, %s x %u to %s, pooling %d%s, path %d, %u ids, %u rows, gap %u, skew %u",
             level, row_type_names[shape->type], shape->dim, dtype_names[shape->dtype],
             shape->pooling, shape->weighted ? " weighted" : "", shape->path,
             built->feature.ids.count, shape->outputs, shape->out_gap, shape->out_skew);
    const bool specified = !built->missed && built->counters.bad_bag == 0;
    REQUIRE_COUNT(bad_bag);
    if (built->counters.bad_bag == 0)
        REQUIRE_COUNT(misses);
    if (specified) {
        REQUIRE_COUNT(padding);
        REQUIRE_COUNT(invalid);
        REQUIRE_COUNT(missing);
        REQUIRE_COUNT(bad_id);
    }
    check_output(built, specified, name);
    check_touched(built, specified, name);
}

void gather_cases_check(struct gather_case *cases, uint32_t count)
{
    static struct gather_feature features[KERNEL_COUNTER_SETS];
    static struct kernel_counters counter_sets[KERNEL_COUNTER_SETS];
    for (uint32_t i = 0; i < count; i++)
        features[i] = on_device(cases[i].feature);
    for (int level = 0; image_enter_level(level); level++) {
        struct status status;
        image_upload();
        device_ops()->gather(device_stream(), features, count);
        ASSERT_OK(device_ops()->collect(device_stream(), counter_sets, count, &status), &status);
        image_download();
        for (uint32_t i = 0; i < count; i++)
            check_case(&cases[i], &counter_sets[i], level);
        image_assert_rest_unchanged();
        image_revert();
    }
    for (uint32_t i = 0; i < count; i++) {
        free(cases[i].expected);
        free(cases[i].touched);
    }
    image_clear();
}
