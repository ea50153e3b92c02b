/* Cache policies, as rules about one line's score. The lowest score in a group is evicted.
 *
 * Lines form groups of at most 32, and misses go to the groups in turn. A hit only sets its line's
 * `touched` byte. When a batch's misses reach a group, each line's score ages and takes in that
 * byte. The clock counts the misses that each group has had: POLICY_GROUP ticks turn the cache
 * over.
 *
 *   lru    the ticks since the last hit, counted down from the top
 *   lfu    a count of hits that halves every three turnovers or so
 *   auto   a count that fades half as fast, in which a hit weighs less than entering does, so that
 *          old favourites give way. An evicted row leaves a ghost in its word, and is worth more if
 *          it soon returns. The policy suite holds its numbers against S3-FIFO on real traces. */
#ifndef HOTROW_KERNELS_POLICY_H
#define HOTROW_KERNELS_POLICY_H

#include "kernels/cache.h"

#define POLICY_GROUP 32
#define POLICY_TOP 0xffffU

#define POLICY_ENTRY 2048U /* a new row's score, and a hit's worth under `lfu` */
#define POLICY_LFU_SHIFT 7
#define POLICY_AUTO_SHIFT 8
#define POLICY_AUTO_HIT 768U
#define POLICY_AUTO_GHOST 1536U

/* A ghost is this bit, and the clock at its eviction in the bits below. */
#define POLICY_GHOST_MARK 0x40000000U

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
    const bool lfu = policy == POLICY_LFU;
    const uint32_t aged = policy_decay(score, ticks, lfu ? POLICY_LFU_SHIFT : POLICY_AUTO_SHIFT);
    const uint32_t hit = lfu ? POLICY_ENTRY : POLICY_AUTO_HIT;
    return (uint32_t)min_u64(aged + (touched ? hit : 0), POLICY_TOP);
}

/* The word that an evicted row leaves behind. It never has WORD_PRESENT. */
PORTABLE uint32_t policy_ghost(enum policy policy, uint32_t score, uint32_t clock)
{
    return policy == POLICY_AUTO && score != 0 ? POLICY_GHOST_MARK | clock % POLICY_GHOST_MARK : 0;
}

PORTABLE uint32_t policy_ghost_age(uint32_t ghost, uint32_t clock)
{
    return (clock - ghost) % POLICY_GHOST_MARK;
}

/* Ranks ghosts, the oldest lowest; 0 for an empty word. A full index forgets the lowest first. */
PORTABLE uint32_t policy_ghost_worth(uint32_t ghost, uint32_t clock)
{
    return ghost ? POLICY_GHOST_MARK - policy_ghost_age(ghost, clock) : 0;
}

/* The score of a row that enters the cache: 1 to POLICY_TOP. */
PORTABLE uint32_t policy_admit(enum policy policy, uint32_t ghost, uint32_t clock)
{
    if (policy == POLICY_LRU)
        return POLICY_TOP;
    if (ghost == 0)
        return POLICY_ENTRY;
    return POLICY_ENTRY +
           policy_decay(POLICY_AUTO_GHOST, policy_ghost_age(ghost, clock), POLICY_AUTO_SHIFT);
}

#endif
