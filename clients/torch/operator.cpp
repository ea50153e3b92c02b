/* The operator hotrow::lookup on PyTorch's stable ABI, so that an AOTInductor package runs without
 * Python. Loading the library registers it. On a GPU it only enqueues work on the current stream.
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
#include "clients/torch/stream.h"

namespace hotrow
{
namespace
{

using torch::headeronly::ScalarType;
using torch::stable::Device;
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

const Device host(torch::headeronly::DeviceType::CPU);

/* Makes the tensor contiguous, on the device. The caller keeps it while the result is in use. */
hotrow_tensor vector_of(std::optional<Tensor> &tensor, Device device)
{
    if (!tensor)
        return {};
    STD_TORCH_CHECK(tensor->dim() == 1, "hotrow: a lookup's tensors have one dimension");
    if (!(tensor->device() == device))
        tensor = torch::stable::to(*tensor, device);
    if (!tensor->is_contiguous())
        tensor = torch::stable::contiguous(*tensor);
    return hotrow_vector(input_type(*tensor), tensor->const_data_ptr(), tensor->numel());
}

struct Inputs {
    /* It points into the tensors, until the next call. */
    Batch on(Device device)
    {
        return {vector_of(ids, device),
                vector_of(offsets, device),
                vector_of(lengths, part_count ? device : host),
                vector_of(weights, device),
                parts,
                part_count};
    }

    std::optional<Tensor> ids;
    std::optional<Tensor> offsets;
    std::optional<Tensor> lengths;
    std::optional<Tensor> weights;
    std::vector<int64_t> parts;
    uint64_t part_count;
};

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

Call call_of(const Reader &reader, const Batch &batch, const Tensor &output)
{
    return {reader.plan, batch, *float_type(output), output.mutable_data_ptr()};
}

void request_through_host(Reader &reader, Inputs &inputs, Tensor &output)
{
    const Tensor staged =
        torch::stable::new_empty(output, output.sizes(), std::nullopt, std::nullopt, host);
    reader.request(call_of(reader, inputs.on(host), staged));
    torch::stable::copy_(output, staged);
}

void fill(Reader &reader, Inputs &inputs, const Batch &batch, Tensor &output)
{
    if (!output.is_cpu() && !output.is_cuda())
        throw std::invalid_argument("hotrow: without Python, a lookup is on the CPU or on CUDA");
    const Call call = call_of(reader, batch, output);
    if (output.is_cpu()) {
        if (!reader.gather(call, HOTROW_DEVICE_HOST, nullptr))
            reader.request(call);
        return;
    }
    void *const stream = current_stream(output.get_device_index());
    if (reader.gather(call, output.get_device_index(), stream))
        return;
    if (is_capturing(stream))
        throw std::runtime_error("hotrow: a lookup by request cannot be captured in a CUDA graph");
    request_through_host(reader, inputs, output);
}

/* A graph that had captured the NaN would give it for good, and with no fault to show for it. */
void mark_failed(const Tensor &output)
{
    void *const stream = output.is_cuda() ? current_stream(output.get_device_index()) : nullptr;
    if (output.is_cuda() && is_capturing(stream))
        spoil_capture(stream);
    else
        torch::stable::fill_(output, NAN);
}

Tensor look_up(Reader &reader, Inputs &inputs, const Tensor &like)
{
    const bool direct = float_type(like).has_value();
    const Batch batch = inputs.on(like.device());
    const int64_t shape[] = {static_cast<int64_t>(batch.rows()),
                             static_cast<int64_t>(reader.plan.columns())};
    Tensor output =
        torch::stable::new_empty(like, shape, direct ? like.scalar_type() : ScalarType::Float);
    try {
        fill(reader, inputs, batch, output);
    } catch (const std::exception &failure) {
        note_fault(failure.what());
        mark_failed(output);
    }
    return direct ? output : torch::stable::to(output, like.scalar_type());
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
    Inputs inputs{
        to<Tensor>(stack[0]),
        to<std::optional<Tensor>>(stack[1]),
        to<std::optional<Tensor>>(stack[2]),
        to<std::optional<Tensor>>(stack[3]),
        to<std::optional<std::vector<int64_t>>>(stack[4]).value_or(std::vector<int64_t>()),
        static_cast<uint64_t>(to<int64_t>(stack[5]))};
    const auto like = to<Tensor>(stack[6]);
    Reader &reader = take_reader(stack[7]);
    stack[0] = from(look_up(reader, inputs, like));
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
    if (const std::string failure = hotrow::Reader::take_gpu_failure(); !failure.empty())
        hotrow::note_fault(failure.c_str());
    given = std::exchange(hotrow::first_fault, {});
    return given.empty() ? nullptr : given.c_str();
}

void hotrow_torch_unregister()
{
    hotrow::registration.reset();
}
