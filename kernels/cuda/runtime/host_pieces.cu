// Host pieces, from cuMemCreate. They lie on the NUMA node nearest the GPU while that has room.
#include <atomic>
#include <fcntl.h>

#include "kernels/cuda/runtime/driver.cuh"
#include "kernels/cuda/runtime/host_pieces.cuh"

namespace
{

constexpr int most_cards = 64;
constexpr int most_nodes = 64;
// These came with CUDA 12.2, and older toolkits do not name them.
constexpr auto host_node = static_cast<CUmemLocationType>(3);
constexpr auto nearest_node_attribute = static_cast<cudaDeviceAttr>(134);
constexpr auto descriptor_type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// A bit for each card that the process has opened, since all of them read every piece.
std::atomic<uint64_t> open_cards;

CUdeviceptr address_of(const uint8_t *memory)
{
    return reinterpret_cast<CUdeviceptr>(memory);
}

int first_card()
{
    return __builtin_ctzll(open_cards);
}

// Gives the thread a context, which the driver's functions need. It keeps a card that it has.
void enter()
{
    CUcontext context = nullptr;
    if (DRIVER(cuCtxGetCurrent)(&context) != CUDA_SUCCESS || !context)
        cudaSetDevice(first_card());
}

int nearest_node()
{
    int node = 0;
    if (cudaDeviceGetAttribute(&node, nearest_node_attribute, first_card()) != cudaSuccess)
        cudaGetLastError();
    return node < 0 ? 0 : node;
}

CUresult create_on(int node, size_t bytes, CUmemGenericAllocationHandle *handle)
{
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = descriptor_type;
    properties.location = {host_node, node};
    return DRIVER(cuMemCreate)(handle, bytes, &properties, 0);
}

// A node that does not exist refuses at once. The error is the nearest node's.
CUresult create(size_t bytes, CUmemGenericAllocationHandle *handle, int *node)
{
    const int nearest = *node = nearest_node();
    const CUresult result = create_on(nearest, bytes, handle);
    for (int other = 0; result != CUDA_SUCCESS && other < most_nodes; other++)
        if (other != nearest && create_on(*node = other, bytes, handle) == CUDA_SUCCESS)
            return CUDA_SUCCESS;
    return result;
}

CUresult grant_access(const uint8_t *start, size_t bytes, int node)
{
    CUmemAccessDesc access[most_cards + 1] = {
        {{host_node, node}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};
    size_t count = 1;
    for (int card = 0; card < most_cards; card++)
        if (open_cards >> card & 1)
            access[count++] = {{CU_MEM_LOCATION_TYPE_DEVICE, card},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return DRIVER(cuMemSetAccess)(address_of(start), bytes, access, count);
}

const char *text_of(CUresult result)
{
    const char *text = nullptr;
    DRIVER(cuGetErrorString)(result, &text);
    return text ? text : "an unknown error";
}

uint8_t *reserve(backend *, size_t bytes)
{
    enter();
    CUdeviceptr base;
    return DRIVER(cuMemAddressReserve)(&base, bytes, REGION_UNIT, 0, 0) == CUDA_SUCCESS
               ? reinterpret_cast<uint8_t *>(base)
               : nullptr;
}

void release(backend *, uint8_t *base, size_t bytes)
{
    enter();
    DRIVER(cuMemAddressFree)(address_of(base), bytes);
}

CUresult map_new(uint8_t *start, size_t bytes)
{
    CUmemGenericAllocationHandle handle;
    int node;
    CUresult result = create(bytes, &handle, &node);
    if (result != CUDA_SUCCESS)
        return result;
    result = DRIVER(cuMemMap)(address_of(start), bytes, 0, handle, 0);
    DRIVER(cuMemRelease)(handle); // The mapping keeps the memory.
    if (result == CUDA_SUCCESS && (result = grant_access(start, bytes, node)) != CUDA_SUCCESS)
        DRIVER(cuMemUnmap)(address_of(start), bytes);
    return result;
}

status_code add(backend *, uint8_t *start, size_t bytes, status *failure)
{
    enter();
    if (const CUresult result = map_new(start, bytes); result != CUDA_SUCCESS)
        return status_fail(failure, STATUS_OUT_OF_MEMORY,
                           "cannot get %zu bytes of host memory from the GPU's driver: %s", bytes,
                           text_of(result));
    return STATUS_OK;
}

void remove_piece(backend *, uint8_t *start, size_t bytes)
{
    enter();
    DRIVER(cuMemUnmap)(address_of(start), bytes);
}

status_code share(backend *, uint8_t *start, int *descriptor, status *failure)
{
    enter();
    CUmemGenericAllocationHandle handle;
    CUresult result = DRIVER(cuMemRetainAllocationHandle)(&handle, start);
    if (result == CUDA_SUCCESS) {
        result = DRIVER(cuMemExportToShareableHandle)(descriptor, handle, descriptor_type, 0);
        DRIVER(cuMemRelease)(handle);
    }
    if (result != CUDA_SUCCESS)
        return status_fail(failure, STATUS_UNAVAILABLE, "cannot export host memory: %s",
                           text_of(result));
    fcntl(*descriptor, F_SETFD, FD_CLOEXEC);
    return STATUS_OK;
}

const host_piece_ops ops = {
    .reserve = reserve, .release = release, .add = add, .remove = remove_piece, .share = share};

// No attribute tells all: a container that may not ask for its NUMA policy is refused too.
const char *try_a_piece()
{
    for (const char *name : {"cuCtxGetCurrent", "cuGetErrorString", "cuMemRetainAllocationHandle"})
        if (!cuda_driver_function(name))
            return name;
    uint8_t *base = reserve(nullptr, REGION_UNIT);
    if (!base)
        return "no addresses are left";
    const CUresult result = map_new(base, REGION_UNIT);
    if (result == CUDA_SUCCESS)
        remove_piece(nullptr, base, REGION_UNIT);
    release(nullptr, base, REGION_UNIT);
    return result == CUDA_SUCCESS ? nullptr : text_of(result);
}

} // namespace

const host_piece_ops *cuda_host_pieces_open(int ordinal, gpu_card *card)
{
    if (ordinal >= most_cards) {
        card->host_pieces_error = "it is not among the first 64 GPUs";
        return nullptr;
    }
    const uint64_t before = open_cards.fetch_or(uint64_t{1} << ordinal);
    card->host_pieces_error = try_a_piece();
    if (card->host_pieces_error)
        open_cards = before;
    return card->host_pieces_error ? nullptr : &ops;
}
