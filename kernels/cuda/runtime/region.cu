// Regions: a reserved range of addresses, backed by pieces that are mapped one after another.
// A piece can only be freed whole, so a region that shrinks may keep more than was asked for.
#include <cstdlib>
#include <initializer_list>
#include <unistd.h>

#include "kernels/cuda/runtime/driver.cuh"

namespace
{

constexpr size_t max_piece_bytes = size_t{256} << 20;

struct piece {
    size_t offset;
    size_t bytes;
    piece *before;
};

int ordinal_of(const backend *self)
{
    return static_cast<int>(self->ordinal);
}

CUdeviceptr address_of(const region *of, size_t offset)
{
    return reinterpret_cast<CUdeviceptr>(of->base + offset);
}

CUmemAllocationProp piece_properties(int ordinal)
{
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
    return properties;
}

bool has_attribute(int ordinal, CUdevice_attribute attribute)
{
    CUdevice device;
    int value = 0;
    return DRIVER(cuDeviceGet)(&device, ordinal) == CUDA_SUCCESS &&
           DRIVER(cuDeviceGetAttribute)(&value, attribute, device) == CUDA_SUCCESS && value != 0;
}

// Every function that this file calls.
const char *find_missing_function()
{
    for (const char *name : {"cuDeviceGet", "cuDeviceGetAttribute", "cuMemGetAllocationGranularity",
                             "cuMemAddressReserve", "cuMemAddressFree", "cuMemCreate",
                             "cuMemRelease", "cuMemMap", "cuMemUnmap", "cuMemSetAccess",
                             "cuMemExportToShareableHandle", "cuMemRetainAllocationHandle"})
        if (!cuda_driver_function(name))
            return name;
    return nullptr;
}

// With `descriptor`, the piece is exported. That may be left open after a failure.
bool add_piece(const backend *self, region *to, size_t bytes, int *descriptor = nullptr)
{
    CUmemAllocationProp properties = piece_properties(ordinal_of(self));
    if (cuda_backend_of(self)->buffers.code == STATUS_OK)
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUdeviceptr address = address_of(to, to->bytes);

    CUmemGenericAllocationHandle handle;
    if (DRIVER(cuMemCreate)(&handle, bytes, &properties, 0) != CUDA_SUCCESS)
        return false;
    const bool exported =
        !descriptor || DRIVER(cuMemExportToShareableHandle)(
                           descriptor, handle, properties.requestedHandleTypes, 0) == CUDA_SUCCESS;
    const bool mapped = exported && DRIVER(cuMemMap)(address, bytes, 0, handle, 0) == CUDA_SUCCESS;
    DRIVER(cuMemRelease)(handle); // The mapping keeps the memory.
    if (!mapped)
        return false;
    piece *added = static_cast<piece *>(malloc(sizeof(piece)));
    if (!added || DRIVER(cuMemSetAccess)(address, bytes, &access, 1) != CUDA_SUCCESS) {
        DRIVER(cuMemUnmap)(address, bytes);
        free(added);
        return false;
    }
    *added = {to->bytes, bytes, static_cast<piece *>(to->state)};
    to->state = added;
    to->bytes += bytes;
    return true;
}

// Frees the pieces that start at or after `offset`.
void drop_pieces(region *from, size_t offset)
{
    for (piece *last; (last = static_cast<piece *>(from->state)) && last->offset >= offset;) {
        DRIVER(cuMemUnmap)(address_of(from, last->offset), last->bytes);
        from->bytes = last->offset;
        from->state = last->before;
        free(last);
    }
}

// On a stream of its own, so that it waits for no other work.
cudaError_t clear_now(const region *cleared)
{
    cudaStream_t handle;
    cudaError_t error = cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking);
    if (error != cudaSuccess)
        return error;
    error = cudaMemsetAsync(cleared->base, 0, cleared->bytes, handle);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(handle);
    cudaStreamDestroy(handle);
    return error;
}

} // namespace

