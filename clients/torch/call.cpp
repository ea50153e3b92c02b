#include "clients/torch/call.h"

#include <stdexcept>

namespace hotrow
{
namespace
{

void require(bool sound, const char *what)
{
    if (!sound)
        throw std::invalid_argument(std::string("hotrow: ") + what);
}

/* Cuts the ids and the only output into a piece for each feature. */
void share_out(Call &call, const Batch &batch)
{
    const char *const unsound = "the lengths must give each feature its share of the ids";
    const hotrow_output whole = call.outputs[0];
    const uint64_t id_bytes = element_bytes(batch.ids.dtype);
    const uint64_t row_bytes = whole.columns * element_bytes(call.args.dtype);
    require(batch.lengths.shape[0] == call.features.size(), unsound);
    call.outputs.clear();
    uint64_t start = 0;
    for (size_t i = 0; i < call.features.size(); i++) {
        const double length = hotrow_tensor_value(&batch.lengths, i);
        require(length >= 0 && length <= static_cast<double>(whole.rows - start), unsound);
        const auto count = static_cast<uint64_t>(length);
        const char *ids = static_cast<const char *>(batch.ids.data) + start * id_bytes;
        call.features[i].ids = hotrow_vector(batch.ids.dtype, ids, count);
        call.outputs.push_back(
            {static_cast<char *>(whole.data) + start * row_bytes, count, whole.columns});
        start += count;
    }
    require(start == batch.ids.shape[0], unsound);
}

void use_jagged(Call &call, const Batch &batch)
{
    require(batch.parts.size() == call.features.size(), "each feature needs a part");
    call.jagged.ids = batch.ids;
    call.jagged.lengths = batch.lengths;
    call.jagged.weights = batch.weights;
    call.jagged.parts = batch.part_count;
    call.args.jagged = &call.jagged;
    for (size_t i = 0; i < call.features.size(); i++) {
        call.features[i].has_part = true;
        call.features[i].part = batch.parts[i];
    }
}

} // namespace

uint64_t element_bytes(hotrow_dtype dtype)
{
    if (dtype == HOTROW_FLOAT16 || dtype == HOTROW_BFLOAT16)
        return 2;
    return dtype == HOTROW_FLOAT32 || dtype == HOTROW_INT32 ? 4 : 8;
}

uint64_t Batch::rows() const
{
    if (part_count)
        return lengths.shape[0] / part_count;
    if (!offsets.rank)
        return ids.shape[0];
    return offsets.shape[0] ? offsets.shape[0] - 1 : 0;
}

Call::Call(const Plan &plan, const Batch &batch, hotrow_dtype dtype, void *output)
    : features(plan.features.size()),
      dims(features.size()), outputs{{output, batch.rows(), plan.columns()}}
{
    args.dtype = dtype;
    args.bounds = plan.bounds;
    args.concat = plan.pooled();
    for (size_t i = 0; i < features.size(); i++) {
        features[i].table = plan.features[i].table.c_str();
        features[i].pool = plan.features[i].pool;
        features[i].if_generation = plan.features[i].if_generation;
        dims[i] = plan.features[i].dim;
    }
    if (batch.part_count) {
        use_jagged(*this, batch);
    } else if (batch.lengths.rank) {
        share_out(*this, batch);
    } else {
        features[0].ids = batch.ids;
        features[0].offsets = batch.offsets;
        features[0].weights = batch.weights;
    }
    require(args.concat || outputs.size() == features.size(), "each feature needs ids of its own");
    args.features = features.data();
    args.feature_count = features.size();
    args.dims = dims.data();
    args.outputs = outputs.data();
}

} // namespace hotrow
