// Where a query stands between rounds, and what a round's verdict makes of that. Host code.
#pragma once

#include "kernels/cuda/search/rounds/search_plan.cuh"

// In the order in which rounds take them.
enum class query_stage : uint8_t {
    narrow,
    scan,
    gather,
    exact,
    unbounded, // in the place of those three, for a search by bounds
    done
};

// Where a query starts that has no codes to scan.
query_stage search_plain_stage(const search_job &job, const search_plan &plan);

// What a verdict is held against.
struct round_terms {
    const search_job &job;
    const search_plan &plan;
    uint32_t capacity;
};

struct query_progress {
    uint64_t cutoff;
    uint64_t lowest_cutoff; // its threshold
    query_groups groups;
    double norm; // of its longest vector
    uint32_t k;
    uint32_t allowed;      // rows that pass its condition
    uint32_t marked_score; // the key from which the last marks have its rows; 0 if they have none
    uint16_t first_vector;
    uint16_t condition;
    uint16_t scans;         // that it has had
    uint8_t narrow_guesses; // that were too high
    query_stage stage;
    bool by_product;
    bool centred;     // see search_pass
    bool guessed;     // the cutoff may come from the sample, and be too high
    bool has_vectors; // a round has kept them

    // After a round through codes, and after any other that it did not sit out.
    void judge_narrow(round_terms round, const query_verdict &verdict, narrow_verdict narrow);
    void judge(round_terms round, const query_verdict &verdict);
};