void cuda_regions_inspect(int ordinal, gpu_card *card)
{
    if ((card->missing_function = find_missing_function()))
        return;
    card->virtual_memory =
        has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    card->exports_descriptors =
        has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    const CUmemAllocationProp properties = piece_properties(ordinal);
    if (DRIVER(cuMemGetAllocationGranularity)(&card->granularity, &properties,
                                              CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS)
        card->granularity = REGION_UNIT; // Unknown is no reason to refuse the card.
}

status_code cuda_region_open(backend *self, region *opened, size_t reserved, status *failure)
{
    TRY(cuda_status(cudaSetDevice(ordinal_of(self)), "cannot use the GPU", failure));
    reserved = round_up(reserved, REGION_UNIT);
    CUdeviceptr base;
    if (DRIVER(cuMemAddressReserve)(&base, reserved, REGION_UNIT, 0, 0) != CUDA_SUCCESS)
        return status_fail(failure, STATUS_OUT_OF_MEMORY, "cannot reserve %zu bytes on the GPU",
                           reserved);
    *opened = {reinterpret_cast<uint8_t *>(base), reserved, 0, nullptr};
    return STATUS_OK;
}

status_code cuda_region_resize(backend *self, region *resized, size_t bytes, status *failure)
{
    TRY(cuda_status(cudaSetDevice(ordinal_of(self)), "cannot use the GPU", failure));
    bytes = round_up(bytes, REGION_UNIT);
    drop_pieces(resized, bytes);
    const size_t before = resized->bytes;
    const bool fixed = before == 0 && bytes == resized->reserved;
    const size_t piece_bytes =
        fixed ? bytes : min_u64(round_up(bytes / 64 + 1, REGION_UNIT), max_piece_bytes);
    while (resized->bytes < bytes) {
        if (bytes > resized->reserved ||
            !add_piece(self, resized, min_u64(piece_bytes, bytes - resized->bytes))) {
            drop_pieces(resized, before);
            return status_fail(failure, STATUS_OUT_OF_MEMORY,
                               "cannot allocate %zu bytes of GPU memory", bytes - before);
        }
    }
    return STATUS_OK;
}

void cuda_region_close(backend *self, region *closed)
{
    cudaSetDevice(ordinal_of(self));
    drop_pieces(closed, 0);
    DRIVER(cuMemAddressFree)(address_of(closed, 0), closed->reserved);
    *closed = {};
}

status_code cuda_region_share(backend *self, const region *shared, size_t offset, size_t *bytes,
                              int *descriptor, status *failure)
{
    if (const status &lack = cuda_backend_of(self)->buffers; lack.code != STATUS_OK)
        return (*failure = lack).code;
    TRY(cuda_status(cudaSetDevice(ordinal_of(self)), "cannot use the GPU", failure));
    const piece *found = static_cast<const piece *>(shared->state);
    while (found->offset > offset)
        found = found->before;
    *bytes = found->bytes;
    CUmemGenericAllocationHandle handle;
    CUresult result = DRIVER(cuMemRetainAllocationHandle)(&handle, shared->base + offset);
    if (result == CUDA_SUCCESS) {
        result = DRIVER(cuMemExportToShareableHandle)(descriptor, handle,
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        DRIVER(cuMemRelease)(handle);
    }
    if (result != CUDA_SUCCESS)
        return status_fail(failure, STATUS_OUT_OF_MEMORY,
                           "cannot export GPU memory (error %d); are too many files open?", result);
    return STATUS_OK;
}

status_code cuda_shared_open(backend *self, size_t bytes, region *opened, int *descriptor,
                             status *failure)
{
    if (const status &lack = cuda_backend_of(self)->buffers; lack.code != STATUS_OK)
        return (*failure = lack).code;
    TRY(cuda_region_open(self, opened, bytes, failure));
    int exported = -1;
    const status_code code =
        add_piece(self, opened, opened->reserved, &exported)
            ? cuda_status(clear_now(opened), "cannot clear a GPU buffer", failure)
            : status_fail(failure, STATUS_OUT_OF_MEMORY,
                          "cannot allocate and export %zu bytes of GPU memory", bytes);
    if (code == STATUS_OK) {
        *descriptor = exported;
        return STATUS_OK;
    }
    if (exported >= 0)
        close(exported);
    cuda_region_close(self, opened);
    return code;
}
