// As much of CUDA as the kernels of attached lookups use, in plain C++, so that a machine without a
// GPU runs their very source. A launch runs at once on the calling thread, a block at a time, with
// a fiber for each of the block's threads. A graph is a list of launches. GPU memory is host
// memory.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#define CUDART_VERSION 13000
#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local

struct dim3 {
    unsigned x;

    dim3(unsigned count = 1) : x(count)
    {
    }
};

struct alignas(8) uint2 {
    unsigned x, y;
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

// ---- In kernels. ----

extern thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

// Each waits for the whole warp, or block, and then gives the value of each of its threads.
const uint64_t *emulator_meet_warp(uint64_t value);
const uint64_t *emulator_meet_block(uint64_t value);

inline void __syncthreads()
{
    emulator_meet_block(0);
}

inline int __syncthreads_count(int holds)
{
    const uint64_t *all = emulator_meet_block(holds != 0);
    int count = 0;
    for (unsigned i = 0; i < blockDim.x; i++)
        count += int(all[i]);
    return count;
}

inline int __syncthreads_or(int holds)
{
    return __syncthreads_count(holds) > 0;
}

template <typename Value>
Value __shfl_sync(unsigned, Value value, unsigned lane)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, emulator_meet_warp(bits) + lane % 32, sizeof value);
    return value;
}

template <typename Join>
unsigned emulator_reduce(unsigned value, Join join)
{
    const uint64_t *all = emulator_meet_warp(value);
    unsigned result = 0;
    for (unsigned lane = 0; lane < 32; lane++)
        result = join(result, unsigned(all[lane]));
    return result;
}

inline unsigned __reduce_add_sync(unsigned, unsigned value)
{
    return emulator_reduce(value, std::plus<unsigned>());
}

inline unsigned __reduce_max_sync(unsigned, unsigned value)
{
    return emulator_reduce(value, [](unsigned a, unsigned b) { return a > b ? a : b; });
}

inline unsigned __ballot_sync(unsigned lanes, bool holds)
{
    return __reduce_add_sync(lanes, unsigned{holds} << threadIdx.x % 32);
}

unsigned __match_any_sync(unsigned, unsigned);
#define __all_sync(lanes, holds) (__ballot_sync(lanes, holds) == (lanes))
#define __any_sync(lanes, holds) (__ballot_sync(lanes, holds) != 0)
#define __popc __builtin_popcount
#define __clz(value) ((value) ? __builtin_clz(value) : 32)
#define __ffs __builtin_ffs
#define __fadd_rn(a, b) ((a) + (b))
#define __umulhi(a, b) unsigned(uint64_t{a} * (b) >> 32)
#define __threadfence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define __threadfence_system __threadfence
#define __ldg(place) (*(place))
#define __ldcg(place) (*(place))
#define __stcs(place, ...) (*(place) = (__VA_ARGS__))
#define __uint_as_float(bits) __builtin_bit_cast(float, unsigned(bits))
#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)

template <typename A, typename B>
std::common_type_t<A, B> min(A a, B b)
{
    return a < b ? a : b;
}

template <typename Word, typename Change>
Word emulator_change(Word *word, Change change)
{
    Word before = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(word, &before, change(before), false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
        ;
    return before;
}

#define EMULATOR_ATOMIC(word, after) emulator_change(word, [&](auto before) { return (after); })
#define atomicAdd(word, amount) __atomic_fetch_add(word, amount, __ATOMIC_RELAXED)
#define atomicOr(word, bits) __atomic_fetch_or(word, bits, __ATOMIC_RELAXED)
#define atomicMin(word, value) EMULATOR_ATOMIC(word, before < (value) ? before : (value))
#define atomicMax(word, value) EMULATOR_ATOMIC(word, before > (value) ? before : (value))
#define atomicInc(word, most) EMULATOR_ATOMIC(word, before >= (most) ? 0 : before + 1)
#define atomicCAS(word, expected, value) __sync_val_compare_and_swap(word, expected, value)

// ---- On the host. ----

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorInvalidConfiguration,
    cudaErrorNotReady,
};

