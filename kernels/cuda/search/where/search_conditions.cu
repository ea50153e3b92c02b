// The conditions' copy: their counts, the columns, the programs, and for each its tests, its
// quick tests, and what the tests point to.
#include "kernels/cuda/search/where/search_conditions.cuh"

#include <algorithm>
#include <cstring>

namespace
{

constexpr size_t columns_bytes = LIMIT_ATTRIBUTES * sizeof(value_column);
static_assert(columns_bytes % alignof(quick_test) == 0);

size_t padded(size_t bytes)
{
    return round_up(bytes, alignof(quick_test));
}

// Of its bitmap or its keys.
size_t operand_bytes(const where_test &test)
{
    if (test.kind == WHERE_BITMAP)
        return bitmap_words(static_cast<uint64_t>(test.high - test.low) + 1) * sizeof(uint32_t);
    return test.kind == WHERE_RANGE ? 0 : test.key_count * sizeof(int64_t);
}

size_t tests_bytes(const where_program &program)
{
    return padded(program.test_count * sizeof(where_test)) +
           program.test_count * sizeof(quick_test);
}

size_t program_bytes(const where_program &program)
{
    size_t bytes = tests_bytes(program);
    for (uint32_t i = 0; i < program.test_count; i++)
        bytes += padded(operand_bytes(program.tests[i]));
    return bytes;
}

// Writes device memory in order, by way of the stream's staging memory.
struct uploader {
    cuda_stream *on;
    uint8_t *to;
    size_t staged = 0;

    uint8_t *next() const
    {
        return to + staged;
    }

    void send()
    {
        cuda_copy(reinterpret_cast<stream *>(on), to, on->staging, staged);
        to += staged;
        staged = 0;
    }

    void add(const void *data, size_t bytes)
    {
        for (size_t done = 0; done < bytes;) {
            if (staged == staging_bytes) {
                send();
                cuda_wait(on);
            }
            const size_t part = min_u64(bytes - done, staging_bytes - staged);
            memcpy(on->staging + staged, static_cast<const uint8_t *>(data) + done, part);
            staged += part;
            done += part;
        }
    }

