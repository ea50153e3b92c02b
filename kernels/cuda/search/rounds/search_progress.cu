#include "kernels/cuda/search/rounds/search_progress.cuh"

static_assert(ROW_TYPE_COUNT == 6,
              "only rows of float32 are centred here; see whether the new row type must be");

namespace
{

// Whether a scan overflowed with rows that its bound cannot tell from the k-th.
bool is_crowded(const query_progress &own, round_terms round, const query_verdict &verdict)
{
    constexpr uint32_t most_scans = 16;
    const bool was_sampled = own.scans == 0 && verdict.cutoff > own.lowest_cutoff;
    const bool tied = own.cutoff >> 32 == verdict.cutoff >> 32;
    return ((was_sampled || tied) && !verdict.last_is_best) || own.scans >= most_scans ||
           (own.scans > 0 && verdict.kept < round.capacity / 2);
}

// Whether the rows lie so close to the query, for its length, that the bound's margin hides them.
bool gains_by_centring(const query_progress &own, const search_job &job,
                       const query_verdict &verdict)
{
    constexpr double longest = 0x1p30;
    constexpr double closeness = 16;
    if (own.centred || job.format.type != ROW_FLOAT32 || job.metric == METRIC_DOT ||
        verdict.found == 0 || !(own.norm < longest && own.norm > 1 / longest))
        return false;
    if (job.metric == METRIC_COSINE)
        return closeness * 2 * (1 - rank_key_score(verdict.last_key, true)) < 1;
    return closeness * rank_key_score(verdict.last_key, false) < own.norm * own.norm;
}

} // namespace

query_stage search_plain_stage(const search_job &job, const search_plan &plan)
{
    if (job.by_bounds)
        return query_stage::unbounded;
    return plan.scans ? query_stage::scan : query_stage::exact;
}

// It offers keys, as a scan by products does. A guess that was too high gets a second try.
void query_progress::judge_narrow(round_terms round, const query_verdict &verdict,
                                  narrow_verdict narrow)
{
    constexpr uint32_t most_rounds = 16;
    const query_stage plain = search_plain_stage(round.job, round.plan);
    const bool enough = verdict.found >= k;
    const bool was_raised = guessed && verdict.cutoff > lowest_cutoff;
    groups.best_count = groups.rule.limit > 0 ? verdict.found : 0;
    if (narrow.overflowed) {
        cutoff = verdict.cutoff;
        guessed = was_raised || (guessed && round.plan.sample_tiles > 0);
        scans += was_raised && (narrow.tied || round.plan.sample_tiles == 0);
        stage = narrow.tied && !by_product && !round.job.by_bounds ? query_stage::exact : plain;
    } else if (verdict.offered > round.capacity) {
        cutoff = enough ? verdict.last_key : verdict.cutoff;
        guessed = was_raised && !enough;
        stage = ++scans < most_rounds ? query_stage::narrow : plain;
    } else if (enough || !was_raised) {
        stage = query_stage::done;
    } else {
        cutoff = lowest_cutoff;
        guessed = narrow_guesses++ == 0 && scans == 0;
        stage = guessed ? query_stage::narrow : plain;
    }
}

void query_progress::judge(round_terms round, const query_verdict &verdict)
{
    const bool enough = verdict.found >= k;
    const bool has_scanned = stage == query_stage::scan;
    groups.best_count = groups.rule.limit > 0 ? verdict.found : 0;
    if (verdict.offered > round.capacity) {
        cutoff = enough ? verdict.last_key : verdict.cutoff;
        guessed = guessed && !enough;
        if (has_scanned && !by_product && is_crowded(*this, round, verdict))
            stage = query_stage::exact;
    } else if (enough || !guessed || verdict.cutoff == lowest_cutoff) {
        stage = query_stage::done;
    } else {
        cutoff = lowest_cutoff;
        guessed = false;
        stage = search_plain_stage(round.job, round.plan);
    }
    scans += has_scanned;
    if (has_scanned && stage == query_stage::exact &&
        gains_by_centring(*this, round.job, verdict)) {
        centred = true;
        stage = query_stage::scan;
        scans = round.plan.sample_tiles > 0 ? 0 : scans;
        guessed |= round.plan.sample_tiles > 0;
    }
}
