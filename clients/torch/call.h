/* A call of the operator, as libhotrow's arguments. It knows nothing of PyTorch. */
#ifndef HOTROW_TORCH_CALL_H
#define HOTROW_TORCH_CALL_H

#include "clients/torch/plan.h"

namespace hotrow
{

/* Vectors, in one of three forms.
 *
 * - One feature: `ids` and, for bags, `offsets` with the last entry, and `weights`.
 * - Jagged bags: `lengths` has `part_count` parts, of which feature i reads `parts[i]`.
 * - Rows of several features: feature i has the next `lengths[i]` ids. These lengths lie in host
 *   memory, even where the others lie on a GPU. */
struct Batch {
    uint64_t rows() const; /* of the output */

    hotrow_tensor ids;
    hotrow_tensor offsets;
    hotrow_tensor lengths;
    hotrow_tensor weights;
    std::vector<int64_t> parts;
    uint64_t part_count;
};

/* It points into the plan, the batch's tensors and itself. */
struct Call {
    /* `output` has room for the batch's rows, of the plan's columns. */
    Call(const Plan &plan, const Batch &batch, hotrow_dtype dtype, void *output);
    Call(const Call &) = delete;

    std::vector<hotrow_feature> features;
    std::vector<uint64_t> dims;
    std::vector<hotrow_output> outputs;
    hotrow_jagged jagged{};
    hotrow_gather_args args{};
};

uint64_t element_bytes(hotrow_dtype dtype);

} // namespace hotrow
#endif
