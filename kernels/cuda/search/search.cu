// The fused search. Up to 1,024 queries go through rounds together, and nearly always need one:
//
//   1. A sample of the table gives each query a cutoff that a little over k rows should reach.
//   2. One tensor-core scan notes the rows that reach it. For dot products of 16-bit rows it has
//      their scores, unless the query's elements span more than the type's range. Otherwise it goes
//      by a proven bound, and the survivors are scored exactly.
//   3. The best k are selected and sorted.
//
// A result stands only if nothing overflowed and k rows did reach the cutoff. Otherwise the query
// goes again: from its own threshold if the cutoff was too high, and else from the k-th best key
// that was stored, which no row of the answer can be below. Where so many rows tie, or nearly, that
// a bound cannot tell them apart, rounds without the scan compare exact keys. Each of those raises
// the cutoff, as a full buffer holds more than k distinct keys. Candidates need only such rounds.
// Ties at the best score that there can be, as a query of zeros has, stay with the scan: the
// cutoff's position rules out the rows after it.
//
// A round scores in one of those two ways. Only the device can tell which way a query needs, so the
// first round goes the way of the stream's last search, and the queries that need the other sit it
// out. A query's scores thus never depend on its company.
//
// Only the first round reads the queries. A client that changes them cannot keep the rounds going.
#include <algorithm>
#include <cstring>

#include "kernels/cuda/search/search_plan.cuh"

namespace
{

// The stream's pinned memory.
struct staged_round {
    query_task tasks[search_group_limit];
    query_verdict verdicts[search_group_limit];
    uint32_t fresh_tiles;
};
static_assert(sizeof(staged_round) <= staging_bytes);

enum class query_stage : uint8_t {
    scan,
    exact,
    done
};

struct query_progress {
    uint64_t cutoff;
    query_stage stage;
    bool by_product;
    bool guessed; // the cutoff may come from the sample, and be too high
};

// The longest of a round's lists, and the memory of its sets.
struct round_lists {
    uint64_t exclusions;
    uint64_t candidates;
    uint64_t set_words;
};

class group_search
{
  public:
    group_search(cuda_stream *stream, const search_job &whole, uint32_t first,
                 const search_plan &chosen)
        : on(stream), job(whole), plan(chosen), queries(whole.queries + first),
          norms(whole.norms ? whole.norms + first : nullptr),
          staged(*reinterpret_cast<staged_round *>(stream->staging))
    {
        for (uint32_t i = 0; i < plan.query_count; i++)
            progress[i] = {lowest_cutoff(i), plan.scans ? query_stage::scan : query_stage::exact,
                           by_product, plan.sample_tiles > 0};
        repeats.fresh_tiles = divide_up(job.row_count, tile_rows);
    }

    // Returns the lowest query of the group with a NaN, or -1.
    int64_t run()
    {
        run_rounds();
        if (has_products) {
            by_product = !by_product;
            run_rounds();
            on->expect_bounds = !progress[0].by_product;
        }
        return nan_query;
    }

  private:
    cuda_stream *on;
    const search_job &job;
    const search_plan &plan;
    const search_query *queries;
    double *norms;
    staged_round &staged;
    const bool has_products = score_is_product(job.format.type, job.metric);
    bool by_product = has_products && !on->expect_bounds; // of this round
    query_progress progress[search_group_limit];
    uint16_t members[search_group_limit]; // the queries of this round
    uint32_t member_count = 0;
    uint32_t round = 0;       // of this stage
    bool has_vectors = false; // the first round, which every query joins, has stored them
    int64_t nan_query = -1;
    repeat_map repeats = {};

    template <typename Item>
    Item *scratch(size_t offset) const
    {
        return reinterpret_cast<Item *>(static_cast<uint8_t *>(job.scratch) + offset);
    }

    uint64_t lowest_cutoff(uint32_t query) const
    {
        const uint64_t key = score_key(queries[query].threshold, job.metric != METRIC_L2);
        return max_u64(key << 32, RANK_KEY_WORST);
    }

