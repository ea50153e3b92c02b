// Opening the CUDA backend: one GPU, with every kernel loaded and checked.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/open.h"
#include "kernels/cuda/runtime/host_pieces.cuh"

namespace
{

int open_count;
int open_capability;

void close_backend(backend *self)
{
    open_count--;
    free(self);
}

const backend_ops ops = {
    .close = close_backend,
    .alloc = cuda_alloc,
    .free = cuda_free,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .region_open = cuda_region_open,
    .region_resize = cuda_region_resize,
    .region_close = cuda_region_close,
    .region_share = cuda_region_share,
    .shared_open = cuda_shared_open,
    .stream_open = cuda_stream_open,
    .stream_close = cuda_stream_close,
    .wait = cuda_stream_wait,
    .collect = cuda_collect,
    .timer_start = cuda_timer_start,
    .timer_stop_us = cuda_timer_stop_us,
    .copy = cuda_copy,
    .clear = cuda_clear,
    .copy_rows = cuda_copy_rows,
    .sum_lengths = cuda_sum_lengths,
    .gather = cuda_gather,
    .replicate = cuda_replicate,
    .cache = &cuda_cache_ops,
    .select_scratch = cuda_select_scratch,
    .select = cuda_select,
    .search_scratch = cuda_search_scratch,
    .search = cuda_search,
    .narrow_rows = cuda_narrow_rows,
};

// Compiled like every other kernel, so it loads only if they do.
__global__ void probe_architecture()
{
}

bool is_under_mps(int ordinal)
{
    // cudaDevAttrMpsEnabled, which older toolkits do not name, and older drivers refuse.
    constexpr cudaDeviceAttr attribute = static_cast<cudaDeviceAttr>(133);
    int enabled = 0;
    if (cudaDeviceGetAttribute(&enabled, attribute, ordinal) != cudaSuccess)
        cudaGetLastError();
    return enabled != 0;
}

status_code explain_absence(cudaError_t error, status *failure)
{
    gpu_driver driver = {.runtime_version = CUDART_VERSION,
                         .error = cudaGetErrorString(error),
                         .visible_devices = getenv("CUDA_VISIBLE_DEVICES")};
    cudaDriverGetVersion(&driver.version);
    cudaGetLastError();
    gpu_driver_inspect("", &driver);
    return gpu_driver_explain(&driver, failure);
}

gpu_card describe_card(int ordinal, const cudaDeviceProp &properties)
{
    int mode = cudaComputeModeDefault;
    cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, ordinal);
    gpu_card card = {
        .name = properties.name,
        .capability = properties.major * 10 + properties.minor,
        .prohibited = mode == cudaComputeModeProhibited,
        .unified_addressing = properties.unifiedAddressing != 0,
        .registers_host_memory = properties.hostRegisterSupported != 0,
        .keeps_host_addresses = properties.canUseHostPointerForRegisteredMem != 0,
    };
    cuda_regions_inspect(ordinal, &card);
    return card;
}

// The first call that needs a context, so it also fails for a card that another process holds.
status_code load_kernels(int ordinal, const gpu_card &card, size_t shared_bytes, status *failure)
{
    cudaFuncAttributes attributes;
    cudaError_t error = cudaSetDevice(ordinal);
    if (error == cudaSuccess)
        error = cudaFuncGetAttributes(&attributes, probe_architecture);
    if (error == cudaSuccess)
        return cuda_kernels_open(shared_bytes, failure);
    int driver = 0;
    cudaDriverGetVersion(&driver);
    char what[400];
    snprintf(what, sizeof what,
             "cannot load kernels built with CUDA %d.%d on %s (sm_%d), whose driver is for CUDA "
             "%d.%d",
             CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, card.name, card.capability,
             driver / 1000, driver % 1000 / 10);
    return cuda_status(error, what, failure);
}

// The GPUs of one process run the same code, so that they give the same bits.
status_code open_device(int ordinal, cudaDeviceProp *properties, gpu_card *card, status *failure)
{
    TRY(cuda_status(cudaGetDeviceProperties(properties, ordinal), "cannot use the GPU", failure));
    *card = describe_card(ordinal, *properties);
    TRY(gpu_card_check(card, failure));
    if (open_count > 0 && card->capability != open_capability)
        return status_fail(failure, STATUS_UNAVAILABLE,
                           "%s is sm_%d, but the GPUs before it are sm_%d; give each kind a "
                           "daemon of its own",
                           card->name, card->capability, open_capability);
    open_capability = card->capability;
    return load_kernels(ordinal, *card, properties->sharedMemPerBlockOptin, failure);
}

} // namespace

status_code cuda_count(uint32_t *count, status *failure)
{
    // Loading a kernel at its first launch would stall a request, and every other stream with it.
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    int found = 0;
    const cudaError_t error = cudaGetDeviceCount(&found);
    *count = static_cast<uint32_t>(found);
    return error == cudaSuccess ? STATUS_OK : explain_absence(error, failure);
}

status_code cuda_open(uint32_t ordinal, workers *threads, backend **opened, status *failure)
{
    const int device = static_cast<int>(ordinal);
    if (ordinal != 0 || open_count > 0)
        cuda_threads_switch = true;
    cudaDeviceProp properties;
    gpu_card card;
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    TRY(open_device(device, &properties, &card, failure));
    TRY(cuda_status(cudaMemGetInfo(&free_bytes, &total_bytes), "cannot use the GPU", failure));
    TRY(cuda_status(cuda_errors_open(), "cannot set up error reports", failure));

    cuda_backend *self = static_cast<cuda_backend *>(calloc(1, sizeof(cuda_backend)));
    if (!self)
        return status_fail(failure, STATUS_OUT_OF_MEMORY, "cannot allocate the backend");
    self->base.ops = &ops;
    self->base.name = "cuda";
    self->base.is_gpu = true;
    self->base.free_bytes = free_bytes;
    self->base.under_mps = is_under_mps(device);
    self->base.ordinal = ordinal;
    memcpy(self->base.uuid, properties.uuid.bytes, sizeof self->base.uuid);
    self->base.workers = threads;
    snprintf(self->base.device, sizeof self->base.device, "%s", properties.name);
    self->multiprocessors = properties.multiProcessorCount;
    self->compute_capability = card.capability;
    self->shared_bytes = properties.sharedMemPerBlockOptin;
    self->base.host_pieces = cuda_host_pieces_open(device, &card);
    if (status lack; gpu_card_check_host_pieces(&card, &lack) != STATUS_OK)
        status_set(failure, STATUS_OK, "%s", lack.message);
    if (gpu_card_check_buffers(&card, &self->buffers) != STATUS_OK)
        status_set(failure, STATUS_OK, "%s", self->buffers.message);
    open_count++;
    *opened = &self->base;
    return STATUS_OK;
}
