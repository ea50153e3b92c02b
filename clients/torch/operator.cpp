/* The operator hotrow::lookup for CPU tensors, on PyTorch's stable ABI, so that an AOTInductor
 * package runs without Python. Loading the library registers it.
 *
 * The Python package has the same operator, and where both are loaded that one serves: this
 * library leaves a registration that it finds, and Python calls hotrow_torch_unregister(). */
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "clients/torch/reader.h"

namespace hotrow
{
namespace
{

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using torch::stable::detail::from;
using torch::stable::detail::to;

constexpr char schema[] =
    "lookup(Tensor ids, Tensor? offsets, Tensor? lengths, Tensor? weights, int[] parts, "
    "int part_count, Tensor like, str plan) -> Tensor";

std::optional<hotrow_dtype> float_type(const Tensor &tensor)
{
    const ScalarType type = tensor.scalar_type();
    if (type == ScalarType::Float)
        return HOTROW_FLOAT32;
    if (type == ScalarType::Half)
        return HOTROW_FLOAT16;
    if (type == ScalarType::BFloat16)
        return HOTROW_BFLOAT16;
    return std::nullopt;
}

hotrow_dtype input_type(const Tensor &tensor)
{
    const ScalarType type = tensor.scalar_type();
    if (type == ScalarType::Int)
        return HOTROW_INT32;
    if (type == ScalarType::Long)
        return HOTROW_INT64;
    STD_TORCH_CHECK(float_type(tensor), "hotrow: a lookup takes int32, int64 and floats");
    return *float_type(tensor);
}

/* Makes the tensor contiguous. The caller keeps it while the result is in use. */
hotrow_tensor vector_of(std::optional<Tensor> &tensor)
{
    if (!tensor)
        return {};
    STD_TORCH_CHECK(tensor->is_cpu(), "hotrow: without Python, a lookup takes only CPU tensors");
    STD_TORCH_CHECK(tensor->dim() == 1, "hotrow: a lookup's tensors have one dimension");
    if (!tensor->is_contiguous())
        tensor = torch::stable::contiguous(*tensor);
    return hotrow_vector(input_type(*tensor), tensor->const_data_ptr(), tensor->numel());
}

Tensor look_up(Reader &reader, const Batch &batch, const Tensor &like)
{
    STD_TORCH_CHECK(like.is_cpu(), "hotrow: without Python, a lookup gives only CPU tensors");
    const std::optional<hotrow_dtype> dtype = float_type(like);
    const int64_t shape[] = {static_cast<int64_t>(batch.rows()),
                             static_cast<int64_t>(reader.plan.columns())};
    const Tensor output =
        torch::stable::new_empty(like, shape, dtype ? like.scalar_type() : ScalarType::Float);
    reader.look_up(
        Call(reader.plan, batch, dtype.value_or(HOTROW_FLOAT32), output.mutable_data_ptr()));
    return dtype ? output : torch::stable::to(output, like.scalar_type());
}

/* In PyTorch 2.10, to<std::string>() leaks a copy, and so TORCH_BOX would at each call. */
Reader &take_reader(StableIValue argument)
{
    const std::shared_ptr<StringOpaque> text(to<StringHandle>(argument), torch_delete_string);
    const char *data;
    size_t length;
    TORCH_ERROR_CODE_CHECK(torch_string_c_str(text.get(), &data));
    TORCH_ERROR_CODE_CHECK(torch_string_length(text.get(), &length));
    return Reader::of({data, length});
}

/* It takes over all its arguments before anything can fail. */
void boxed_look_up(StableIValue *stack, uint64_t, uint64_t)
{
    std::optional<Tensor> ids = to<Tensor>(stack[0]);
    auto offsets = to<std::optional<Tensor>>(stack[1]);
    auto lengths = to<std::optional<Tensor>>(stack[2]);
    auto weights = to<std::optional<Tensor>>(stack[3]);
    const auto parts = to<std::vector<int64_t>>(stack[4]);
    const auto part_count = static_cast<uint64_t>(to<int64_t>(stack[5]));
    const auto like = to<Tensor>(stack[6]);
    Reader &reader = take_reader(stack[7]);
    const Batch batch{vector_of(ids), vector_of(offsets), vector_of(lengths), vector_of(weights),
                      parts,          part_count};
    stack[0] = from(look_up(reader, batch, like));
}

using Registration = std::shared_ptr<TorchLibraryOpaque>;

Registration register_operator()
{
    TorchLibraryHandle library;
    TORCH_ERROR_CODE_CHECK(
        aoti_torch_library_init_fragment("hotrow", __FILE__, __LINE__, &library));
    const Registration made(library, aoti_torch_delete_library_object);
    if (aoti_torch_library_def(library, schema) != AOTI_TORCH_SUCCESS)
        return nullptr;
    TORCH_ERROR_CODE_CHECK(torch_library_impl(library, "lookup", boxed_look_up, TORCH_ABI_VERSION));
    return made;
}

Registration registration = register_operator();

} // namespace
} // namespace hotrow

extern "C" __attribute__((visibility("default"))) void hotrow_torch_unregister()
{
    hotrow::registration.reset();
}
