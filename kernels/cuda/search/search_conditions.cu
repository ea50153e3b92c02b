// The conditions' copy: their counts, the columns, the programs, and for each its tests and then
// what those point to.
#include "kernels/cuda/search/search_conditions.cuh"

#include <cstring>

namespace
{

constexpr size_t columns_bytes = LIMIT_ATTRIBUTES * sizeof(value_column);

size_t padded(size_t bytes)
{
    return round_up(bytes, sizeof(int64_t));
}

// Of its bitmap or its keys.
size_t operand_bytes(const where_test &test)
{
    if (test.kind == WHERE_BITMAP)
        return bitmap_words(static_cast<uint64_t>(test.high - test.low) + 1) * sizeof(uint32_t);
    return test.kind == WHERE_RANGE ? 0 : test.key_count * sizeof(int64_t);
}

size_t program_bytes(const where_program &program)
{
    size_t bytes = program.test_count * sizeof(where_test);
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
            staged += padded(part);
            done += part;
        }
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
    const uint8_t *tests = upload.next() + count * sizeof(where_program);
    for (uint32_t i = 0; i < queries.count; i++) {
        if (!queries.starts_condition(i))
            continue;
        const where_program &program = *queries.options(i).where;
        where_program moved = program;
        moved.tests = reinterpret_cast<const where_test *>(tests);
        upload.add(&moved, sizeof moved);
        tests += program_bytes(program);
    }
}

void add_tests(uploader &upload, const where_program &program)
{
    const where_test *end = program.tests + program.test_count;
    const uint8_t *operands = upload.next() + program.test_count * sizeof(where_test);
    for (const where_test *test = program.tests; test < end; test++) {
        where_test moved = *test;
        moved.bitmap = reinterpret_cast<const uint32_t *>(operands);
        moved.keys = reinterpret_cast<const int64_t *>(operands);
        upload.add(&moved, sizeof moved);
        operands += padded(operand_bytes(*test));
    }
    for (const where_test *test = program.tests; test < end; test++)
        upload.add(test->kind == WHERE_BITMAP ? static_cast<const void *>(test->bitmap)
                                              : test->keys,
                   operand_bytes(*test));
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
        size.bytes += sizeof(where_program) + program_bytes(*queries.options(i).where);
    }
    if (size.count > 0 || has_groups)
        size.bytes += padded(size.count * sizeof(uint32_t)) + columns_bytes;
    return size;
}

device_conditions search_conditions_upload(cuda_stream *on, query_range queries, uint8_t *to)
{
    static const uint32_t zeros[search_group_limit] = {};
    uploader upload = {on, to};
    device_conditions conditions = {.counts = reinterpret_cast<uint32_t *>(to),
                                    .count = search_conditions_size(queries).count};
    upload.add(zeros, conditions.count * sizeof *zeros);
    conditions.columns = reinterpret_cast<const value_column *>(upload.next());
    add_columns(upload, queries);
    conditions.programs = reinterpret_cast<const where_program *>(upload.next());
    add_programs(upload, queries, conditions.count);
    for (uint32_t i = 0; i < queries.count; i++)
        if (queries.starts_condition(i))
            add_tests(upload, *queries.options(i).where);
    upload.send();
    return conditions;
}
