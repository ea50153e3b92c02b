#include "clients/torch/stream.h"

#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace hotrow
{
namespace
{

template <typename Function>
Function *find_loaded(const char *library, const char *name)
{
    void *const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *const function = dlsym(handle ? handle : RTLD_DEFAULT, name);
    if (!function)
        throw std::runtime_error(std::string("hotrow: the process has no ") + name);
    return reinterpret_cast<Function *>(function);
}

} // namespace

void *current_stream(int gpu)
{
    static const auto get = find_loaded<int32_t(int32_t, void **)>(
        "libtorch_cuda.so", "aoti_torch_get_current_cuda_stream");
    void *stream;
    if (get(gpu, &stream) != 0)
        throw std::runtime_error("hotrow: PyTorch has no stream on GPU " + std::to_string(gpu));
    return stream;
}

bool is_capturing(void *stream)
{
    static const auto ask = find_loaded<int(void *, int *)>("libcuda.so.1", "cuStreamIsCapturing");
    int status = 0;
    return ask(stream, &status) == 0 && status != 0;
}

void spoil_capture(void *stream)
{
    static const auto wait = find_loaded<int(void *)>("libcuda.so.1", "cuStreamSynchronize");
    wait(stream);
}

} // namespace hotrow
