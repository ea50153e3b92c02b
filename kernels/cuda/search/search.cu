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
// A round has one boost, and scores in one of those two ways. Only the device can tell which way a
// query needs, so its first round goes the way of the stream's last search, and it sits that out if
// it needs the other. A query's scores thus never depend on its company.
//
// Only its first round reads a query. A client that changes it cannot keep the rounds going.
#include <algorithm>
#include <cstring>

#include "kernels/cuda/search/search_plan.cuh"

namespace
{

// The stream's pinned memory.
struct staged_round {
    staged_tasks asked;
    query_verdict verdicts[search_group_limit];
    narrow_verdict narrow_verdicts[search_group_limit];
};
static_assert(sizeof(staged_round) <= staging_bytes);

// In the order in which rounds take them.
enum class query_stage : uint8_t {
    narrow,
    scan,
    gather,
    exact,
    unbounded, // in the place of those three, for a search by bounds
    done
};

struct query_progress {
    uint64_t cutoff;
    query_groups groups;
    uint32_t allowed;      // rows that pass its condition
    uint32_t marked_score; // the key from which the last marks have its rows; 0 if they have none
    uint16_t first_vector;
    uint16_t condition;
    uint16_t scans;         // that it has had
    uint8_t narrow_guesses; // that were too high
    query_stage stage;
    bool by_product;
    bool guessed;     // the cutoff may come from the sample, and be too high
    bool has_vectors; // a round has kept them
};

// The most that a round's queries have of each, and the memory of their sets.
struct round_extent {
    uint64_t exclusions;
    uint64_t candidates;
    uint64_t set_words;
    bool samples;
    bool offers_rows;
};

bool are_equal(search_boost a, search_boost b)
{
    return a.weight == b.weight && (a.weight == 0 || a.attribute == b.attribute);
}

class group_search
{
  public:
    // Writes `norms`, unless that is null, in the order of the vectors.
    group_search(cuda_stream *stream, query_range range, const search_plan &chosen,
                 double *norms_to)
        : on(stream), job(range.job), plan(chosen), queries(range), norms(norms_to),
          staged(*reinterpret_cast<staged_round *>(stream->staging))
    {
        uint16_t vectors = 0;
        uint16_t conditions = 0;
        auto *groups = scratch<uint8_t>(plan.scratch.groups);
        for (uint32_t i = 0; i < plan.query_count; i++) {
            const search_options options = queries.options(i);
            const uint32_t grouped = search_grouped_rows(queries, i);
            conditions += queries.starts_condition(i);
            progress[i] = {
                .cutoff = lowest_cutoff(i),
                .groups = {reinterpret_cast<group_entry *>(groups),
                           query_groups::entries_for(grouped), 0, options.group},
                .first_vector = vectors,
                .condition = options.where ? static_cast<uint16_t>(conditions - 1) : no_condition,
                .stage = has_codes ? query_stage::narrow : plain_stage(),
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
        while (on->failure == cudaSuccess && choose_members()) {
            run_round();
            const bool has_run = cuda_wait(on);
            for (uint32_t i = 0; has_run && i < member_count; i++)
                take_verdict(i);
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
    cuda_stream *on;
    const search_job &job;
    const search_plan &plan;
    const query_range queries;
    double *norms;
    staged_round &staged;
    const bool has_products = score_is_product(job.format.type, job.metric);
    const bool has_codes = narrow_serves(job, plan.narrow);
    query_progress progress[search_group_limit];
    device_conditions conditions = {};
    const uint32_t *skip = job.skip;
    int64_t nan_query = -1;
    bool has_read_codes = false;
    bool has_overflowed = false; // some query's survivors, so that it has read every row
    uint64_t survivors = 0;      // of the others

    // Of this round.
    uint16_t members[search_group_limit];
    uint32_t member_count = 0;
    query_stage stage = query_stage::done;
    uint32_t capacity = 0;

    template <typename Item>
    Item *scratch(size_t offset) const
    {
        return reinterpret_cast<Item *>(static_cast<uint8_t *>(job.scratch) + offset);
    }

    stream *opaque() const
    {
        return reinterpret_cast<stream *>(on);
    }

    query_stage plain_stage() const
    {
        if (job.by_bounds)
            return query_stage::unbounded;
        return plan.scans ? query_stage::scan : query_stage::exact;
    }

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

    bool choose_members()
    {
        uint32_t leader = 0;
        for (uint32_t i = 1; i < plan.query_count; i++)
            leader = stage_of(i) < stage_of(leader) ? i : leader;
        stage = stage_of(leader);
        member_count = 0;
        for (uint32_t i = leader; i < plan.query_count && stage != query_stage::done; i++)
            if (stage_of(i) == stage && progress[i].by_product == progress[leader].by_product &&
                are_equal(queries.options(i).boost, queries.options(leader).boost))
                members[member_count++] = i;
        return member_count > 0;
    }

    uint32_t round_capacity() const
    {
        if (stage != query_stage::gather)
            return stage <= query_stage::scan ? plan.capacity : plan.capacity_among(member_count);
        uint32_t most = 1;
        for (uint32_t i = 0; i < member_count; i++)
            most = std::max(most, progress[members[i]].allowed);
        return most;
    }

    // All that is the same in every round.
    search_pass table_pass() const
    {
        const search_scratch &at = plan.scratch;
        return {
            .format = job.format,
            .measure = job.metric,
            .row_count = job.row_count,
            .rows = job.rows,
            .first = job.first,
            .skip = skip,
            .ids = job.ids,
            .columns = conditions.columns,
            .programs = conditions.programs,
            .allowed = conditions.count > 0 && !job.by_candidates ? scratch<uint32_t>(at.allowed)
                                                                  : nullptr,
            .conditions = conditions.count,
            .mark_slots = plan.mark_slots,
            .tasks = scratch<query_task>(at.tasks),
            .terms = scratch<query_terms>(at.terms),
            .vectors = scratch<float>(at.vectors),
            .operands = scratch<uint4>(at.operands),
            .samples = scratch<uint32_t>(at.keys),
            .sample_tiles = plan.sample_tiles,
            .counts = scratch<uint32_t>(at.counts),
            .lengths = scratch<uint32_t>(at.lengths),
            .found = scratch<uint32_t>(at.found),
            .keys = scratch<uint64_t>(at.keys),
        };
    }

    void add_filters(search_pass &pass) const
    {
        tag_filter &common = pass.common_filter = queries.query(members[0]).filter;
        for (uint32_t i = 1; i < member_count; i++) {
            const tag_filter &own = queries.query(members[i]).filter;
            pass.filters_differ = pass.filters_differ || memcmp(&own, &common, sizeof own) != 0;
            common = {common.all & own.all, common.any && own.any ? common.any | own.any : 0,
                      common.none & own.none};
        }
        pass.has_filters = pass.filters_differ || common.all || common.any || common.none;
        pass.tags = pass.has_filters ? job.tags : nullptr;
    }

    search_pass round_pass() const
    {
        search_pass pass = table_pass();
        for (uint32_t i = 0; i < member_count; i++) {
            pass.vector_count += queries.options(members[i]).vector_count;
            pass.has_groups |= progress[members[i]].groups.rule.limit > 0;
        }
        pass.query_count = member_count;
        pass.capacity = capacity;
        pass.key_stride = capacity + plan.carried;
        pass.by_product = progress[members[0]].by_product;
        if (plan.sorts_all || pass.has_groups)
            pass.spare = scratch<uint64_t>(plan.scratch.spare);
        const search_boost boost = queries.options(members[0]).boost;
        pass.has_boost = boost.weight != 0 && job.row_count > 0;
        if (pass.has_boost) {
            const value_column &column = job.columns[boost.attribute];
            pass.boost = {column.values, boost.weight, column.type == ATTRIBUTE_INT};
        }
        add_filters(pass);
        return pass;
    }

    // Without the memory of its set.
    query_task task_for(uint32_t query, uint16_t first_vector) const
    {
        const query_progress &own = progress[query];
        const auto vectors = static_cast<uint16_t>(queries.options(query).vector_count);
        const bool scans = stage == query_stage::scan;
        query_task task = {
            .asked = queries.query(query),
            .cutoff = own.cutoff,
            .set = search_set_for(queries, query, plan),
            .groups = own.groups,
            .kept_vectors = scratch<float>(plan.scratch.kept_vectors) +
                            size_t{own.first_vector} * job.format.dim,
            .first_vector = first_vector,
            .vector_count = vectors,
            .condition = own.condition,
            .mark_slot = static_cast<uint16_t>(query % std::max(plan.mark_slots, 1U)),
            .offers_rows =
                stage == query_stage::gather || (scans && (!own.by_product || vectors > 1)),
        };
        if (own.has_vectors)
            task.asked.vector = task.kept_vectors;
        if (scans && own.guessed && own.scans == 0)
            task.sample_rank = search_sample_rank(queries, query, plan.sample_tiles);
        if (stage == query_stage::narrow && own.guessed && own.scans == 0)
            task.sample_rank =
                min_u64(search_depth(queries, query) << 3 * own.narrow_guesses, job.row_count);
        return task;
    }

    round_extent stage_tasks() const
    {
        round_extent extent = {};
        for (uint32_t i = 0, vector = 0; i < member_count; i++) {
            query_task &task = staged.asked.tasks[i] = task_for(members[i], vector);
            std::fill_n(staged.asked.owners + vector, task.vector_count, i);
            vector += task.vector_count;
            task.fills_set = i == 0 || !search_shares_set(queries, members[i - 1], members[i]);
            if (task.fills_set)
                extent.set_words += task.set.word_count;
            task.set.words =
                scratch<uint32_t>(plan.scratch.sets) + extent.set_words - task.set.word_count;
            extent.exclusions = max_u64(extent.exclusions, task.asked.exclude.count);
            if (job.by_candidates)
                extent.candidates = max_u64(extent.candidates, task.asked.candidates.count);
            extent.samples |= task.sample_rank > 0;
            extent.offers_rows |= task.offers_rows;
        }
        return extent;
    }

    void forget_marks()
    {
        for (uint32_t i = 0; i < plan.query_count; i++)
            progress[i].marked_score = 0;
    }

    // Marks serve again until a cutoff's score rises. Without any cutoff they would have every row.
    void mark_survivors(search_pass &pass)
    {
        bool has_cutoff = false;
        bool are_current = true;
        for (uint32_t i = 0; i < member_count; i++) {
            const query_progress &own = progress[members[i]];
            has_cutoff |= own.cutoff >> 32 > SCORE_KEY_WORST;
            are_current &= own.cutoff >> 32 == own.marked_score;
        }
        if (!has_cutoff || plan.mark_slots == 0)
            return;
        pass.marks = scratch<uint32_t>(plan.scratch.marks);
        if (are_current)
            return;
        forget_marks();
        for (uint32_t i = 0; i < member_count; i++)
            progress[members[i]].marked_score = progress[members[i]].cutoff >> 32;
        cuda_clear(opaque(), pass.marks,
                   size_t{pass.tile_count()} * plan.mark_slots * sizeof *pass.marks);
        search_scan(on, pass);
    }

    void scan(const search_pass &pass, round_extent extent)
    {
        if (extent.samples) {
            forget_marks();
            search_sample(on, pass);
            search_raise_cutoffs(on, pass);
        }
        search_scan(on, pass);
        if (extent.offers_rows)
            search_rescore(on, pass, extent.samples ? plan.expected * 3 / 2 : capacity);
    }

    void run_round()
    {
        capacity = round_capacity();
        search_pass pass = round_pass();
        const round_extent extent = stage_tasks();
        search_prepare(on, pass, &staged.asked);
        cuda_clear(opaque(), scratch<void>(plan.scratch.sets), extent.set_words * sizeof(uint32_t));
        search_fill_sets(on, pass, extent.exclusions);
        if (stage == query_stage::narrow) {
            narrow_offer(on, pass,
                         {job, plan.narrow, scratch<void>(plan.scratch.narrow),
                          staged.narrow_verdicts, extent.samples});
        } else if (stage == query_stage::unbounded) {
            narrow_offer_unbounded(on, pass);
        } else if (stage == query_stage::scan) {
            scan(pass, extent);
        } else if (stage == query_stage::gather) {
            search_where_list(on, pass);
            search_rescore(on, pass, capacity);
        } else if (job.by_candidates) {
            search_candidates(on, pass, extent.candidates);
        } else if (job.row_count > 0) {
            mark_survivors(pass);
            search_score_marked(on, pass);
        }
        search_finish(on, pass, plan.largest_k, staged.verdicts);
    }

    void take_verdict(uint32_t member)
    {
        const uint32_t query = members[member];
        const query_task &task = staged.asked.tasks[member];
        const query_verdict &verdict = staged.verdicts[member];
        query_progress &own = progress[query];
        own.has_vectors = true;
        if (norms)
            std::copy_n(staged.asked.norms + task.first_vector, task.vector_count,
                        norms + own.first_vector);
        if (verdict.has_nan)
            nan_query = nan_query < 0 ? query : std::min<int64_t>(nan_query, query);
        else if (verdict.sat_out)
            own.by_product = !own.by_product;
        else if (stage == query_stage::unbounded)
            own.stage = query_stage::done;
        else if (stage == query_stage::narrow)
            judge_narrow(query, verdict, staged.narrow_verdicts[member]);
        else
            judge(query, verdict);
    }

    // It offers keys, as a scan by products does. A guess that was too high gets a second try.
    void judge_narrow(uint32_t query, const query_verdict &verdict, narrow_verdict narrow)
    {
        constexpr uint32_t most_rounds = 16;
        query_progress &own = progress[query];
        const bool enough = verdict.found >= queries.query(query).k;
        const bool was_raised = own.guessed && verdict.cutoff > lowest_cutoff(query);
        has_read_codes = true;
        has_overflowed |= narrow.overflowed;
        survivors += narrow.overflowed ? 0 : narrow.survivors;
        own.groups.best_count = own.groups.rule.limit > 0 ? verdict.found : 0;
        if (narrow.overflowed) {
            own.cutoff = verdict.cutoff;
            own.guessed = was_raised || (own.guessed && plan.sample_tiles > 0);
            own.scans += was_raised && (narrow.tied || plan.sample_tiles == 0);
            own.stage = narrow.tied && !own.by_product && !job.by_bounds ? query_stage::exact
                                                                         : plain_stage();
        } else if (verdict.offered > capacity) {
            own.cutoff = enough ? verdict.last_key : verdict.cutoff;
            own.guessed = was_raised && !enough;
            own.stage = ++own.scans < most_rounds ? query_stage::narrow : plain_stage();
        } else if (enough || !was_raised) {
            own.stage = query_stage::done;
        } else {
            own.cutoff = lowest_cutoff(query);
            own.guessed = own.narrow_guesses++ == 0 && own.scans == 0;
            own.stage = own.guessed ? query_stage::narrow : plain_stage();
        }
    }

    // Whether a scan overflowed with rows that its bound cannot tell from the k-th.
    bool is_crowded(const query_progress &own, const query_verdict &verdict) const
    {
        constexpr uint32_t most_scans = 16;
        const bool was_sampled = own.scans == 0 && verdict.cutoff > lowest_cutoff(&own - progress);
        const bool tied = own.cutoff >> 32 == verdict.cutoff >> 32;
        return ((was_sampled || tied) && !verdict.last_is_best) || own.scans >= most_scans ||
               (own.scans > 0 && verdict.kept < capacity / 2);
    }

    void judge(uint32_t query, const query_verdict &verdict)
    {
        query_progress &own = progress[query];
        const bool enough = verdict.found >= queries.query(query).k;
        own.groups.best_count = own.groups.rule.limit > 0 ? verdict.found : 0;
        if (verdict.offered > capacity) {
            own.cutoff = enough ? verdict.last_key : verdict.cutoff;
            own.guessed = own.guessed && !enough;
            if (!own.by_product && is_crowded(own, verdict))
                own.stage = query_stage::exact;
        } else if (enough || !own.guessed || verdict.cutoff == lowest_cutoff(query)) {
            own.stage = query_stage::done;
        } else {
            own.cutoff = lowest_cutoff(query);
            own.guessed = false;
            own.stage = plain_stage();
        }
        own.scans += stage == query_stage::scan;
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
        norms += norms ? plan.vector_count : 0;
        first += plan.query_count;
    }
}
