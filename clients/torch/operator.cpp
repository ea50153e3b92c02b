/* The operator hotrow::lookup for CPU tensors, on PyTorch's stable ABI, so that an AOTInductor
 * package runs without Python. Loading the library registers it.
 *
 * AOTInductor goes on after an operator's exception, with a tensor that is not there. So a lookup
 * that fails gives NaN, and notes why.
 *
 * The Python package has the same operator, and where both are loaded that one serves: this
 * library leaves a registration that it finds, and Python calls hotrow_torch_unregister(). */
#include <hotrow_torch.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <utility>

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
    "lookup(Tensor ids, Tensor? offsets, Tensor? lengths, Tensor? weights, int[]? parts, "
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
    STD_TORCH_CHECK(tensor->dim() == 1, "hotrow: a lookup's tensors have one dimension");
    if (!tensor->is_contiguous())
        tensor = torch::stable::contiguous(*tensor);
    return hotrow_vector(input_type(*tensor), tensor->const_data_ptr(), tensor->numel());
}

thread_local std::string first_fault;

/* The log gets one a second at most. */
void note_fault(const char *message)
{
    static std::atomic<std::time_t> logged;
    const std::time_t now = std::time(nullptr);
    if (logged.exchange(now) != now)
        std::fprintf(stderr, "%s; the lookup gives NaN\n", message);
    if (first_fault.empty())
        first_fault = message;
}

Tensor look_up(Reader &reader, const Batch &batch, const Tensor &like, bool on_cpu)
{
    const std::optional<hotrow_dtype> dtype = float_type(like);
    const int64_t shape[] = {static_cast<int64_t>(batch.rows()),
                             static_cast<int64_t>(reader.plan.columns())};
    const Tensor output =
        torch::stable::new_empty(like, shape, dtype ? like.scalar_type() : ScalarType::Float);
    try {
        if (!on_cpu)
            throw std::invalid_argument("hotrow: without Python, a lookup takes only CPU tensors");
        reader.look_up(
            Call(reader.plan, batch, dtype.value_or(HOTROW_FLOAT32), output.mutable_data_ptr()));
    } catch (const std::exception &failure) {
        note_fault(failure.what());
        torch::stable::fill_(output, NAN);
    }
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
    const auto parts =
        to<std::optional<std::vector<int64_t>>>(stack[4]).value_or(std::vector<int64_t>());
    const auto part_count = static_cast<uint64_t>(to<int64_t>(stack[5]));
    const auto like = to<Tensor>(stack[6]);
    Reader &reader = take_reader(stack[7]);
    const Batch batch{vector_of(ids), vector_of(offsets), vector_of(lengths), vector_of(weights),
                      parts,          part_count};
    bool on_cpu = like.is_cpu();
    for (const auto &input : {ids, offsets, lengths, weights})
        on_cpu &= !input || input->is_cpu();
    stack[0] = from(look_up(reader, batch, like, on_cpu));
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

const char *hotrow_torch_check()
{
    thread_local std::string given;
    given = std::exchange(hotrow::first_fault, {});
    return given.empty() ? nullptr : given.c_str();
}

void hotrow_torch_unregister()
{
    hotrow::registration.reset();
}
