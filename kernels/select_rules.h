/* What both backends' select share: segments, the sample that guesses a floor, and results.
 *
 * A long segment is cut into equal strata, and one score is drawn from each. The key of a certain
 * rank among them is a floor that at least k keys reach, whatever the scores' order, in all but
 * about one case in 100,000. Then, or for scores made to mislead it, select reads them again. */
#ifndef HOTROW_KERNELS_SELECT_RULES_H
#define HOTROW_KERNELS_SELECT_RULES_H

#include "kernels/score_key.h"
#include "kernels/span.h"
#include "kernels/topk.h"

#define SELECT_SAMPLED_ABOVE 32768 /* scores in a segment */
#define SELECT_MOST_SAMPLES 4096

/* No job needs more scratch. */
#define SELECT_SCRATCH_BYTES ((size_t)128 << 20)

struct select_segment {
    uint64_t first; /* among the job's scores */
    uint32_t length;
    uint32_t row; /* of the results */
};

PORTABLE struct select_segment select_segment_at(const struct select_job *job, uint32_t row)
{
    const uint64_t first = job->offsets ? job->offsets[row] : row * job->length;
    const uint64_t length = job->offsets ? job->offsets[row + UINT64_C(1)] - first : job->length;
    const struct select_segment segment = {first, (uint32_t)length, row};
    return segment;
}

PORTABLE uint32_t select_sample_count(uint32_t length)
{
    return (uint32_t)min_u64(max_u64(length / 128, 512), SELECT_MOST_SAMPLES);
}

PORTABLE uint32_t select_sample_position(uint32_t length, uint32_t sample)
{
    const uint32_t samples = select_sample_count(length);
    const uint32_t width = length / samples;
    const uint32_t wider = length % samples; /* this many strata have one score more */
    const uint32_t first = sample * width + (sample < wider ? sample : wider);
    return first + (uint32_t)((mix_u64(sample + 1) >> 32) * (width + (sample < wider)) >> 32);
}

/* Four standard deviations above the number of samples expected among the k best. */
PORTABLE uint32_t select_sample_rank(uint32_t length, uint32_t k)
{
    const float expected = (float)select_sample_count(length) * (float)k / (float)length;
    return (uint32_t)(expected + 4 * sqrtf(expected)) + 5;
}

PORTABLE unsigned select_score_bytes(const struct select_job *job)
{
    return job->dtype == DTYPE_FLOAT32 ? 4 : job->dtype == DTYPE_FLOAT64 ? 8 : 2;
}

PORTABLE const void *select_scores_of(const struct select_job *job, struct select_segment segment)
{
    return (const uint8_t *)job->scores + segment.first * select_score_bytes(job);
}

/* A key does not keep the sign of a zero. Every type has it in its last byte. */
PORTABLE float select_zero_at(const struct select_job *job, struct select_segment segment,
                              uint32_t position)
{
    const unsigned bytes = select_score_bytes(job);
    const uint8_t *scores = (const uint8_t *)select_scores_of(job, segment);
    return SPAN_ROW(scores, position, segment.length, bytes)[bytes - 1] & 0x80U ? -0.0F : 0.0F;
}

/* Writes one place of a segment's results, or pads it if `key` is 0. */
PORTABLE void select_put(const struct select_job *job, struct select_segment segment,
                         uint32_t place, uint64_t key)
{
    int64_t index = -1;
    float value = score_worst(job->largest);
    if (key != 0) {
        index = rank_key_position(key);
        value = rank_key_score(key, job->largest);
        if (value == 0)
            value = select_zero_at(job, segment, (uint32_t)index);
    }
    int64_t *indices = SPAN_ROW(job->indices, segment.row, job->segments, job->k);
    float *values = SPAN_ROW(job->values, segment.row, job->segments, job->k);
    SPAN(indices, place, job->k) = index;
    SPAN(values, place, job->k) = value;
}

#endif
