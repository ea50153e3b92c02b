#include "kernels/cuda/search/rounds/search_round.cuh"

#include <algorithm>
#include <cstring>

namespace
{

// The most that a round's queries have of each, and the memory of their sets.
struct round_extent {
    uint64_t exclusions;
    uint64_t candidates;
    uint64_t set_words;
    bool samples;
    bool offers_rows;
};

struct search_round {
    search_group_state &group;
    const uint16_t *const members;
    const uint32_t member_count;
    cuda_stream *const on = group.on;
    const search_job &job = group.job;
    const search_plan &plan = group.plan;
    const query_range queries = group.queries;
    query_progress *const progress = group.progress;
    staged_round &staged = group.staged;
    const query_stage stage = progress[members[0]].stage;
    const uint32_t capacity = round_capacity();

    uint32_t round_capacity() const
    {
        if (stage <= query_stage::scan)
            return plan.capacity;
        // A guess lets in every tie, whatever its id, so that round only has to find a cutoff.
        if (stage != query_stage::gather && job.ids && progress[members[0]].guessed)
            return std::min(2 * plan.capacity, plan.capacity_among(member_count));
        if (stage != query_stage::gather)
            return plan.capacity_among(member_count);
        uint32_t most = 1;
        for (uint32_t i = 0; i < member_count; i++)
            most = std::max(most, progress[members[i]].allowed);
        return most;
    }

    float *kept_vectors_of(uint32_t query) const
    {
        return group.scratch<float>(plan.scratch.kept_vectors) +
               size_t{progress[query].first_vector} * job.format.dim;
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
        search_pass pass = group.table_pass();
        for (uint32_t i = 0; i < member_count; i++) {
            pass.vector_count += queries.options(members[i]).vector_count;
            pass.has_groups |= progress[members[i]].groups.rule.limit > 0;
        }
        pass.query_count = member_count;
        pass.capacity = capacity;
        pass.key_stride = capacity + plan.carried;
        pass.by_product = progress[members[0]].by_product;
        if (plan.sorts_all || pass.has_groups)
            pass.spare = group.scratch<uint64_t>(plan.scratch.spare);
        const search_boost boost = queries.options(members[0]).boost;
        pass.has_boost = boost.weight != 0 && job.row_count > 0;
        if (pass.has_boost) {
            const value_column &column = job.columns[boost.attribute];
            pass.boost = {column.values, boost.weight, column.type == ATTRIBUTE_INT};
        }
        if (progress[members[0]].centred) {
            pass.centre = kept_vectors_of(members[0]);
            pass.centre_scale =
                job.metric == METRIC_L2 ? 1 : static_cast<float>(1 / progress[members[0]].norm);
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
            .kept_vectors = kept_vectors_of(query),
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
                group.scratch<uint32_t>(plan.scratch.sets) + extent.set_words - task.set.word_count;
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
        pass.marks = group.scratch<uint32_t>(plan.scratch.marks);
        if (are_current)
            return;
        forget_marks();
        for (uint32_t i = 0; i < member_count; i++)
            progress[members[i]].marked_score = progress[members[i]].cutoff >> 32;
        cuda_clear(group.opaque(), pass.marks,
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

    void queue()
    {
        search_pass pass = round_pass();
        const round_extent extent = stage_tasks();
        search_prepare(on, pass, &staged.asked);
        cuda_clear(group.opaque(), group.scratch<void>(plan.scratch.sets),
                   extent.set_words * sizeof(uint32_t));
        search_fill_sets(on, pass, extent.exclusions);
        if (stage == query_stage::narrow) {
            narrow_offer(on, pass,
                         {job, plan.narrow, group.scratch<void>(plan.scratch.narrow),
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
};

} // namespace

search_pass search_group_state::table_pass() const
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
        .allowed =
            conditions.count > 0 && !job.by_candidates ? scratch<uint32_t>(at.allowed) : nullptr,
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

uint32_t search_queue_round(search_group_state &group, const round_members &members)
{
    search_round round = {group, members.queries, members.count};
    round.queue();
    return round.capacity;
}
