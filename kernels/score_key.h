/* Scores as unsigned keys, on both backends. A higher key is always better, and 0 is no key.
 *
 * A score key orders floats, with -0 equal to +0 and 0 for a NaN. A rank key has the score key in
 * its high half and the complement of a position in its low half, so that ties go to the lower
 * position and no two items have the same one. */
#ifndef HOTROW_KERNELS_SCORE_KEY_H
#define HOTROW_KERNELS_SCORE_KEY_H

#include <math.h>
#include <string.h>

#include "common/base/portable.h"

#define SCORE_SIGN 0x80000000U
#define SCORE_KEY_WORST 0x007fffffU /* of the worst infinity */
#define SCORE_KEY_BEST 0xff800000U
#define RANK_KEY_WORST ((uint64_t)SCORE_KEY_WORST << 32)
#define RANK_KEY_BEST ((uint64_t)SCORE_KEY_BEST << 32 | UINT32_MAX)

/* What fills the unused places of a result. */
PORTABLE float score_worst(bool largest)
{
    return largest ? -INFINITY : INFINITY;
}

PORTABLE uint32_t score_key(float score, bool largest)
{
    const float turned = (largest ? score : -score) + 0.0F; /* -0 + 0 is +0 */
    uint32_t bits;
    memcpy(&bits, &turned, sizeof bits);
    return isnan(score) ? 0 : bits ^ ((0U - (bits >> 31)) | SCORE_SIGN);
}

/* The way back, from SCORE_KEY_WORST to SCORE_KEY_BEST. Either zero comes back as +0. */
PORTABLE float score_of_key(uint32_t key, bool largest)
{
    const uint32_t bits = key & SCORE_SIGN ? key ^ SCORE_SIGN : ~key;
    float turned;
    memcpy(&turned, &bits, sizeof turned);
    return largest ? turned : 0.0F - turned;
}

/* RANK_KEY_WORST to RANK_KEY_BEST, or 0 for a NaN. */
PORTABLE uint64_t rank_key(float score, uint32_t position, bool largest)
{
    return isnan(score) ? 0 : (uint64_t)score_key(score, largest) << 32 | (uint32_t)~position;
}

PORTABLE float rank_key_score(uint64_t key, bool largest)
{
    return score_of_key((uint32_t)(key >> 32), largest);
}

PORTABLE uint32_t rank_key_position(uint64_t key)
{
    return ~(uint32_t)key;
}

/* Whether a key is worse than a floor, which is another key or a bare score that every tie reaches.
 * `ids` may be NULL. */
PORTABLE bool rank_key_is_below(uint64_t key, uint64_t floor, const int64_t *ids)
{
    if (!ids || key >> 32 != floor >> 32 || rank_key_position(floor) == UINT32_MAX)
        return key < floor;
    return ids[rank_key_position(key)] > ids[rank_key_position(floor)];
}

/* Higher for a lower id. */
PORTABLE uint64_t rank_key_of_id(const int64_t *ids, uint64_t key)
{
    return (uint64_t)ids[rank_key_position(key)] ^ INT64_MAX;
}

#endif
