// The fused search. Up to 1,024 vectors go through rounds together, and nearly always need one:
//
//   0. One pass over the attributes makes a bitmap for each condition, and counts its rows.
//   1. A sample of the table gives each query a cutoff that a little over k rows should reach.
//   2. One tensor-core scan notes the rows that reach it. For dot products of 16-bit rows it has
//      their scores, unless the query's elements span more than the type's range. Otherwise it goes
//      by a proven bound, and the survivors are scored exactly.
//   3. The best k are selected and sorted, within the limit of their groups.
//
// A query whose condition passes few rows has those gathered and scored, in place of 1 and 2. Where
// there are integer codes, of a narrow copy or the table's own, 1 and 2 go through those first.
//
// A result stands only if nothing overflowed and k rows did reach the cutoff. Otherwise the query
// goes again: from its own threshold if the cutoff was too high, and else from the k-th best key
// that was stored, which no row of the answer can be below. Where so many rows tie, or nearly, that
// a bound cannot tell them apart, the scan only marks its survivors, and they are scored in bulk.
// Each such round raises the cutoff, or the floor of a group, as a full buffer holds more than k
// distinct keys. Small tables and candidates need no scan at all. Ties at the best score that there
// can be, as a query of zeros has, stay with the scan: the cutoff's position rules out the rows
// after it.
//
// The bound's margin grows with the rows' length, so an offset that they share makes a crowd too.
// Float32 rows then get one more scan, centred on one of the queries, unless it is for dot
// products.
//
// A round has one boost, and scores in one of the two ways of step 2. Only the device can tell
// which way a query needs, so its first round goes the way of the stream's last search, and it sits
// that out if it needs the other. A query's scores thus never depend on its company.
//
// Only its first round reads a query. A client that changes it cannot keep the rounds going.
#include <algorithm>

#include "kernels/cuda/search/rounds/search_round.cuh"

namespace
{

bool are_equal(search_boost a, search_boost b)
{
    return a.weight == b.weight && (a.weight == 0 || a.attribute == b.attribute);
}

class group_search : search_group_state
{
  public:
    // Writes `norms`, unless that is null, in the order of the vectors.
    group_search(cuda_stream *stream, query_range range, const search_plan &chosen,
                 double *norms_to)
        : search_group_state(stream, range, chosen), norms(norms_to)
    {
        uint16_t vectors = 0;
        uint16_t programs = 0;
        auto *groups = scratch<uint8_t>(plan.scratch.groups);
        for (uint32_t i = 0; i < plan.query_count; i++) {
            const search_options options = queries.options(i);
            const uint32_t grouped = search_grouped_rows(queries, i);
            programs += queries.starts_condition(i);
            progress[i] = {
                .cutoff = lowest_cutoff(i),
                .lowest_cutoff = lowest_cutoff(i),
                .groups = {reinterpret_cast<group_entry *>(groups),
                           query_groups::entries_for(grouped), 0, options.group},
                .k = queries.query(i).k,
                .first_vector = vectors,
                .condition = options.where ? static_cast<uint16_t>(programs - 1) : no_condition,
                .stage = has_codes ? query_stage::narrow : search_plain_stage(job, plan),
                .by_product = has_products && !on->expect_bounds,
                .guessed = has_codes || plan.sample_tiles > 0,
            };
            vectors += options.vector_count;
            groups += query_groups::bytes_for(grouped);
        }
    }

    // Returns the lowest query of the group with a NaN, or -1.
    int64_t run()
    {
        if (plan.conditions.bytes > 0)
            apply_conditions();
        while (on->failure == cudaSuccess && choose_members() && !declines()) {
            const round_terms round = {job, plan, search_queue_round(*this, members)};
            const bool has_run = cuda_wait(on);
            for (uint32_t i = 0; has_run && i < members.count; i++)
                take_verdict(round, i);
        }
        if (has_products)
            on->expect_bounds = !progress[0].by_product;
        if (has_read_codes && narrow_copy_serves(job)) {
            job.narrow_counts->scanned += job.row_count;
            job.narrow_counts->survivors += survivors + (has_overflowed ? job.row_count : 0);
        }
        return nan_query;
    }

  private:
    double *norms;
    const bool has_products = score_is_product(job.format.type, job.metric);
    const bool has_codes = narrow_serves(job, plan.narrow);
    round_members members;
    int64_t nan_query = -1;
    bool has_read_codes = false;
    bool has_overflowed = false; // some query's survivors, so that it has read every row
    uint64_t survivors = 0;      // of the others

    uint64_t lowest_cutoff(uint32_t query) const
    {
        const uint64_t key = score_key(queries.query(query).threshold, job.metric != METRIC_L2);
        return max_u64(key << 32, RANK_KEY_WORST);
    }

    // Gathering a pair of row and vector costs about as much as scanning so many.
    bool gathers(uint32_t query) const
    {
        constexpr uint64_t gather_cost = 64;
        const uint64_t allowed = progress[query].allowed;
        return allowed <= plan.capacity_among(plan.query_count) &&
               allowed <=
                   max_u64(job.row_count / gather_cost, plan.sample_tiles > 0 ? plan.expected : 0);
    }