enum cudaStreamCaptureMode {
    cudaStreamCaptureModeGlobal,
    cudaStreamCaptureModeRelaxed,
};

enum cudaStreamCaptureStatus {
    cudaStreamCaptureStatusNone,
    cudaStreamCaptureStatusActive,
    cudaStreamCaptureStatusInvalidated,
};

enum {
    cudaEnableDefault,
    cudaFuncAttributeMaxDynamicSharedMemorySize,
    cudaGraphUserObjectMove,
    cudaLaunchAttributePriority,
    cudaLaunchAttributeProgrammaticStreamSerialization,
    cudaMemcpyDefault,
    cudaStreamNonBlocking,
    cudaUserObjectNoDestructorSync,
    cudaHostRegisterMapped = 16,
    cudaHostRegisterReadOnly = 32,
};

using cudaStream_t = struct emulated_stream *;
using cudaGraph_t = struct emulated_graph *;
using cudaGraphExec_t = cudaGraph_t;
using cudaUserObject_t = std::function<void()> *;
using cudaEvent_t = void *;
constexpr cudaStream_t cudaStreamLegacy = nullptr;

struct cudaDeviceProp {
    uint8_t uuid[16];
    int multiProcessorCount = 2;
    size_t sharedMemPerBlockOptin = 99 << 10;
};

struct cudaFuncAttributes {
    int ptxVersion = 80;
    int maxThreadsPerBlock = 1024;
    int maxDynamicSharedSizeBytes = 48 << 10;
    size_t sharedSizeBytes = 0;
};

struct cudaLaunchAttribute {
    int id;
    struct {
        int priority;
        int programmaticStreamSerializationAllowed;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim;
    dim3 blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

cudaError_t emulator_enqueue(cudaStream_t stream, std::function<void()> work);
void emulator_run(unsigned blocks, unsigned threads, const std::function<void()> &kernel);

template <typename Kernel, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, Kernel kernel,
                               const Arguments &...arguments)
{
    return emulator_enqueue(config->stream, [=, shape = *config] {
        emulator_run(shape.gridDim.x, shape.blockDim.x, [&] { kernel(arguments...); });
    });
}

cudaError_t emulator_allocate(void **memory, size_t bytes);

template <typename Item>
cudaError_t cudaMalloc(Item **memory, size_t bytes)
{
    return emulator_allocate(reinterpret_cast<void **>(memory), bytes);
}

template <typename Item>
cudaError_t cudaHostGetDevicePointer(Item **device, void *host, unsigned)
{
    *device = static_cast<Item *>(host);
    return cudaSuccess;
}

#define cudaMallocHost cudaMalloc
#define cudaFreeHost cudaFree
cudaError_t cudaFree(void *memory);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, int, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void *memory, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device);
cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest);
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, int, int, void *);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned, int);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status,
                                     unsigned long long *, cudaGraph_t *graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *instance, cudaGraph_t graph, unsigned);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
#define cudaGraphExecDestroy cudaGraphDestroy
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *data, void (*destroy)(void *),
                                 unsigned, unsigned);
cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned,
                                      unsigned);
const char *cudaGetErrorString(cudaError_t error);

// These have nothing to do.
#define EMULATOR_IDLE(name)                                                                        \
    template <typename... Arguments>                                                               \
    cudaError_t name(Arguments...)                                                                 \
    {                                                                                              \
        return cudaSuccess;                                                                        \
    }
EMULATOR_IDLE(cudaFuncGetAttributes)
EMULATOR_IDLE(cudaFuncSetAttribute)
EMULATOR_IDLE(cudaGetLastError)
EMULATOR_IDLE(cudaHostRegister)
EMULATOR_IDLE(cudaHostUnregister)
EMULATOR_IDLE(cudaSetDevice)
EMULATOR_IDLE(cudaStreamQuery)
EMULATOR_IDLE(cudaStreamSynchronize)
EMULATOR_IDLE(cudaThreadExchangeStreamCaptureMode)
EMULATOR_IDLE(cudaUserObjectRelease)