    void pad()
    {
        staged = padded(staged);
    }
};

void add_columns(uploader &upload, query_range queries)
{
    value_column columns[LIMIT_ATTRIBUTES] = {};
    const auto use = [&](uint32_t attribute) {
        columns[attribute] = queries.job.columns[attribute];
    };
    for (uint32_t i = 0; i < queries.count; i++) {
        const search_options options = queries.options(i);
        if (options.group.limit > 0)
            use(options.group.attribute);
        for (uint32_t j = 0; queries.starts_condition(i) && j < options.where->test_count; j++)
            use(options.where->tests[j].attribute);
    }
    upload.add(columns, columns_bytes);
}

void add_programs(uploader &upload, query_range queries, uint32_t count)
{
    const uint8_t *tests = upload.next() + padded(count * sizeof(where_program));
    for (uint32_t i = 0; i < queries.count; i++) {
        if (!queries.starts_condition(i))
            continue;
        const where_program &program = *queries.options(i).where;
        where_program moved = program;
        moved.tests = reinterpret_cast<const where_test *>(tests);
        upload.add(&moved, sizeof moved);
        tests += program_bytes(program);
    }
    upload.pad();
}

key_planes choose_planes(query_range queries)
{
    key_planes planes = {};
    std::fill_n(planes.by_attribute, LIMIT_ATTRIBUTES, no_plane);
    for (uint32_t i = 0; i < queries.count; i++) {
        const where_program *program = queries.options(i).where;
        for (uint32_t j = 0; queries.starts_condition(i) && j < program->test_count; j++) {
            const uint32_t attribute = program->tests[j].attribute;
            const uint32_t needed = queries.job.columns[attribute].type == ATTRIBUTE_INT ? 2 : 1;
            if (planes.by_attribute[attribute] != no_plane || !where_is_simple(program->tests[j]) ||
                planes.count + needed > most_planes)
                continue;
            planes.attributes[planes.attribute_count++] = static_cast<uint8_t>(attribute);
            planes.by_attribute[attribute] = static_cast<uint8_t>(planes.count);
            planes.count += needed;
        }
    }
    return planes;
}

uint32_t jump_flags(uint32_t from, uint32_t to, uint32_t passes, uint32_t goes_on)
{
    if (to < WHERE_FIRST_TEST)
        return to == WHERE_PASS ? passes : 0;
    return to == from - 1 ? goes_on : uint32_t{quick_test::jumps_far};
}

quick_test digest(const where_test &test, uint32_t place, bool is_int, uint8_t plane)
{
    const bool is_one_key = test.kind == WHERE_LIST && test.key_count == 1;
    const int64_t given_low = is_one_key ? test.keys[0] : test.low;
    const int64_t low = std::max<int64_t>(given_low, is_int ? INT32_MIN : 0);
    const int64_t high = std::min<int64_t>(is_one_key ? given_low : test.high,
                                           is_int ? int64_t{INT32_MAX} : UINT32_MAX);
    quick_test quick = {.flags = jump_flags(place, test.next.if_true, quick_test::true_passes,
                                            quick_test::true_goes_on) |
                                 jump_flags(place, test.next.if_false, quick_test::false_passes,
                                            quick_test::false_goes_on)};
    if (plane == no_plane || low > high)
        return quick;
    quick = {static_cast<uint32_t>(low), static_cast<uint32_t>(high - low), plane, quick.flags};
    if (is_one_key || test.kind == WHERE_RANGE)
        quick.flags |= quick_test::is_range;
    else if (test.kind == WHERE_BITMAP && low == given_low &&
             quick.span < quick_test::most_bits - 1)
        quick.flags |= quick_test::is_bitmap;
    return quick;
}

void add_tests(uploader &upload, const where_program &program, const value_column *columns,
               const key_planes &planes)
{
    const where_test *end = program.tests + program.test_count;
    const uint8_t *operands = upload.next() + tests_bytes(program);
    for (const where_test *test = program.tests; test < end; test++) {
        where_test moved = *test;
        moved.bitmap = reinterpret_cast<const uint32_t *>(operands);
        moved.keys = reinterpret_cast<const int64_t *>(operands);
        upload.add(&moved, sizeof moved);
        operands += padded(operand_bytes(*test));
    }
    upload.pad();
    for (uint32_t i = 0; i < program.test_count; i++) {
        const uint32_t attribute = program.tests[i].attribute;
        const quick_test quick =
            digest(program.tests[i], WHERE_FIRST_TEST + i, columns[attribute].type == ATTRIBUTE_INT,
                   planes.by_attribute[attribute]);
        upload.add(&quick, sizeof quick);
    }
    for (const where_test *test = program.tests; test < end; test++) {
        upload.add(test->kind == WHERE_BITMAP ? static_cast<const void *>(test->bitmap)
                                              : test->keys,
                   operand_bytes(*test));
        upload.pad();
    }
}

} // namespace

conditions_size search_conditions_size(query_range queries)
{
    conditions_size size = {};
    bool has_groups = false;
    for (uint32_t i = 0; i < queries.count; i++) {
        has_groups |= queries.options(i).group.limit > 0;
        if (!queries.starts_condition(i))
            continue;
        size.count++;
        size.bytes += program_bytes(*queries.options(i).where);
    }
    if (size.count > 0 || has_groups)
        size.bytes += padded(size.count * sizeof(uint32_t)) + columns_bytes +
                      padded(size.count * sizeof(where_program));
    return size;
}

device_conditions search_conditions_upload(cuda_stream *on, query_range queries, uint8_t *to)
{
    static const uint32_t zeros[search_group_limit] = {};
    uploader upload = {on, to};
    device_conditions conditions = {.counts = reinterpret_cast<uint32_t *>(to),
                                    .count = search_conditions_size(queries).count,
                                    .planes = choose_planes(queries)};
    upload.add(zeros, conditions.count * sizeof *zeros);
    upload.pad();
    conditions.columns = reinterpret_cast<const value_column *>(upload.next());
    add_columns(upload, queries);
    conditions.programs = reinterpret_cast<const where_program *>(upload.next());
    add_programs(upload, queries, conditions.count);
    for (uint32_t i = 0; i < queries.count; i++)
        if (queries.starts_condition(i))
            add_tests(upload, *queries.options(i).where, queries.job.columns, conditions.planes);
    upload.send();
    return conditions;
}