    // A scan need not read the rows that no query wants.
    void choose_routes(const uint32_t *counts)
    {
        uint64_t wanted = 0;
        bool scans = false;
        for (uint32_t i = 0; i < plan.query_count; i++) {
            query_progress &own = progress[i];
            own.allowed = own.condition == no_condition ? job.row_count : counts[own.condition];
            wanted +=
                own.condition == no_condition || queries.starts_condition(i) ? own.allowed : 0;
            if (own.condition != no_condition && gathers(i)) {
                own.stage = query_stage::gather;
                own.guessed = false;
            }
            scans |= own.stage <= query_stage::scan;
        }
        if (scans && wanted < job.row_count / 2) {
            uint32_t *unwanted = scratch<uint32_t>(plan.scratch.unwanted);
            search_where_join(on, table_pass(), unwanted);
            skip = unwanted;
        }
    }

    void apply_conditions()
    {
        conditions =
            search_conditions_upload(on, queries, scratch<uint8_t>(plan.scratch.conditions));
        const bool counts = conditions.count > 0 && plan.scans && !job.by_bounds;
        if (conditions.count > 0 && !job.by_candidates)
            search_where_mark(on, queries, conditions, scratch<uint32_t>(plan.scratch.allowed));
        if (counts)
            cuda_copy(opaque(), on->staging, conditions.counts,
                      conditions.count * sizeof(uint32_t));
        if (cuda_wait(on) && counts)
            choose_routes(reinterpret_cast<const uint32_t *>(on->staging));
    }

    // After a NaN it only remains to see whether a lower query has one.
    query_stage stage_of(uint32_t query) const
    {
        return nan_query >= 0 && progress[query].has_vectors ? query_stage::done
                                                             : progress[query].stage;
    }

    bool stand_alike(uint32_t a, uint32_t b) const
    {
        return stage_of(a) == stage_of(b) && progress[a].by_product == progress[b].by_product &&
               progress[a].centred == progress[b].centred &&
               are_equal(queries.options(a).boost, queries.options(b).boost);
    }

    bool choose_members()
    {
        uint32_t leader = 0;
        for (uint32_t i = 1; i < plan.query_count; i++)
            leader = stage_of(i) < stage_of(leader) ? i : leader;
        members.count = 0;
        for (uint32_t i = leader; i < plan.query_count; i++)
            if (stand_alike(i, leader))
                members.queries[members.count++] = i;
        return stage_of(leader) != query_stage::done;
    }

    bool declines() const
    {
        const query_stage stage = stage_of(members.queries[0]);
        if (!job.declined || job.by_candidates || nan_query >= 0)
            return false;
        return *job.declined = stage == query_stage::scan || stage == query_stage::exact;
    }

    void take_norms(query_progress &own, const query_task &task)
    {
        const double *found = staged.asked.norms + task.first_vector;
        own.has_vectors = true;
        own.norm = *std::max_element(found, found + task.vector_count);
        if (norms)
            std::copy_n(found, task.vector_count, norms + own.first_vector);
    }

    void take_narrow_verdict(round_terms round, uint32_t member)
    {
        const narrow_verdict narrow = staged.narrow_verdicts[member];
        has_read_codes = true;
        has_overflowed |= narrow.overflowed;
        survivors += narrow.overflowed ? 0 : narrow.survivors;
        progress[members.queries[member]].judge_narrow(round, staged.verdicts[member], narrow);
    }

    void take_verdict(round_terms round, uint32_t member)
    {
        const uint32_t query = members.queries[member];
        const query_verdict &verdict = staged.verdicts[member];
        query_progress &own = progress[query];
        if (!own.has_vectors)
            take_norms(own, staged.asked.tasks[member]);
        if (verdict.has_nan)
            nan_query = nan_query < 0 ? query : std::min<int64_t>(nan_query, query);
        else if (verdict.sat_out)
            own.by_product = !own.by_product;
        else if (own.stage == query_stage::unbounded)
            own.stage = query_stage::done;
        else if (own.stage == query_stage::narrow)
            take_narrow_verdict(round, member);
        else
            own.judge(round, verdict);
    }
};

// Some tens of microseconds of the whole device.
bool is_small(const search_job &job)
{
    constexpr uint64_t small_bytes = 64 << 20;
    constexpr uint64_t place_bytes = 1 << 10; // that could be read while a result is found
    uint64_t vectors = job.options ? 0 : job.query_count;
    for (uint32_t i = 0; job.options && i < job.query_count; i++)
        vectors += job.options[i].vector_count;
    if (vectors > wide_panel)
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
    double *norms = job->norms;
    *job->nan_query = -1;
    for (uint32_t first = 0; first < job->query_count && on->failure == cudaSuccess;) {
        const search_plan plan = search_plan_group(*job, first);
        const int64_t nan_query =
            group_search(on, {*job, first, plan.query_count}, plan, norms).run();
        if (nan_query >= 0) {
            *job->nan_query = first + nan_query;
            return;
        }
        if (job->declined && *job->declined)
            return;
        norms += norms ? plan.vector_count : 0;
        first += plan.query_count;
    }
}
