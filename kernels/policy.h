/* Cache policies, as rules about one line's score. The lowest score in a group is evicted.
 *
 * Lines form groups of at most 32, and misses go to the groups in turn. A hit only sets its line's
 * `touched` byte. When a batch's misses reach a group, each line's score ages and takes in that
 * byte. An evicted row leaves a ghost in its word, which can raise its score when it returns.
 *
 * The clock counts the misses that each group has had: POLICY_GROUP ticks turn the cache over. */
#ifndef HOTROW_KERNELS_POLICY_H
#define HOTROW_KERNELS_POLICY_H

#include "kernels/cache.h"

#define POLICY_GROUP 32
#define POLICY_TOP 0xffffU
#define POLICY_CLOCK_MASK 0x7fffU

/* Loses 1 / 2^shift of a score for each tick, and never reaches 0. */
PORTABLE uint32_t policy_decay(uint32_t score, uint32_t ticks, unsigned shift)
{
    uint32_t factor = 0x10000U - (0x10000U >> shift);
    for (; ticks > 0 && factor > 0; ticks /= 2, factor = factor * factor >> 16)
        score = ticks % 2 ? score * factor >> 16 : score;
    return ticks > 0 || score == 0 ? 1 : score;
}

/* An occupied line's score after `ticks` more misses in its group: 1 to POLICY_TOP. */
PORTABLE uint32_t policy_visit(enum policy policy, uint32_t score, bool touched, uint32_t ticks)
{
    if (policy == POLICY_LRU)
        return touched ? POLICY_TOP - 1 : score > ticks ? score - ticks : 1;
    return (uint32_t)min_u64(policy_decay(score, ticks, 7) + (touched ? 1024 : 0), POLICY_TOP);
}

/* The word that an evicted row leaves behind. It never has WORD_PRESENT. */
PORTABLE uint32_t policy_ghost(enum policy policy, uint32_t score, uint32_t clock)
{
    return policy == POLICY_AUTO ? (clock & POLICY_CLOCK_MASK) << 16 | score : 0;
}

/* What a ghost is still worth; 0 for an empty word. A full index forgets the lowest first. */
PORTABLE uint32_t policy_ghost_worth(uint32_t ghost, uint32_t clock)
{
    const uint32_t age = (clock - (ghost >> 16)) & POLICY_CLOCK_MASK;
    return ghost ? policy_decay(ghost & POLICY_TOP, age, 7) : 0;
}

/* The score of a row that enters the cache: 1 to POLICY_TOP. */
PORTABLE uint32_t policy_admit(enum policy policy, uint32_t ghost, uint32_t clock)
{
    if (policy == POLICY_LRU)
        return POLICY_TOP;
    return (uint32_t)min_u64(1024 + policy_ghost_worth(ghost, clock), POLICY_TOP);
}

#endif
