// Runs a kernel's blocks in turn. A block's threads are fibers, each of which runs until it meets
// its warp or its block. One that some others never come to ends the process.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <sys/mman.h>
#include <ucontext.h>

thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace
{

constexpr unsigned most_threads = 256;
constexpr size_t stack_bytes = 64 << 10;

// A meeting has two sets of values, since its first thread may go on to the next before the last
// has read them.
struct meeting {
    unsigned arrived;
    unsigned count; // of those that are over
    uint64_t values[2][most_threads];
};

struct fiber {
    void *place[5];
    const meeting *awaited;
    unsigned awaited_count;
    bool has_started;
    bool has_ended;
};

struct block {
    const std::function<void()> *kernel;
    void *scheduler[5];
    fiber fibers[most_threads];
    meeting warps[most_threads / 32];
    meeting all;
    char stacks[most_threads][stack_bytes];
};

struct owned_block {
    block *memory = static_cast<block *>(
        mmap(nullptr, sizeof(block), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

    ~owned_block()
    {
        munmap(memory, sizeof(block));
    }
};

thread_local block *running;

// Unlike swapcontext(), these make no system call.
[[gnu::noinline]] void jump(void **to)
{
    __builtin_longjmp(to, 1);
}

[[gnu::noinline]] void switch_to(void **from, void **to)
{
    if (__builtin_setjmp(from) == 0)
        jump(to);
}

void run_fiber()
{
    for (fiber &own = running->fibers[threadIdx.x];; switch_to(own.place, running->scheduler)) {
        (*running->kernel)();
        own.has_ended = true;
    }
}

[[gnu::noinline]] void start_fiber()
{
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {running->stacks[threadIdx.x], 0, stack_bytes};
    makecontext(&context, run_fiber, 0);
    if (__builtin_setjmp(running->scheduler) == 0)
        setcontext(&context);
}

// False if it cannot go on.
bool take_turn(unsigned thread)
{
    fiber &next = running->fibers[thread];
    if (next.has_ended || (next.awaited && next.awaited->count == next.awaited_count))
        return false;
    threadIdx.x = thread;
    next.awaited = nullptr;
    if (next.has_started)
        switch_to(running->scheduler, next.place);
    else
        start_fiber();
    next.has_started = true;
    return true;
}

void run_block()
{
    for (unsigned thread = 0; thread < blockDim.x; thread++)
        running->fibers[thread].has_ended = false;
    for (bool some_ran = true; some_ran;) {
        some_ran = false;
        for (unsigned thread = 0; thread < blockDim.x; thread++)
            some_ran |= take_turn(thread);
    }
    for (unsigned thread = 0; thread < blockDim.x; thread++) {
        if (!running->fibers[thread].has_ended) {
            fprintf(stderr, "emulator: thread %u waits for others that never come\n", thread);
            abort();
        }
    }
}

const uint64_t *meet(meeting &place, unsigned size, uint64_t value)
{
    fiber &own = running->fibers[threadIdx.x];
    uint64_t *values = place.values[place.count % 2];
    values[threadIdx.x % size] = value;
    if (++place.arrived == size) {
        place.arrived = 0;
        place.count++;
    } else {
        own.awaited = &place;
        own.awaited_count = place.count;
        switch_to(own.place, running->scheduler);
    }
    return values;
}

} // namespace

const uint64_t *emulator_meet_warp(uint64_t value)
{
    return meet(running->warps[threadIdx.x / 32], 32, value);
}

const uint64_t *emulator_meet_block(uint64_t value)
{
    return meet(running->all, blockDim.x, value);
}

// From the last block to the first, since no kernel may count on their order.
void emulator_run(unsigned blocks, unsigned threads, const std::function<void()> &kernel)
{
    static thread_local owned_block own;
    running = own.memory;
    running->kernel = &kernel;
    gridDim = blocks;
    blockDim = threads;
    for (blockIdx = blocks; blockIdx.x-- > 0;)
        run_block();
}