    bool gather_members(query_stage stage)
    {
        member_count = 0;
        for (uint32_t i = 0; i < plan.query_count; i++)
            if (progress[i].stage == stage && progress[i].by_product == by_product)
                members[member_count++] = i;
        return member_count > 0;
    }

    search_pass make_pass() const
    {
        const search_scratch &at = plan.scratch;
        search_pass pass = {
            .format = job.format,
            .measure = job.metric,
            .row_count = job.row_count,
            .rows = job.rows,
            .first = job.first,
            .skip = job.skip,
            .query_count = member_count,
            .capacity = plan.capacity,
            .common_filter = queries[members[0]].filter,
            .by_product = by_product,
            .tasks = scratch<query_task>(at.tasks),
            .terms = scratch<query_terms>(at.terms),
            .vectors = scratch<float>(has_vectors ? at.vectors : at.first_vectors),
            .operands = scratch<uint4>(at.operands),
            .counts = scratch<uint32_t>(at.counts),
            .keys = scratch<uint64_t>(at.keys),
            .spare = plan.sorts_all ? scratch<uint64_t>(at.spare) : nullptr,
        };
        tag_filter &common = pass.common_filter;
        for (uint32_t i = 1; i < member_count; i++) {
            const tag_filter &own = queries[members[i]].filter;
            pass.filters_differ = pass.filters_differ || memcmp(&own, &common, sizeof own) != 0;
            common = {common.all & own.all, common.any && own.any ? common.any | own.any : 0,
                      common.none & own.none};
        }
        if (pass.filters_differ || common.all || common.any || common.none)
            pass.tags = job.tags;
        return pass;
    }

    round_lists stage_tasks(const search_pass &pass, bool samples) const
    {
        round_lists lists = {};
        for (uint32_t i = 0; i < member_count; i++) {
            const search_query &query = queries[members[i]];
            query_task &task = staged.tasks[i];
            task = {query, progress[members[i]].cutoff, search_set_for(job, query)};
            if (has_vectors)
                task.asked.vector = scratch<float>(plan.scratch.first_vectors) +
                                    size_t{members[i]} * pass.vector_stride();
            if (samples)
                task.sample_rank = search_sample_rank(job, query, plan.sample_tiles);
            task.fills_set = i == 0 || !search_shares_set(job, queries[members[i - 1]], query);
            if (task.fills_set)
                lists.set_words += task.set.word_count;
            task.set.words =
                scratch<uint32_t>(plan.scratch.sets) + lists.set_words - task.set.word_count;
            lists.exclusions = max_u64(lists.exclusions, query.exclude.count);
            if (job.by_candidates)
                lists.candidates = max_u64(lists.candidates, query.candidates.count);
        }
        return lists;
    }

    // The usual cause of ties that the scan cannot settle is rows that are all the same.
    void find_repeats(const search_pass &pass)
    {
        stream *opaque = reinterpret_cast<stream *>(on);
        uint32_t *fresh_tiles = scratch<uint32_t>(plan.scratch.fresh_tiles);
        repeats.bits = scratch<uint32_t>(plan.scratch.repeats);
        cuda_clear(opaque, fresh_tiles, sizeof *fresh_tiles);
        search_mark_repeats(on, pass, repeats.bits, fresh_tiles);
        cuda_copy(opaque, &staged.fresh_tiles, fresh_tiles, sizeof *fresh_tiles);
        if (cuda_wait(on))
            repeats.fresh_tiles = staged.fresh_tiles;
    }

