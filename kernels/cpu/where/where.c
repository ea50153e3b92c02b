/* Rows go through the program a run at a time. Each place has a bitmap of the rows that have come
 * to it, and a test hands those on to its two jumps. So a test that few rows reach costs little.
 *
 * The loops over the 32 rows of a word are plain, and the compiler vectorises them for each level.
 */
#include "kernels/cpu/where/where.h"

#include "common/base/cpu_level.h"
#include "protocol/limits.h"

#define INLINE static inline __attribute__((always_inline))

enum {
    RUN_WORDS = 8,
    FEW_KEYS = 8, /* are compared one after another, and not searched */
};

struct marking {
    const struct where_program *program;
    const struct value_column *columns;
    const uint32_t *skip;
    uint64_t end;
    uint32_t *passed;
};

INLINE uint32_t present_word(const uint8_t *present)
{
    uint32_t word = 0;
    for (uint32_t i = 0; i < 32; i++)
        word |= (uint32_t)present[i] << i;
    return word;
}

/* The next two take an absent number for 0. */
INLINE uint32_t range_word(const struct value_column *column, uint64_t first, int64_t low,
                           int64_t high)
{
    uint64_t wide = 0;
    uint32_t word = 0;
    if (column->type == ATTRIBUTE_INT) {
        const int64_t *ints = (const int64_t *)column->values + first;
        for (uint64_t i = 0; i < 32; i++)
            wide |= (uint64_t)((ints[i] >= low) & (ints[i] <= high)) << i;
    } else if (column->type == ATTRIBUTE_FLOAT) {
        const float *floats = (const float *)column->values + first;
        const float least = score_of_key((uint32_t)low, true);
        const float most = score_of_key((uint32_t)high, true);
        for (uint32_t i = 0; i < 32; i++)
            word |= (uint32_t)((floats[i] >= least) & (floats[i] <= most)) << i;
    } else {
        const uint32_t *codes = (const uint32_t *)column->values + first;
        for (uint32_t i = 0; i < 32; i++)
            word |= (uint32_t)((codes[i] >= (uint32_t)low) & (codes[i] <= (uint32_t)high)) << i;
    }
    return word | (uint32_t)wide;
}

INLINE uint32_t bitmap_word(const struct where_test *test, const struct value_column *column,
                            uint64_t first)
{
    const uint32_t last = (uint32_t)(test->high - test->low);
    uint32_t bits[32];
    if (column->type == ATTRIBUTE_INT)
        for (uint32_t i = 0; i < 32; i++)
            bits[i] = (uint32_t)((const int64_t *)column->values)[first + i] - (uint32_t)test->low;
    else
        for (uint32_t i = 0; i < 32; i++)
            bits[i] = ((const uint32_t *)column->values)[first + i] - (uint32_t)test->low;
    uint32_t word = 0;
    for (uint32_t i = 0; i < 32; i++) {
        const uint32_t bit = bits[i] < last ? bits[i] : last;
        word |= (test->bitmap[(int32_t)(bit / 32)] >> bit % 32 & 1U) << i;
    }
    return word & range_word(column, first, test->low, test->high);
}

INLINE uint32_t test_word(const struct where_test *test, const struct value_column *column,
                          uint64_t first)
{
    if (test->kind == WHERE_RANGE)
        return range_word(column, first, test->low, test->high);
    if (test->kind == WHERE_BITMAP)
        return bitmap_word(test, column, first);
    uint32_t word = 0;
    for (uint32_t i = 0; i < test->key_count; i++)
        word |= range_word(column, first, test->keys[i], test->keys[i]);
    return word;
}

static uint32_t test_rows(const struct where_test *test, const struct value_column *column,
                          uint64_t first, uint32_t rows)
{
    uint32_t word = 0;
    for (; rows != 0; rows &= rows - 1) {
        const unsigned i = (unsigned)__builtin_ctz(rows);
        word |= (uint32_t)where_holds(test, column, first + i) << i;
    }
    return word;
}

INLINE void take_test(const struct marking *job, uint32_t place, uint64_t first,
                      uint32_t (*reached)[RUN_WORDS])
{
    const struct where_test test = job->program->tests[place - WHERE_FIRST_TEST];
    const struct value_column column = job->columns[test.attribute];
    const bool vectorised = test.kind != WHERE_MEMBER && test.key_count <= FEW_KEYS;
    for (uint32_t word = 0; word < RUN_WORDS; word++, first += 32) {
        const uint32_t rows = reached[place][word];
        if (rows == 0)
            continue;
        uint32_t held;
        if (vectorised && first + 32 <= job->end)
            held = rows & test_word(&test, &column, first) &
                   (column.present ? present_word(column.present + first) : UINT32_MAX);
        else
            held = test_rows(&test, &column, first, rows);
        reached[test.next.if_true][word] |= held;
        reached[test.next.if_false][word] |= rows & ~held;
    }
}

INLINE uint64_t mark(const struct marking *job, uint64_t first)
{
    const uint32_t start = job->program->start;
    uint32_t reached[WHERE_FIRST_TEST + LIMIT_WHERE_TESTS][RUN_WORDS];
    uint64_t count = 0;
    for (; first < job->end; first += UINT64_C(32) * RUN_WORDS) {
        const uint64_t words = min_u64(bitmap_words(job->end - first), RUN_WORDS);
        memset(reached, 0, max_u64(start + 1, WHERE_FIRST_TEST) * sizeof *reached);
        for (uint64_t word = 0; word < words; word++) {
            const uint64_t rows = min_u64(job->end - first - 32 * word, 32);
            reached[start][word] =
                UINT32_MAX >> (32 - rows) & ~(job->skip ? job->skip[first / 32 + word] : 0);
        }
        for (uint32_t place = start; place >= WHERE_FIRST_TEST; place--)
            take_test(job, place, first, reached);
        for (uint64_t word = 0; word < words; word++) {
            job->passed[first / 32 + word] = reached[WHERE_PASS][word];
            count += (uint64_t)__builtin_popcount(reached[WHERE_PASS][word]);
        }
    }
    return count;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static uint64_t mark_avx2(const struct marking *job, uint64_t first)
{
    return mark(job, first);
}

__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"))) static uint64_t
mark_avx512(const struct marking *job, uint64_t first)
{
    return mark(job, first);
}
#endif

uint64_t where_mark(const struct where_program *program, const struct value_column *columns,
                    const uint32_t *skip, uint64_t first, uint64_t end, uint32_t *passed)
{
    const struct marking job = {program, columns, skip, end, passed};
#ifdef __x86_64__
    if (cpu_level() != CPU_PORTABLE)
        return cpu_level() == CPU_AVX512 ? mark_avx512(&job, first) : mark_avx2(&job, first);
#endif
    return mark(&job, first);
}
