#include "kernels/cpu/select/select_collector.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "kernels/cpu/cpu.h"
#include "kernels/span.h"

/* A bit for each of COLLECTOR_GROUP scores, set where score x sign >= cutoff. */
typedef uint64_t group_test(const float *scores, float sign, float cutoff);

static inline uint64_t test_portable(const float *scores, float sign, float cutoff)
{
    /* The compiler vectorises this loop but not the next, which most groups skip. */
    uint32_t passed = 0;
    for (unsigned i = 0; i < COLLECTOR_GROUP; i++)
        passed += scores[i] * sign >= cutoff;
    uint64_t mask = 0;
    for (unsigned i = 0; passed > 0 && i < COLLECTOR_GROUP; i++)
        mask |= (uint64_t)(scores[i] * sign >= cutoff) << i;
    return mask;
}

/* The lowest score x sign that can enter at `position` or after it. Behind the floor's own position
 * a tie loses, which keeps a run of equal scores on the fast path. */
static inline float cutoff_from(uint64_t floor, uint32_t position)
{
    const uint32_t key = (uint32_t)(floor >> 32);
    if (position <= rank_key_position(floor))
        return score_of_key(key, true);
    return score_of_key(key + 1, true); /* past the best infinity lies a NaN, which none passes */
}

static inline __attribute__((always_inline)) void add_groups(struct collector *collector,
                                                             const float *scores, uint32_t count,
                                                             uint32_t first, group_test *test)
{
    const bool largest = collector->largest;
    for (uint32_t at = 0; at < count; at += COLLECTOR_GROUP) {
        const float *group = SPAN_RANGE(scores, at, COLLECTOR_GROUP, count);
        uint64_t mask =
            test(group, largest ? 1.0F : -1.0F, cutoff_from(collector->floor, first + at));
        for (; mask != 0; mask &= mask - 1) {
            const unsigned i = __builtin_ctzll(mask);
            collector_add_key(collector, rank_key(group[i], first + at + i, largest));
        }
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static inline uint64_t test_avx2(const float *scores, float sign,
                                                                 float cutoff)
{
    uint64_t mask = 0;
    for (unsigned i = 0; i < COLLECTOR_GROUP; i += 8) {
        const __m256 turned = _mm256_mul_ps(_mm256_loadu_ps(scores + i), _mm256_set1_ps(sign));
        const __m256 passed = _mm256_cmp_ps(turned, _mm256_set1_ps(cutoff), _CMP_GE_OQ);
        mask |= (uint64_t)_mm256_movemask_ps(passed) << i;
    }
    return mask;
}

__attribute__((target("avx512f"))) static inline uint64_t test_avx512(const float *scores,
                                                                      float sign, float cutoff)
{
    uint64_t mask = 0;
    for (unsigned i = 0; i < COLLECTOR_GROUP; i += 16) {
        const __m512 turned = _mm512_mul_ps(_mm512_loadu_ps(scores + i), _mm512_set1_ps(sign));
        mask |= (uint64_t)_mm512_cmp_ps_mask(turned, _mm512_set1_ps(cutoff), _CMP_GE_OQ) << i;
    }
    return mask;
}

__attribute__((target("avx2"))) static void
add_groups_avx2(struct collector *collector, const float *scores, uint32_t count, uint32_t first)
{
    add_groups(collector, scores, count, first, test_avx2);
}

__attribute__((target("avx512f"))) static void
add_groups_avx512(struct collector *collector, const float *scores, uint32_t count, uint32_t first)
{
    add_groups(collector, scores, count, first, test_avx512);
}
#endif

void collector_add_scores(struct collector *collector, const float *scores, uint32_t count,
                          uint32_t first)
{
    const uint32_t whole = count - count % COLLECTOR_GROUP;
    switch (cpu_level()) {
#ifdef __x86_64__
    case CPU_AVX512:
        add_groups_avx512(collector, scores, whole, first);
        break;
    case CPU_AVX2:
        add_groups_avx2(collector, scores, whole, first);
        break;
#endif
    default:
        add_groups(collector, scores, whole, first, test_portable);
    }
    for (uint32_t at = whole; at < count; at++)
        collector_add_key(collector,
                          rank_key(SPAN(scores, at, count), first + at, collector->largest));
}

/* Chooses again among the keys that tie with the k-th, and returns the last of those that stay. */
static uint64_t select_ties_by_id(struct collector *collector, uint64_t lowest)
{
    uint32_t better = 0;
    uint32_t ties = 0;
    for (uint32_t i = 0; i < collector->count; i++) {
        better += collector->keys[i] >> 32 > lowest >> 32;
        if (collector->keys[i] >> 32 == lowest >> 32)
            collector->spare[ties++] = rank_key_of_id(collector->ids, collector->keys[i]);
    }
    const uint64_t last = keys_select(collector->spare, ties, collector->k - better);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < collector->count; i++) {
        const uint64_t key = collector->keys[i];
        const bool tied = key >> 32 == lowest >> 32;
        if (tied ? rank_key_of_id(collector->ids, key) >= last : key > lowest)
            collector->keys[kept++] = key;
        if (tied && rank_key_of_id(collector->ids, key) == last)
            lowest = key;
    }
    return lowest;
}

void collector_trim(struct collector *collector)
{
    if (collector->count < collector->k)
        return;
    uint64_t lowest = keys_select(collector->keys, collector->count, collector->k);
    if (collector->ids)
        lowest = select_ties_by_id(collector, lowest);
    if (!rank_key_is_below(lowest, collector->floor, collector->ids))
        collector->floor = lowest;
    collector->count = collector->k;
}

void collector_merge(struct collector *collector, const struct collector *other)
{
    for (uint32_t i = 0; i < other->count; i++)
        collector_add_key(collector, SPAN(other->keys, i, collector_capacity(other->k)));
}

void collector_finish(struct collector *collector, bool sorted)
{
    collector_trim(collector);
    if (sorted)
        keys_sort(collector->keys, collector->count, collector->keys + collector->k);
}