    void run_round(query_stage stage)
    {
        const bool samples = stage == query_stage::scan && round == 0 && plan.sample_tiles > 0;
        const search_pass pass = make_pass();
        const round_lists lists = stage_tasks(pass, samples);
        search_prepare(on, pass, staged.tasks);
        cuda_clear(reinterpret_cast<stream *>(on), scratch<void>(plan.scratch.sets),
                   lists.set_words * sizeof(uint32_t));
        search_fill_sets(on, pass, lists.exclusions);
        if (samples) {
            search_sample(on, pass, plan.sample_tiles);
            search_raise_cutoffs(on, pass, plan.sample_tiles);
        }
        if (stage == query_stage::scan) {
            search_scan(on, pass);
            if (!pass.by_product)
                search_rescore(on, pass, samples ? plan.expected * 3 / 2 : plan.capacity);
        } else if (job.by_candidates) {
            search_candidates(on, pass, lists.candidates);
        } else if (job.row_count > 0) {
            if (plan.scans && round == 0)
                find_repeats(pass);
            search_directly(on, pass, repeats);
        }
        search_finish(on, pass, plan.largest_k, staged.verdicts);
    }

    void run_rounds()
    {
        for (const query_stage stage : {query_stage::scan, query_stage::exact}) {
            for (round = 0; gather_members(stage) && nan_query < 0; round++) {
                run_round(stage);
                has_vectors = true;
                if (!cuda_wait(on))
                    return;
                for (uint32_t i = 0; i < member_count; i++)
                    judge(members[i], staged.verdicts[i]);
            }
        }
    }

    void judge(uint32_t query, const query_verdict &verdict)
    {
        constexpr uint32_t scan_round_limit = 16;
        query_progress &next = progress[query];
        const bool enough = verdict.kept >= queries[query].k;
        if (norms)
            norms[query] = verdict.norm;
        if (verdict.has_nan) {
            nan_query = nan_query < 0 ? query : nan_query;
        } else if (verdict.sat_out) {
            next.by_product = !by_product;
        } else if (verdict.offered > plan.capacity) {
            next.cutoff = enough ? verdict.last_key : verdict.cutoff;
            next.guessed = next.guessed && !enough;
            const bool tied = next.cutoff >> 32 == verdict.cutoff >> 32 && !verdict.last_is_best;
            const bool crowded = tied || (round > 0 && verdict.kept < plan.capacity / 2);
            if (!by_product && (crowded || round >= scan_round_limit))
                next.stage = query_stage::exact;
        } else if (enough || !next.guessed || verdict.cutoff == lowest_cutoff(query)) {
            next.stage = query_stage::done;
        } else {
            next.cutoff = lowest_cutoff(query);
            next.guessed = false;
        }
    }
};

// Some tens of microseconds of the whole device.
bool is_small(const search_job &job)
{
    constexpr uint64_t small_bytes = 64 << 20;
    constexpr uint64_t place_bytes = 1 << 10; // that could be read while a result is found
    if (job.query_count > wide_panel)
        return false;
    uint64_t bytes = job.by_candidates ? 0 : uint64_t{job.row_count} * job.format.stride;
    for (const search_query *query = job.queries; query < job.queries + job.query_count; query++)
        bytes += query->k * place_bytes +
                 (job.by_candidates ? query->candidates.count * job.format.stride : 0);
    return bytes <= small_bytes;
}

} // namespace

size_t cuda_search_scratch(const backend *, const search_job *job)
{
    size_t bytes = 0;
    for (uint32_t first = 0; first < job->query_count;) {
        const search_plan plan = search_plan_group(*job, first);
        bytes = std::max(bytes, plan.scratch.bytes);
        first += plan.query_count;
    }
    return bytes;
}

void cuda_search(stream *opaque, const search_job *job)
{
    cuda_stream *on = cuda_stream_of(opaque);
    const small_job hurry(on, is_small(*job));
    *job->nan_query = -1;
    for (uint32_t first = 0; first < job->query_count && on->failure == cudaSuccess;) {
        const search_plan plan = search_plan_group(*job, first);
        const int64_t nan_query = group_search(on, *job, first, plan).run();
        if (nan_query >= 0) {
            *job->nan_query = first + nan_query;
            return;
        }
        first += plan.query_count;
    }
}
